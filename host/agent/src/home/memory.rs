//! Notes that every conversation starts with. The user may edit the files by hand.

use super::Home;

/// Every request carries them.
pub const MAX_CHARS: usize = 4000;
pub const NOTES: &str = "MEMORY.md";
pub const USER: &str = "USER.md";

impl Home {
    /// For the system prompt.
    pub(crate) fn memories(&self) -> Result<Vec<String>, String> {
        let mut sections = Vec::new();
        for (file, heading) in [(NOTES, "Your notes"), (USER, "About the user")] {
            let text = self.read(file)?.filter(|text| !text.trim().is_empty());
            sections.extend(text.map(|text| format!("{heading} ({file}):\n{}", text.trim())));
        }
        Ok(sections)
    }

    /// The one line of a file that has `part` in it.
    pub(super) fn entry_with(&self, file: &str, part: &str) -> Result<String, String> {
        let text = self.read(file)?.unwrap_or_default();
        match Vec::from_iter(text.lines().filter(|line| line.contains(part.trim())))[..] {
            [line] => Ok(line.into()),
            [] => Err(format!("no entry of {file} has that text")),
            _ => Err(format!("several entries of {file} have that text; quote more")),
        }
    }
}
