//! A run's changes as a unified diff, in the form that `git apply` takes.

use std::collections::HashMap;
use std::time::Duration;

use futures::executor::block_on;
use similar::TextDiff;

use crate::Secrets;
use crate::journal::{FileChange, Image, Journal, JournalError};

/// After this a file's diff is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

/// Stops soon after `max_bytes`, and then returns true as well. It blocks.
pub fn diff(
    journal: &dyn Journal,
    run_id: &str,
    changes: &[FileChange],
    secrets: &Secrets,
    max_bytes: usize,
) -> Result<(String, bool), JournalError> {
    let text_of = |image: &Image| {
        let bytes = match image {
            Image::Link { target } => target.clone().into(),
            Image::File { chunks, .. } if chunks.len() > 1 => return Ok(None),
            Image::File { chunks, .. } if chunks.len() == 1 => {
                block_on(journal.content(run_id, &chunks[0]))?
            }
            _ => Vec::new(),
        };
        // Masked first, since the diff would split a secret of several lines.
        Ok(String::from_utf8(bytes)
            .ok()
            .filter(|it| !it.contains('\0'))
            .map(|it| secrets.mask(&it).0))
    };
    let (moved_to, mut out) = (renames(changes), String::new());
    let moved_from: HashMap<_, _> = moved_to.iter().map(|(from, to)| (*to, *from)).collect();
    for (index, FileChange { path, before, after, conflict, is_mixed }) in
        changes.iter().enumerate()
    {
        let Some(after) = after.as_ref().filter(|_| !moved_to.contains_key(path.as_str())) else {
            continue;
        };
        if out.len() > max_bytes {
            return Ok((secrets.mask(&out).0, true));
        }
        if let Some(other) = conflict.as_ref().filter(|_| *is_mixed) {
            out += &format!("# run {other} changed {} at the same time\n", name("", path));
        }
        let (rest, inside) = (&changes[index..], format!("{path}/"));
        let holds_more = (rest.get(rest.partition_point(|it| it.path < inside)))
            .is_some_and(|it| it.path.starts_with(&inside));
        out += &match (before, after) {
            (Image::Folder { mode: old }, Image::Folder { mode }) => {
                format!(
                    "# the mode of the folder {} went from {old:o} to {mode:o}\n",
                    name("", path)
                )
            }
            (Image::Folder { .. }, _) if !holds_more => {
                format!("# removed the folder {}\n", name("", path))
            }
            (_, Image::Folder { .. }) if !holds_more => {
                format!("# made the folder {}\n", name("", path))
            }
            (Image::Special, _) => {
                format!("# removed the device, pipe or socket {}\n", name("", path))
            }
            _ => String::new(),
        };
        if let Some(from) = moved_from.get(path.as_str()) {
            let [a, b, from, to] =
                [name("a/", from), name("b/", path), name("", from), name("", path)];
            out += &format!(
                "diff --git {a} {b}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n"
            );
            continue;
        }
        // Git takes a change of kind as a removal and a creation.
        let pairs = match std::mem::discriminant(before) == std::mem::discriminant(after) {
            true => vec![[before, after]],
            false => vec![[before, &Image::Nothing], [&Image::Nothing, after]],
        };
        for pair in pairs.into_iter().filter(|pair| pair.iter().any(|it| mode(it).is_some())) {
            out += &one_file(path, pair, [text_of(pair[0])?, text_of(pair[1])?]);
        }
    }
    Ok((secrets.mask(&out).0, false))
}

fn one_file(path: &str, [before, after]: [&Image; 2], texts: [Option<String>; 2]) -> String {
    let mut out = format!("diff --git {} {}\n", name("a/", path), name("b/", path));
    out += &match (mode(before), mode(after)) {
        (None, Some(mode)) => format!("new file mode {mode:o}\n"),
        (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => String::new(),
    };
    let side = |prefix, image| mode(image).map_or("/dev/null".into(), |_| name(prefix, path));
    let [a, b] = [side("a/", before), side("b/", after)];
    match texts {
        _ if chunks(before).is_some() && chunks(before) == chunks(after) => out,
        [Some(old), Some(new)] => {
            let [old, new] = [&old, &new].map(|it| Vec::from_iter(it.split_inclusive('\n')));
            let lines = TextDiff::configure()
                .timeout(PATIENCE)
                .newline_terminated(true)
                .diff_slices(&old, &new);
            // The tab tells `patch` where a name with spaces ends.
            let end = if path.contains(' ') { "\t" } else { "" };
            out + &lines.unified_diff().header(&(a + end), &(b + end)).to_string()
        }
        _ => out + &format!("Binary files {a} and {b} differ\n"),
    }
}

fn mode(image: &Image) -> Option<u32> {
    match image {
        Image::File { mode, .. } => Some(0o100_000 | mode),
        Image::Link { .. } => Some(0o120_000),
        _ => None,
    }
}

fn chunks(image: &Image) -> Option<&[String]> {
    if let Image::File { chunks, .. } = image { Some(chunks) } else { None }
}

/// From each removed file to a new one with the same content and mode.
fn renames(changes: &[FileChange]) -> HashMap<&str, &str> {
    fn key(image: &Image) -> Option<(&[String], u32)> {
        chunks(image).filter(|it| !it.is_empty()).zip(mode(image))
    }
    let mut removed: HashMap<_, Vec<&str>> = HashMap::new();
    for change in changes.iter().rev().filter(|it| it.after == Some(Image::Nothing)) {
        if let Some(key) = key(&change.before) {
            removed.entry(key).or_default().push(&change.path);
        }
    }
    (changes.iter().filter(|it| it.before == Image::Nothing))
        .filter_map(|it| {
            Some((removed.get_mut(&key(it.after.as_ref()?)?)?.pop()?, it.path.as_str()))
        })
        .collect()
}

/// Quoted as git does, so that no name can pass for a line of the diff.
fn name(prefix: &str, path: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || matches!(c, '"' | '\\');
    if !path.contains(is_special) {
        return format!("{prefix}{path}");
    }
    let escaped = |c| if is_special(c) { format!("\\{:03o}", c as u8) } else { c.into() };
    format!("\"{prefix}{}\"", String::from_iter(path.chars().map(escaped)))
}
