//! Keeps the files that a script has open for writing connected to their paths.
//!
//! A child run, or the replay of one, may put a new file in the place of an open one. Whatever the
//! script wrote through its handle after that would be lost.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Follow, OpenFile, OpenOptions, WORKSPACE_PATH, Workspace};
use crate::FileResult;

/// A file under `/workspace` that is open for writing.
pub(super) struct Writer {
    path: String,
    file: Arc<File>,
    /// The file that has taken this one's place, and gets its reads and writes.
    pub successor: Mutex<Option<Arc<OpenFile>>>,
}

#[derive(Default)]
pub(super) struct Writers(Mutex<Vec<Weak<Writer>>>);

impl Writers {
    pub fn add(&self, path: &str, file: Arc<File>) -> Arc<Writer> {
        let writer = Arc::new(Writer { path: path.into(), file, successor: Mutex::default() });
        let mut writers = self.0.lock();
        writers.retain(|other| other.strong_count() > 0);
        writers.push(Arc::downgrade(&writer));
        writer
    }

    /// Forgets the files at or under a path that is gone. A later file there is not theirs.
    pub fn forget(&self, path: &str) {
        self.0.lock().retain(|writer| {
            writer.upgrade().is_some_and(|writer| !Path::new(&writer.path).starts_with(path))
        });
    }
}

impl Workspace {
    /// Connects each file that is open for writing to what is at its path now, and returns the
    /// paths for which that fails. A shadow must have just been refreshed. This call blocks.
    pub fn reconnect_open_files(&self) -> Vec<String> {
        let all = &self.disk_usage.writers;
        let writers = Vec::from_iter(all.0.lock().iter().filter_map(Weak::upgrade));
        let lost = writers.iter().filter(|writer| self.reconnect(writer).is_err());
        lost.map(|writer| writer.path.clone()).inspect(|path| all.forget(path)).collect()
    }

    fn reconnect(&self, writer: &Writer) -> FileResult<()> {
        let successor = writer.successor.lock().clone();
        let mut file = &**successor.as_ref().map_or(&writer.file, |successor| &successor.file);
        if file.metadata()?.nlink() == 0 {
            let path = format!("{WORKSPACE_PATH}/{}", writer.path);
            let options = OpenOptions { write: true, ..OpenOptions::default() };
            let successor = self.try_to_open(&path, Follow::No, options)?;
            *writer.successor.lock() = Some(Arc::new(successor));
        } else if let Some(shadow) = self.project.shadow().filter(|_| !self.grant.is_dry_run) {
            // A refresh leaves the open files of a shadow as they were.
            let mut real = shadow.open_real(Path::new(&writer.path))?;
            file.set_len(0)?;
            file.rewind()?;
            io::copy(&mut real, &mut file)?;
        }
        Ok(())
    }
}
