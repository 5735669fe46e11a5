//! A guest's file operations, on top of the [`Workspace`], because a plain preopen has no path
//! filter or quota. Both versions of WASI come through here.

pub mod blocking;
pub mod convert;
mod handle;

use std::fs::FileTimes;
use std::sync::Arc;

use parking_lot::Mutex;
use toolcell_core::workspace::{Follow, OpenOptions};
use toolcell_core::{
    DirEntry, FileError, FileKind, FileResult, Metadata, ReplayLog, SandboxSpec, Workspace,
};
use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, NewTimestamp};
use wasmtime_wasi::p2::{FsError, FsResult};

pub use self::handle::{Content, DiskLimitReached, Handle};

/// Bounds the memory of listings that a guest has begun and not finished.
pub const MAX_ENTRIES_HELD: usize = 2_000_000;

/// The files of one guest. Every path here is absolute.
#[derive(Clone)]
pub struct GuestFiles {
    pub workspace: Arc<Workspace>,
    pub replay_log: Arc<ReplayLog>,
    /// The warning for the last failed write to a file, whose cause the guest may not see.
    failed_write: Arc<Mutex<Option<String>>>,
}

impl GuestFiles {
    pub fn new(spec: &SandboxSpec) -> Self {
        Self {
            workspace: spec.workspace.clone(),
            replay_log: spec.replay_log.clone(),
            failed_write: Arc::default(),
        }
    }

    /// Turns a failure into an error number, keeping the reason for a refusal for the result.
    pub fn report<T>(&self, path: &str, result: FileResult<T>) -> FsResult<T> {
        result.map_err(|error| match error {
            FileError::DiskLimit => FsError::trap(DiskLimitReached),
            error => {
                if let FileError::Refused(refusal) = error {
                    self.workspace.note_refusal(path, refusal);
                }
                convert::error_code(&error).into()
            }
        })
    }

    /// Records for a replay whether an operation succeeded, and then converts its outcome.
    fn record_and_report<T>(&self, path: &str, outcome: FileResult<T>) -> FsResult<T> {
        convert::check_found(&self.replay_log, path, &[outcome.is_ok().into()]);
        self.report(path, outcome)
    }

    pub fn note_failed_write(&self, error: &FileError) {
        if let FileError::Io(cause) = error {
            *self.failed_write.lock() = Some(format!("A write to a file failed: {cause}."));
        }
    }

    pub fn take_failed_write(&self) -> Option<String> {
        self.failed_write.lock().take()
    }

    /// Performs an operation that changes something at `path`, and so may block.
    pub async fn change<T: Send + 'static>(
        &self,
        path: String,
        operation: impl FnOnce(&Workspace, &str) -> FileResult<T> + Send + 'static,
    ) -> FsResult<T> {
        let own_path = path.clone();
        let work = move |workspace: &Workspace| operation(workspace, &own_path);
        let outcome = blocking::change(&self.workspace, work).await;
        self.record_and_report(&path, outcome)
    }

    pub async fn open(
        &self,
        path: String,
        follow: Follow,
        options: OpenOptions,
        wants_folder: bool,
    ) -> FsResult<Handle> {
        let replay_log = self.replay_log.clone();
        let open = move |workspace: &Workspace, path: &str| {
            if let Some(device) = Handle::device(path, &replay_log) {
                return Ok(device);
            }
            if !(options.write || options.create || options.truncate) {
                if workspace.stat(path, follow)?.kind == FileKind::Folder {
                    return Ok(Handle::Folder(workspace.canonical(path, follow)?));
                } else if wants_folder {
                    return Err(nix::errno::Errno::ENOTDIR.into());
                }
            }
            let file = workspace.open(path, follow, options)?;
            Ok(Handle::Bytes(Content::File(Arc::new(file), replay_log)))
        };
        // A file that is there, and is opened to be appended to, changes only at the first write.
        if options.truncate || (options.create && self.workspace.stat(&path, follow).is_err()) {
            self.change(path, open).await
        } else {
            self.record_and_report(&path, open(&self.workspace, &path))
        }
    }

    /// Returns the metadata of what a descriptor stands for, or `None` for a device.
    pub fn metadata(&self, handle: &Handle) -> FsResult<Option<Metadata>> {
        match handle {
            Handle::Folder(path) => {
                self.report(path, self.workspace.stat(path, Follow::No).map(Some))
            }
            Handle::Bytes(Content::File(file, _)) => self.report("", file.metadata().map(Some)),
            _ => Ok(None),
        }
    }

    /// Returns the metadata of what is at `path`, or `None` for a device.
    pub fn metadata_at(&self, path: &str, follow: Follow) -> FsResult<Option<Metadata>> {
        if Handle::device(path, &self.replay_log).is_some() {
            return Ok(None);
        }
        // A refused `stat` is not worth a warning, since `os.walk` looks at every link.
        let found = self.workspace.stat(path, follow);
        let kind = found.as_ref().map_or(u8::MAX, |found| found.kind as u8);
        convert::check_found(&self.replay_log, path, &[kind]);
        Ok(Some(found.map_err(|error| convert::error_code(&error))?))
    }

    pub fn list(&self, path: &str) -> FsResult<Vec<DirEntry>> {
        let found = self.report(path, self.workspace.read_folder(path))?;
        let names = String::from_iter(found.iter().flat_map(|entry| [&entry.name, "/"]));
        convert::check_found(&self.replay_log, path, names.as_bytes());
        Ok(found)
    }

    pub fn read_link(&self, path: &str) -> FsResult<String> {
        self.record_and_report(path, self.workspace.read_link(path))
    }

    pub async fn rename(&self, from: String, to: String) -> FsResult<()> {
        let both = format!("{from} -> {to}");
        let rename = move |workspace: &Workspace| workspace.move_entry(&from, &to);
        let moved = blocking::change(&self.workspace, rename).await;
        self.report(&both, moved)
    }

    /// Waits until the old content of an open file has been saved, as it must be before a change.
    async fn announce(content: &Content) -> FileResult<()> {
        match content {
            Content::File(file, _) => blocking::announce(file.clone()).await,
            Content::Null | Content::Random(_) => Ok(()),
        }
    }

    /// Writes all of `bytes` at `offset`, or appends them.
    pub async fn write(
        &self,
        content: &Content,
        bytes: &[u8],
        offset: Option<u64>,
    ) -> FsResult<()> {
        let written = Self::announce(content).await.and_then(|()| content.write(bytes, offset));
        self.report("", written.inspect_err(|error| self.note_failed_write(error)))
    }

    pub async fn set_size(&self, content: &Content, size: u64) -> FsResult<()> {
        let Content::File(file, _) = content else { return Err(ErrorCode::Invalid.into()) };
        self.report("", Self::announce(content).await.and_then(|()| file.set_size(size)))
    }

    pub async fn set_times(
        &self,
        handle: &Handle,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let Handle::Bytes(content @ Content::File(file, _)) = handle else {
            return self.set_times_at(handle.path_of(".")?, Follow::No, accessed, modified).await;
        };
        self.report("", Self::announce(content).await)?;
        let mut times = FileTimes::new();
        if let Some(time) = convert::time(accessed, &self.replay_log)? {
            times = times.set_accessed(time);
        }
        if let Some(time) = convert::time(modified, &self.replay_log)? {
            times = times.set_modified(time);
        }
        self.report("", file.set_times(times))
    }

    pub async fn set_times_at(
        &self,
        path: String,
        follow: Follow,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let accessed = convert::time(accessed, &self.replay_log)?;
        let modified = convert::time(modified, &self.replay_log)?;
        self.change(path, move |workspace, path| {
            workspace.set_times(path, follow, accessed, modified)
        })
        .await
    }

    pub async fn set_mode(&self, handle: &Handle, mode: u32) -> FsResult<()> {
        match handle {
            Handle::Folder(path) => self.set_mode_at(path.clone(), mode).await,
            Handle::Bytes(Content::File(file, _)) => {
                let own = file.clone();
                let outcome = blocking::on_thread(move || own.set_mode(mode)).await;
                self.workspace.note_narrowed_mode(file.path(), mode, self.report("", outcome)?);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub async fn set_mode_at(&self, path: String, mode: u32) -> FsResult<()> {
        if Handle::device(&path, &self.replay_log).is_some() {
            return Ok(());
        }
        self.change(path, move |workspace, path| workspace.set_mode(path, mode)).await
    }

    pub async fn sync(&self, handle: &Handle) -> FsResult<()> {
        let Handle::Bytes(Content::File(file, _)) = handle else { return Ok(()) };
        if self.workspace.grant().is_private() {
            return Ok(());
        }
        let file = file.clone();
        let synced = blocking::on_thread(move || file.sync()).await;
        self.report("", synced)
    }
}
