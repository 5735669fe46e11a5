//! A shadow is the workspace of a run whose changes must not reach the real folder, as in a dry
//! run. It is a private folder that looks like the real one, and takes the changes in its place.
//!
//! When a name is first looked up it gets a placeholder: an empty folder, or a file of the right
//! size with no content. Every operation then works as usual, and the cost follows what was
//! touched.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use parking_lot::Mutex;

use super::disk_usage::DiskUsage;
use super::resolve::{Entry, child_names, metadata, open_folder};
use crate::{FileKind, FileResult, Metadata};

pub(super) struct Shadow {
    real: OwnedFd,
    /// The placeholders by device and inode, which survive a rename.
    placeholders: Mutex<HashMap<(u64, u64), Placeholder>>,
}

struct Placeholder {
    /// The path of the original in the real workspace.
    path: PathBuf,
    /// The names that have been looked up in it, if it is a folder.
    looked_up: HashSet<OsString>,
}

impl Shadow {
    pub fn new(real: OwnedFd, private: &OwnedFd) -> FileResult<Self> {
        let top = Placeholder { path: PathBuf::new(), looked_up: HashSet::new() };
        let placeholders = [(metadata(&fstat(private)?).identity, top)];
        Ok(Self { real, placeholders: Mutex::new(placeholders.into()) })
    }

    /// Opens a folder of the real workspace without following any link.
    fn real_folder(&self, path: &Path) -> nix::Result<OwnedFd> {
        path.iter().try_fold(open_folder(&self.real, ".")?, |at, name| open_folder(&at, name))
    }

    /// Makes the placeholder for `name` in a folder of the shadow. Without a name, it makes one for
    /// every entry of the real folder.
    pub fn add_placeholders(&self, folder: &OwnedFd, name: Option<&str>) -> FileResult<()> {
        let placeholders = &mut *self.placeholders.lock();
        let Some(Placeholder { path, looked_up }) =
            placeholders.get_mut(&metadata(&fstat(folder)?).identity)
        else {
            return Ok(());
        };
        if name.is_some_and(|name| looked_up.contains(OsStr::new(name))) {
            return Ok(());
        }
        let real = self.real_folder(path)?;
        let mut names = match name {
            Some(name) => vec![name.into()],
            None => child_names(&real)?,
        };
        names.retain(|name| name != "." && name != ".." && looked_up.insert(name.clone()));
        let path = path.clone();
        for name in names {
            let found = match fstatat(&real, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
                Err(Errno::ENOENT) => continue,
                found => metadata(&found?),
            };
            if found.kind == FileKind::Link {
                symlinkat(&*readlinkat(&real, &*name)?, folder, &*name)?;
            } else {
                let placeholder = Placeholder { path: path.join(&name), looked_up: HashSet::new() };
                placeholders.insert(make_placeholder(folder, &name, &found)?, placeholder);
            }
        }
        Ok(())
    }

    /// Opens the real file behind a placeholder. Returns `None` if the file is not a placeholder.
    pub fn real_file(&self, identity: (u64, u64)) -> FileResult<Option<File>> {
        let path =
            self.placeholders.lock().get(&identity).map(|placeholder| placeholder.path.clone());
        path.map(|path| self.open_real(&path)).transpose()
    }

    pub fn open_real(&self, path: &Path) -> FileResult<File> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(self.real_folder(folder)?, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(super::Refusal::Special.into()) }
    }

    /// Copies the real file's content into its placeholder, so that it can be changed.
    pub fn copy_content(&self, entry: &Entry<'_>) -> FileResult<()> {
        let found = entry.existing()?;
        let mut placeholders = self.placeholders.lock();
        let Some(Placeholder { path, .. }) = placeholders.get(&found.identity) else {
            return Ok(());
        };
        let mut real = self.open_real(path)?;
        let parent = &entry.parent;
        let name = entry.name();
        fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)?;
        let flags = OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut own = File::from(openat(parent, name, flags, Mode::empty())?);
        std::io::copy(&mut real, &mut own)?;
        placeholders.remove(&found.identity);
        copy_times_and_mode(&own, &found, 0)
    }

    /// Empties the shadow, so that every name is read afresh from the real folder. A file that is
    /// open stays, since the script may still write to it. Call it only when the real folder has
    /// all changes.
    pub fn refresh(&self, top: &OwnedFd, disk_usage: &DiskUsage) -> FileResult<()> {
        let placeholders = &mut *self.placeholders.lock();
        placeholders.clear();
        clear(top, Path::new(""), disk_usage, placeholders).map(drop)
    }

    /// Forgets a placeholder. Call it once a name is gone, since its inode may be given to another
    /// file.
    pub fn forget(&self, was: &Metadata) {
        if was.links <= 1 || was.kind == FileKind::Folder {
            self.placeholders.lock().remove(&was.identity);
        }
    }
}

/// Removes all but the open files from a folder of the shadow. Returns whether it is empty now.
fn clear(
    folder: &OwnedFd,
    path: &Path,
    disk_usage: &DiskUsage,
    placeholders: &mut HashMap<(u64, u64), Placeholder>,
) -> FileResult<bool> {
    let mut looked_up = HashSet::new();
    for name in child_names(folder)? {
        let found = metadata(&fstatat(folder, &*name, AtFlags::AT_SYMLINK_NOFOLLOW)?);
        let inner = path.join(&name);
        let (can_go, flags) = if found.kind == FileKind::Folder {
            let is_empty = clear(&open_folder(folder, &*name)?, &inner, disk_usage, placeholders)?;
            (is_empty, UnlinkatFlags::RemoveDir)
        } else {
            (!disk_usage.is_open(found.identity), UnlinkatFlags::NoRemoveDir)
        };
        if can_go {
            unlinkat(folder, &*name, flags)?;
            placeholders.remove(&found.identity);
        } else {
            looked_up.insert(name);
        }
    }
    let is_empty = looked_up.is_empty();
    placeholders.insert(
        metadata(&fstat(folder)?).identity,
        Placeholder { path: path.to_owned(), looked_up },
    );
    Ok(is_empty)
}

fn make_placeholder(folder: &OwnedFd, name: &OsStr, like: &Metadata) -> FileResult<(u64, u64)> {
    let (made, own_bits) = if like.kind == FileKind::Folder {
        mkdirat(folder, name, Mode::S_IRWXU)?;
        // The owner keeps full access, since more placeholders will be made in the folder later.
        (File::from(open_folder(folder, name)?), 0o700)
    } else {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::S_IRWXU)?);
        file.set_len(like.size)?;
        (file, 0)
    };
    copy_times_and_mode(&made, like, own_bits)?;
    Ok(metadata(&fstat(&made)?).identity)
}

fn copy_times_and_mode(file: &File, like: &Metadata, own_bits: u32) -> FileResult<()> {
    file.set_times(FileTimes::new().set_accessed(like.accessed).set_modified(like.modified))?;
    Ok(file.set_permissions(Permissions::from_mode(like.mode | own_bits))?)
}
