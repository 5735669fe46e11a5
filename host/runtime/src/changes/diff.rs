//! A run's changes as a unified diff, in the form that `git apply` takes, and as counts of lines.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};
use toolcell_core::workspace::{Contents, PathState};

use super::has_changes_inside;
use super::renames::{self, Rename};
use crate::journal::FileChange;
use crate::util::Secrets;

/// A file's diff that takes longer than this is still correct, but may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

/// The diff of a set of changes. Secrets are masked in both its text and its paths.
#[derive(Debug, Default)]
pub struct Diff {
    pub text: String,
    pub files: Vec<FileStat>,
    /// Whether the diff reached its size limit, and so lacks the later files.
    pub is_cut: bool,
}

/// How much of one file or link has changed.
#[derive(Debug, Serialize)]
pub struct FileStat {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
    pub lines_added: usize,
    pub lines_removed: usize,
    /// Whether the content has changed but cannot be shown, because it is not text or is too large.
    pub is_binary: bool,
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0) && str::from_utf8(bytes).is_ok()
}

/// One side of a file's diff.
struct Side<'a> {
    path: &'a str,
    state: &'a PathState,
}

struct Writer<'a> {
    contents: &'a dyn Contents,
    secrets: &'a Secrets,
    diff: Diff,
}

impl Diff {
    /// Builds the diff of `changes`, which must be sorted by path. No further file is added once
    /// the text exceeds `max_bytes`. This blocks while it reads the content.
    pub fn of(
        changes: &[FileChange],
        contents: &dyn Contents,
        secrets: &Secrets,
        max_bytes: usize,
    ) -> io::Result<Self> {
        let mut writer = Writer { contents, secrets, diff: Self::default() };
        let renames = renames::find(changes, |state| writer.text_of(state))?;
        let renamed = HashSet::<_>::from_iter(renames.values().map(|rename| &rename.from.path));
        for (index, change) in changes.iter().enumerate() {
            if writer.diff.text.len() > max_bytes {
                writer.diff.is_cut = true;
                break;
            }
            if let Some(after) = change.after.as_ref().filter(|_| !renamed.contains(&change.path)) {
                writer.diff.text += &comment_lines(change, after, &changes[index..]);
                writer.write_change(change, after, renames.get(&*change.path))?;
            }
        }
        Ok(Self { text: secrets.mask(&writer.diff.text).0, ..writer.diff })
    }
}

impl Writer<'_> {
    fn text_of(&self, state: &PathState) -> io::Result<Option<String>> {
        let bytes = match (state, state.chunks()) {
            (PathState::Link { target, .. }, _) => Some(target.clone().into()),
            (_, []) => Some(Vec::new()),
            (_, [hash]) => self.contents.chunk(hash)?,
            _ => None,
        };
        Ok(bytes.filter(|bytes| is_text(bytes)).and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    fn write_change(
        &mut self,
        FileChange { path, before, .. }: &FileChange,
        after: &PathState,
        rename: Option<&Rename<'_>>,
    ) -> io::Result<()> {
        let side = |state| Side { path, state };
        if let Some(Rename { from, similarity }) = rename {
            let old = Side { path: &from.path, state: &from.before };
            return self.write_file(old, side(after), Some(*similarity));
        }
        // Git takes a change of kind as a removal and a creation.
        let pairs = match std::mem::discriminant(before) == std::mem::discriminant(after) {
            true => vec![(before, after)],
            false => vec![(before, &PathState::Nothing), (&PathState::Nothing, after)],
        };
        for (old, new) in pairs {
            if git_mode(old).is_some() || git_mode(new).is_some() {
                self.write_file(side(old), side(new), None)?;
            }
        }
        Ok(())
    }

    /// Writes one file's entry in the diff. `similarity` is given only for a rename.
    fn write_file(
        &mut self,
        old: Side<'_>,
        new: Side<'_>,
        similarity: Option<usize>,
    ) -> io::Result<()> {
        let mask = |path| self.secrets.mask(path).0;
        let mut stat = FileStat {
            path: mask(new.path),
            renamed_from: similarity.map(|_| mask(old.path)),
            lines_added: 0,
            lines_removed: 0,
            is_binary: false,
        };
        let mut text =
            format!("diff --git {} {}\n", git_name("a/", old.path), git_name("b/", new.path));
        text += &match (git_mode(old.state), git_mode(new.state)) {
            (None, Some(mode)) => format!("new file mode {mode:o}\n"),
            (Some(mode), None) => format!("deleted file mode {mode:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        if let Some(similarity) = similarity {
            let from = git_name("", old.path);
            let to = git_name("", new.path);
            text +=
                &format!("similarity index {similarity}%\nrename from {from}\nrename to {to}\n");
        }
        let has_same_content = old
            .state
            .file()
            .zip(new.state.file())
            .is_some_and(|(old, new)| old.chunks == new.chunks);
        if !has_same_content {
            text += &self.hunks(&old, &new, &mut stat)?;
        } else if similarity.is_none()
            && let Some(from) = old.state.file()
            && let Some(to) = new.state.file()
            && (from.mode ^ to.mode) & 0o100 == 0
        {
            // This becomes a comment, because git records only whether a file is executable and
            // refuses an entry that changes nothing.
            let path = git_name("", new.path);
            text = format!("# the mode of {path} went from {:o} to {:o}\n", from.mode, to.mode);
        }
        self.diff.text += &text;
        self.diff.files.push(stat);
        Ok(())
    }

    fn hunks(&self, old: &Side<'_>, new: &Side<'_>, stat: &mut FileStat) -> io::Result<String> {
        let heading = |prefix, side: &Side<'_>| match git_mode(side.state) {
            Some(_) => git_name(prefix, side.path),
            None => "/dev/null".to_owned(),
        };
        let old_name = heading("a/", old);
        let new_name = heading("b/", new);
        let (Some(old_text), Some(new_text)) = (self.text_of(old.state)?, self.text_of(new.state)?)
        else {
            stat.is_binary = true;
            return Ok(format!("Binary files {old_name} and {new_name} differ\n"));
        };
        // Masking comes first, since the diff would split a secret of several lines.
        let old_masked = self.secrets.mask(&old_text).0;
        let new_masked = self.secrets.mask(&new_text).0;
        let old_lines = Vec::from_iter(old_masked.split_inclusive('\n'));
        let new_lines = Vec::from_iter(new_masked.split_inclusive('\n'));
        let lines = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .newline_terminated(true)
            .diff_slices(&old_lines, &new_lines);
        for change in lines.iter_all_changes() {
            stat.lines_added += usize::from(change.tag() == ChangeTag::Insert);
            stat.lines_removed += usize::from(change.tag() == ChangeTag::Delete);
        }
        // The tab tells `patch` where a name with spaces ends.
        let terminated = |name: String| if name.contains(' ') { name + "\t" } else { name };
        let hunks =
            lines.unified_diff().header(&terminated(old_name), &terminated(new_name)).to_string();
        if new_masked != new_text && hunks.contains("[secret:") {
            // This breaks the patch on purpose, or `git apply` would write the mask into the file.
            return Ok(hunks.replacen("\n@@ -", "\n@@ -(masked, so it cannot be applied) -", 1));
        }
        Ok(hunks)
    }
}

/// Returns comment lines for what a diff cannot express, such as an empty folder. `rest` holds this
/// change and those after it.
fn comment_lines(change: &FileChange, after: &PathState, rest: &[FileChange]) -> String {
    let path = git_name("", &change.path);
    let holds_more = has_changes_inside(&change.path, rest);
    let mut comment_lines = String::new();
    if change.is_mixed && !after.is_folder() {
        comment_lines += &format!("# {} changed {path} at the same time\n", change.other_party());
    }
    match (&change.before, after) {
        (PathState::Folder { mode: old, .. }, PathState::Folder { mode, .. }) => {
            comment_lines +=
                &format!("# the mode of the folder {path} went from {old:o} to {mode:o}\n");
        }
        (PathState::Folder { .. }, _) if !holds_more => {
            comment_lines += &format!("# removed the folder {path}\n")
        }
        (_, PathState::Folder { .. }) if !holds_more => {
            comment_lines += &format!("# made the folder {path}\n")
        }
        (PathState::Special, _) => {
            comment_lines += &format!("# removed the device, pipe or socket {path}\n")
        }
        _ => {}
    }
    comment_lines
}

fn git_mode(state: &PathState) -> Option<u32> {
    match state {
        PathState::File(file) => Some(0o100_000 | file.mode),
        PathState::Link { .. } => Some(0o120_000),
        _ => None,
    }
}

/// Returns a prefixed path, quoted as git does, so that no name can pass for a line of the diff.
fn git_name(prefix: &str, path: &str) -> String {
    let is_special = |c: char| c.is_ascii_control() || matches!(c, '"' | '\\');
    if !path.contains(is_special) {
        return format!("{prefix}{path}");
    }
    let escaped = |c| if is_special(c) { format!("\\{:03o}", c as u8) } else { c.into() };
    format!("\"{prefix}{}\"", String::from_iter(path.chars().map(escaped)))
}
