//! Skills: folders with a `SKILL.md`. A model sees their index, then a body, then a file.

use std::time::Duration;

use serde::Serialize;
use toolcell_runtime::clip;
use toolcell_runtime::journal::{Time, now};
use toolcell_store::archive::SkillState;

use super::{Home, front_matter};
use crate::AgentError;

pub const FOLDER: &str = "skills";
pub const SKILL_FILE: &str = "SKILL.md";
const MAX_FILES_LISTED: usize = 100;

#[derive(Serialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub state: SkillState,
    pub uses: u32,
    #[serde(skip)]
    pub used_at: Time,
}

impl Home {
    fn skill_names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder.join(FOLDER)).into_iter().flatten().flatten();
        let skills = entries.filter(|entry| entry.path().join(SKILL_FILE).exists());
        let mut names =
            Vec::from_iter(skills.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        names
    }

    /// Returns the name of the skill that is called `name`, or that Python imports as `name`, with
    /// underscores for hyphens.
    pub fn skill_named(&self, name: &str) -> Result<String, AgentError> {
        let names = self.skill_names();
        let found = names
            .iter()
            .find(|known| *known == name)
            .or(names.iter().find(|known| known.replace('-', "_") == name));
        found.cloned().ok_or_else(|| {
            AgentError::Invalid(format!(
                "there is no skill named {:?}; there are: {}",
                clip(name, 100),
                clip(&names.join(", "), 1000)
            ))
        })
    }

    /// Lists the skills by name. A skill that cannot be read is left out, and the reason is added
    /// to `notices`.
    pub fn skills(&self, notices: &mut Vec<String>) -> Result<Vec<Skill>, AgentError> {
        let mut skills = Vec::new();
        for name in self.skill_names() {
            match self
                .read(&format!("{FOLDER}/{name}/{SKILL_FILE}"))
                .and_then(|body| front_matter::description(&body.unwrap_or_default()))
            {
                Ok(description) => {
                    let used = self.archive.skill_use(&name)?;
                    skills.push(Skill {
                        name,
                        description,
                        state: used.state,
                        uses: used.uses,
                        used_at: used.used_at,
                    });
                }
                Err(why) => notices.push(format!("the skill {name} is left out: {why}")),
            }
        }
        Ok(skills)
    }

    /// Returns the list of skills for the system prompt. To save tokens, it has only the name of a
    /// stale skill, and leaves out an archived one.
    pub(crate) fn skill_index(
        &self,
        notices: &mut Vec<String>,
    ) -> Result<Option<String>, AgentError> {
        let line = |skill: Skill| match skill.state {
            SkillState::Archived => String::new(),
            SkillState::Stale => format!("\n- {}", skill.name),
            _ => format!("\n- {}: {}", skill.name, skill.description),
        };
        let lines = String::from_iter(self.skills(notices)?.into_iter().map(line));
        Ok((!lines.is_empty()).then(|| {
            format!("Skills. Read one with skill_view before a task that it fits:{lines}")
        }))
    }

    /// Lists a skill's files other than `SKILL.md`, without hidden files or links.
    pub(super) fn skill_files(&self, name: &str) -> Vec<String> {
        let folder = self.folder.join(FOLDER).join(name);
        let walk = ignore::WalkBuilder::new(&folder)
            .standard_filters(false)
            .hidden(true)
            .sort_by_file_name(Ord::cmp)
            .build();
        let files =
            walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let paths = files.filter_map(|entry| {
            Some(entry.path().strip_prefix(&folder).ok()?.to_str()?.to_owned())
        });
        paths.filter(|path| path != SKILL_FILE).take(MAX_FILES_LISTED).collect()
    }

    /// Marks idle skills as stale or archived, and returns those skills in their new state. A skill
    /// is stale after `stale_after`, and each doubling of its uses adds as much again. It is
    /// archived after three times as long. Pinned skills never change.
    pub fn curate(
        &self,
        stale_after: Duration,
        is_dry_run: bool,
        notices: &mut Vec<String>,
    ) -> Result<Vec<Skill>, AgentError> {
        let mut changed = Vec::new();
        for skill in
            self.skills(notices)?.into_iter().filter(|skill| skill.state != SkillState::Pinned)
        {
            let idle = (now() - skill.used_at) as f64 / 1e6;
            let state =
                match idle / stale_after.as_secs_f64() / f64::from(1 + skill.uses.max(1).ilog2()) {
                    3.0.. => SkillState::Archived,
                    1.0.. => SkillState::Stale,
                    _ => SkillState::Active,
                };
            if state > skill.state {
                if !is_dry_run {
                    self.archive.set_skill_state(&skill.name, state)?;
                }
                changed.push(Skill { state, ..skill });
            }
        }
        Ok(changed)
    }
}
