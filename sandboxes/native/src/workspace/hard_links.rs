//! Finds the visible hard links to files that also have a hidden or protected name.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use toolcell_core::workspace::{Rules, walk_files};

use super::listing::{Kind, Listing};
use super::masks::MaskKind;

/// A path, with a key that is equal for all the names of one file.
pub type LinkedPath = (String, (u64, u64));

/// Lists the files with several links below these hidden folders, which a scan does not enter.
pub fn linked_inside<'a>(root: &Path, folders: impl Iterator<Item = &'a str>) -> Vec<LinkedPath> {
    let mut names = Vec::new();
    for folder in folders {
        walk_files(root, folder, |path, metadata| {
            if metadata.nlink() > 1 {
                names.push((path.to_owned(), (metadata.dev(), metadata.ino())));
            }
        });
    }
    names
}

/// Finds the files with several links in a listing from another machine, which has no device
/// numbers or link counts. The change time tells apart files of two devices that share an inode
/// number.
pub fn linked_in_listing(listing: &Listing) -> Vec<LinkedPath> {
    let files = listing.iter().filter(|(_, node)| node.kind == Kind::File);
    let mut counts: HashMap<_, usize> = HashMap::new();
    for (_, node) in files.clone() {
        *counts.entry((node.inode, node.changed)).or_default() += 1;
    }
    let names = files.map(|(path, node)| (path, (node.inode, node.changed)));
    names.filter(|(_, key)| counts[key] > 1).map(|(path, key)| (path.clone(), key)).collect()
}

/// Returns the mask that each name needs because of the file's other names. `redacted` holds git's
/// files that contain a credential.
pub fn masks_for_other_names<'a>(
    names: &'a [LinkedPath],
    rules: &Rules,
    redacted: &BTreeMap<String, Vec<u8>>,
    writes_in_place: bool,
) -> HashMap<&'a str, MaskKind> {
    let mut by_file = HashMap::new();
    for (path, key) in names {
        if rules.check_read(path).is_err() || redacted.contains_key(path) {
            by_file.insert(key, MaskKind::HiddenFile);
        } else if writes_in_place && rules.check_write(path).is_err() {
            by_file.entry(key).or_insert(MaskKind::ReadOnly);
        }
    }
    names.iter().filter_map(|(path, key)| Some((path.as_str(), *by_file.get(key)?))).collect()
}
