//! Lists a folder of the host, and finds out whether it suits a mount or an overlay.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use toolcell_core::BackendError;
use toolcell_core::workspace::{GitFile, Rules};

use super::hard_links::{LinkedPath, linked_inside};
use super::listing::{Kind, Listing, Node};
use super::masks::{Access, Mask, masks};

/// The most entries in a listing. It must match `_MAX_ENTRIES` in `listing.py`.
const MAX_ENTRIES: usize = 500_000;

pub struct FolderScan {
    pub listing: Listing,
    /// The files that have several links.
    linked: Vec<LinkedPath>,
    hidden_folders: Vec<String>,
    pub inode: u64,
    pub is_readable_by_all: bool,
    has_others_files: bool,
    has_others_private_files: bool,
    has_other_groups: bool,
    has_mounts: bool,
}

impl FolderScan {
    /// Scans `root`, without entering the folders that the rules hide.
    pub fn of(root: &Path, rules: &Rules) -> io::Result<Self> {
        Self::with_folder_hook(root, rules, |_| {})
    }

    /// Scans like [`Self::of`], and calls `before_listing` with the path of each folder. That path
    /// is empty or ends with a slash.
    pub fn with_folder_hook(
        root: &Path,
        rules: &Rules,
        mut before_listing: impl FnMut(&str),
    ) -> io::Result<Self> {
        let top = root.metadata()?;
        let mut scan = Self {
            listing: Listing::new(),
            linked: Vec::new(),
            hidden_folders: Vec::new(),
            inode: top.ino(),
            is_readable_by_all: true,
            has_others_files: false,
            has_others_private_files: false,
            has_other_groups: false,
            has_mounts: false,
        };
        let user = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        scan.note_access(&top, user);
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            before_listing(&folder);
            let entries = fs::read_dir(root.join(&folder)).and_then(|entries| {
                let described =
                    entries.map(|entry| entry.and_then(|entry| Ok((entry.metadata()?, entry))));
                // A running script may remove what was just listed.
                let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
                described
                    .filter(|result| !result.as_ref().is_err_and(is_gone))
                    .collect::<io::Result<Vec<_>>>()
            });
            let entries = match (entries, scan.listing.get_mut(folder.trim_end_matches('/'))) {
                (Err(_), Some(node)) => {
                    node.kind = Kind::Unreadable;
                    continue;
                }
                (entries, _) => entries?,
            };
            for (metadata, entry) in entries {
                let name = entry.file_name();
                let mut node = Node::of(&metadata);
                let path = format!("{folder}{}", name.display());
                if name.to_str().is_none() {
                    node.kind = Kind::Unreadable;
                } else if node.kind == Kind::Link {
                    node.target =
                        fs::read_link(entry.path()).ok().map(|target| target.display().to_string());
                } else if rules.check_read(&path).is_ok() {
                    scan.note_access(&metadata, user);
                    scan.has_mounts |= metadata.is_dir() && metadata.dev() != top.dev();
                    if metadata.is_dir() {
                        folders.push(format!("{path}/"));
                    }
                } else if metadata.is_dir() {
                    scan.hidden_folders.push(path.clone());
                }
                if metadata.is_file() && metadata.nlink() > 1 {
                    scan.linked.push((path.clone(), (metadata.dev(), metadata.ino())));
                }
                scan.listing.insert(path, node);
            }
            if scan.listing.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_ENTRIES} files; leave some folders out with --hide"
                )));
            }
        }
        Ok(scan)
    }

    /// Makes the masks for the scanned folder. `read` reads one of git's files, as for [`masks`].
    pub fn masks(
        &self,
        root: &Path,
        rules: &Rules,
        access: Access,
        read: impl FnMut(&str) -> Option<GitFile>,
    ) -> Result<Vec<Mask>, BackendError> {
        let mut linked = self.linked.clone();
        if !linked.is_empty() {
            linked.extend(linked_inside(root, self.hidden_folders.iter().map(String::as_str)));
        }
        masks(&self.listing, &linked, rules, access, read)
    }

    fn note_access(&mut self, metadata: &fs::Metadata, (user, group): (u32, u32)) {
        let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
        let is_public = metadata.mode() & needed == needed;
        let is_others = metadata.uid() != user;
        self.is_readable_by_all &= is_public;
        self.has_others_files |= is_others;
        self.has_other_groups |= metadata.gid() != group;
        self.has_others_private_files |= is_others && !is_public;
    }

    /// Whether an overlay would work on this folder. An overlay does not show inner mounts, and in
    /// a user namespace it can copy up only files that have our user and group.
    pub fn suits_a_layer(&self, is_in_user_namespace: bool) -> bool {
        !(self.has_mounts
            || is_in_user_namespace && (self.has_others_files || self.has_other_groups))
    }

    /// Whether a bind mount would work for this folder. In a sandbox, root has no capabilities and
    /// so has less access than on the host. An engine may also leave an inner mount writable.
    pub fn suits_a_mount(&self, writable: bool) -> bool {
        let needs_capabilities =
            self.has_others_private_files || (writable && self.has_others_files);
        !(nix::unistd::geteuid().is_root() && needs_capabilities) && (writable || !self.has_mounts)
    }
}
