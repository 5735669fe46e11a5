//! Skills: folders with a `SKILL.md`. A model sees their index, then a body, then a file.

use std::time::Duration;

use saphyr_parser::{Event, Parser};
use serde::Serialize;
use toolcell_runtime::clip;
use toolcell_runtime::journal::{Time, now};
use toolcell_store::archive::SkillState;

use super::Home;

pub const FOLDER: &str = "skills";
pub const BODY: &str = "SKILL.md";
const MAX_DESCRIPTION_BYTES: usize = 1024;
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

/// From the YAML between the `---` lines at the top.
fn description(body: &str) -> Result<String, String> {
    let front =
        body.trim_start().strip_prefix("---").and_then(|rest| Some(rest.split_once("\n---")?.0));
    let (mut depth, mut nodes) = (0, Vec::new());
    for event in Parser::new_from_str(front.ok_or("it has no front matter between --- lines")?) {
        match event.map_err(|error| format!("its front matter is not YAML: {error}"))?.0 {
            Event::Scalar(text, ..) if depth == 1 => nodes.push(text.into_owned()),
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                nodes.extend((depth == 1).then(String::new));
                depth += 1;
            }
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
    }
    let found = nodes
        .chunks_exact(2)
        .find(|pair| pair[0] == "description")
        .ok_or("its front matter has no description")?;
    Ok(clip(&Vec::from_iter(found[1].split_whitespace()).join(" "), MAX_DESCRIPTION_BYTES).into())
}

impl Home {
    fn skill_names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder.join(FOLDER)).into_iter().flatten().flatten();
        let skills = entries.filter(|entry| entry.path().join(BODY).exists());
        let mut names =
            Vec::from_iter(skills.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        names
    }

    /// By its name, or by that name as Python imports it.
    pub fn skill_named(&self, name: &str) -> Result<String, String> {
        let names = self.skill_names();
        let found = names
            .iter()
            .find(|it| *it == name)
            .or(names.iter().find(|it| it.replace('-', "_") == name));
        found.cloned().ok_or_else(|| {
            format!(
                "there is no skill named {:?}; there are: {}",
                clip(name, 100),
                clip(&names.join(", "), 1000)
            )
        })
    }

    /// One that cannot be read is left out, and added to `notices`.
    pub fn skills(&self, notices: &mut Vec<String>) -> Result<Vec<Skill>, String> {
        let mut skills = Vec::new();
        for name in self.skill_names() {
            match self
                .read(&format!("{FOLDER}/{name}/{BODY}"))
                .and_then(|body| description(&body.unwrap_or_default()))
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

    /// For the system prompt. A stale skill costs only its name, and an archived one nothing.
    pub(crate) fn skill_index(&self, notices: &mut Vec<String>) -> Result<Option<String>, String> {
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

    /// Its files beside the body, without hidden ones or links.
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
        paths.filter(|path| path != BODY).take(MAX_FILES_LISTED).collect()
    }

    /// The skills whose state it changes, in their new state. One that was used more lasts longer:
    /// each doubling of its uses adds `stale_after`. It is archived after three times as long.
    pub fn curate(
        &self,
        stale_after: Duration,
        is_dry_run: bool,
        notices: &mut Vec<String>,
    ) -> Result<Vec<Skill>, String> {
        let mut changed = Vec::new();
        for skill in self.skills(notices)?.into_iter().filter(|it| it.state != SkillState::Pinned) {
            let idle = (now() - skill.used_at) as f64 / 1e6;
            let state =
                match idle / stale_after.as_secs_f64() / f64::from(1 + skill.uses.max(1).ilog2()) {
                    3.0.. => SkillState::Archived,
                    1.0.. => SkillState::Stale,
                    _ => SkillState::Active,
                };
            if state > skill.state {
                (!is_dry_run)
                    .then(|| self.archive.set_skill_state(&skill.name, state))
                    .transpose()?;
                changed.push(Skill { state, ..skill });
            }
        }
        Ok(changed)
    }
}
