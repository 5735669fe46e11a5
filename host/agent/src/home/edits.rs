//! The agent's changes to its memory and skills. Each is staged, and only the user applies it.

use std::io::Write;

use serde::{Deserialize, Serialize};
use similar::TextDiff;
use toolcell_store::archive::{Proposal, ProposalState};

use super::{Home, memory};

/// It is stored, so a change needs a migration. `None` is what is not there before, or after.
#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    /// Within the home folder.
    pub path: String,
    /// `old` and `new` are one line of the file instead of all of it, so such edits do not clash.
    pub is_line: bool,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Edit {
    fn inverse(self) -> Self {
        Self { old: self.new, new: self.old, ..self }
    }

    fn applied_to(&self, now: Option<String>) -> Result<Option<String>, String> {
        let changed = || format!("{} has changed since; nothing was written", self.path);
        if !self.is_line {
            // The second, after a crash between writing the file and recording that.
            return (now == self.old || now == self.new)
                .then(|| self.new.clone())
                .ok_or_else(changed);
        }
        let now = now.unwrap_or_default();
        let mut lines = Vec::from_iter(now.lines());
        let place = match &self.old {
            Some(old) => lines
                .iter()
                .position(|line| line == old)
                .map(|at| at..at + 1)
                .ok_or_else(changed)?,
            None => lines.len()..lines.len(),
        };
        lines.splice(place, self.new.as_deref());
        Ok((!lines.is_empty()).then(|| lines.join("\n") + "\n"))
    }

    pub fn diff(&self) -> String {
        let side = |text: &Option<String>| {
            text.as_ref()
                .map(|it| if self.is_line { format!("{it}\n") } else { it.clone() })
                .unwrap_or_default()
        };
        let (old, new) = (side(&self.old), side(&self.new));
        TextDiff::from_lines(&old, &new)
            .unified_diff()
            .header(&format!("a/{}", self.path), &format!("b/{}", self.path))
            .to_string()
    }
}

impl Home {
    pub(super) fn stage(&self, mut edits: Vec<Edit>) -> Result<u32, String> {
        edits.retain(|edit| edit.old != edit.new);
        if edits.is_empty() {
            return Err("that would change nothing".into());
        }
        self.outcome_of(&edits, true)?;
        self.archive.propose(&edits)
    }

    pub fn proposals(&self) -> Result<Vec<Proposal<Vec<Edit>>>, String> {
        self.archive.proposals()
    }

    pub fn approve(&self, id: u32) -> Result<(), String> {
        self.archive.move_proposal(
            id,
            [ProposalState::Staged, ProposalState::Applied],
            |edits: Vec<Edit>| self.apply(&edits, true),
        )
    }

    pub fn reject(&self, id: u32) -> Result<(), String> {
        self.archive.move_proposal(
            id,
            [ProposalState::Staged, ProposalState::Rejected],
            |_: Vec<Edit>| Ok(()),
        )
    }

    pub fn roll_back(&self, id: u32) -> Result<(), String> {
        let undo = |edits: Vec<Edit>| {
            self.apply(&Vec::from_iter(edits.into_iter().map(Edit::inverse)), false)
        };
        self.archive.move_proposal(id, [ProposalState::Applied, ProposalState::RolledBack], undo)
    }

    /// Each file as it would be.
    fn outcome_of(&self, edits: &[Edit], is_bounded: bool) -> Result<Vec<Option<String>>, String> {
        let outcome = |edit: &Edit| {
            let now = self.read(&edit.path)?;
            let size = |text: &Option<String>| text.as_deref().unwrap_or_default().chars().count();
            let (before, after) = (size(&now), edit.applied_to(now)?);
            if is_bounded && edit.is_line && size(&after) > before.max(memory::MAX_CHARS) {
                return Err(format!(
                    "{} would pass {} characters; shorten or remove an entry first",
                    edit.path,
                    memory::MAX_CHARS
                ));
            }
            Ok(after)
        };
        edits.iter().map(outcome).collect()
    }

    fn apply(&self, edits: &[Edit], is_bounded: bool) -> Result<(), String> {
        for (edit, content) in edits.iter().zip(self.outcome_of(edits, is_bounded)?) {
            self.replace(&edit.path, content)
                .map_err(|error| format!("cannot write {}: {error}", edit.path))?;
        }
        Ok(())
    }

    fn replace(&self, path: &str, content: Option<String>) -> std::io::Result<()> {
        let path = self.folder.join(path);
        let Some(content) = content else {
            path.exists().then(|| std::fs::remove_file(&path)).transpose()?;
            let folders = path.ancestors().skip(1).take_while(|folder| *folder != self.folder);
            // As far up as they are empty.
            folders.map(std::fs::remove_dir).find(Result::is_err);
            return Ok(());
        };
        // A file that is a link, as to a folder of dotfiles, stays one.
        let path = path.canonicalize().unwrap_or(path);
        let folder = path.parent().unwrap_or(&self.folder);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&path).map(drop)?)
    }
}
