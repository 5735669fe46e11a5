//! What a sandbox needs to make its copy of a workspace.

use std::collections::HashMap;

use bytesize::ByteSize;
use serde::Serialize;
use toolcell_core::{BackendError, Files, Workspace};

use super::listing::{Kind, Listing, Node};
use super::masks::{Mask, MaskKind};

/// A copy lives in the sandbox's memory.
pub const MAX_COPY_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Copy {
    /// Names this workspace's contents in the sandbox's cache.
    store: String,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    path: String,
    #[serde(flatten)]
    node: Node,
    /// Of a file with content.
    hash: Option<String>,
}

impl Copy {
    /// A hidden path is left out, or is empty if a mask will cover it.
    pub fn of(
        workspace: &Workspace,
        listing: &Listing,
        masks: &[Mask],
    ) -> Result<Self, BackendError> {
        let masks: HashMap<_, _> =
            masks.iter().map(|mask| (mask.path.as_str(), mask.kind)).collect();
        let grant = workspace.grant();
        let entry = |(path, node): (&String, &Node)| {
            let node = match (masks.get(path.as_str()), node.kind) {
                (Some(MaskKind::HiddenFile), _) => {
                    Node { kind: Kind::File, size: 0, ..node.clone() }
                }
                (Some(MaskKind::HiddenFolder), _) => Node { kind: Kind::Folder, ..node.clone() },
                (_, Kind::Special | Kind::Unreadable) => return None,
                _ => grant.rules.check_read(path).ok().map(|()| node.clone())?,
            };
            Some(Entry { path: path.clone(), node, hash: None })
        };
        let folder = grant.folder.as_deref().unwrap_or("".as_ref());
        let store = blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex()[..24].to_owned();
        let mut copy = Self { store, entries: listing.iter().filter_map(entry).collect() };
        if copy.bytes_on_disk() > MAX_COPY_BYTES {
            return Err(BackendError::Refused(format!(
                "the workspace has to be copied to this sandbox, but it has {} and the limit is {}; \
                 leave some folders out with --hide, or work in place with --undo=false or --remote-workspace",
                ByteSize(copy.bytes_on_disk()),
                ByteSize(MAX_COPY_BYTES),
            )));
        }
        for entry in
            copy.entries.iter_mut().filter(|it| it.node.kind == Kind::File && it.node.size > 0)
        {
            entry.hash = Some(hash(&entry.read(workspace)?));
        }
        Ok(copy)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.entries.iter().fold(0, |total, entry| total.saturating_add(entry.node.bytes_on_disk()))
    }

    pub fn by_hash(&self) -> HashMap<&str, &Entry> {
        self.entries.iter().filter_map(|entry| Some((entry.hash.as_deref()?, entry))).collect()
    }
}

impl Entry {
    fn read(&self, workspace: &Workspace) -> Result<Vec<u8>, BackendError> {
        let action = format!("copy {} to the sandbox (--hide leaves it out)", self.path);
        workspace.read(&self.path, MAX_COPY_BYTES).map_err(BackendError::while_trying(action))
    }

    /// The sandbox keeps it under its hash, so it must be what was hashed.
    pub fn content(&self, workspace: &Workspace) -> Result<Vec<u8>, BackendError> {
        let changed =
            || BackendError::Refused(format!("{} changed while it was being copied", self.path));
        Some(self.read(workspace)?).filter(|it| Some(hash(it)) == self.hash).ok_or_else(changed)
    }
}

fn hash(content: &[u8]) -> String {
    blake3::hash(content).to_hex()[..32].to_owned()
}
