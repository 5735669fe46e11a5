//! The jobs of one home folder. `changes` makes and changes them, `removal` removes them, `runner`
//! works on their runs, and `view` shows them.

mod changes;
mod removal;
mod runner;
mod view;

use std::sync::{Arc, OnceLock};

use toolcell_agent::home::Home;
use toolcell_agent::{AgentError, blocking};
use toolcell_runtime::journal::{Journal, now};
use toolcell_store::archive::Result;
use toolcell_store::archive::deliveries::Destination;
use toolcell_store::archive::jobs::JobTables;
use toolcell_store::{Retention, Storage, Store};

pub use self::changes::JobFields;
pub use self::removal::Removed;
pub use self::view::{JobDetails, JobView, NO_SCHEDULER, RunView};
use crate::cells::{CellSource, Cells};
use crate::notices::Notices;

/// Fails, with the reason, if a platform cannot have a chat of this name.
pub type ChatCheck = fn(&str) -> Result<(), String>;

/// The jobs of one home folder.
pub struct Jobs {
    /// The platforms that the config has, to which a job can deliver.
    pub platforms: Vec<(String, ChatCheck)>,
    /// The chat that is told of the problems of a job that has none of its own.
    pub notify: Option<Destination>,
    /// Whether problems also go to the log.
    pub(crate) logs: bool,
    pub(crate) home: Arc<Home>,
    pub(crate) storage: Storage,
    pub(crate) cells: Cells,
    /// The journal is read without a cell, since a job's cell may be long in coming or never come.
    pub(crate) journal: OnceLock<Arc<dyn Journal>>,
}

impl Jobs {
    /// This opens nothing yet. `storage` holds the home's journal.
    pub fn new(home: Arc<Home>, storage: Storage, cells: Arc<dyn CellSource>) -> Self {
        Self {
            platforms: Vec::new(),
            notify: None,
            logs: false,
            home,
            storage,
            cells: Cells::new(cells),
            journal: OnceLock::new(),
        }
    }

    fn journal(&self) -> &Arc<dyn Journal> {
        self.journal
            .get_or_init(|| Arc::new(Store::new(self.storage.clone(), Retention::default())))
    }

    /// Reads the clock for one transaction. All that decides about times is handed this time.
    fn notices<'a>(&'a self, tables: &'a JobTables<'a>) -> Notices<'a> {
        Notices { tables, fallback: self.notify.as_ref(), now: now(), logs: self.logs }
    }

    /// Runs `work` on one snapshot of the jobs.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Notices<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, AgentError> {
        let jobs = self.clone();
        blocking(move || jobs.home.archive.read_jobs(|tables| work(&jobs.notices(tables)))).await
    }

    /// Runs `work` in a transaction. With `syncs`, the commit survives a power cut.
    pub(crate) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        syncs: bool,
        work: impl FnOnce(&Notices<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, AgentError> {
        let jobs = self.clone();
        blocking(move || jobs.home.archive.change_jobs(syncs, |tables| work(&jobs.notices(tables))))
            .await
    }
}
