//! Moving a file, or a folder with all that it holds.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use nix::errno::Errno;

use super::operations::{check_link_stays_inside, depth, entries};
use super::resolve::{Entry, Follow, MAX_DEPTH, link_target, open_folder};
use super::{Change, Workspace, overlay};
use crate::{FileKind, FileResult};

impl Workspace {
    pub fn move_entry(&self, from: &str, to: &str) -> FileResult<()> {
        let moved = self.stat(from, Follow::No)?;
        let from = self.resolve_to_change(from, Follow::No)?;
        let to = self.resolve_to_change(to, Follow::No)?;
        if from.mount.shadow().is_some() && !self.is_project(to.mount) {
            // A stand-in has content only inside its shadow. `shutil.move` copies instead.
            return Err(Errno::EXDEV.into());
        }
        let mut contents = Vec::new();
        self.check_move(&from, &to, (&from.parent, from.name()), moved.kind, "", &mut contents)?;

        let (leaves, arrives) = (self.is_project(from.mount), self.is_project(to.mount));
        let replaced = to.metadata.filter(|found| found.identity != moved.identity);
        to.prepare_removal()?;
        let changing = self.ledger.begin_change()?;
        for end in [&from, &to].into_iter().filter(|end| self.is_project(end.mount)) {
            for path in contents.iter().map(|(suffix, _)| end.path.clone() + suffix) {
                changing.announce(&path, &|| self.look(&path))?;
            }
        }
        let name = |end: &Entry<'_>| CString::new(end.name()).map_err(|_| Errno::EINVAL);
        overlay::rename(&from.parent, &name(&from)?, &to.parent, &name(&to)?)?;
        if let Some(replaced) = replaced {
            self.unlinked(&replaced);
            if arrives {
                self.ledger.record(Change::Remove(&to.path), replaced.kind);
            }
        }
        for (suffix, kind) in contents {
            let (old, new) = (from.path.clone() + &suffix, to.path.clone() + &suffix);
            if let Some(change) = move_as_change(leaves, arrives, &old, &new) {
                self.ledger.record(change, kind);
            }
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
        entries(from.mount, &folder)?.iter().try_for_each(|child| {
            let suffix = format!("{suffix}/{}", child.name);
            self.check_move(
                from,
                to,
                (&folder, &child.name),
                child.metadata.kind,
                &suffix,
                contents,
            )
        })
    }
}

/// What a move means for the workspace, when either end may be in the scratch folder.
fn move_as_change<'a>(
    leaves: bool,
    arrives: bool,
    from: &'a str,
    to: &'a str,
) -> Option<Change<'a>> {
    match (leaves, arrives) {
        (true, true) => Some(Change::Rename { from, to }),
        (true, false) => Some(Change::Remove(from)),
        (false, true) => Some(Change::Create(to)),
        (false, false) => None,
    }
}
