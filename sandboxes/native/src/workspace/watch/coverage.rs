//! Tells whether a sandbox's masks still cover a path that has appeared or changed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use toolcell_core::workspace::{GitFile, Rules, find_git_secrets, is_git_text};

use crate::workspace::listing::{Kind, Listing, Node};
use crate::workspace::masks::{Mask, MaskKind, folders_above};

pub struct MaskCoverage {
    pub(super) rules: Arc<Rules>,
    /// The kind of each mask that hides or replaces a path and is still in place.
    pub(super) masked: BTreeMap<String, MaskKind>,
    /// The inode and change time of each masked file. They identify the file when a folder above it
    /// is moved, since the mask moves along.
    nodes: HashSet<(u64, u64)>,
    /// The files that git's configs named, which need not exist.
    pub(super) named_by_git: HashSet<String>,
    /// The inodes of the hidden files of a remote workspace.
    hidden_inodes: HashSet<u64>,
}

/// A change that the supervisor reports in a workspace that is used in place on its machine.
#[derive(Deserialize)]
pub struct PathChange {
    path: String,
    /// Whether the name is new. If not, the file was written to.
    is_new: bool,
    node: Option<Node>,
    links: u64,
    /// The end of the file's text, if the file may belong to git.
    text: String,
}

pub(super) fn exposure_message(path: &str) -> String {
    format!("{path} was saved in the workspace, and a running sandbox cannot hide its credentials")
}

impl MaskCoverage {
    pub fn new(masks: &[Mask], rules: Arc<Rules>, named_by_git: HashSet<String>) -> Self {
        let masks =
            masks.iter().filter(|mask| mask.kind.hides() || mask.kind == MaskKind::Replaced);
        Self {
            rules,
            masked: masks.clone().map(|mask| (mask.path.clone(), mask.kind)).collect(),
            nodes: masks.map(|mask| (mask.inode, mask.changed)).collect(),
            named_by_git,
            hidden_inodes: HashSet::new(),
        }
    }

    /// Records the inodes of a remote workspace's hidden files, so that a new hard link to one is
    /// noticed. A remote listing also includes the contents of hidden folders.
    pub fn with_hidden_files_of(mut self, listing: &Listing) -> Self {
        let is_hidden = |path: &str| self.masked.contains_key(path) || self.is_in_masked(path);
        let hidden =
            listing.iter().filter(|(path, node)| node.kind == Kind::File && is_hidden(path));
        self.hidden_inodes = hidden.map(|(_, node)| node.inode).collect();
        self
    }

    fn is_in_masked(&self, path: &str) -> bool {
        folders_above(path).any(|folder| self.masked.contains_key(folder))
    }

    /// Whether `node` is a masked file that has not changed since its mask was made.
    pub(super) fn covers(&self, node: Option<&Node>) -> bool {
        node.is_some_and(|node| self.nodes.contains(&(node.inode, node.changed)))
    }

    /// Records a new name, and returns whether the rules hide it. `node` is `None` if the name is
    /// already gone again.
    pub(super) fn is_new_credential(&mut self, path: &str, node: Option<&Node>) -> bool {
        if self.is_in_masked(path) || self.covers(node) {
            return false;
        }
        self.masked.remove(path);
        // A link gets no mask, since the rules are applied to its target separately.
        self.rules.check_read(path).is_err() && node.is_none_or(|node| node.kind != Kind::Link)
    }

    pub(super) fn is_git_file(&self, path: &str) -> bool {
        is_git_text(path) || self.named_by_git.contains(path)
    }

    /// Checks a change on the sandbox's machine. Returns a message if it exposes a credential.
    pub fn check_change(&mut self, change: PathChange) -> Option<String> {
        let PathChange { path, is_new, node, links, text } = change;
        let node = node.as_ref();
        let mut is_exposed = is_new && self.is_new_credential(&path, node);
        if !self.is_in_masked(&path) && !self.masked.contains_key(&path) && !self.covers(node) {
            is_exposed |=
                links > 1 && node.is_some_and(|node| self.hidden_inodes.contains(&node.inode));
            // A file that a config includes is parsed as a config, whatever its name.
            let role = if is_git_text(&path) { &path } else { ".gitconfig" };
            let mut file = Some(GitFile { path: path.clone(), content: text.into_bytes() });
            is_exposed |= self.is_git_file(&path)
                && !find_git_secrets([role], &self.rules, |_| file.take()).is_empty();
        }
        is_exposed.then(|| exposure_message(&path))
    }
}
