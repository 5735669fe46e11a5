//! Operations on names: looking, listing, making and removing.

use std::os::fd::OwnedFd;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{Mode, UtimensatFlags, fstat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use super::modes::with_owner_access;
use super::resolve::{Entry, Follow, Place, child_names, metadata, open_folder};
use super::{Edit, Mount, Refusal, Workspace, overlay};
use crate::{DirEntry, FileKind, FileResult, Metadata};

impl Workspace {
    pub fn stat(&self, path: &str, follow: Follow) -> FileResult<Metadata> {
        match self.resolve(path, follow)? {
            Place::Top("/") => Ok(virtual_folder(1)),
            Place::Top(_) => Ok(virtual_folder(u32::MAX.into())),
            Place::Outside => Err(Errno::ENOENT.into()),
            Place::MountRoot(mount) => {
                // A mount gets a fixed identity, which must not change when its private folder is
                // created.
                let index = self.mounts().take_while(|other| !std::ptr::eq(*other, mount)).count();
                let placeholder = virtual_folder(2 + index as u64);
                if mount.is_untouched() {
                    return Ok(placeholder);
                }
                Ok(Metadata {
                    identity: placeholder.identity,
                    ..metadata(&fstat(mount.handle()?)?)
                })
            }
            Place::Entry(entry) => entry.existing(),
        }
    }

    /// Returns the absolute path to which `path` leads, with links resolved.
    pub fn canonical(&self, path: &str, follow: Follow) -> FileResult<String> {
        match self.resolve(path, follow)? {
            Place::Top(path) => Ok(path.into()),
            Place::Outside => Err(Errno::ENOENT.into()),
            Place::MountRoot(mount) => Ok(mount.guest_path.into()),
            Place::Entry(entry) => Ok(entry.guest_path()),
        }
    }

    pub fn read_folder(&self, path: &str) -> FileResult<Vec<DirEntry>> {
        match self.resolve(path, Follow::Yes)? {
            Place::Top(top) => {
                let mut names = Vec::from_iter(self.mounts().filter_map(|mount| {
                    mount.guest_path.strip_prefix(top)?.split('/').find(|name| !name.is_empty())
                }));
                names.sort_unstable();
                let entry = |name: &str| {
                    let metadata = self.stat(&format!("{top}/{name}"), Follow::No)?;
                    Ok(DirEntry { name: name.into(), metadata })
                };
                names.into_iter().map(entry).collect()
            }
            Place::Outside => Err(Errno::ENOENT.into()),
            Place::MountRoot(mount) if mount.is_untouched() => {
                self.check_is_here(mount)?;
                Ok(Vec::new())
            }
            Place::MountRoot(mount) => self.visible_entries(mount, "", &*mount.handle()?),
            Place::Entry(entry) => {
                entry.existing()?;
                self.check_read(entry.mount, &entry.path)?;
                let folder = open_folder(&entry.parent, entry.name())?;
                self.visible_entries(entry.mount, &format!("{}/", entry.path), &folder)
            }
        }
    }

    /// Lists a folder without the subfolders that a replay must not see yet. `prefix` is the
    /// folder's path with a slash at its end, or is empty for the top of the mount.
    fn visible_entries(
        &self,
        mount: &Mount,
        prefix: &str,
        folder: &OwnedFd,
    ) -> FileResult<Vec<DirEntry>> {
        let mut found = entries(mount, folder)?;
        found.retain(|entry| {
            entry.metadata.kind != FileKind::Folder
                || !self.is_hidden_until_made(mount, &format!("{prefix}{}", entry.name))
        });
        Ok(found)
    }

    pub fn read_link(&self, path: &str) -> FileResult<String> {
        match self.resolve(path, Follow::No)? {
            Place::Entry(entry) => entry.link_target(),
            Place::Outside => Err(Errno::ENOENT.into()),
            Place::Top(_) | Place::MountRoot(_) => Err(Errno::EINVAL.into()),
        }
    }

    /// Creates a folder. Without a `mode`, it gets all the permissions that the umask leaves.
    pub fn create_folder(&self, path: &str, mode: Option<u32>) -> FileResult<()> {
        let entry = self.resolve_to_create(path)?;
        if self.reveal(entry.mount, &entry.path) {
            return Ok(());
        }
        let mode = with_owner_access(mode.unwrap_or(0o777), FileKind::Folder);
        let make = || mkdirat(&entry.parent, entry.name(), Mode::from_bits_truncate(mode as _));
        self.change(&entry, Edit::Create, FileKind::Folder, || self.disk_usage.create(make))
    }

    pub fn create_link(&self, target: &str, path: &str) -> FileResult<()> {
        let entry = self.resolve_to_create(path)?;
        let target = self.under_first_name(target);
        let target = link_target_for_host(entry.mount.guest_path, &entry.path, &target)?;
        let make = || symlinkat(target.as_str(), &entry.parent, entry.name());
        self.change(&entry, Edit::Create, FileKind::Link, || self.disk_usage.create(make))
    }

    pub fn create_hard_link(&self, original: &str, path: &str) -> FileResult<()> {
        // The file can be changed through its new name, so the rules must allow changes to the old
        // one.
        let from = self.resolve_to_change(original, Follow::Yes)?;
        let to = self.resolve_to_create(path)?;
        if !std::ptr::eq(from.mount, to.mount) {
            return Err(Errno::EXDEV.into());
        }
        if self.is_project(from.mount) {
            let look = || self.look_at(&from);
            self.disk_usage.begin_change()?.announce(&from.path, from.metadata.as_ref(), &look)?;
        }
        let make = || overlay::link(&from.parent, from.name(), &to.parent, to.name());
        self.change(&to, Edit::Create, FileKind::File, || self.disk_usage.create(make))?;
        self.note_own_link(&from.existing()?);
        Ok(())
    }

    pub fn remove_file(&self, path: &str) -> FileResult<()> {
        self.unlink(path, UnlinkatFlags::NoRemoveDir)
    }

    pub fn remove_folder(&self, path: &str) -> FileResult<()> {
        self.unlink(path, UnlinkatFlags::RemoveDir)
    }

    fn unlink(&self, path: &str, flags: UnlinkatFlags) -> FileResult<()> {
        let was = self.stat(path, Follow::No)?;
        let entry = self.resolve_to_change(path, Follow::No)?;
        entry.prepare_removal()?;
        let remove = || Ok(unlinkat(&entry.parent, entry.name(), flags)?);
        self.change(&entry, Edit::Remove, was.kind, remove)?;
        if self.is_project(entry.mount) {
            self.modes.lock().note_departure(&entry.path, &was);
        }
        self.unlinked(&was);
        Ok(())
    }

    pub(super) fn unlinked(&self, was: &Metadata) {
        self.disk_usage.unlinked(was);
        if was.links <= 1 {
            self.modes.lock().forget(was);
        }
        if let Some(shadow) = self.project.shadow() {
            shadow.forget(was);
        }
    }

    /// Sets the times of access and modification. A time that is `None` is left as it is.
    pub fn set_times(
        &self,
        path: &str,
        follow: Follow,
        accessed: Option<SystemTime>,
        modified: Option<SystemTime>,
    ) -> FileResult<()> {
        let kind = self.stat(path, follow)?.kind;
        if matches!(self.resolve(path, follow)?, Place::MountRoot(_)) {
            // `shutil.copytree` into the current directory ends with this call, so it must not
            // fail.
            return Ok(());
        }
        let entry = self.resolve_to_change(path, follow)?;
        let [accessed, modified] = [accessed, modified].map(|time| {
            let since_epoch =
                time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
            since_epoch.map_or(TimeSpec::UTIME_OMIT, TimeSpec::from_duration)
        });
        self.change(&entry, Edit::Modify, kind, || {
            let flags = UtimensatFlags::NoFollowSymlink;
            Ok(utimensat(&entry.parent, entry.name(), &accessed, &modified, flags)?)
        })
    }

    /// Resolves a path that must not exist yet. An existing name is reported before any refusal, so
    /// that `makedirs(exist_ok=True)` does not count as a refused write.
    fn resolve_to_create(&self, path: &str) -> FileResult<Entry<'_>> {
        match self.stat(path, Follow::No) {
            Ok(_) => Err(Errno::EEXIST.into()),
            Err(_) => self.resolve_to_change(path, Follow::No),
        }
    }

    /// Announces a change, makes it and records it.
    pub(super) fn change<'e, T>(
        &self,
        entry: &'e Entry<'_>,
        change: impl FnOnce(&'e str) -> Edit<'e>,
        kind: FileKind,
        make: impl FnOnce() -> FileResult<T>,
    ) -> FileResult<T> {
        if !self.is_project(entry.mount) {
            return make();
        }
        let edit = change(&entry.path);
        self.disk_usage.charge_write_budget(&[(edit, kind)])?;
        let guard = self.disk_usage.begin_change()?;
        guard.announce(&entry.path, entry.metadata.as_ref(), &|| self.look_at(entry))?;
        self.remove_hidden_folder(entry.mount, &entry.path)?;
        let made = make()?;
        self.disk_usage.record(edit, kind);
        if let Some(observer) = guard.observer().filter(|_| kind == FileKind::File)
            && let Ok(stat) = fstatat(&entry.parent, entry.name(), AtFlags::AT_SYMLINK_NOFOLLOW)
        {
            observer.wrote(&metadata(&stat), false);
        }
        Ok(made)
    }
}

pub(super) fn depth(path: &str) -> usize {
    path.matches('/').count()
}

/// Returns the target to store for a link that a script made at `link`, in the folder that the
/// script knows as `root`.
pub fn link_target_for_host(root: &str, link: &str, target: &str) -> Result<String, Refusal> {
    // The script's absolute paths mean nothing on the host, where the link may outlive the run.
    let target = match target.strip_prefix(root).and_then(|rest| rest.strip_prefix('/')) {
        Some(inside) => format!("{}{inside}", "../".repeat(depth(link))),
        None => target.to_owned(),
    };
    check_link_stays_inside(link, &target)?;
    Ok(target)
}

/// Refuses a link whose target is absolute or climbs out of the mount. A `..` after a name is
/// refused too, since that name could itself be a link, now or later.
pub fn check_link_stays_inside(link: &str, target: &str) -> Result<(), Refusal> {
    let mut names = target.split('/').filter(|name| !matches!(*name, "" | "."));
    let ups = names.by_ref().take_while(|name| *name == "..").count();
    if target.starts_with('/') || ups > depth(link) || names.any(|name| name == "..") {
        return Err(Refusal::LinkLeadsOut);
    }
    Ok(())
}

/// Returns the names in a folder. This is cheaper than [`entries`], since it reads no metadata.
pub(super) fn names_in(mount: &Mount, folder: &OwnedFd) -> FileResult<Vec<String>> {
    mount.prepare(folder, None)?;
    Ok(child_names(folder)?.iter().map(|name| name.to_string_lossy().into_owned()).collect())
}

pub(super) fn entries(mount: &Mount, folder: &OwnedFd) -> FileResult<Vec<DirEntry>> {
    mount.prepare(folder, None)?;
    let mut found = Vec::new();
    for name in child_names(folder)? {
        match fstatat(folder, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            // A name that is not UTF-8 is listed, so that it is seen, but cannot be opened.
            Ok(stat) => found.push(DirEntry {
                name: name.to_string_lossy().into_owned(),
                metadata: metadata(&stat),
            }),
            Err(Errno::ENOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

fn virtual_folder(number: u64) -> Metadata {
    Metadata {
        kind: FileKind::Folder,
        size: 0,
        mode: 0o755,
        links: 2,
        accessed: SystemTime::UNIX_EPOCH,
        modified: SystemTime::UNIX_EPOCH,
        changed: SystemTime::UNIX_EPOCH,
        identity: (0, number),
    }
}
