//! A skill as it would be with some changes: its files on disk, with the changed ones laid over them.

use std::collections::BTreeMap;

use toolcell_store::archive::Origin;

use super::skill_folders::{FOLDER, SKILL_FILE, SkillFolder, as_identifier, is_script};
use super::{Edit, Home, Proposal};
use crate::AgentError;

#[derive(Clone)]
pub struct Draft {
    pub folder: SkillFolder,
    /// Whether the skill is not on disk yet.
    pub is_new: bool,
    /// The new content of each changed file. A removed file has none.
    pub changes: BTreeMap<String, Option<String>>,
    /// The staged proposal that the draft builds on.
    pub proposal: Option<u32>,
}

impl Draft {
    pub fn of(folder: SkillFolder) -> Self {
        Self { folder, is_new: false, changes: BTreeMap::new(), proposal: None }
    }

    pub fn is_named(&self, name: &str) -> bool {
        as_identifier(&self.folder.name) == as_identifier(name)
    }

    pub fn is_deleted(&self) -> bool {
        self.changes.get(&self.folder.main_file) == Some(&None)
    }

    /// Returns the name of the file that a tool's argument stands for. The default is `SKILL.md`.
    pub fn file_named(&self, file: Option<&str>) -> String {
        let file = file.unwrap_or_default().trim().trim_start_matches("./");
        let is_main = file.is_empty() || file.eq_ignore_ascii_case(SKILL_FILE);
        if is_main { self.folder.main_file.clone() } else { file.into() }
    }
}

/// Returns the skill whose `SKILL.md` is among the edits, whether or not it is on disk.
pub fn folder_in(edits: &[Edit]) -> Option<SkillFolder> {
    let files = edits.iter().filter_map(|edit| edit.path.rsplit_once('/'));
    let main_files = files.filter(|(_, file)| file.eq_ignore_ascii_case(SKILL_FILE));
    let (path, main_file) = main_files.min_by_key(|(path, _)| path.len())?;
    let name = path.rsplit_once('/')?.1.into();
    Some(SkillFolder { name, path: path.into(), main_file: main_file.into() })
}

impl Home {
    /// Returns the skill as the edits would leave it, or `None` if they are edits to memory.
    pub(super) fn draft_of(&self, edits: &[Edit]) -> Result<Option<Draft>, AgentError> {
        if !edits.iter().any(|edit| edit.path.starts_with(FOLDER)) {
            return Ok(None);
        }
        let has_edits =
            |folder: &SkillFolder| edits.iter().all(|edit| folder.file_at(&edit.path).is_some());
        let stored = self.skill_folders()?.into_iter().find(has_edits);
        let is_new = stored.is_none();
        let gone = || AgentError::invalid("that proposal's skill is gone; nothing was written");
        let folder = stored.or_else(|| folder_in(edits)).ok_or_else(gone)?;
        let change = |edit: &Edit| Some((folder.file_at(&edit.path)?.into(), edit.new.clone()));
        let changes = edits.iter().filter_map(change).collect();
        Ok(Some(Draft { folder, is_new, changes, proposal: None }))
    }

    /// Lists the staged changes to skills that still apply, newest first, each with its origin.
    pub(super) fn staged_drafts(&self) -> Result<Vec<(Draft, Origin)>, AgentError> {
        let draft = |Proposal { id, edits, origin, .. }| {
            self.contents_after(&edits, true).ok()?;
            Some((Draft { proposal: Some(id), ..self.draft_of(&edits).ok()?? }, origin))
        };
        Ok(self.archive.staged_proposals()?.into_iter().rev().filter_map(draft).collect())
    }

    /// Returns the changes to a skill that this author has staged in this conversation. A skill is
    /// often written in several calls, and must be tested and approved as a whole.
    pub(crate) fn own_draft(&self, name: &str, by: &Origin) -> Result<Option<Draft>, AgentError> {
        let is_own = |origin: &Origin| {
            (origin.author, &origin.conversation_id) == (by.author, &by.conversation_id)
        };
        let mut drafts = self.staged_drafts()?.into_iter();
        Ok(drafts
            .find(|(draft, origin)| is_own(origin) && draft.is_named(name))
            .map(|(draft, _)| draft))
    }

    /// Lists the draft's files other than `SKILL.md`, with its scripts first.
    pub(super) fn draft_files(&self, draft: &Draft) -> Result<Vec<String>, AgentError> {
        let mut files = self.skill_files(&draft.folder)?;
        files.retain(|file| !draft.changes.contains_key(file));
        let written = draft.changes.iter().filter(|(_, content)| content.is_some());
        files.extend(
            written.map(|(file, _)| file.clone()).filter(|file| *file != draft.folder.main_file),
        );
        files.sort_by_key(|file| !is_script(file));
        Ok(files)
    }

    /// Reads a file that is the draft's `SKILL.md` or is among its [files](Self::draft_files).
    pub(super) fn draft_text(&self, draft: &Draft, file: &str) -> Result<String, AgentError> {
        let changed = draft.changes.get(file).cloned();
        Ok(changed.map_or_else(|| self.read(&draft.folder.path_of(file)), Ok)?.unwrap_or_default())
    }

    /// Returns the draft's edits. `SKILL.md` comes last, so that a new skill appears only when all
    /// of its files are there, and a deleted one can be deleted again after a failed write.
    pub(super) fn edits_of(&self, draft: &Draft) -> Result<Vec<Edit>, AgentError> {
        let mut changes = Vec::from_iter(&draft.changes);
        changes.sort_by_key(|(file, _)| **file == draft.folder.main_file);
        let edit = |(file, new): (&String, &Option<String>)| {
            let path = draft.folder.path_of(file);
            Ok(Edit { old: self.read(&path)?, path, is_line: false, new: new.clone() })
        };
        changes.into_iter().map(edit).collect()
    }
}
