//! The file beside the results that ties an unfinished batch to its runs in the journal.
//!
//! A run's id is the batch's, then a random part, then a hash of the job's id.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};
use toolcell_store::Roster;

use crate::Cell;
use crate::cli::failure::Failure;
use crate::cli::options::Options;

const VERSION: u32 = 1;
const KEY_CHARS: usize = "0000-000000000000".len();

/// It is stored, so a change needs a migration.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    batch: u32,
    started_at: Time,
    /// The one with the journal, unless that is off.
    home: Option<PathBuf>,
    #[serde(skip)]
    pub path: Option<PathBuf>,
    #[serde(skip)]
    is_resumed: bool,
}

/// The end of the ids of a job's runs.
pub fn key_of(job: &str) -> String {
    let hash = blake3::hash(job.as_bytes()).to_hex();
    format!("8{}-{}", &hash[..3], &hash[3..15])
}

impl Checkpoint {
    pub fn open(out: Option<&Path>, resume: bool, options: &Options) -> Result<Self, Failure> {
        let path = out.filter(|out| out.is_file()).map(|out| out.with_added_extension("resume"));
        let home =
            (options.side_effects.journal != Some(false)).then(|| options.home()).transpose()?;
        let new = Self {
            version: VERSION,
            batch: rand::random(),
            started_at: now(),
            home,
            path,
            is_resumed: false,
        };
        let Some(path) = &new.path else { return Ok(new) };
        let opened = match std::fs::read(path) {
            Ok(stored) if resume => new.continuing(&stored),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => new.save(path).map(|()| None),
        };
        Ok(opened
            .map_err(|error| Failure::usage(format!("{}: {error}", path.display())))?
            .unwrap_or(new))
    }

    fn continuing(&self, stored: &[u8]) -> io::Result<Option<Self>> {
        let old: Self = serde_json::from_slice(stored)?;
        let problem = match &old.home {
            _ if old.version != VERSION => format!("it has format {}, and this toolcell reads {VERSION}", old.version),
            None => "the batch had no journal, so the jobs that were cut off may have made writes; delete this file to run them again".into(),
            Some(home) if old.home != self.home => format!("the batch needs the journal in {}", home.display()),
            _ => return Ok(Some(Self { path: self.path.clone(), is_resumed: true, ..old })),
        };
        Err(io::Error::other(problem))
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        let mut draft =
            tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(path).map(drop)?)
    }

    pub fn remove(&self) {
        self.path.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }

    pub fn new_run_id(&self, job: &str) -> String {
        format!(
            "{:08x}-{:04x}-8{:03x}-{}",
            self.batch,
            rand::random::<u16>(),
            rand::random::<u16>() >> 4,
            key_of(job)
        )
    }

    /// Tells the roster of each job's latest run.
    pub async fn recall_runs(&self, cell: &Cell, roster: &Arc<Roster>) -> Result<(), Failure> {
        let Some(store) = cell.store.as_ref().filter(|_| self.is_resumed) else { return Ok(()) };
        if store.may_have_forgotten(self.started_at) {
            return Err(Failure::usage(
                "the batch is older than --keep-runs, so the journal may have forgotten its writes",
            ));
        }
        let roster = roster.clone();
        let add = move |run_id: &str| roster.add_run(&run_id[run_id.len() - KEY_CHARS..], run_id);
        Ok(store.for_each_run(format!("{:08x}-", self.batch), add).await?)
    }
}
