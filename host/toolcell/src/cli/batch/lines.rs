//! Reading the jobs, a few lines ahead of need.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;
use tokio::sync::mpsc;
use toolcell_runtime::{MAX_JOB_BYTES, parse_job};
use toolcell_store::{BatchIndex, Entered};

use super::job::Job;
use crate::cli::failure::Failure;

const LINES_AHEAD: usize = 8;

pub enum Line {
    Job(Box<Job>),
    /// It has a result already.
    Finished,
    /// It has no id of its own, so it can have no result.
    Refused {
        number: i64,
        why: String,
    },
}

pub struct Source {
    path: PathBuf,
    bytes: Box<dyn Read + Send>,
}

pub fn open(path: &Path) -> Result<Source, Failure> {
    let bytes: Box<dyn Read + Send> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(|error| unreadable(path, error))?),
    };
    Ok(Source { path: path.into(), bytes })
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot read {}: {error}", path.display()))
}

/// With their numbers, and without blank ones. Of one that is too long, only enough to tell.
fn lines(bytes: impl Read) -> impl Iterator<Item = (i64, io::Result<Vec<u8>>)> {
    let mut text = BufReader::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
    );
    let mut next = move || {
        let mut line = Vec::new();
        if (&mut text).take(MAX_JOB_BYTES as u64 + 1).read_until(b'\n', &mut line)? > MAX_JOB_BYTES
            && !line.ends_with(b"\n")
        {
            text.skip_until(b'\n')?;
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    };
    let is_blank = |line: &Vec<u8>| line.len() <= MAX_JOB_BYTES && line.trim_ascii().is_empty();
    (1..)
        .zip(std::iter::from_fn(move || next().transpose()))
        .filter(move |(_, line)| !line.as_ref().is_ok_and(is_blank))
}

/// So that `7` and `"7"` are one job, as they would be one folder of artifacts.
pub fn name_of(id: &Value) -> String {
    toolcell_runtime::as_text(id)
}

impl Source {
    /// Unless it is a pipe.
    pub fn count_lines(&self) -> Option<u64> {
        let file = self.path.is_file().then(|| File::open(&self.path).ok())??;
        Some(lines(file).take_while(|(_, line)| line.is_ok()).count() as u64)
    }

    pub fn read(
        self,
        batch_index: Arc<BatchIndex>,
        is_dry_batch: bool,
    ) -> mpsc::Receiver<Result<Line, Failure>> {
        let (sender, receiver) = mpsc::channel(LINES_AHEAD);
        std::thread::spawn(move || {
            lines(self.bytes).try_for_each(|(number, line)| {
                let line = line
                    .map_err(|error| unreadable(&self.path, error))
                    .and_then(|line| judge(number, &line, &batch_index, is_dry_batch));
                sender.blocking_send(line).ok()
            })
        });
        receiver
    }
}

fn judge(
    number: i64,
    line: &[u8],
    batch_index: &BatchIndex,
    is_dry_batch: bool,
) -> Result<Line, Failure> {
    let (id, request) = match parse_job(line) {
        Ok(job) => job,
        Err(why) => return Ok(Line::Refused { number, why }),
    };
    let is_dry_run = is_dry_batch || request.as_ref().is_ok_and(|request| request.is_dry_run);
    Ok(match batch_index.enter(&name_of(&id), number).map_err(Failure::internal)? {
        Entered::New => Line::Job(Box::new(Job {
            id,
            request: request.map_err(|why| format!("line {number}: {why}")),
            line: number,
            is_dry_run,
        })),
        Entered::Finished { is_dry_run: true } if !is_dry_run => {
            return Err(Failure::usage(format!(
                "the result of job {id} in --out is that of a dry run, so the job is not done; \
                 give the real batch another --out"
            )));
        }
        Entered::Finished { .. } => Line::Finished,
        Entered::Duplicate(first) => {
            Line::Refused { number, why: format!("duplicate id {id}, which line {first} has") }
        }
    })
}
