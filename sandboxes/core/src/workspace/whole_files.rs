//! Implements [`Files`] for a workspace on this machine.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, fchown};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, renameat};
use nix::sys::stat::fstatat;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::resolve::{Entry, Follow, Place};
use super::{Attributes, Edit, OpenFile, OpenOptions, Refusal, Workspace, drafts};
use crate::{DirEntry, FileError, FileKind, FileResult, Files, Metadata};

impl Files for Workspace {
    fn metadata(&self, path: &str) -> FileResult<Metadata> {
        self.stat(path, Follow::Yes)
    }

    fn list(&self, path: &str) -> FileResult<Vec<DirEntry>> {
        self.read_folder(path)
    }

    fn read(&self, path: &str, max_bytes: u64) -> FileResult<Vec<u8>> {
        let file = self.open(path, Follow::Yes, OpenOptions::default())?;
        let mut size = file.metadata()?.size;
        let mut content = Vec::new();
        if size <= max_bytes {
            content.reserve_exact(size as usize);
            // The file may have grown since its size was read.
            size =
                (&*file.file).take(max_bytes.saturating_add(1)).read_to_end(&mut content)? as u64;
        }
        if size > max_bytes { Err(FileError::TooLarge { size, max_bytes }) } else { Ok(content) }
    }

    fn write(&self, path: &str, content: &[u8]) -> FileResult<(String, bool)> {
        self.check_write(path)?;
        let created_folder = self.create_parents(path)?;
        let entry = self.resolve_to_change(path, Follow::Yes)?;
        let change = if entry.metadata.is_some() { Edit::Modify } else { Edit::Create };
        self.change(&entry, change, FileKind::File, || self.replace(&entry, content))?;
        Ok((entry.guest_path(), created_folder))
    }

    fn check_write(&self, path: &str) -> FileResult<()> {
        if path.ends_with('/') {
            return Err(Errno::EISDIR.into());
        }
        // Folders that do not exist yet hold no links, so the rest of the path is checked as
        // written.
        let mut known = path;
        let entry = loop {
            match (self.resolve_to_change(known, Follow::Yes), known.rsplit_once('/')) {
                (Err(error), Some((parent, name))) if error.is_not_found() && name != ".." => {
                    known = parent;
                }
                (resolved, _) => break resolved?,
            }
        };
        self.check_change(entry.mount, &format!("{}{}", entry.path, &path[known.len()..]))?;
        match entry.metadata.map(|found| found.kind) {
            // Another run has just made the folder that was missing.
            Some(FileKind::Folder) if known != path => Ok(()),
            Some(FileKind::Folder) => Err(Errno::EISDIR.into()),
            Some(FileKind::Special) => Err(Refusal::Special.into()),
            // Replacing a file needs no permission on it, but its owner expects one to be needed.
            Some(_) => {
                self.open(path, Follow::Yes, OpenOptions { write: true, ..Default::default() })?;
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn real_path(&self, path: &str) -> FileResult<String> {
        // Folders that do not exist yet hold no links, so the rest of the path stays as written.
        let mut known = path;
        let place = loop {
            match (self.resolve(known, Follow::Yes), known.rsplit_once('/')) {
                (Err(error), Some((parent, _))) if error.is_not_found() => known = parent,
                (resolved, _) => break resolved?,
            }
        };
        let start = match place {
            Place::Entry(entry) => entry.guest_path(),
            Place::MountRoot(mount) => mount.guest_path.to_owned(),
            Place::Top(top) => top.to_owned(),
            Place::Outside => return Err(Refusal::Outside.into()),
        };
        Ok(start + &path[known.len()..])
    }

    fn remove(&self, path: &str) -> FileResult<()> {
        self.remove_file(path)
    }

    fn rename(&self, from: &str, to: &str) -> FileResult<()> {
        self.check_write(to)?;
        self.create_parents(to)?;
        self.move_entry(from, to)
    }
}

impl Workspace {
    /// Creates the missing folders above `path`, and returns whether it created any.
    fn create_parents(&self, path: &str) -> FileResult<bool> {
        let mut created = false;
        for (end, _) in path.match_indices('/').filter(|(end, _)| *end > 0) {
            if self.stat(&path[..end], Follow::No).is_err() {
                match self.create_folder(&path[..end], None) {
                    Ok(()) => created = true,
                    // Another run has just made it.
                    Err(error) if error.is_already_there() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(created)
    }

    /// Writes beside the file and renames, so that a failure leaves the old content whole.
    fn replace(&self, entry: &Entry<'_>, content: &[u8]) -> FileResult<()> {
        let draft_name = drafts::new_name(&self.draft_prefix());
        let mode = entry.metadata.map_or(0o666, |old| old.mode);
        let draft = self.create_file(entry, &draft_name, mode)?;
        let drafted = draft.metadata()?;
        let written = fill_draft(&draft, entry, content).and_then(|()| {
            // The observer is told before the rename, so that after a kill the file cannot look
            // like somebody else's.
            let observer = self.disk_usage.observer.lock().clone();
            if let Some(observer) = observer.filter(|_| self.is_project(entry.mount)) {
                observer.wrote(&draft.metadata()?, false);
            }
            Ok(renameat(&entry.parent, draft_name.as_str(), &entry.parent, entry.name())?)
        });
        if written.is_err() {
            unlinkat(&entry.parent, draft_name.as_str(), UnlinkatFlags::NoRemoveDir)?;
            self.disk_usage.unlinked(&drafted);
        } else if let Some(old) = &entry.metadata {
            self.unlinked(old);
        }
        written
    }
}

/// Writes a draft's content, and gives it the attributes, owner and mode of the file that it
/// replaces.
fn fill_draft(draft: &OpenFile, replaces: &Entry<'_>, content: &[u8]) -> FileResult<()> {
    draft.write_at(content, Some(0))?;
    if let Some(old) = &replaces.metadata {
        let owner = fstatat(&replaces.parent, replaces.name(), AtFlags::AT_SYMLINK_NOFOLLOW)?;
        Attributes::of(&replaces.open(false)?).copy_to(&draft.file);
        // Only root may give a file away. For anyone else it becomes theirs, as with an editor.
        fchown(&draft.file, Some(owner.st_uid), Some(owner.st_gid)).ok();
        draft.file.set_permissions(Permissions::from_mode(old.mode))?;
    }
    Ok(())
}
