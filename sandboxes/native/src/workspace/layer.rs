//! The upper layer of an overlay mount, which takes a sandbox's changes in place of the workspace.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use toolcell_core::Workspace;
use toolcell_core::workspace::{Grant, Rules};

use super::listing::{Kind, Listing, inside};
use super::survey::Survey;

/// Marks a folder that was made in place of the workspace's own, and so hides what that holds.
const OPAQUE: &str = "user.overlay.opaque";

pub struct Layer {
    pub upper: PathBuf,
    /// What it held when it was last read.
    held: Listing,
    /// Whether a flush did that reading, and so has dealt with all of it.
    was_read_for_flush: bool,
}

impl Layer {
    /// Makes the two folders that the mount needs.
    pub fn prepare(folder: &Path, workspace: &Path) -> io::Result<()> {
        fs::create_dir(folder.join("work"))?;
        fs::create_dir(folder.join("upper"))?;
        fs::set_permissions(folder.join("upper"), workspace.metadata()?.permissions())
    }

    pub fn in_folder(folder: &Path) -> Self {
        Self { upper: folder.join("upper"), held: Listing::new(), was_read_for_flush: false }
    }

    /// The script may still be at work on them, so no link is trusted.
    pub fn files(&self) -> Workspace {
        Workspace::new(Grant::new(Some(self.upper.clone()), false, Rules::none()), 0)
    }

    /// What the sandbox sees now, given what it saw when this was last called.
    pub fn merged(&mut self, seen: &Listing, rules: &Rules) -> io::Result<Listing> {
        self.was_read_for_flush = false;
        Ok(self.merge(Survey::of(&self.upper, rules)?.listing, seen))
    }

    /// Like [`Self::merged`], but `None` if nothing has changed since this method last returned.
    pub fn merged_if_changed(
        &mut self,
        seen: &Listing,
        rules: &Rules,
    ) -> io::Result<Option<Listing>> {
        let upper = Survey::of(&self.upper, rules)?.listing;
        let is_same = std::mem::replace(&mut self.was_read_for_flush, true) && upper == self.held;
        Ok((!is_same).then(|| self.merge(upper, seen)))
    }

    fn merge(&mut self, upper: Listing, seen: &Listing) -> Listing {
        let mut merged = seen.clone();
        let hide_inside = |merged: &mut Listing, folder: &str| {
            inside(seen, folder).for_each(|(path, _)| drop(merged.remove(path)));
        };
        for gone in self.held.keys().filter(|path| !upper.contains_key(*path)) {
            merged.remove(gone);
            hide_inside(&mut merged, gone);
        }
        for (path, node) in &upper {
            let place = self.upper.join(path);
            let shows_through = match node.kind {
                Kind::Folder => !is_opaque(&place),
                kind => kind == Kind::Unreadable,
            };
            if !shows_through {
                hide_inside(&mut merged, path);
            }
            if node.kind == Kind::Special && is_whiteout(&place) {
                merged.remove(path);
            } else {
                merged.insert(path.clone(), node.clone());
            }
        }
        self.held = upper;
        merged
    }
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value).is_ok() && value == *b"y"
}

/// How the kernel records a removal.
fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_char_device() && it.rdev() == 0)
}
