//! Catches a file that was emptied by being copied onto a hard link of itself.
//!
//! On an overlay in a user namespace, a file of the lower layer and a new hard link to it get
//! different inode numbers. `cp` then takes them for two files, and empties both where it would
//! otherwise refuse. Python's `os.link` is wrapped to prevent this, but `ln` cannot be.

use std::collections::{HashMap, HashSet};
use std::io;

use toolcell_core::Files;
use toolcell_core::workspace::{ApplyError, WORKSPACE_PATH};

use crate::workspace::listing::{Difference, Kind, Node};

/// Refuses the changes if a file has become empty while the sandbox took its names for two files.
pub fn check(changes: &[Difference<'_>], sandbox: &dyn Files) -> Result<(), ApplyError> {
    let is_empty_file = |node: &&Node| node.kind == Kind::File && node.size == 0;
    // Linking or moving a file keeps its modification time, so these times identify files that were
    // already empty.
    let old_empty_files = changes.iter().filter_map(|change| change.before.filter(is_empty_file));
    let old_times: HashSet<u64> = old_empty_files.map(|node| node.modified).collect();
    let inode_in_sandbox = |path: &str| {
        sandbox.metadata(&format!("{WORKSPACE_PATH}/{path}")).ok().map(|metadata| metadata.identity)
    };

    let mut first_names = HashMap::new();
    for Difference { path, after, .. } in changes {
        let emptied =
            after.filter(is_empty_file).filter(|node| !old_times.contains(&node.modified));
        let Some(node) = emptied else { continue };
        let first_name = *first_names.entry(node.inode).or_insert(*path);
        if first_name != *path
            && inode_in_sandbox(path)
                .is_none_or(|inode| Some(inode) != inode_in_sandbox(first_name))
        {
            return Err(ApplyError::at(first_name)(io::Error::other(format!(
                "it became empty, as happens when it is copied onto its own hard link {path}"
            ))));
        }
    }
    Ok(())
}
