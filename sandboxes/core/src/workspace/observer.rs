//! Shows each path as it is before its first change, and puts such a state back.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, fchown};
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::symlinkat;

use super::resolve::{Entry, Follow, Place, open_folder};
use super::{Change, Workspace};
use crate::{FileError, FileKind, FileResult};

/// What is at a path.
pub enum Found {
    Nothing,
    Folder {
        mode: u32,
    },
    Link {
        target: String,
    },
    /// Read it at offsets: the script may share the handle.
    File(File),
    /// A device, pipe or socket.
    Special,
}

/// Sees changes to the workspace before they happen. An error prevents the change.
pub trait Observer: Send + Sync {
    /// Something is about to change, until `end`. Changes may overlap.
    fn begin(&self) -> io::Result<()>;
    fn end(&self);
    /// `path` is relative to the workspace, and `look` gives what is there still.
    fn before(&self, path: &str, look: &dyn Fn() -> FileResult<Found>) -> io::Result<()>;
}

/// A change that is under way.
#[derive(Default)]
pub(super) struct Changing(Option<Arc<dyn Observer>>);

impl Changing {
    pub fn begin(observer: Option<Arc<dyn Observer>>) -> FileResult<Self> {
        observer.iter().try_for_each(|observer| observer.begin())?;
        Ok(Self(observer))
    }

    pub fn announce(&self, path: &str, look: &dyn Fn() -> FileResult<Found>) -> FileResult<()> {
        Ok(self.0.iter().try_for_each(|observer| observer.before(path, look))?)
    }
}

impl Drop for Changing {
    fn drop(&mut self) {
        self.0.iter().for_each(|observer| observer.end());
    }
}

impl Workspace {
    /// Replaces the last observer.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        *self.ledger.observer.lock() = Some(observer);
    }

    /// `path` is relative to the workspace. There is nothing behind a link.
    pub fn look(&self, path: &str) -> FileResult<Found> {
        let is_absent = |error: &FileError| match error {
            FileError::Io(error) => {
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            }
            _ => false,
        };
        match self.resolve(path, Follow::Never) {
            Ok(Place::Entry(entry)) => self.look_at(&entry),
            Ok(_) => Err(Errno::EISDIR.into()),
            Err(error) if is_absent(&error) => Ok(Found::Nothing),
            Err(error) => Err(error),
        }
    }

    pub(super) fn look_at(&self, entry: &Entry<'_>) -> FileResult<Found> {
        let Some(found) = entry.metadata else { return Ok(Found::Nothing) };
        Ok(match found.kind {
            FileKind::Folder => Found::Folder { mode: found.mode },
            FileKind::Link => Found::Link { target: entry.link_target()? },
            FileKind::File => Found::File(entry.open(false)?),
            FileKind::Special => Found::Special,
        })
    }

    /// For a link that the user had made, wherever it leads.
    pub fn put_back_link(&self, path: &str, target: &str) -> FileResult<()> {
        let entry = self.resolve_to_change(path, Follow::Never)?;
        Ok(symlinkat(target, &entry.parent, entry.name())?)
    }

    pub fn put_back_file(
        &self,
        path: &str,
        mode: u32,
        (user, group): (u32, u32),
        chunks: impl Iterator<Item = io::Result<Vec<u8>>>,
    ) -> FileResult<()> {
        let fill = |file: &File| {
            let mut size = 0;
            for chunk in chunks {
                let chunk = chunk?;
                file.write_all_at(&chunk, size)?;
                size += chunk.len() as u64;
            }
            file.set_len(size)?;
            // Only root may give a file away.
            fchown(file, Some(user), Some(group)).ok();
            Ok(file.set_permissions(Permissions::from_mode(mode))?)
        };
        let entry = self.resolve_to_change(path, Follow::Never)?;
        match entry.metadata {
            // Its other names were changed with it.
            Some(found) if found.links > 1 => fill(&entry.open(true)?),
            _ => self.replace(&entry, |draft| fill(&draft.file)),
        }
    }

    /// Of a file or folder. Its owner may do this without being able to write to it.
    pub fn set_mode(&self, path: &str, mode: u32) -> FileResult<()> {
        let entry = self.resolve_to_change(path, Follow::Never)?;
        let kind = entry.existing()?.kind;
        self.change(&entry, Change::Modify, kind, || {
            let handle = match kind {
                FileKind::Folder => open_folder(&entry.parent, entry.name())?.into(),
                _ => entry.make_own().and_then(|()| entry.open(false))?,
            };
            // A folder's set-group-ID and sticky bits are not the script's to change.
            let kept = if kind == FileKind::Folder { 0o7000 } else { 0 };
            let mode = handle.metadata()?.permissions().mode() & kept | mode & 0o777;
            Ok(handle.set_permissions(Permissions::from_mode(mode))?)
        })
    }
}
