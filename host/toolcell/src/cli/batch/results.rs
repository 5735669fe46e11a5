//! The file of results. A job is finished once its whole line is there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_store::BatchIndex;

use super::checkpoint::key_of;
use super::lines::name_of;
use super::tally::Tally;
use crate::cli::failure::Failure;
use crate::{RunResult, Status};

pub struct Results {
    /// Without one, they go to stdout.
    file: Option<File>,
    /// What followed a torn line would be lost with it.
    failure: Option<String>,
}

#[derive(Serialize)]
struct Written<'a> {
    id: &'a Value,
    /// A dry run whose script never started has no preview to show what it was.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    #[serde(flatten)]
    result: &'a RunResult,
}

#[derive(Deserialize)]
struct Earlier {
    id: Value,
    status: Status,
    #[serde(default)]
    dry_run: bool,
    preview: Option<IgnoredAny>,
}

impl Results {
    pub fn open(
        path: Option<&Path>,
        resume: bool,
        batch_index: &BatchIndex,
        tally: &mut Tally,
    ) -> Result<Self, Failure> {
        let Some(path) = path else { return Ok(Self { file: None, failure: None }) };
        let mut open = || {
            let file = File::options().read(true).append(true).create(true).open(path)?;
            if file.metadata()?.is_file() {
                file.try_lock().map_err(|_| io::Error::other("another batch is writing to it"))?;
                if resume {
                    take_in(&file, batch_index, tally)?;
                } else if file.metadata()?.len() > 0 {
                    return Err(io::Error::other(
                        "it is not empty; pass --resume to add what is missing, or remove it to run every job again",
                    ));
                }
            } else if resume {
                return Err(io::Error::other("--resume needs a regular file, to see what is done"));
            }
            Ok(Self { file: Some(file), failure: None })
        };
        open().map_err(|error: io::Error| {
            Failure::usage(format!("cannot write results to {}: {error}", path.display()))
        })
    }

    pub fn add(&mut self, id: &Value, dry_run: bool, result: &RunResult) -> Result<(), Failure> {
        let mut line =
            serde_json::to_vec(&Written { id, dry_run, result }).map_err(Failure::internal)?;
        line.push(b'\n');
        if self.failure.is_none() {
            let written = self
                .file
                .as_mut()
                .map_or_else(|| io::stdout().write_all(&line), |file| file.write_all(&line));
            self.failure = written.err().map(|error| format!("cannot write a result: {error}"));
        }
        self.failure.as_ref().map(Failure::internal).map_or(Ok(()), Err)
    }

    pub fn sync(&self) -> Result<(), Failure> {
        let file = self.file.as_ref().filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        Ok(file.map_or(Ok(()), File::sync_all)?)
    }
}

fn take_in(mut file: &File, batch_index: &BatchIndex, tally: &mut Tally) -> io::Result<()> {
    let (mut reader, mut line, mut whole_bytes) = (BufReader::new(file), Vec::new(), 0);
    for number in 1.. {
        line.clear();
        if reader.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice(text) {
            Ok(Earlier { id, status, dry_run, preview }) => {
                let name = name_of(&id);
                batch_index
                    .finish(&name, &key_of(&name), dry_run || preview.is_some())
                    .map_err(io::Error::other)?;
                tally.count_earlier(status);
            }
            _ if text.is_empty() => {}
            // The host died while it wrote this one.
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                return file.set_len(whole_bytes);
            }
            Err(error) => {
                return Err(io::Error::other(format!("line {number} is not a result ({error})")));
            }
        }
        whole_bytes += line.len() as u64;
        if !line.ends_with(b"\n") {
            return file.write_all(b"\n");
        }
    }
    Ok(())
}
