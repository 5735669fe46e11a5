//! The variables that a config's credentials come from: the process's, and a bot's or a
//! tenant's own.
//!
//! Several bots share one process, so each has a file `.env` beside its config. A variable that the
//! config names is looked for there first. One that is only the usual place for a key, such as
//! `OPENAI_API_KEY`, is looked for there alone, so that no bot gets its owner's key unasked.
//! A tenant has such a file in its home.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use toolcell_runtime::looks_secret;

use super::env_file;
use crate::Error;
use crate::source::read_settings;

pub const FILE_NAME: &str = ".env";

#[derive(Clone, Default)]
pub struct Variables {
    /// Only the config of a bot or a tenant has these.
    pub own: Option<BTreeMap<String, String>>,
    /// The word for whose they are.
    pub whose: &'static str,
}

impl Variables {
    /// Reads the variables in the folder of a bot or a tenant. The file need not exist.
    pub fn in_folder(folder: &Path, whose: &'static str) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        let variables = match read_settings(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.map_err(|error| error.to_string()).and_then(|text| env_file::parse(&text)),
        };
        let variables =
            variables.map_err(|why| Error::Invalid(format!("{}: {why}", path.display())))?;
        Ok(Self { own: Some(BTreeMap::from_iter(variables)), whose })
    }

    /// Returns the value of a variable that the config names.
    pub fn named(&self, name: &str) -> Option<String> {
        let own = self.own.as_ref().and_then(|own| own.get(name).cloned());
        own.or_else(|| std::env::var(name).ok())
    }

    /// Returns the value of a variable that counts without being named.
    pub fn unnamed(&self, name: &str) -> Option<String> {
        match &self.own {
            Some(own) => own.get(name).cloned(),
            None => std::env::var(name).ok(),
        }
    }

    /// Returns those of a bot's own variables that look like credentials.
    pub fn secrets(&self) -> impl Iterator<Item = (&String, &String)> {
        self.own.iter().flatten().filter(|(name, value)| looks_secret(name, value))
    }

    /// Gives each bare `NAME` among settings of the form `NAME[=VALUE]` the bot's own value.
    pub fn fill_in(&self, settings: &mut [String]) {
        for setting in settings {
            if let Some(value) = self.own.as_ref().and_then(|own| own.get(setting)) {
                *setting = format!("{setting}={value}");
            }
        }
    }
}
