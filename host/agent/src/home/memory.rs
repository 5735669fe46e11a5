//! Notes that every conversation starts with. The user may edit the files by hand.

use super::{Edit, Home};
use crate::AgentError;

/// The most characters that the agent may put in a memory file. The limit is low because every
/// request to the model carries these files.
pub const MAX_CHARS: usize = 4000;
pub const NOTES: &str = "MEMORY.md";
pub const USER: &str = "USER.md";

impl Home {
    /// Returns a section of the system prompt for each memory file that is not empty.
    pub(crate) fn memories(&self, notices: &mut Vec<String>) -> Result<Vec<String>, AgentError> {
        let mut sections = Vec::new();
        for (file, heading) in [(NOTES, "Your notes"), (USER, "About the user")] {
            let text = self.read(file)?;
            notices.extend(text.is_none().then(|| self.why_unread(file)).flatten());
            let text = text.filter(|text| !text.trim().is_empty());
            sections.extend(text.map(|text| format!("{heading} ({file}):\n{}", text.trim())));
        }
        Ok(sections)
    }

    /// Returns the edit that adds `entry`, or puts it in place of the one that contains `old`.
    /// Without an `entry`, the edit removes that one.
    pub(crate) fn memory_edit(
        &self,
        file: &str,
        entry: Option<&str>,
        old: Option<&str>,
    ) -> Result<Edit, AgentError> {
        let is_given = |text: &&str| !text.trim().is_empty();
        let old = old.filter(is_given).map(|part| self.entry_with(file, part)).transpose()?;
        let new = entry.filter(is_given).map(|text| {
            let words = Vec::from_iter(text.trim_start_matches("- ").split_whitespace());
            format!("- {}", words.join(" "))
        });
        let known = self.read(file)?.unwrap_or_default();
        if old != new && known.lines().any(|line| Some(line) == new.as_deref()) {
            return Err(AgentError::Invalid(format!("{file} has that entry already")));
        }
        Ok(Edit { path: file.into(), is_line: true, old, new })
    }

    /// Returns the line of `file` that contains `part`. Exactly one line must contain it.
    fn entry_with(&self, file: &str, part: &str) -> Result<String, AgentError> {
        let text = self.read(file)?.unwrap_or_default();
        match Vec::from_iter(text.lines().filter(|line| line.contains(part.trim())))[..] {
            [line] => Ok(line.into()),
            [] => Err(AgentError::Invalid(format!("no entry of {file} has that text"))),
            _ => Err(AgentError::Invalid(format!(
                "several entries of {file} have that text; quote more"
            ))),
        }
    }
}
