//! The file beside the results that ties an unfinished batch to its runs in the journal.
//!
//! A run's id is the batch's, then a random part, then a hash of the job's id.

#[cfg(feature = "server")]
mod on_server;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};
use toolcell_store::BatchIndex;

use crate::{Cell, Error};

/// Format 2 has the fields of format 1, and says that the journal was given a row for the batch.
const VERSION: u32 = 2;
const KEY_CHARS: usize = "0000-000000000000".len();
const ON_A_SERVER: &str = "a server has this batch, so pass --server and --resume";
const REMEDY: &str =
    "the jobs that were cut off may have made writes; delete this file to run them again";

/// What a later start needs to find the batch's runs. It is stored, so a change to its fields needs
/// a migration.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    batch: u32,
    started_at: Time,
    /// The home folder that holds the journal, unless the journal is off.
    home: Option<PathBuf>,
    /// The batch that a server runs. Its runs are then in that server's journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    server: Option<ServerBatch>,
    /// Where the checkpoint is stored. A batch whose results go to a stream stores none.
    #[serde(skip)]
    path: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerBatch {
    pub id: String,
    pub run_id_prefix: String,
    pub limits: serde_json::Value,
}

/// What a start of a batch does about the jobs that an earlier start left without a result.
#[derive(Clone, Copy, PartialEq)]
pub enum Earlier {
    /// The user passed `--resume`.
    Resume,
    /// The file of results is there but empty, so the user may have forgotten `--resume`.
    MustBeHarmless,
    /// The user has removed the file of results, or there never was one. Only writes that the
    /// journal knows of stop the batch then.
    StartOver,
}

/// Returns the hash of a job's id, with which the ids of that job's runs end.
pub fn key_of(job: &str) -> String {
    let hash = blake3::hash(job.as_bytes()).to_hex();
    format!("8{}-{}", &hash[..3], &hash[3..15])
}

fn key_in(run_id: &str) -> &str {
    &run_id[run_id.len().saturating_sub(KEY_CHARS)..]
}

impl Checkpoint {
    /// Describes a new batch. Nothing is stored until [`begin`](Self::begin).
    pub fn new(results_file: Option<&Path>, cell: &Cell) -> Self {
        Self {
            version: VERSION,
            batch: rand::random(),
            started_at: now(),
            home: cell.journal_home.clone(),
            server: None,
            path: results_file.filter(|path| path.is_file()).map(Self::path_beside),
        }
    }

    pub fn path_beside(results_file: &Path) -> PathBuf {
        results_file.with_added_extension("resume")
    }

    /// Takes over from an earlier start of the batch, and stores the checkpoint. When it resumes,
    /// it adds each job's latest run to the batch index.
    pub async fn begin(
        &mut self,
        earlier: Earlier,
        cell: &Cell,
        batch_index: &Arc<BatchIndex>,
    ) -> Result<(), Error> {
        let Some(path) = self.path.clone() else { return Ok(()) };
        let refusal = |why: &dyn Display| Error::invalid(format!("{}: {why}", path.display()));
        if let Some(stored) = Self::read(&path).map_err(|error| refusal(&error))? {
            if stored.server.is_some() {
                return Err(refusal(&format!("{ON_A_SERVER}, since {REMEDY}")));
            }
            let runs = match earlier {
                Earlier::Resume => batch_index.clone(),
                _ => Arc::new(BatchIndex::new().map_err(Error::failed)?),
            };
            let gap = self.index_stored_runs(&stored, cell, &runs).await?;
            if let Some(gap) = gap.filter(|_| earlier != Earlier::StartOver) {
                return Err(refusal(&gap));
            }
            if earlier == Earlier::Resume {
                self.batch = stored.batch;
                self.started_at = stored.started_at;
            } else if runs.count_runs_with_effects().map_err(Error::failed)? > 0 {
                return Err(refusal(&format!("pass --resume, since {REMEDY}")));
            }
        }
        // Scripts can still read while the journal cannot be written, so the batch goes on.
        if let Some(store) = &cell.store
            && let Err(error) = store.begin_batch(self.prefix()).await
        {
            tracing::warn!("this batch may not be resumable, since {error}");
        }
        self.save(&path).map_err(|error| refusal(&error))
    }

    fn read(path: &Path) -> io::Result<Option<Self>> {
        match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    fn why_unreadable(&self) -> Option<String> {
        (!(1..=VERSION).contains(&self.version)).then(|| {
            format!("it has format {}, and this toolcell reads up to {VERSION}", self.version)
        })
    }

    /// Adds the runs of the stored batch to the batch index. If some may be missing, it returns
    /// why.
    async fn index_stored_runs(
        &self,
        stored: &Self,
        cell: &Cell,
        batch_index: &Arc<BatchIndex>,
    ) -> Result<Option<String>, Error> {
        if let Some(why) = stored.why_unreadable() {
            return Ok(Some(why));
        }
        let Some(home) = &stored.home else {
            return Ok(Some(format!("the batch had no journal, so {REMEDY}")));
        };
        // Any node that has the database can resume the batch, wherever its own home is.
        let is_shared = cell.store.as_ref().is_some_and(|store| store.storage().is_shared());
        let Some(store) = cell.store.as_ref().filter(|_| is_shared || stored.home == self.home)
        else {
            return Ok(Some(format!("the batch needs the journal in {}", home.display())));
        };
        let has_row = store.recall_batch(stored.prefix(), batch_index.clone(), key_in).await?;
        // A batch of format 1 never had a row, so only its age tells whether its runs are kept. A
        // database has them only if its home was imported, which any one of them shows.
        let is_whole = has_row
            || (stored.version == 1
                && !store.may_have_forgotten(stored.started_at)
                && (!is_shared
                    || store.latest_run(stored.prefix(), stored.prefix()).await?.is_some()));
        Ok((!is_whole).then(|| {
            format!(
                "the journal in {} was replaced, is not in this --database, or has forgotten the batch after --keep-runs, so {REMEDY}",
                home.display()
            )
        }))
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        // If a power cut lost the new name, a resume would take every job for one that never began.
        std::fs::File::open(folder)?.sync_all()
    }

    /// Removes the checkpoint, unless jobs that made writes still have no result. That happens
    /// when the batch was resumed with a list of jobs that lacks them.
    pub async fn end(&self, cell: &Cell, batch_index: &BatchIndex) -> Result<(), Error> {
        let Some(path) = &self.path else { return Ok(()) };
        let missing = batch_index.count_runs_with_effects().map_err(Error::failed)?;
        if missing > 0 {
            let path = path.display();
            tracing::warn!(
                "{path} is kept, since this list lacks {missing} of the jobs that were cut off"
            );
        } else if let (Ok(()), Some(store)) = (std::fs::remove_file(path), &cell.store) {
            // A row that stays is harmless, and retention removes it in time.
            store.end_batch(self.prefix()).await.ok();
        }
        Ok(())
    }

    /// Returns the prefix that the ids of all the batch's runs have.
    pub fn prefix(&self) -> String {
        format!("{:08x}-", self.batch)
    }

    pub fn new_run_id(&self, job: &str) -> String {
        format!(
            "{}{:04x}-8{:03x}-{}",
            self.prefix(),
            rand::random::<u16>(),
            rand::random::<u16>() >> 4,
            key_of(job)
        )
    }
}
