//! Changes to the files of memory and skills, and how they are written.

use std::io::Write;

use serde::{Deserialize, Serialize};
use similar::TextDiff;

use super::{Home, memory};
use crate::AgentError;

/// A change to one file. `old` is `None` if the edit adds the file or line, and `new` is `None` if
/// it removes it. Edits are stored in the archive, so a change to this type needs a migration.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    /// The file's path, relative to the home folder.
    pub path: String,
    /// Whether `old` and `new` are one line of the file instead of all of it. Edits to different
    /// lines of one file do not clash.
    pub is_line: bool,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Edit {
    pub(super) fn inverse(self) -> Self {
        Self { old: self.new, new: self.old, ..self }
    }

    fn applied_to(&self, current: Option<String>) -> Result<Option<String>, AgentError> {
        let changed = || {
            let path = &self.path;
            AgentError::Invalid(format!("{path} has changed since; nothing was written"))
        };
        if !self.is_line {
            // The file has the new content already if the host crashed after writing it and before
            // recording that.
            let is_expected = current == self.old || current == self.new;
            return if is_expected { Ok(self.new.clone()) } else { Err(changed()) };
        }
        let current = current.unwrap_or_default();
        let mut lines = Vec::from_iter(current.lines());
        let place = match &self.old {
            Some(old) => lines
                .iter()
                .position(|line| line == old)
                .map(|at| at..at + 1)
                .ok_or_else(changed)?,
            // Two conversations may have learned the same fact.
            None if lines.iter().any(|line| Some(*line) == self.new.as_deref()) => {
                return Ok(Some(current));
            }
            None => lines.len()..lines.len(),
        };
        lines.splice(place, self.new.as_deref());
        Ok((!lines.is_empty()).then(|| lines.join("\n") + "\n"))
    }

    pub fn diff(&self) -> String {
        let side = |text: &Option<String>| {
            text.as_ref()
                .map(|text| if self.is_line { format!("{text}\n") } else { text.clone() })
                .unwrap_or_default()
        };
        let old = side(&self.old);
        let new = side(&self.new);
        TextDiff::from_lines(&old, &new)
            .unified_diff()
            .header(&format!("a/{}", self.path), &format!("b/{}", self.path))
            .to_string()
    }
}

impl Home {
    /// Returns the content that each edit would leave in its file, and writes nothing. With
    /// `limits_memory`, an edit that grows a memory file past its limit is an error.
    pub(super) fn contents_after(
        &self,
        edits: &[Edit],
        limits_memory: bool,
    ) -> Result<Vec<Option<String>>, AgentError> {
        let content_after = |edit: &Edit| {
            let current = self.read(&edit.path)?;
            let size = |text: &Option<String>| text.as_deref().unwrap_or_default().chars().count();
            let size_before = size(&current);
            let after = edit.applied_to(current)?;
            if limits_memory && edit.is_line && size(&after) > size_before.max(memory::MAX_CHARS) {
                return Err(AgentError::Invalid(format!(
                    "{} would pass {} characters; shorten or remove an entry first",
                    edit.path,
                    memory::MAX_CHARS
                )));
            }
            Ok(after)
        };
        edits.iter().map(content_after).collect()
    }

    pub(super) fn apply(&self, edits: &[Edit], limits_memory: bool) -> Result<(), AgentError> {
        for (edit, content) in edits.iter().zip(self.contents_after(edits, limits_memory)?) {
            if self.archive.is_shared() {
                self.archive
                    .replace_home_file(&edit.path, content.as_deref().map(str::as_bytes))?;
                continue;
            }
            self.replace(&edit.path, content).map_err(|error| {
                AgentError::Storage(format!("cannot write {}: {error}", edit.path))
            })?;
        }
        Ok(())
    }

    fn replace(&self, path: &str, content: Option<String>) -> std::io::Result<()> {
        let path = self.folder.join(path);
        let Some(content) = content else {
            if path.exists() {
                std::fs::remove_file(&path)?;
            }
            let folders = path.ancestors().skip(1).take_while(|folder| *folder != self.folder);
            // The folders above the file are removed too, as far up as they are empty.
            for folder in folders {
                if std::fs::remove_dir(folder).is_err() {
                    break;
                }
            }
            return Ok(());
        };
        // A link, such as one into a folder of dotfiles, must stay a link, so its target is
        // replaced.
        let path = path.canonicalize().unwrap_or(path);
        let folder = path.parent().unwrap_or(&self.folder);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_bytes())?;
        if let Ok(replaced) = path.metadata() {
            draft.as_file().set_permissions(replaced.permissions())?;
        }
        draft.as_file().sync_all()?;
        Ok(draft.persist(&path).map(drop)?)
    }
}
