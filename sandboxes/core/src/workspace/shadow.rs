//! A dry run's workspace: a private folder that looks like the real one, and takes its changes.
//!
//! A name is brought over when it is first looked up, as an empty folder or a file of the right size
//! with no content. Every operation then works as usual, and the cost follows what was touched.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use parking_lot::Mutex;

use super::disk_usage::DiskUsage;
use super::resolve::{Entry, metadata, open_folder};
use crate::{FileKind, FileResult, Metadata};

pub(super) struct Shadow {
    real: OwnedFd,
    /// By identity, which survives a rename.
    stand_ins: Mutex<HashMap<(u64, u64), StandIn>>,
}

struct StandIn {
    /// In the real workspace.
    path: PathBuf,
    /// For a folder, the names that were looked up.
    brought: HashSet<OsString>,
}

impl Shadow {
    pub fn new(real: OwnedFd, private: &OwnedFd) -> FileResult<Self> {
        let top = StandIn { path: PathBuf::new(), brought: HashSet::new() };
        let stand_ins = [(metadata(&fstat(private)?).identity, top)];
        Ok(Self { real, stand_ins: Mutex::new(stand_ins.into()) })
    }

    /// Follows no link.
    fn real_folder(&self, path: &Path) -> nix::Result<OwnedFd> {
        path.iter().try_fold(open_folder(&self.real, ".")?, |at, name| open_folder(&at, name))
    }

    /// Without a name, all that the folder holds.
    pub fn bring(&self, folder: &OwnedFd, name: Option<&str>) -> FileResult<()> {
        let stand_ins = &mut *self.stand_ins.lock();
        let Some(StandIn { path, brought }) =
            stand_ins.get_mut(&metadata(&fstat(folder)?).identity)
        else {
            return Ok(());
        };
        if name.is_some_and(|name| brought.contains(OsStr::new(name))) {
            return Ok(());
        }
        let real = self.real_folder(path)?;
        let mut names = Vec::from_iter(name.map(OsString::from));
        if name.is_none() {
            for entry in Dir::from_fd(open_folder(&real, ".")?)?.iter() {
                names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).into());
            }
        }
        names.retain(|name| name != "." && name != ".." && brought.insert(name.clone()));
        let path = path.clone();
        for name in names {
            let found = match fstatat(&real, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
                Err(Errno::ENOENT) => continue,
                found => metadata(&found?),
            };
            if found.kind == FileKind::Link {
                symlinkat(&*readlinkat(&real, &*name)?, folder, &*name)?;
            } else {
                let stand_in = StandIn { path: path.join(&name), brought: HashSet::new() };
                stand_ins.insert(make_stand_in(folder, &name, &found)?, stand_in);
            }
        }
        Ok(())
    }

    /// The real file behind one that has no content yet.
    pub fn real_file(&self, identity: (u64, u64)) -> FileResult<Option<File>> {
        let path = self.stand_ins.lock().get(&identity).map(|it| it.path.clone());
        path.map(|path| self.open_real(&path)).transpose()
    }

    fn open_real(&self, path: &Path) -> FileResult<File> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(self.real_folder(folder)?, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(super::Refusal::Special.into()) }
    }

    /// Gives a file its content, so that it can be changed.
    pub fn fill(&self, entry: &Entry<'_>) -> FileResult<()> {
        let (found, mut stand_ins) = (entry.existing()?, self.stand_ins.lock());
        let Some(StandIn { path, .. }) = stand_ins.get(&found.identity) else { return Ok(()) };
        let mut real = self.open_real(path)?;
        let (parent, name) = (&entry.parent, entry.name());
        fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)?;
        let flags = OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut own = File::from(openat(parent, name, flags, Mode::empty())?);
        std::io::copy(&mut real, &mut own)?;
        stand_ins.remove(&found.identity);
        look_like(&own, &found, 0)
    }

    /// Empties the shadow, so that every name is brought over afresh. A file that is open stays,
    /// since the script may still write to it. Call it only when the real folder has all changes.
    pub fn refresh(&self, top: &OwnedFd, disk_usage: &DiskUsage) -> FileResult<()> {
        let stand_ins = &mut *self.stand_ins.lock();
        stand_ins.clear();
        clear(top, Path::new(""), disk_usage, stand_ins).map(drop)
    }

    /// Call once a name is gone, since its inode may be given to another file.
    pub fn forget(&self, was: &Metadata) {
        if was.links <= 1 || was.kind == FileKind::Folder {
            self.stand_ins.lock().remove(&was.identity);
        }
    }
}

/// Removes all but the open files from a folder of the shadow. Returns whether it is empty now.
fn clear(
    folder: &OwnedFd,
    path: &Path,
    disk_usage: &DiskUsage,
    stand_ins: &mut HashMap<(u64, u64), StandIn>,
) -> FileResult<bool> {
    let mut names = Vec::new();
    for entry in Dir::from_fd(open_folder(folder, ".")?)?.iter() {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    let mut brought = HashSet::new();
    for name in names.into_iter().filter(|name| name != "." && name != "..") {
        let found = metadata(&fstatat(folder, &*name, AtFlags::AT_SYMLINK_NOFOLLOW)?);
        let inner = path.join(&name);
        let (can_go, flags) = if found.kind == FileKind::Folder {
            let is_empty = clear(&open_folder(folder, &*name)?, &inner, disk_usage, stand_ins)?;
            (is_empty, UnlinkatFlags::RemoveDir)
        } else {
            (!disk_usage.is_open(found.identity), UnlinkatFlags::NoRemoveDir)
        };
        if can_go {
            unlinkat(folder, &*name, flags)?;
            stand_ins.remove(&found.identity);
        } else {
            brought.insert(name);
        }
    }
    let is_empty = brought.is_empty();
    stand_ins
        .insert(metadata(&fstat(folder)?).identity, StandIn { path: path.to_owned(), brought });
    Ok(is_empty)
}

fn make_stand_in(folder: &OwnedFd, name: &OsStr, like: &Metadata) -> FileResult<(u64, u64)> {
    let (made, own_bits) = if like.kind == FileKind::Folder {
        mkdirat(folder, name, Mode::S_IRWXU)?;
        // More must be brought into it later.
        (File::from(open_folder(folder, name)?), 0o700)
    } else {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::S_IRWXU)?);
        file.set_len(like.size)?;
        (file, 0)
    };
    look_like(&made, like, own_bits)?;
    Ok(metadata(&fstat(&made)?).identity)
}

fn look_like(file: &File, like: &Metadata, own_bits: u32) -> FileResult<()> {
    file.set_times(FileTimes::new().set_accessed(like.accessed).set_modified(like.modified))?;
    Ok(file.set_permissions(Permissions::from_mode(like.mode | own_bits))?)
}
