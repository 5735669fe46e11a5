//! Turns a script that has worked into a skill's module, so that nobody has to write it again.

use std::sync::Arc;

use serde_json::Value;
use toolcell_runtime::{Language, Script, ScriptInternals};
use toolcell_store::archive::Origin;

use super::{Draft, Home, SkillChange};
use crate::AgentError;

/// The name that these runs have in the journal.
pub const CONVERSION_RUN: &str = "skill from script";
const CONVERTER: &str = include_str!("scripts/script_to_module.py");
const BODY: &str = include_str!("scripts/saved_script.md");

/// A script that the user saves as a new skill.
pub struct SavedScript<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub category: Option<&'a str>,
    pub module: &'a str,
    pub code: &'a str,
    pub origin: Origin,
}

impl Home {
    /// Returns the change that adds a Python script to a draft as `file`, in a form that does
    /// nothing when it is imported. Python's own parser reads it in the sandbox, and does not run it.
    pub(crate) async fn module_from_script(
        &self,
        draft: &Draft,
        file: &str,
        code: &str,
    ) -> Result<SkillChange, AgentError> {
        let file = draft.file_named(Some(file));
        if draft.folder.module_of(&file).is_none() {
            return Err(AgentError::invalid(
                "a script is saved as scripts/NAME.py, with a NAME that Python can import; any \
                 other file needs file_content",
            ));
        }
        let script = Script::new(CONVERTER).language(Language::Python).name(CONVERSION_RUN);
        let run = self.executor()?.execute(script.input(code).isolated()).await?;
        match run.value.and_then(|value| serde_json::from_str(value.get()).ok()) {
            Some(content) => Ok(SkillChange::WriteFile { file, content }),
            None => {
                let why = run.error.unwrap_or("it is too large".into());
                let why = why.lines().last().unwrap_or_default();
                Err(AgentError::Invalid(format!("the script cannot be made a module: {why}")))
            }
        }
    }

    /// Stages a skill that consists of one script. Returns the proposal's id, and any warnings.
    pub async fn stage_script(
        self: &Arc<Self>,
        saved: SavedScript<'_>,
    ) -> Result<(u32, Vec<String>), AgentError> {
        let SavedScript { name, description, category, module, code, origin } = saved;
        let mut draft = self.new_draft(name, category, &origin)?;
        let file = format!("scripts/{}.py", module.trim_end_matches(".py"));
        let script = self.module_from_script(&draft, &file, code).await?;
        self.change(&mut draft, script)?;
        // A JSON string is also a valid YAML string, so JSON's quoting is safe here.
        let (name, description) = (Value::from(&*draft.folder.name), Value::from(description));
        let body = BODY.replace("{imports}", &self.imports(&draft).unwrap_or_default());
        let content = format!("---\nname: {name}\ndescription: {description}\n---\n\n{body}");
        self.change(&mut draft, SkillChange::Edit(Some(content)))?;
        self.stage_draft(&draft, &origin)
    }
}
