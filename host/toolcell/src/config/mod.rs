//! The one model of toolcell's settings, which the command line, Python and Rust all use.
//!
//! `options.rs` lists the options, `file.rs` and `invocation.rs` read them from their sources, and
//! `to_builder.rs` makes a [`CellBuilder`](crate::CellBuilder) of the result.

#[cfg(feature = "a2a")]
mod a2a_client;
#[cfg(feature = "agent")]
mod agent;
mod bot_folders;
mod bounded;
mod browser;
#[cfg(any(feature = "a2a", feature = "gateway"))]
mod changes;
mod entry_reader;
mod env_file;
mod file;
#[cfg(feature = "gateway")]
mod gateway;
mod invocation;
#[cfg(feature = "mcp")]
pub(crate) mod mcp_servers;
#[cfg(feature = "openapi")]
mod openapi;
mod option_info;
mod options;
mod storage;
mod syntax_mistakes;
mod table_secrets;
mod tables;
mod tenants;
mod to_builder;
mod values;
pub(crate) mod variables;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

#[cfg(feature = "bots")]
pub(crate) use self::agent::bots::BotConfigs;
pub use self::invocation::{Flags, Invocation};
pub use self::option_info::{Group, OptionInfo};
pub use self::options::{OPTIONS, Options};
use self::tables::Tables;
pub use self::to_builder::DEFAULT_IMAGE;
pub use self::values::LogFormat;
use self::variables::Variables;
use crate::{Error, folders};

/// The folder, in the main home folder, that has the home of each profile.
const PROFILES: &str = "profiles";

/// The settings that the `toolcell` command takes: its options, and the tables of its config file.
///
/// [`load`](Self::load) reads them as the command does. They can also be deserialized, from any
/// format, with the keys of the config file.
///
/// ```no_run
/// # fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let overrides = serde_json::from_str(r#"{"timeout": "10s", "deny": ["write_file"]}"#)?;
/// let cell = toolcell::Config::load()?.merge(overrides).builder()?.workspace("data").build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Config {
    pub(crate) options: Options,
    /// The tables of each source that has some, weakest first.
    tables: Vec<Tables>,
    /// The patterns of `hide` and `protect` that come from the config file.
    file_patterns: Vec<String>,
    /// A home folder that the program has chosen in place of the usual one.
    home: Option<PathBuf>,
    /// The storage of the main home, if these settings were made from others that have chosen it.
    owners_storage: Option<toolcell_store::Storage>,
    /// What binds these settings, if they are a tenant's or those of a tenant's bot.
    from_owner: Option<tenants::FromOwner>,
    /// The audit log, if these settings were made from others that have opened it.
    audit: Option<toolcell_store::access::Audit>,
    /// How the command was called, if these are a command's settings. It is stored with each run.
    pub(crate) invocation: Option<Invocation>,
    variables: Variables,
    /// The flags as they were typed, without what the variables have added.
    pub(crate) typed_flags: Flags,
    /// Whether the command asks no model, and so needs no key although the cell has its tools.
    pub(crate) asks_no_model: bool,
}

impl Config {
    /// Reads the `TOOLCELL_*` variables, and beneath them the config file: the one that
    /// `TOOLCELL_CONFIG` names, or else `config.toml` in toolcell's home folder if that exists.
    ///
    /// Fails with [`Error::Invalid`] for a file that cannot be read, an unknown key or a bad value.
    pub fn load() -> Result<Self, Error> {
        Self::load_with(None, None, None)
    }

    /// Like [`load`](Self::load), with this file, which must exist, in place of the usual one.
    pub fn load_from(file: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(Some(file.as_ref()), None, None)
    }

    /// Like [`load`](Self::load), for the Python package, whose caller may choose any of the three
    /// things that say where the file is.
    #[doc(hidden)]
    pub fn load_with(
        file: Option<&Path>,
        profile: Option<&str>,
        home: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut flags = Flags::new();
        flags.extend(file.map(|file| ("config".into(), vec![file.into()])));
        flags.extend(profile.map(|name| ("profile".into(), vec![name.into()])));
        let (options, _) = invocation::read_over_variables(flags)?;
        Self { options, home: home.map(Path::to_owned), ..Self::default() }.over_its_file()
    }

    /// Reads the settings of a command: its flags, over the variables, over the config file.
    pub(crate) fn of_command(flags: Flags) -> Result<Self, Error> {
        let (options, invocation) = invocation::read_over_variables(flags.clone())?;
        let invocation = Some(invocation);
        Self { options, invocation, typed_flags: flags, ..Self::default() }.over_its_file()
    }

    /// Returns a command's settings without its config file, for use when that has a mistake. There
    /// are none if that file may say in which database the state is.
    #[cfg(all(feature = "cli", feature = "jobs"))]
    pub(crate) fn of_flags_alone(flags: Flags) -> Option<Self> {
        let (options, invocation) = invocation::read_over_variables(flags).ok()?;
        let mut config = Self { options, invocation: Some(invocation), ..Self::default() };
        config.respell_profile();
        let text = std::fs::read(config.file().ok()?).ok()?;
        let names_database = String::from_utf8_lossy(&text).lines().any(|line| {
            line.split_once('=')
                .is_some_and(|(key, _)| key.trim_matches([' ', '\t', '"', '\'']) == "database")
        });
        (!names_database || config.options.database.is_some()).then_some(config)
    }

    /// Lays `stronger` over these settings, as flags are laid over the config file. An option that
    /// it sets replaces this one's, except that `hide`, `protect`, `secret`, `ask` and `deny` add up,
    /// since they only restrict. The tables of both hold.
    #[must_use]
    pub fn merge(mut self, stronger: Self) -> Self {
        self.options.merge(stronger.options);
        self.tables.extend(stronger.tables);
        self.file_patterns.extend(stronger.file_patterns);
        self.home = stronger.home.or(self.home);
        self.owners_storage = stronger.owners_storage.or(self.owners_storage);
        self.from_owner = stronger.from_owner.or(self.from_owner);
        self.audit = stronger.audit.or(self.audit);
        self.invocation = stronger.invocation.or(self.invocation);
        if stronger.variables.own.is_some() {
            self.variables = stronger.variables;
        }
        self.typed_flags.extend(stronger.typed_flags);
        self
    }

    /// Reads the config file that these settings point to, and lays them over it.
    fn over_its_file(mut self) -> Result<Self, Error> {
        self.respell_profile();
        let mut from_file = match (&self.options.config, self.owners_home()) {
            (Some(named), _) => file::read(named)?,
            (None, Ok(home)) => file::read_if_present(&home.join(folders::CONFIG))?,
            (None, Err(_)) => Self::default(),
        };
        if let Some(tables) = from_file.tables.iter().find(|tables| tables.all.contains_key("bot"))
        {
            from_file.variables = Variables::in_folder(&tables.folder, "bot")?;
            self.take_owners_database(&mut from_file)?;
        }
        if let Some(name) = self.tenant_name().map(String::from) {
            let granted = self.options.clone().only(|option| !option.is_inherited());
            self.options = self.options.only(OptionInfo::is_inherited);
            return from_file.merge(self).into_tenants(&name, granted);
        }
        let mut config = from_file.merge(self);
        config.keep_within_tenant();
        config.variables.fill_in(&mut config.options.env);
        config.variables.fill_in(&mut config.options.secret);
        Ok(config)
    }

    pub(crate) fn is_of_bot(&self) -> bool {
        self.variables.whose == "bot"
    }

    /// Lets a profile's name reach the bot that has it in another letter case.
    fn respell_profile(&mut self) {
        if let Some(typed) = &self.options.profile
            && let Ok(home) = self.main_home()
            && let Some(bot) = bot_folders::respelled(&home.join(PROFILES), &typed.0)
        {
            if let Some(stored) =
                self.invocation.as_mut().and_then(|invocation| invocation.flags.get_mut("profile"))
            {
                *stored = vec![bot.clone()];
            }
            self.options.profile = Some(values::ProfileName(bot));
        }
    }

    /// Returns the path of the config file, which need not exist. A tenant's is its owner's.
    fn file(&self) -> Result<PathBuf, Error> {
        match &self.options.config {
            Some(named) => Ok(named.clone()),
            None => Ok(self.owners_home()?.join(folders::CONFIG)),
        }
    }

    /// Returns the home folder that holds the profiles.
    fn main_home(&self) -> Result<PathBuf, Error> {
        (self.home.clone().or_else(folders::home))
            .ok_or_else(|| Error::invalid("this user has no home folder; set TOOLCELL_HOME"))
    }

    /// Returns the home folder, which is that of the profile and the tenant if they are chosen.
    pub(crate) fn home(&self) -> Result<PathBuf, Error> {
        let home = self.owners_home()?;
        Ok(self.tenant_name().map_or(home.clone(), |name| home.join(folders::TENANTS).join(name)))
    }

    /// Returns the home folder of the default tenant, which has the config file.
    fn owners_home(&self) -> Result<PathBuf, Error> {
        let home = self.main_home()?;
        Ok(match &self.options.profile {
            Some(profile) => home.join(PROFILES).join(&profile.0),
            None => home,
        })
    }
}

/// Relative paths in the table start from the current directory.
impl TryFrom<Map<String, Value>> for Config {
    type Error = Error;

    fn try_from(table: Map<String, Value>) -> Result<Self, Error> {
        file::from_table(table, Path::new("")).map_err(Error::Invalid)
    }
}

/// It shows no value, since some are credentials.
impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Config").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn config(table: Value) -> Config {
        serde_json::from_value(table).unwrap()
    }

    #[test]
    fn a_stronger_source_replaces_what_grants_and_adds_to_what_restricts() {
        let file = json!({"timeout": 5, "write": true, "allow_host": ["a"], "deny": "pay,refund"});
        let flags = json!({"write": "no", "allow-host": "b", "deny": ["terminal"]});
        let options = config(file).merge(config(flags)).options;
        assert_eq!(options.timeout, Some(Duration::from_secs(5)));
        assert_eq!(options.write, Some(false));
        assert_eq!(options.allow_host, ["b"]);
        assert_eq!(options.deny, ["pay", "refund", "terminal"]);
    }

    #[test]
    fn an_empty_list_of_tools_grants_none() {
        let merged = config(json!({"tools": ["read_file"]})).merge(config(json!({"tools": []})));
        assert_eq!(merged.options.tools, Some(Vec::new()));
        assert_eq!(config(json!({})).options.tools, None);
    }

    #[test]
    fn a_table_of_variables_and_a_list_of_words_are_read() {
        let options = config(json!({"env": {"A": 1}, "command": ["ssh", "my host"]})).options;
        assert_eq!(options.env, ["A=1"]);
        assert_eq!(options.command.as_deref(), Some("ssh 'my host'"));
    }

    #[test]
    fn a_mistake_names_its_key_and_what_was_expected() {
        for (table, message) in [
            (json!({"jobs": 0}), "jobs: expected a whole number from 1 to 65535, and got \"0\""),
            (json!({"backend": "doker"}), "backend: expected one of wasi, local, docker"),
            (json!({"timeout": [1, 2]}), "timeout: expected one value"),
            (json!({"cpu_time": 1, "cpu-time": 2}), "cpu_time: expected one value"),
            (json!({"hide": [["a"]]}), "hide must be a string"),
            (json!({"profile": "a"}), "there is no setting \"profile\""),
        ] {
            let error = serde_json::from_value::<Config>(table).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
