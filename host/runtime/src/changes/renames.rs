//! Detects renames by pairing removed files with new files that have the same or similar content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use toolcell_core::workspace::PathState;

use crate::journal::FileChange;

/// As in git, a file that keeps half of its text is still the same file.
const MIN_SIMILARITY: usize = 50;
/// Comparing every pair is slow. With more removed or new files than this, only identical files are
/// paired.
const MAX_COMPARED_FILES: usize = 300;

pub struct Rename<'a> {
    pub from: &'a FileChange,
    /// How similar the two files are, in percent.
    pub similarity: usize,
}

/// Returns the renames, by their new path. `text_of` returns a file's text, if it has any.
pub fn find<'a>(
    changes: &'a [FileChange],
    text_of: impl Fn(&PathState) -> io::Result<Option<String>>,
) -> io::Result<HashMap<&'a str, Rename<'a>>> {
    let has_content = |state: &PathState| !state.chunks().is_empty();
    let mut removed: HashMap<&[String], Vec<&FileChange>> = HashMap::new();
    for change in changes.iter().rev() {
        if change.after == Some(PathState::Nothing) && has_content(&change.before) {
            removed.entry(change.before.chunks()).or_default().push(change);
        }
    }
    let mut renames = HashMap::new();
    let mut unpaired = Vec::new();
    for change in changes.iter().filter(|change| change.before == PathState::Nothing) {
        let Some(after) = change.after.as_ref().filter(|after| has_content(after)) else {
            continue;
        };
        match removed.get_mut(after.chunks()).and_then(Vec::pop) {
            Some(from) => {
                renames.insert(&*change.path, Rename { from, similarity: 100 });
            }
            None => unpaired.push((change, after)),
        }
    }

    let mut removed = Vec::from_iter(removed.into_values().flatten());
    removed.sort_by_key(|change| &change.path);
    if removed.is_empty()
        || unpaired.is_empty()
        || removed.len().max(unpaired.len()) > MAX_COMPARED_FILES
    {
        return Ok(renames);
    }
    let lines_of = |state| text_of(state).map(|text| LineSample::of(&text.unwrap_or_default()));
    let old_lines =
        removed.iter().map(|change| lines_of(&change.before)).collect::<io::Result<Vec<_>>>()?;
    let mut candidates = Vec::new();
    for (to, after) in unpaired {
        let new_lines = lines_of(after)?;
        for (from, old_lines) in removed.iter().zip(&old_lines) {
            // A similarity of 100% is reserved for identical files.
            let similarity = old_lines.similarity(&new_lines).min(99);
            if similarity >= MIN_SIMILARITY {
                candidates.push((similarity, *from, to));
            }
        }
    }
    candidates.sort_by_key(|(similarity, ..)| std::cmp::Reverse(*similarity));
    let mut taken = HashSet::new();
    for (similarity, from, to) in candidates {
        if !renames.contains_key(&*to.path) && taken.insert(&from.path) {
            renames.insert(&to.path, Rename { from, similarity });
        }
    }
    Ok(renames)
}

/// A sample of a text's lines, which bounds the memory and the time that a comparison takes.
struct LineSample {
    /// The total length of the lines that have each hash.
    bytes_by_hash: HashMap<u64, usize>,
    bytes: usize,
}

impl LineSample {
    /// The lines with the lowest hashes are the sample, so similar texts have similar samples.
    const SAMPLE_SIZE: usize = 256;

    fn of(text: &str) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let mut all = BTreeMap::new();
        for line in text.split_inclusive('\n') {
            *all.entry(hasher.hash_one(line)).or_default() += line.len();
        }
        let bytes_by_hash = HashMap::from_iter(all.into_iter().take(Self::SAMPLE_SIZE));
        Self { bytes: bytes_by_hash.values().sum(), bytes_by_hash }
    }

    fn similarity(&self, other: &Self) -> usize {
        let shared = self.bytes_by_hash.iter().map(|(hash, bytes)| {
            other.bytes_by_hash.get(hash).map_or(0, |theirs| *bytes.min(theirs))
        });
        100 * shared.sum::<usize>() / self.bytes.max(other.bytes).max(1)
    }
}
