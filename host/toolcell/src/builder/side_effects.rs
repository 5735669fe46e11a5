//! The builder's settings for approvals, the journal and dry runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use toolcell_runtime::Approver;
use toolcell_store::access::Audit;
use toolcell_store::{Retention, Storage, Store};

use crate::database::{Database, check_lease};
use crate::{Answer, CellBuilder, Error, Question, Rule, folders};

const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub struct SideEffectSettings {
    pub home: Option<PathBuf>,
    /// The database that a config has chosen, and the home's place in it.
    pub storage: Option<Storage>,
    /// The log that gets each answer to a question, if a command has made the cell.
    pub audit: Option<Audit>,
    database: Option<Result<Database, String>>,
    lease: Option<Duration>,
    keeps_journal: bool,
    pub keeps_undo: bool,
    retention: Retention,
    pub is_dry_run: bool,
    pub rules: Vec<Rule>,
    pub approver: Option<Approver>,
    pub approval_timeout: Duration,
    /// The command line that made the cell, which is kept so that `runs resume` can make it again.
    pub invocation: Value,
}

impl Default for SideEffectSettings {
    fn default() -> Self {
        Self {
            home: None,
            storage: None,
            audit: None,
            database: None,
            lease: None,
            keeps_journal: true,
            keeps_undo: true,
            retention: Retention::default(),
            is_dry_run: false,
            rules: Vec::new(),
            approver: None,
            approval_timeout: DEFAULT_APPROVAL_TIMEOUT,
            invocation: Value::Null,
        }
    }
}

impl SideEffectSettings {
    pub fn home_folder(&self) -> Result<PathBuf, Error> {
        let home = (self.home.clone().or_else(folders::home))
            .and_then(|home| std::path::absolute(home).ok());
        home.ok_or_else(|| Error::invalid("this user has no home folder; set TOOLCELL_HOME"))
    }

    pub fn storage(&self) -> Result<Storage, Error> {
        let folder = self.home_folder()?.join(folders::STATE);
        let storage = match self.storage.clone() {
            Some(storage) => storage.in_folder(folder),
            None => Storage::new(folder),
        };
        let lease = self.lease.map(check_lease).transpose();
        let lease = lease.map_err(|why| Error::invalid(format!("the lease: {why}")))?;
        Ok(match self.database.clone().transpose().map_err(Error::invalid)? {
            Some(database) => database.apply(storage, lease),
            None => storage,
        })
    }

    #[cfg(feature = "agent")]
    pub fn agent_home(&self) -> Result<Arc<toolcell_agent::home::Home>, Error> {
        Ok(folders::agent_home(self.home_folder()?, self.storage()?))
    }

    pub fn open_store(&self) -> Result<Option<Arc<Store>>, Error> {
        if !self.keeps_journal {
            return Ok(None);
        }
        let store = Store::new(self.storage()?, self.retention);
        Ok(Some(Arc::new(self.audit.iter().cloned().fold(store, Store::audited))))
    }
}

impl CellBuilder {
    /// Sets the folder that holds the journal, and an agent's conversations, memory and skills. The
    /// default is `TOOLCELL_HOME`, or else `toolcell` in the platform's config folder.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.side_effects.home = Some(folder.into());
        self
    }

    /// Keeps the journal, and an agent's state, in the PostgreSQL database at a `postgres://` URL,
    /// which several machines can share. By default they are in SQLite, in the home folder.
    pub fn database(mut self, url: &str) -> Self {
        let database = Database::parse(url);
        database.iter().for_each(|database| database.mask_password(&mut self.secrets));
        self.side_effects.database = Some(database);
        self
    }

    /// Sets how long this process may be out of touch with the URL of [`database`](Self::database)
    /// before it counts as dead, and its runs can be resumed elsewhere. The default is 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.side_effects.lease = Some(lease);
        self
    }

    /// Turns the journal on or off. By default it is on. Without it nothing of a run is stored, and
    /// there is no resume, dry run or undo.
    pub fn journal(mut self, is_kept: bool) -> Self {
        self.side_effects.keeps_journal = is_kept;
        self
    }

    /// Sets whether the journal keeps the earlier content of changed files, which undo needs. By
    /// default it does.
    pub fn undo(mut self, is_kept: bool) -> Self {
        self.side_effects.keeps_undo = is_kept;
        self
    }

    /// Sets how long the journal keeps a run. The default is 30 days.
    pub fn keep_runs(mut self, age: Duration) -> Self {
        self.side_effects.retention.max_age = age;
        self
    }

    /// Sets the size past which the journal forgets its oldest runs. The default is 2 GiB.
    pub fn journal_size(mut self, bytes: u64) -> Self {
        self.side_effects.retention.max_bytes = bytes;
        self
    }

    /// Makes every run a dry run, as [`Script::dry_run`](crate::Script::dry_run) does for one. By
    /// default runs are real.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.side_effects.is_dry_run = is_dry_run;
        self
    }

    /// Adds a rule that allows, asks about or denies some calls.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.side_effects.rules.push(rule);
        self
    }

    /// Calls `ask` about each call that needs approval. The wait for its answer does not count
    /// against the script's time, and its future is dropped if the answer comes another way. By
    /// default nobody is asked, so such a run ends as pending.
    pub fn on_approval<F>(mut self, ask: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.side_effects.approver = Some(Approver::new(crate::runs::THE_PROGRAM, ask));
        self
    }

    /// Sets how long a run waits for an answer before it ends as pending. The default is 10
    /// minutes.
    pub fn approval_timeout(mut self, timeout: Duration) -> Self {
        self.side_effects.approval_timeout = timeout;
        self
    }
}
