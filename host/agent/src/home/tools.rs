//! The agent's own tools. Scripts get only `skill_view`, which `host_skills` imports through.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolcell_runtime::{Effects, Tool, ToolError};

use super::skill_folders::SkillFolder;
use super::skills::{FOLDER, SKILL_FILE};
use super::{Edit, Home, MAX_FILE_BYTES, memory};
use crate::AgentError;

const MAX_FILES_LISTED: usize = 100;

#[derive(Deserialize, JsonSchema)]
struct MemoryArguments {
    /// One line. Leave it out to remove the old entry.
    entry: Option<String>,
    /// Text of the entry to replace or remove.
    old: Option<String>,
    #[serde(default)]
    about_user: bool,
}

#[derive(Deserialize, JsonSchema)]
struct SkillSaveArguments {
    /// In lower case, with hyphens.
    name: String,
    /// When to use it.
    description: String,
    instructions: String,
    /// Python modules by name, for `from host_skills.skill_name.module import ...`.
    #[serde(default)]
    scripts: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
struct SkillViewArguments {
    name: String,
    file: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SkillContent {
    content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
}

fn staged_message(id: u32) -> String {
    format!("Staged as proposal {id}. It takes effect if the user approves it.")
}

impl Home {
    fn tool<A, R>(
        self: &Arc<Self>,
        name: &str,
        description: &str,
        work: fn(&Self, A) -> Result<R, AgentError>,
    ) -> Tool
    where
        A: serde::de::DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
    {
        let home = self.clone();
        Tool::blocking(name, description, move |arguments| {
            // An edit is checked before any of it is written, so a failed call has changed nothing.
            work(&home, arguments).map_err(|error| ToolError::new(error.to_string()).not_made())
        })
    }

    pub fn skill_view(self: &Arc<Self>) -> Tool {
        self.tool(
            "skill_view",
            "Read a skill, or a file of it. Its scripts/m.py imports as host_skills.skill_name.m.",
            Self::view_skill,
        )
        .read_only()
    }

    pub fn steering_tools(self: &Arc<Self>) -> [Tool; 2] {
        [
            self.tool(
                "memory",
                "Propose a lasting fact for later conversations, or change one.",
                Self::propose_memory,
            ),
            self.tool(
                "skill_save",
                "Propose a skill: a method, and code that has worked, for later tasks.",
                Self::propose_skill,
            ),
        ]
        .map(|tool| tool.effects(Effects::default().steers_agent(true)))
    }

    fn propose_memory(
        &self,
        MemoryArguments { entry, old, about_user }: MemoryArguments,
    ) -> Result<String, AgentError> {
        let path = if about_user { memory::USER } else { memory::NOTES };
        let entry = entry.filter(|text| !text.trim().is_empty());
        let old = old.filter(|text| !text.trim().is_empty());
        let old = old.map(|part| self.entry_with(path, &part)).transpose()?;
        let new = entry.map(|text| {
            format!(
                "- {}",
                Vec::from_iter(text.trim_start_matches("- ").split_whitespace()).join(" ")
            )
        });
        self.stage(vec![Edit { path: path.into(), is_line: true, old, new }]).map(staged_message)
    }

    fn propose_skill(
        &self,
        SkillSaveArguments { name, description, instructions, scripts }: SkillSaveArguments,
    ) -> Result<String, AgentError> {
        let is_name = |name: &str, joiner| {
            name.len() <= 64
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9') || c == joiner)
        };
        let existing = self.skill_folder(&name).ok();
        let name = name.replace('_', "-");
        if existing.is_none() && !is_name(&name, '-') {
            return Err(AgentError::invalid(
                "a skill's name is up to 64 lower-case letters, digits and hyphens",
            ));
        }
        let path = format!("{FOLDER}/{name}");
        let skill = existing.unwrap_or(SkillFolder { name, path, main_file: SKILL_FILE.into() });
        let name = &skill.name;
        // A JSON string is also a valid YAML string, so JSON's quoting is safe here.
        let description = serde_json::Value::from(description);
        let mut files = vec![(
            skill.main_file.clone(),
            format!(
                "---\nname: {name}\ndescription: {description}\n---\n\n{}\n",
                instructions.trim()
            ),
        )];
        for (module, source) in scripts {
            let module = module.trim_start_matches("scripts/").trim_end_matches(".py");
            if !is_name(module, '_') {
                return Err(AgentError::invalid(
                    "a module's name is up to 64 lower-case letters, digits and underscores",
                ));
            }
            files.push((format!("scripts/{module}.py"), source));
        }
        if files.iter().map(|(_, text)| text.len() as u64).sum::<u64>() > MAX_FILE_BYTES {
            return Err(AgentError::invalid("a skill may have 1 MiB"));
        }
        let edit = |(file, text): (String, String)| {
            let path = skill.path_of(&file);
            Ok(Edit {
                old: self.read(&path)?,
                path,
                is_line: false,
                new: Some(text.replace("\r\n", "\n")),
            })
        };
        self.stage(files.into_iter().map(edit).collect::<Result<_, AgentError>>()?)
            .map(staged_message)
    }

    fn view_skill(
        &self,
        SkillViewArguments { name, file }: SkillViewArguments,
    ) -> Result<SkillContent, AgentError> {
        let skill = self.skill_folder(&name)?;
        let mut files = self.skill_files(&skill);
        let file = file.as_deref().unwrap_or_default().trim_start_matches("./");
        let is_main = file.is_empty() || file.eq_ignore_ascii_case(SKILL_FILE);
        let is_other = files.iter().any(|known| known == file);
        files.truncate(if is_other { 0 } else { MAX_FILES_LISTED });
        if is_main {
            self.archive.count_use(&skill.name)?;
        } else if !is_other {
            let (name, files) = (skill.name, files.join(", "));
            return Err(AgentError::Invalid(format!("{name} has no such file; it has: {files}")));
        }
        let path = skill.path_of(if is_main { &skill.main_file } else { file });
        Ok(SkillContent { content: self.read(&path)?.unwrap_or_default(), files })
    }
}
