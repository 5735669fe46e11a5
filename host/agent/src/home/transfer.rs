//! Copies memory and skills to and from a folder that is laid out as a home. That is how they are
//! edited by hand when they are in a database.

use std::path::Path;

use toolcell_store::archive::{Author, Origin};

use super::skill_folders::SkillFolder;
use super::{Draft, Edit, Home, SkillChange, memory};
use crate::AgentError;

const MEMORY_FILES: [&str; 2] = [memory::NOTES, memory::USER];

impl Home {
    /// Writes memory and skills to a folder, and returns the number of files.
    pub fn export(&self, folder: &Path) -> Result<usize, AgentError> {
        if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(AgentError::Invalid(format!("{} is not empty", folder.display())));
        }
        let mut paths = Vec::from(MEMORY_FILES.map(String::from));
        for skill in self.skill_folders()? {
            paths.extend(self.skill_files(&skill)?.iter().map(|file| skill.path_of(file)));
            paths.push(skill.path_of(&skill.main_file));
        }
        let mut count = 0;
        for path in paths {
            let Some(content) = self.bytes(&path, u64::MAX)? else { continue };
            let target = folder.join(&path);
            let made = target.parent().map_or(Ok(()), std::fs::create_dir_all);
            made.and_then(|()| std::fs::write(&target, content)).map_err(|error| {
                AgentError::Storage(format!("cannot write {}: {error}", target.display()))
            })?;
            count += 1;
        }
        Ok(count)
    }

    /// Stages a proposal of the user's for each memory file and skill that is different in `folder`,
    /// and returns their ids. What the folder lacks is kept. Warnings are added to `notices`.
    pub fn stage_import(
        &self,
        folder: &Path,
        notices: &mut Vec<String>,
    ) -> Result<Vec<u32>, AgentError> {
        // Only files are read from the source, so its archive is never opened.
        let source = Home::new(folder.into(), folder);
        let origin = Origin { author: Author::User, ..Origin::default() };
        let (mut changes, mut has_any) = (Vec::new(), false);
        for path in MEMORY_FILES {
            let Some(new) = source.read(path)? else { continue };
            let (old, new) = (self.read(path)?, Some(new));
            changes.push(vec![Edit { path: path.into(), is_line: false, old, new }]);
            has_any = true;
        }
        for skill in source.skill_folders()? {
            changes.push(self.edits_of(&self.draft_from(&source, skill, notices)?)?);
            has_any = true;
        }
        if !has_any {
            return Err(AgentError::Invalid(format!(
                "{} has no MEMORY.md, USER.md or skills/NAME/SKILL.md",
                folder.display()
            )));
        }
        changes.retain(|edits| edits.iter().any(|edit| edit.old != edit.new));
        changes.into_iter().map(|edits| self.stage(&origin, edits, None)).collect()
    }

    /// Returns the changes that make this home's skill equal to that of `source`.
    fn draft_from(
        &self,
        source: &Home,
        skill: SkillFolder,
        notices: &mut Vec<String>,
    ) -> Result<Draft, AgentError> {
        let own = self.skill_folders()?.into_iter().find(|own| own.path == skill.path);
        let is_new = own.is_none();
        let mut draft = Draft { is_new, ..Draft::of(own.unwrap_or_else(|| skill.clone())) };
        if is_new {
            self.check_place(&skill)?;
        } else {
            self.change(&mut draft, SkillChange::Delete)?;
        }
        for file in source.skill_files(&skill)? {
            let path = skill.path_of(&file);
            match source.read(&path) {
                Ok(text) => _ = draft.changes.insert(file, text),
                Err(AgentError::Invalid(why)) => {
                    draft.changes.remove(&file);
                    if source.bytes(&path, u64::MAX)? != self.bytes(&path, u64::MAX)? {
                        notices.push(format!("{why}; only text can be imported"));
                    }
                }
                Err(error) => return Err(error),
            }
        }
        let main_text = source.read(&skill.path_of(&skill.main_file))?;
        draft.changes.insert(draft.folder.main_file.clone(), main_text);
        Ok(draft)
    }
}
