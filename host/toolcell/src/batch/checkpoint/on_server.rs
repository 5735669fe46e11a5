//! The checkpoint of a batch that a server runs, which only has to name that batch.

use std::fmt::Display;
use std::io;
use std::path::Path;

use toolcell_runtime::journal::now;

use super::{Checkpoint, ON_A_SERVER, REMEDY, ServerBatch, VERSION};
use crate::Error;

impl Checkpoint {
    /// Returns the batch on a server that an earlier start has left unfinished, if there is one.
    pub fn server_batch(
        results_file: &Path,
        resume: bool,
        limits: &serde_json::Value,
    ) -> Result<Option<ServerBatch>, Error> {
        let path = Self::path_beside(results_file);
        let refusal = |why: &dyn Display| Error::invalid(format!("{}: {why}", path.display()));
        let Some(stored) = Self::read(&path).map_err(|error| refusal(&error))? else {
            return Ok(None);
        };
        let why = match stored.server {
            _ if let Some(why) = stored.why_unreadable() => why,
            None => {
                format!("the batch began without --server, so finish it that way, since {REMEDY}")
            }
            Some(_) if !resume => format!("{ON_A_SERVER}, since {REMEDY}"),
            Some(batch) if batch.limits != *limits => {
                format!("the batch on the server has the limits {}, so pass the same", batch.limits)
            }
            batch => return Ok(batch),
        };
        Err(refusal(&why))
    }

    pub fn save_server_batch(results_file: &Path, batch: ServerBatch) -> Result<(), Error> {
        let path = Self::path_beside(results_file);
        let server = Some(batch);
        let stored =
            Self { version: VERSION, batch: 0, started_at: now(), home: None, server, path: None };
        stored.save(&path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
    }

    pub fn lost_server_batch(results_file: &Path, id: &str) -> Error {
        Error::invalid(format!(
            "{}: this server and token have no batch {id}. If it was deleted or is past \
             --keep-runs, {REMEDY}",
            Self::path_beside(results_file).display()
        ))
    }

    pub fn remove_beside(results_file: &Path) -> io::Result<()> {
        match std::fs::remove_file(Self::path_beside(results_file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
