//! Skills: folders with a `SKILL.md`. A model sees their index, then a body, then a file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use toolcell_runtime::journal::Time;
use toolcell_store::archive::SkillState;

use super::skill_folders::{FOLDER, SkillFolder};
use super::{Draft, Home, front_matter};
use crate::AgentError;

pub const INDEX_HEADING: &str = "Skills. Read one with skill_view before a task that it fits:";
/// Every request pays for the index, so it names only this much of what a skill offers to import.
const MAX_IMPORTS_BYTES: usize = 240;
const MAX_MODULES_LISTED: usize = 3;
/// This finds a public function at the top level of a module, with its parameters.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ms)^(async )?def (\p{L}\w*\(.*?\))\s*(?:->[^:\n]*)?:";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Serialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub category: Option<String>,
    pub state: SkillState,
    pub uses: u32,
    #[serde(skip)]
    pub used_at: Time,
    #[serde(skip)]
    pub(super) folder: SkillFolder,
}

fn signatures(source: &str) -> impl Iterator<Item = String> {
    FUNCTION.captures_iter(source).map(|found| {
        let signature = Vec::from_iter(found[2].split_whitespace()).join(" ");
        found.get(1).map_or("", |word| word.as_str()).to_owned() + &signature
    })
}

impl Home {
    /// Lists the skills by name. A skill that cannot be read is left out, and the reason is added
    /// to `notices`.
    pub fn skills(&self, notices: &mut Vec<String>) -> Result<Vec<Skill>, AgentError> {
        let mut skills = Vec::new();
        let folders = self.skill_folders()?;
        notices.extend(folders.is_empty().then(|| self.why_unread(FOLDER)).flatten());
        for folder in folders {
            let body = self.read(&folder.path_of(&folder.main_file));
            let name = folder.name.clone();
            match body.and_then(|body| front_matter::description(&body.unwrap_or_default())) {
                Ok(description) => {
                    let used = self.archive.skill_use(&name)?;
                    skills.push(Skill {
                        name,
                        description,
                        category: folder.category().map(str::to_owned),
                        state: used.state,
                        uses: used.uses,
                        used_at: used.used_at,
                        folder,
                    });
                }
                Err(why) => notices.push(format!("the skill {name} is left out: {why}")),
            }
        }
        Ok(skills)
    }

    /// Returns a sentence that says which modules and functions a script can import from a skill.
    pub(crate) fn imports(&self, draft: &Draft) -> Option<String> {
        let listing = |file: String| {
            let module = draft.folder.module_of(&file).filter(|name| !name.contains(".test_"))?;
            let functions = Vec::from_iter(signatures(&self.draft_text(draft, &file).ok()?));
            Some(format!("{module}: {}", functions.join(", ")).trim_end_matches([':', ' ']).into())
        };
        // Each conversation starts with this, and a walk through all of a skill could take long.
        let scripts = draft.folder.path_of("scripts");
        let stored = self.tree(&scripts).ok()?.names_in(&scripts).into_iter();
        let stored = stored.filter(|name| !self.is_link(&format!("{scripts}/{name}")));
        let mut files = BTreeSet::from_iter(stored.map(|name| format!("scripts/{name}")));
        files.extend(draft.changes.keys().cloned());
        files.retain(|file| draft.changes.get(file) != Some(&None));
        let modules = files.into_iter().filter_map(listing);
        let listed = Vec::<String>::from_iter(modules.take(MAX_MODULES_LISTED)).join("; ");
        let listed = toolcell_runtime::clip(&listed, MAX_IMPORTS_BYTES);
        (!listed.is_empty()).then(|| format!("Import from {listed}"))
    }

    /// Returns the list of skills for the system prompt. To save tokens, it has only the name of a
    /// stale skill, and leaves out one that is archived or deprecated.
    pub(crate) fn skill_index(
        &self,
        notices: &mut Vec<String>,
    ) -> Result<Option<String>, AgentError> {
        let line = |Skill { name, description, category, state, folder, .. }| match state {
            SkillState::Archived | SkillState::Deprecated => String::new(),
            SkillState::Stale => format!("\n- {name}"),
            SkillState::Active | SkillState::Pinned => {
                let category = category.map(|name| format!(" ({name})")).unwrap_or_default();
                let imports = self.imports(&Draft::of(folder)).map(|line| format!("\n  {line}"));
                format!("\n- {name}{category}: {description}{}", imports.unwrap_or_default())
            }
        };
        let lines = String::from_iter(self.skills(notices)?.into_iter().map(line));
        Ok((!lines.is_empty()).then(|| format!("{INDEX_HEADING}{lines}")))
    }
}
