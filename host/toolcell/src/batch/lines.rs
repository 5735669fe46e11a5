//! Reads a batch's file of jobs, a few lines ahead of need.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;
use toolcell_runtime::MAX_JOB_BYTES;

use super::Job;
use crate::Error;

const LINES_AHEAD: usize = 8;

pub struct Line {
    pub number: i64,
    /// An error says why the line has no id of its own, and so can have no result.
    pub job: Result<Job, String>,
    pub bytes: Vec<u8>,
}

pub struct Source {
    path: PathBuf,
    bytes: Box<dyn Read + Send>,
}

pub fn open(path: &Path) -> Result<Source, Error> {
    let bytes: Box<dyn Read + Send> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(|error| unreadable(path, error))?),
    };
    Ok(Source { path: path.into(), bytes })
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read {}: {error}", path.display()))
}

/// Returns the lines that are not blank, each with its number. A line that is too long is cut just
/// past the limit, which is enough to refuse it.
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

impl Source {
    /// Counts the lines that are not blank. Returns `None` for a pipe, which can be read only once.
    pub fn count_lines(&self) -> Option<u64> {
        if !self.path.is_file() {
            return None;
        }
        let file = File::open(&self.path).ok()?;
        Some(lines(file).take_while(|(_, line)| line.is_ok()).count() as u64)
    }

    /// Reads the lines on a thread of its own, since a pipe may block. It stays only a few lines
    /// ahead of the receiver.
    pub fn read(self) -> mpsc::Receiver<Result<Line, Error>> {
        let (sender, receiver) = mpsc::channel(LINES_AHEAD);
        std::thread::spawn(move || {
            for (number, bytes) in lines(self.bytes) {
                let line = bytes.map(|bytes| {
                    let job = Job::from_json(&bytes).map(|job| Job { line: Some(number), ..job });
                    Line { number, job, bytes }
                });
                let line = line.map_err(|error| unreadable(&self.path, error));
                if sender.blocking_send(line).is_err() {
                    break;
                }
            }
        });
        receiver
    }
}
