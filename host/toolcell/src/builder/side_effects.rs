//! The builder's settings for approvals, the journal and dry runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use toolcell_runtime::Approver;
use toolcell_store::{Retention, Store};

use crate::{Answer, CellBuilder, Error, Question, Rule, folders};

const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub struct SideEffectSettings {
    pub home: Option<PathBuf>,
    keeps_journal: bool,
    pub keeps_undo: bool,
    retention: Retention,
    pub is_dry_run: bool,
    pub rules: Vec<Rule>,
    pub approver: Option<Approver>,
    pub approval_timeout: Duration,
    /// How the command line made the cell, so that `runs resume` can make it again.
    pub invocation: Value,
}

impl Default for SideEffectSettings {
    fn default() -> Self {
        Self {
            home: None,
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

    pub fn open_store(&self) -> Result<Option<Arc<Store>>, Error> {
        let open =
            || Ok(Arc::new(Store::new(self.home_folder()?.join(folders::STATE), self.retention)));
        self.keeps_journal.then(open).transpose()
    }
}

impl CellBuilder {
    /// Where the journal is kept, and an agent's conversations, memory and skills. By default
    /// `TOOLCELL_HOME`, else the platform's config folder.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.side_effects.home = Some(folder.into());
        self
    }

    /// Without the journal nothing of a run is stored, and there is no resume, dry run or undo.
    pub fn journal(mut self, is_kept: bool) -> Self {
        self.side_effects.keeps_journal = is_kept;
        self
    }

    /// Whether the journal keeps what changed files were before. By default it does.
    pub fn undo(mut self, is_kept: bool) -> Self {
        self.side_effects.keeps_undo = is_kept;
        self
    }

    /// How long the journal keeps a run. By default 30 days.
    pub fn keep_runs(mut self, age: Duration) -> Self {
        self.side_effects.retention.max_age = age;
        self
    }

    /// The size past which the journal forgets its oldest runs. By default 2 GiB.
    pub fn journal_size(mut self, bytes: u64) -> Self {
        self.side_effects.retention.max_bytes = bytes;
        self
    }

    /// Makes every run a dry run. See [`Script::dry_run`](crate::Script::dry_run).
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.side_effects.is_dry_run = is_dry_run;
        self
    }

    /// Allows, asks about or denies some calls.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.side_effects.rules.push(rule);
        self
    }

    /// Is asked about each call that needs approval, and waiting for it costs the script no time. Without
    /// it such a run ends as pending. Its future is dropped if the answer comes another way.
    pub fn on_approval<F>(mut self, ask: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.side_effects.approver = Some(Approver::new(crate::runs::THE_PROGRAM, ask));
        self
    }

    /// How long a run waits for an answer before it ends as pending. By default 10 minutes.
    pub fn approval_timeout(mut self, timeout: Duration) -> Self {
        self.side_effects.approval_timeout = timeout;
        self
    }
}
