//! Where the settings put a home's state.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::time::Duration;

use toolcell_store::Storage;
use toolcell_store::access::{Audit, DEFAULT_TENANT, Tokens};

use super::values::OptionValue;
use super::{Config, file};
use crate::database::{Database, check_lease};
use crate::{Error, folders};

const DEFAULT_AUDIT_ENTRIES: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct Lease(pub Duration);

impl OptionValue for Lease {
    fn from_text(text: &str) -> Result<Self, String> {
        check_lease(Duration::from_text(text)?).map(Self)
    }
}

impl OptionValue for Database {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::parse(text)
    }

    /// Unlike other values, a URL is not quoted in the error, since it may have a password.
    fn from_word(word: &OsStr) -> Result<Self, String> {
        Self::from_text(word.to_str().ok_or("expected UTF-8 text")?)
    }
}

impl Config {
    /// Returns the storage of the home folder that holds the profiles.
    pub(crate) fn main_storage(&self) -> Result<Storage, Error> {
        if let Some(storage) = &self.owners_storage {
            return Ok(storage.clone());
        }
        let storage = Storage::new(self.main_home()?.join(folders::STATE));
        let database = self.options.database.clone().unwrap_or_default();
        Ok(database.apply(storage, self.options.lease.map(|lease| lease.0)))
    }

    /// Returns the storage of [`home`](Self::home).
    pub(crate) fn storage(&self) -> Result<Storage, Error> {
        let storage = self.default_storage()?;
        Ok(self.tenant_name().map_or(storage.clone(), |name| storage.of_tenant(name)))
    }

    /// A user who has no home folder may yet give the builder one, and the database must hold then.
    pub(super) fn storage_for_builder(&self) -> Option<Storage> {
        self.storage().or_else(|_| Self { home: Some("/".into()), ..self.clone() }.storage()).ok()
    }

    /// Returns this tenant's part of the audit log. A bot's entries are among its owner's.
    pub(crate) fn audit(&self) -> Result<Audit, Error> {
        if let Some(audit) = &self.audit {
            return Ok(audit.clone());
        }
        let storage = if self.is_of_bot() { self.main_storage() } else { self.default_storage() }?;
        Ok(Audit::new(storage, self.options.audit_entries.map_or(DEFAULT_AUDIT_ENTRIES, u32::from)))
    }

    pub(crate) fn with_audit(self, audit: Option<Audit>) -> Self {
        Self { audit, ..self }
    }

    /// Returns the default tenant's storage, which also has the tokens and the audit log of all.
    pub(crate) fn default_storage(&self) -> Result<Storage, Error> {
        let storage = self.main_storage()?;
        Ok(match &self.options.profile {
            Some(profile) => storage.of_profile(&profile.0),
            None => storage,
        })
    }

    /// Lists the tenants that have ever had a token, except the default one.
    pub(crate) fn other_tenants(&self) -> Result<BTreeSet<String>, Error> {
        let tokens = Tokens::new(self.default_storage()?).list().map_err(Error::failed)?;
        let tenants = tokens.into_iter().map(|token| token.tenant);
        Ok(tenants.filter(|name| name != DEFAULT_TENANT).collect())
    }

    /// Refuses a tenant that no server would open, since its name is most likely mistyped.
    pub(crate) fn check_tenant_exists(&self) -> Result<(), Error> {
        let Some(name) = self.tenant_name() else { return Ok(()) };
        let others = self.other_tenants()?;
        if others.contains(name) {
            return Ok(());
        }
        let known = String::from_iter(others.iter().map(|other| format!(", {other}")));
        Err(Error::Invalid(format!(
            "there is no tenant {name} (the tenants: {DEFAULT_TENANT}{known}); \
             `toolcell tokens create --tenant {name} --role run` makes it"
        )))
    }

    /// Opens what the agent keeps in the home: its memory, skills and conversations.
    #[cfg(feature = "agent")]
    pub(crate) fn agent_home(&self) -> Result<std::sync::Arc<toolcell_agent::home::Home>, Error> {
        Ok(folders::agent_home(self.home()?, self.storage()?))
    }

    /// Returns empty settings whose state is kept where that of these is, for a cell that is made
    /// from stored flags or from another file. A database is never stored with the flags.
    pub(crate) fn only_storage(&self) -> Self {
        let mut config = Self { owners_storage: self.main_storage().ok(), ..Self::default() };
        config.audit.clone_from(&self.audit);
        config.from_owner.clone_from(&self.from_owner);
        config.options.database.clone_from(&self.options.database);
        config
    }

    /// A bot's state is in its owner's database, even for a command that names only the bot.
    pub(super) fn take_owners_database(&self, bots_file: &mut Self) -> Result<(), Error> {
        if self.owners_storage.is_none() {
            let owner = file::read_if_present(&self.main_home()?.join(folders::CONFIG))?.options;
            (bots_file.options.database, bots_file.options.lease) = (owner.database, owner.lease);
        }
        Ok(())
    }
}
