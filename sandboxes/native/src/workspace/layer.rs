//! Reads the upper layer of an overlay mount, which receives a sandbox's changes instead of the
//! real workspace.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use toolcell_core::Workspace;
use toolcell_core::workspace::{Grant, Rules};

use super::listing::{Kind, Listing, inside};
use super::scan::FolderScan;

/// This attribute marks a folder that replaced one of the workspace, and so hides its contents.
const OPAQUE: &str = "user.overlay.opaque";

pub struct Layer {
    pub upper: PathBuf,
    /// The listing of the upper layer when it was last read.
    last_listing: Listing,
    /// Whether the last read was for a flush, which has then handled everything in `last_listing`.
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
        Self {
            upper: folder.join("upper"),
            last_listing: Listing::new(),
            was_read_for_flush: false,
        }
    }

    /// Opens the upper layer's files. The script may still be changing them, so they are read
    /// through a [`Workspace`], which trusts no link.
    pub fn files(&self) -> Workspace {
        Workspace::new(Grant::new(Some(self.upper.clone()), false, Rules::none()), 0)
    }

    /// Returns what the sandbox sees now. `seen` is what it saw at the last call.
    pub fn merged(&mut self, seen: &Listing, rules: &Rules) -> io::Result<Listing> {
        self.was_read_for_flush = false;
        Ok(self.merge(FolderScan::of(&self.upper, rules)?.listing, seen))
    }

    /// Works like [`Self::merged`], but returns `None` if nothing has changed since the last call.
    pub fn merged_if_changed(
        &mut self,
        seen: &Listing,
        rules: &Rules,
    ) -> io::Result<Option<Listing>> {
        let upper = FolderScan::of(&self.upper, rules)?.listing;
        let is_same =
            std::mem::replace(&mut self.was_read_for_flush, true) && upper == self.last_listing;
        Ok((!is_same).then(|| self.merge(upper, seen)))
    }

    fn merge(&mut self, upper: Listing, seen: &Listing) -> Listing {
        let mut merged = seen.clone();
        let hide_inside = |merged: &mut Listing, folder: &str| {
            for (path, _) in inside(seen, folder) {
                merged.remove(path);
            }
        };
        for gone in self.last_listing.keys().filter(|path| !upper.contains_key(*path)) {
            merged.remove(gone);
            hide_inside(&mut merged, gone);
        }
        for (path, node) in &upper {
            let full_path = self.upper.join(path);
            let shows_through = match node.kind {
                Kind::Folder => !is_opaque(&full_path),
                kind => kind == Kind::Unreadable,
            };
            if !shows_through {
                hide_inside(&mut merged, path);
            }
            if node.kind == Kind::Special && is_whiteout(&full_path) {
                merged.remove(path);
            } else {
                merged.insert(path.clone(), node.clone());
            }
        }
        self.last_listing = upper;
        merged
    }
}

fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value).is_ok() && value == *b"y"
}

/// Whether `path` is a whiteout, the device file with which the kernel records a removal.
fn is_whiteout(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_char_device() && metadata.rdev() == 0)
}
