//! Turns the workspace's rules into mounts.

use std::collections::BTreeMap;

use serde::Serialize;
use toolcell_core::BackendError;
use toolcell_core::workspace::{Refusal, Rules};

use super::listing::{Kind, Listing};

/// Each is a mount, and slows the start.
const MAX_MASKS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mask {
    pub path: String,
    pub kind: MaskKind,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MaskKind {
    HiddenFile,
    HiddenFolder,
    ReadOnly,
    /// Writable, but as a mount point it cannot be renamed.
    Pinned,
}

impl MaskKind {
    pub fn hides(self) -> bool {
        matches!(self, Self::HiddenFile | Self::HiddenFolder)
    }
}

fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// A folder's mask comes before those inside it.
pub fn masks(listing: &Listing, rules: &Rules, writable: bool) -> Result<Vec<Mask>, BackendError> {
    let mut kinds: BTreeMap<&str, MaskKind> = BTreeMap::new();
    for (path, node) in listing {
        let above = || folders_above(path).filter_map(|folder| kinds.get(folder));
        // A mount would land on a link's target, which has its own verdict.
        if node.kind == Kind::Link || above().any(|kind| kind.hides()) {
            continue;
        }
        let kind = match node.kind {
            Kind::Unreadable if path.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(BackendError::Refused(format!(
                    "the name of {path} in the workspace is not UTF-8; rename it, or leave its \
                     folder out with --hide"
                )));
            }
            Kind::Unreadable => MaskKind::HiddenFolder,
            Kind::Special => MaskKind::HiddenFile,
            Kind::Folder if rules.check_read(path).is_err() => MaskKind::HiddenFolder,
            _ if rules.check_read(path).is_err() => MaskKind::HiddenFile,
            _ if !writable || above().any(|kind| *kind == MaskKind::ReadOnly) => continue,
            _ => match rules.check_write(path) {
                Ok(()) => continue,
                Err(Refusal::Reserved) => MaskKind::Pinned,
                Err(_) => MaskKind::ReadOnly,
            },
        };
        kinds.insert(path, kind);
        // If only its folder's name makes it special, renaming that would free it for the next run.
        let name = path.rsplit('/').next().unwrap_or_default();
        if writable
            && rules.check_write(path).is_err()
            && rules.check_write(&format!("moved/{name}")).is_ok()
        {
            folders_above(path)
                .for_each(|folder| _ = kinds.entry(folder).or_insert(MaskKind::Pinned));
        }
    }
    if kinds.len() > MAX_MASKS {
        return Err(BackendError::Refused(format!(
            "the workspace has more than {MAX_MASKS} hidden or protected paths; name their folders \
             with --hide or --protect instead"
        )));
    }
    let mask = |(path, kind): (&str, MaskKind)| Mask {
        path: path.into(),
        kind,
        inode: listing.get(path).map_or(0, |node| node.inode),
    };
    Ok(kinds.into_iter().map(mask).collect())
}
