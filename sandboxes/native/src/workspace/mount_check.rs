//! Lets a sandbox check that the right workspace was mounted, before any script runs.
//!
//! An engine may accept a mount's options and ignore them. The script would then work on an empty
//! folder, and its files would be thrown away.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;

use super::listing::{Kind, Listing};
use super::masks::Mask;

/// Several entries are checked, since the user may change any one while the sandbox starts.
const EXPECTED_ENTRIES: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("its workspace is not the one that was asked for: {0}")]
pub struct WrongWorkspace(pub String);

/// An entry that the sandbox must find at the top of the workspace. No copy of the entry can have
/// the same change time.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExpectedEntry {
    name: String,
    changed: u64,
}

/// Picks the entries that have been left alone for longest.
pub fn expected_entries(listing: &Listing, masks: &[Mask]) -> Vec<ExpectedEntry> {
    // An engine may make the mount points for masks, which changes the folders above them.
    let is_masked = |name: &str| masks.iter().any(|mask| mask.path.split('/').next() == Some(name));
    let top =
        listing.iter().filter(|(path, node)| !path.contains('/') && node.kind != Kind::Unreadable);
    let mut top = Vec::from_iter(top);
    top.sort_by_key(|(_, node)| node.changed);
    let unmasked = top.into_iter().filter(|(name, _)| !is_masked(name)).take(EXPECTED_ENTRIES);
    unmasked
        .map(|(name, node)| ExpectedEntry { name: name.clone(), changed: node.changed })
        .collect()
}

fn upper(layer: &str) -> PathBuf {
    Path::new(layer).join("upper")
}

/// Puts a file in the upper layer, which the sandbox must remove through its mount.
pub fn place_marker(layer: &str) -> io::Result<String> {
    let upper = upper(layer);
    let name = format!(".toolcell-marker-{:016x}", rand::random::<u64>());
    // The upper layer has the mode of the workspace, which may not allow writing.
    let mode = upper.metadata()?.permissions();
    fs::set_permissions(&upper, fs::Permissions::from_mode(0o700))?;
    fs::File::create_new(upper.join(&name))?;
    fs::set_permissions(&upper, mode)?;
    Ok(name)
}

pub fn check_marker_is_gone(layer: &str, name: &str) -> Result<(), WrongWorkspace> {
    match upper(layer).join(name).symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        _ => Err(WrongWorkspace("its changes do not reach the overlay's upper layer".into())),
    }
}
