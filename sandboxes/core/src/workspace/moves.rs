//! Moves a file, or a folder with all that it holds.

use std::fs::Permissions;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;

use nix::errno::Errno;

use super::observer::ChangeGuard;
use super::operations::{check_link_stays_inside, depth, entries};
use super::resolve::{Entry, Follow, MAX_DEPTH, link_target, open_folder};
use super::{Edit, Workspace, overlay};
use crate::{FileKind, FileResult};

impl Workspace {
    pub fn move_entry(&self, from: &str, to: &str) -> FileResult<()> {
        let moved = self.stat(from, Follow::No)?;
        let from = self.resolve_to_change(from, Follow::No)?;
        let to = self.resolve_to_change(to, Follow::No)?;
        if from.mount.shadow().is_some() && !self.is_project(to.mount) {
            // A placeholder has content only inside its shadow. On this error, `shutil.move` copies
            // instead.
            return Err(Errno::EXDEV.into());
        }
        let mut contents = Vec::new();
        self.check_move(&from, &to, (&from.parent, from.name()), moved.kind, "", &mut contents)?;

        let leaves = self.is_project(from.mount);
        let arrives = self.is_project(to.mount);
        let replaced = to.metadata.filter(|found| found.identity != moved.identity);
        let renames =
            Vec::from_iter(contents.iter().map(|(suffix, kind)| {
                (from.path.clone() + suffix, to.path.clone() + suffix, *kind)
            }));
        let edits = renames.iter().filter_map(|(old, new, kind)| {
            Some((move_as_change(leaves, arrives, old, new)?, *kind))
        });
        let edits = Vec::from_iter(edits);
        to.prepare_removal()?;
        // A move within the scratch folder changes nothing that is observed or counted.
        let mut guard = ChangeGuard::default();
        if !edits.is_empty() {
            self.disk_usage.charge_write_budget(&edits)?;
            guard = self.disk_usage.begin_change()?;
        }
        for (old, new, _) in renames.iter().filter(|_| guard.observer().is_some()) {
            for path in [leaves.then_some(old), arrives.then_some(new)].into_iter().flatten() {
                let now = self.metadata_if_present(path)?;
                guard.announce(path, now.as_ref(), &|| self.look(path))?;
            }
        }
        self.remove_hidden_folder(to.mount, &to.path)?;
        if arrives {
            self.inherit_mode(&from, &to)?;
        }
        overlay::rename(&from.parent, from.name().as_ref(), &to.parent, to.name().as_ref())?;

        if leaves {
            self.modes.lock().note_departure(&from.path, &moved);
        }
        if let Some(replaced) = replaced {
            self.unlinked(&replaced);
            if arrives {
                self.disk_usage.record(Edit::Remove(&to.path), replaced.kind);
            }
        }
        for (edit, kind) in edits {
            self.disk_usage.record(edit, kind);
        }
        if let Some(observer) = guard.observer().filter(|_| arrives) {
            for (_, new, _) in renames.iter().filter(|(_, _, kind)| *kind == FileKind::File) {
                if let Ok(Some(file)) = self.metadata_if_present(new) {
                    observer.wrote(&file, false);
                }
            }
        }
        Ok(())
    }

    /// Gives a file that the script has made the mode of the user's file whose place it takes.
    fn inherit_mode(&self, from: &Entry<'_>, to: &Entry<'_>) -> FileResult<()> {
        let mut modes = self.modes.lock();
        if let Some(replaced) = &to.metadata {
            modes.note_departure(&to.path, replaced);
        }
        if let Some(mode) = modes.mode_for(&to.path, &from.existing()?) {
            from.open(false)?.set_permissions(Permissions::from_mode(mode))?;
            // It is the user's file from now on, so that a later version inherits from it too.
            modes.forget(&from.existing()?);
        }
        Ok(())
    }

    /// Moving a folder moves all that it holds, so each of those must be free to go and to arrive.
    fn check_move(
        &self,
        from: &Entry<'_>,
        to: &Entry<'_>,
        (parent, name): (&OwnedFd, &str),
        kind: FileKind,
        suffix: &str,
        contents: &mut Vec<(String, FileKind)>,
    ) -> FileResult<()> {
        let new_path = format!("{}{suffix}", to.path);
        self.check_change(from.mount, &format!("{}{suffix}", from.path))?;
        self.check_change(to.mount, &new_path)?;
        if depth(&new_path) > MAX_DEPTH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        if kind == FileKind::Link {
            let target = link_target(parent, name)?;
            // An absolute link is one that the user made, and moving it changes nothing.
            if !target.starts_with('/') {
                check_link_stays_inside(&new_path, &target)?;
            }
        }
        contents.push((suffix.to_owned(), kind));
        if kind != FileKind::Folder {
            return Ok(());
        }
        let folder = open_folder(parent, name)?;
        for child in entries(from.mount, &folder)? {
            let suffix = format!("{suffix}/{}", child.name);
            let kind = child.metadata.kind;
            self.check_move(from, to, (&folder, &child.name), kind, &suffix, contents)?;
        }
        Ok(())
    }
}

/// Returns the edit that a move makes to the workspace. Either end may be in the scratch folder.
fn move_as_change<'a>(leaves: bool, arrives: bool, from: &'a str, to: &'a str) -> Option<Edit<'a>> {
    match (leaves, arrives) {
        (true, true) => Some(Edit::Rename { from, to }),
        (true, false) => Some(Edit::Remove(from)),
        (false, true) => Some(Edit::Create(to)),
        (false, false) => None,
    }
}
