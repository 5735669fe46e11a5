//! Lists a folder of this machine, and learns how a sandbox can be given it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use toolcell_core::BackendError;
use toolcell_core::workspace::{GitFile, Rules};

use super::hard_links::{Name, linked_inside};
use super::listing::{Kind, Listing, Node};
use super::masks::{Access, Mask, masks};

/// The supervisor has the same.
const MAX_ENTRIES: usize = 500_000;

pub struct Survey {
    pub listing: Listing,
    /// The files that have several links.
    linked: Vec<Name>,
    hidden_folders: Vec<String>,
    pub inode: u64,
    pub is_readable_by_all: bool,
    has_others_files: bool,
    has_others_private_files: bool,
    has_other_groups: bool,
    has_mounts: bool,
}

impl Survey {
    /// Does not look into folders that the rules hide.
    pub fn of(root: &Path, rules: &Rules) -> io::Result<Self> {
        Self::announcing(root, rules, |_| {})
    }

    /// Calls `before_listing` with each folder's path, which is empty or ends with a slash.
    pub fn announcing(
        root: &Path,
        rules: &Rules,
        mut before_listing: impl FnMut(&str),
    ) -> io::Result<Self> {
        let top = root.metadata()?;
        let mut survey = Self {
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
        survey.note_access(&top, user);
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            before_listing(&folder);
            let entries = fs::read_dir(root.join(&folder)).and_then(|entries| {
                let described = entries.map(|entry| entry.and_then(|it| Ok((it.metadata()?, it))));
                // A running script may remove what was just listed.
                let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
                described
                    .filter(|it| !it.as_ref().is_err_and(is_gone))
                    .collect::<io::Result<Vec<_>>>()
            });
            let entries = match (entries, survey.listing.get_mut(folder.trim_end_matches('/'))) {
                (Err(_), Some(node)) => {
                    node.kind = Kind::Unreadable;
                    continue;
                }
                (entries, _) => entries?,
            };
            for (found, entry) in entries {
                let (name, mut node) = (entry.file_name(), Node::of(&found));
                let path = format!("{folder}{}", name.display());
                if name.to_str().is_none() {
                    node.kind = Kind::Unreadable;
                } else if node.kind == Kind::Link {
                    node.target =
                        fs::read_link(entry.path()).ok().map(|it| it.display().to_string());
                } else if rules.check_read(&path).is_ok() {
                    survey.note_access(&found, user);
                    survey.has_mounts |= found.is_dir() && found.dev() != top.dev();
                    folders.extend(found.is_dir().then(|| format!("{path}/")));
                } else if found.is_dir() {
                    survey.hidden_folders.push(path.clone());
                }
                if found.is_file() && found.nlink() > 1 {
                    survey.linked.push((path.clone(), (found.dev(), found.ino())));
                }
                survey.listing.insert(path, node);
            }
            if survey.listing.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_ENTRIES} files; leave some folders out with --hide"
                )));
            }
        }
        Ok(survey)
    }

    /// `read` is as for [`masks`].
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

    fn note_access(&mut self, found: &fs::Metadata, (user, group): (u32, u32)) {
        let needed = if found.is_dir() { 0o005 } else { 0o004 };
        let (is_public, is_others) = (found.mode() & needed == needed, found.uid() != user);
        self.is_readable_by_all &= is_public;
        self.has_others_files |= is_others;
        self.has_other_groups |= found.gid() != group;
        self.has_others_private_files |= is_others && !is_public;
    }

    /// An overlay does not show inner mounts, and in a user namespace it can copy up only files
    /// whose user and group are ours.
    pub fn suits_a_layer(&self, is_in_user_namespace: bool) -> bool {
        !(self.has_mounts
            || is_in_user_namespace && (self.has_others_files || self.has_other_groups))
    }

    /// In a sandbox root has no capabilities, and so less access than it has here. An engine may
    /// also leave an inner mount writable.
    pub fn suits_a_mount(&self, writable: bool) -> bool {
        let needs_capabilities =
            self.has_others_private_files || (writable && self.has_others_files);
        !(nix::unistd::geteuid().is_root() && needs_capabilities) && (writable || !self.has_mounts)
    }
}
