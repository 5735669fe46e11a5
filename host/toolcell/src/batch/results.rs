//! The file of results. A job is finished once its whole line is there.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::{Scores, as_text};
use toolcell_store::BatchIndex;

use super::checkpoint::key_of;
use crate::{BatchProgress, Error, OutputFile, Status, Verdict};

pub struct ResultsFile {
    file: File,
    /// Why a write failed. No other is tried after that, since whatever followed a torn line would
    /// be lost with it.
    failure: Option<String>,
}

/// What is read of a result that an earlier start has written, or a server has sent.
#[derive(Deserialize)]
pub struct ResultSummary {
    pub id: Value,
    pub status: Status,
    #[serde(default)]
    pub run_id: String,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub files: Vec<OutputFile>,
    preview: Option<IgnoredAny>,
    task: Option<String>,
    verdict: Option<Verdict>,
}

impl ResultSummary {
    /// Notes that the job has this result.
    pub fn count(
        &self,
        batch_index: &BatchIndex,
        (progress, scores): (&mut BatchProgress, &mut Scores),
    ) -> io::Result<()> {
        if let Some(task) = &self.task {
            scores.count(task, self.verdict);
        }
        progress.count(self.status);
        let (name, is_dry_run) = (as_text(&self.id), self.dry_run || self.preview.is_some());
        batch_index.finish(&name, &key_of(&name), is_dry_run).map_err(io::Error::other)
    }
}

impl ResultsFile {
    /// `server_runs` is what the ids of the runs start with, if a batch on a server is resumed.
    pub fn open(
        path: &Path,
        resume: bool,
        server_runs: Option<&str>,
        batch_index: &BatchIndex,
        counts: (&mut BatchProgress, &mut Scores),
    ) -> Result<Self, Error> {
        let open = || {
            let file = File::options().read(true).append(true).create(true).open(path)?;
            if file.metadata()?.is_file() {
                file.try_lock().map_err(|error| match error {
                    TryLockError::WouldBlock => io::Error::other("another batch is writing to it"),
                    TryLockError::Error(cause) => {
                        io::Error::other(format!("its file system cannot lock it: {cause}"))
                    }
                })?;
                if resume {
                    read_earlier_results(&file, server_runs, batch_index, counts)?;
                } else if file.metadata()?.len() > 0 {
                    return Err(io::Error::other(
                        "it is not empty; pass --resume to add what is missing, or remove it to run every job again",
                    ));
                }
            } else if resume {
                return Err(io::Error::other("--resume needs a regular file, to see what is done"));
            }
            Ok(Self { file, failure: None })
        };
        open().map_err(|error: io::Error| {
            Error::invalid(format!("cannot write results to {}: {error}", path.display()))
        })
    }

    pub fn add(&mut self, result: &impl Serialize) -> Result<(), Error> {
        let mut line = serde_json::to_vec(result).map_err(Error::failed)?;
        line.push(b'\n');
        if self.failure.is_none() {
            let written = self.file.write_all(&line);
            self.failure = written.err().map(|error| format!("cannot write a result: {error}"));
        }
        match &self.failure {
            Some(why) => Err(Error::failed(why)),
            None => Ok(()),
        }
    }

    pub fn sync(&self) -> Result<(), Error> {
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            self.file.sync_all()?;
        }
        Ok(())
    }
}

/// Notes each job that has a result in the file, and drops a last line that was cut off.
///
/// It also drops the last lines that say that a job on the server waits for approval, since the
/// server may have that job's outcome by now.
fn read_earlier_results(
    mut file: &File,
    server_runs: Option<&str>,
    batch_index: &BatchIndex,
    (progress, scores): (&mut BatchProgress, &mut Scores),
) -> io::Result<()> {
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    let mut whole_bytes = 0;
    let mut first_provisional = None;
    let is_provisional = |result: &ResultSummary| {
        result.status == Status::PendingApproval
            && server_runs.is_some_and(|prefix| result.run_id.starts_with(prefix))
    };
    for number in 1.. {
        line.clear();
        if reader.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice(text) {
            Ok(result) if is_provisional(&result) => {
                first_provisional.get_or_insert(whole_bytes);
            }
            Ok(result) => {
                result.count(batch_index, (progress, scores))?;
                progress.earlier += 1;
                first_provisional = None;
            }
            _ if text.is_empty() => {}
            // The host died while it wrote this line.
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                return file.set_len(first_provisional.unwrap_or(whole_bytes));
            }
            Err(error) => {
                return Err(io::Error::other(format!("line {number} is not a result ({error})")));
            }
        }
        whole_bytes += line.len() as u64;
        if !line.ends_with(b"\n") {
            file.write_all(b"\n")?;
            break;
        }
    }
    first_provisional.map_or(Ok(()), |start| file.set_len(start))
}
