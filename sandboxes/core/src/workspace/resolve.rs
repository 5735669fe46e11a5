//! Finds where a script's path really leads.
//!
//! The walk opens one name at a time from a folder that it holds open, and never lets the kernel
//! follow a link. So the rules are checked against the same file that is then used, whatever
//! changes meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::NixPath;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};

use super::{Mount, Refusal, Workspace};
use crate::{FileError, FileKind, FileResult, Metadata};

const MAX_LINKS_FOLLOWED: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// Bounds the descriptors that a walk holds, and the recursion that removes a private folder.
pub(super) const MAX_DEPTH: usize = 128;

/// Which symbolic links in a path are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// All links are followed.
    Yes,
    /// All links are followed, except one in the last position.
    No,
    /// No link is followed, and one before the last position is an error.
    Never,
}

/// Where a path leads.
pub(super) enum Place<'w> {
    /// `/` or `/mnt`, which only list what is mounted in them.
    Top(&'static str),
    /// A name in one of those that is not a mount.
    Outside,
    MountRoot(&'w Mount),
    Entry(Entry<'w>),
}

/// A name in a real folder. Nothing need exist under that name.
pub(super) struct Entry<'w> {
    pub mount: &'w Mount,
    pub parent: Arc<OwnedFd>,
    /// The path from the top of the mount, with links resolved.
    pub path: String,
    /// The metadata of what has this name, or `None` if nothing does.
    pub metadata: Option<Metadata>,
}

impl Entry<'_> {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn existing(&self) -> FileResult<Metadata> {
        self.metadata.ok_or(Errno::ENOENT.into())
    }

    pub fn link_target(&self) -> FileResult<String> {
        link_target(&self.parent, self.name())
    }

    /// Copies the file's content into the shadow, if the mount has one. Call it before the file is
    /// changed in place.
    pub fn copy_up(&self) -> FileResult<()> {
        self.mount.shadow().map_or(Ok(()), |shadow| shadow.copy_content(self))
    }

    /// Opens the file without checking any rule.
    pub fn open(&self, writes: bool) -> FileResult<File> {
        if writes {
            self.copy_up()?;
        } else if let Some(shadow) = self.mount.shadow()
            && let Some(real) = shadow.real_file(self.existing()?.identity)?
        {
            return Ok(real);
        }
        // O_NONBLOCK keeps the call from hanging if a pipe has just taken the file's place.
        let access = if writes { OFlag::O_RDWR } else { OFlag::O_RDONLY };
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        Ok(openat(&self.parent, self.name(), flags, Mode::empty())?.into())
    }

    /// Fills in a shadow's folder, so that the kernel can tell whether it is empty. Call it before
    /// the entry is removed or replaced.
    pub fn prepare_removal(&self) -> FileResult<()> {
        if self.mount.shadow().is_some()
            && self.metadata.is_some_and(|found| found.kind == FileKind::Folder)
        {
            self.mount.prepare(&open_folder(&self.parent, self.name())?, None)?;
        }
        Ok(())
    }

    pub fn guest_path(&self) -> String {
        format!("{}/{}", self.mount.guest_path, self.path)
    }
}

struct Walk<'w> {
    workspace: &'w Workspace,
    mount: Option<&'w Mount>,
    /// The folder of [`Place::Top`] that the walk is in, or from which it entered the mount.
    top: &'static str,
    /// The folders entered below the mount's root.
    folders: Vec<(String, Arc<OwnedFd>)>,
    /// The names still to visit, last first, each with whether a link supplied it.
    ahead: Vec<(String, bool)>,
    links_followed: usize,
}

impl Workspace {
    pub(super) fn resolve(&self, path: &str, follow: Follow) -> FileResult<Place<'_>> {
        if path.len() > MAX_PATH_BYTES {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let mut walk = Walk {
            workspace: self,
            mount: (!path.starts_with('/')).then_some(&self.project),
            top: "/",
            folders: Vec::new(),
            ahead: Vec::new(),
            links_followed: 0,
        };
        walk.push_ahead(path, false);
        let place = walk.finish(follow)?;
        if path.ends_with('/')
            && let Place::Entry(Entry { metadata: Some(found), .. }) = &place
            && !matches!(found.kind, FileKind::Folder | FileKind::Link)
        {
            return Err(Errno::ENOTDIR.into());
        }
        Ok(place)
    }

    /// Resolves a path that is about to be created, changed or removed.
    pub(super) fn resolve_to_change(&self, path: &str, follow: Follow) -> FileResult<Entry<'_>> {
        match self.resolve(path, follow)? {
            Place::Entry(entry) => {
                self.check_change(entry.mount, &entry.path)?;
                Ok(entry)
            }
            Place::Outside => Err(Refusal::Outside.into()),
            Place::Top(_) | Place::MountRoot(_) => Err(Errno::EISDIR.into()),
        }
    }
}

impl<'w> Walk<'w> {
    fn push_ahead(&mut self, path: &str, from_link: bool) {
        let names = path.rsplit('/').filter(|name| !matches!(*name, "" | "."));
        self.ahead.extend(names.map(|name| (name.to_owned(), from_link)));
    }

    fn finish(mut self, follow: Follow) -> FileResult<Place<'w>> {
        while let Some((name, from_link)) = self.ahead.pop() {
            let is_last = self.ahead.is_empty();
            if name == ".." {
                if self.folders.pop().is_none() {
                    if from_link {
                        return Err(Refusal::LinkLeadsOut.into());
                    }
                    if self.mount.take().is_none() {
                        self.top = "/";
                    }
                }
                continue;
            }
            let Some(mount) = self.mount else {
                let named = |mount: &&Mount| mount.guest_path[1..] == name;
                match (self.top, name.as_str()) {
                    ("/", "mnt") => self.top = "/mnt",
                    ("/mnt", "data") => self.mount = Some(self.workspace.data_mount()),
                    ("/", _) if let Some(mount) = self.workspace.mounts().find(named) => {
                        self.mount = Some(mount);
                    }
                    _ => return Ok(Place::Outside),
                }
                continue;
            };
            let entry = self.entry(mount, &name)?;
            let is_link = entry.metadata.is_some_and(|found| found.kind == FileKind::Link);
            if is_link && !is_last && follow == Follow::Never {
                return Err(Errno::ENOTDIR.into());
            } else if is_link && (!is_last || follow == Follow::Yes) {
                self.follow_link(&entry)?;
            } else if is_last {
                return Ok(Place::Entry(entry));
            } else {
                self.enter(&entry)?;
            }
        }
        Ok(match (self.mount, self.folders.pop()) {
            (None, _) => Place::Top(self.top),
            (Some(mount), None) => Place::MountRoot(mount),
            (Some(mount), Some((name, _))) => Place::Entry(self.entry(mount, &name)?),
        })
    }

    fn entry(&self, mount: &'w Mount, name: &str) -> FileResult<Entry<'w>> {
        self.workspace.check_is_here(mount)?;
        let parent = match self.folders.last() {
            Some((_, handle)) => handle.clone(),
            None => mount.handle()?,
        };
        let mut path: String = self.folders.iter().flat_map(|(name, _)| [name, "/"]).collect();
        path.push_str(name);
        mount.prepare(&parent, Some(name))?;
        let metadata = match fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(_) if self.workspace.is_hidden_until_made(mount, &path) => None,
            Ok(stat) => Some(metadata(&stat)),
            Err(Errno::ENOENT) => None,
            Err(errno) => return Err(errno.into()),
        };
        Ok(Entry { mount, parent, path, metadata })
    }

    fn enter(&mut self, entry: &Entry<'_>) -> FileResult<()> {
        entry.existing()?;
        self.workspace.check_read(entry.mount, &entry.path)?;
        if self.folders.len() >= MAX_DEPTH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let handle = open_folder(&entry.parent, entry.name())?;
        self.folders.push((entry.name().to_owned(), Arc::new(handle)));
        Ok(())
    }

    fn follow_link(&mut self, link: &Entry<'_>) -> FileResult<()> {
        // `.env` is a credential file even when it is a link to a harmless name.
        self.workspace.check_read(link.mount, &link.path)?;
        self.links_followed += 1;
        if self.links_followed > MAX_LINKS_FOLLOWED {
            return Err(Errno::ELOOP.into());
        }
        let target = readlinkat(&link.parent, link.name())?;
        let mut target = Path::new(&target);
        if target.is_absolute() {
            let inside =
                link.mount.host_folder.as_ref().and_then(|root| target.strip_prefix(root).ok());
            target = inside.ok_or(Refusal::LinkLeadsOut)?;
            self.folders.clear();
        }
        self.push_ahead(target.to_str().ok_or(FileError::from(Errno::EILSEQ))?, true);
        Ok(())
    }
}

pub(super) fn link_target(parent: &OwnedFd, name: &str) -> FileResult<String> {
    readlinkat(parent, name)?.into_string().map_err(|_| Errno::EILSEQ.into())
}

pub(super) fn open_folder(
    parent: &OwnedFd,
    name: &(impl NixPath + ?Sized),
) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

/// Returns the names in a folder, without `.` and `..`.
pub(super) fn child_names(folder: &OwnedFd) -> nix::Result<Vec<OsString>> {
    let mut names = Vec::new();
    // The folder is opened again, since reading it moves a position that its other users share.
    for entry in Dir::from_fd(open_folder(folder, ".")?)?.iter() {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
pub(super) fn metadata(stat: &FileStat) -> Metadata {
    let time = |seconds: i64, nanoseconds: i64| {
        let since_epoch = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
    };
    Metadata {
        kind: match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFREG => FileKind::File,
            SFlag::S_IFDIR => FileKind::Folder,
            SFlag::S_IFLNK => FileKind::Link,
            _ => FileKind::Special,
        },
        size: stat.st_size as u64,
        mode: stat.st_mode as u32 & 0o777,
        links: stat.st_nlink as u64,
        accessed: time(stat.st_atime, stat.st_atime_nsec),
        modified: time(stat.st_mtime, stat.st_mtime_nsec),
        changed: time(stat.st_ctime, stat.st_ctime_nsec),
        identity: (stat.st_dev as u64, stat.st_ino as u64),
    }
}
