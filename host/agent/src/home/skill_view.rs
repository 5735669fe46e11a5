//! The tool `skill_view`, through which a model reads skills and `host_skills` imports them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolcell_runtime::{Call, CallInternals, Tool, ToolError};
use toolcell_store::archive::SkillState;

use super::{Draft, Home};
use crate::AgentError;
use crate::error::blocking;

pub const VIEW_DESCRIPTION: &str =
    "Read a skill, or a file of it. Its scripts/m.py imports as host_skills.skill_name.m.";
const MAX_FILES_LISTED: usize = 100;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    name: String,
    file: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SkillContent {
    content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    warning: Option<&'static str>,
}

impl Home {
    pub fn skill_view(self: &Arc<Self>) -> Tool {
        let home = self.clone();
        Tool::with_call("skill_view", VIEW_DESCRIPTION, move |arguments, call| {
            let home = home.clone();
            async move {
                let viewed = blocking(move || home.view_skill(arguments, &call)).await;
                viewed.map_err(|error| ToolError::new(error.to_string()).not_made())
            }
        })
        .read_only()
    }

    fn view_skill(&self, arguments: Arguments, call: &Call) -> Result<SkillContent, AgentError> {
        // A run of tests has the proposed files as its context, and is no use of any skill.
        let tested = call.context().get().and_then(|context| context.downcast_ref::<Draft>());
        let draft = match tested.filter(|draft| draft.is_named(&arguments.name)) {
            Some(draft) => draft,
            None => &Draft::of(self.skill_folder(&arguments.name)?),
        };
        let file = self.existing_file(draft, arguments.file.as_deref())?;
        let content = self.draft_text(draft, &file)?;
        let mut viewed = SkillContent { content, files: Vec::new(), warning: None };
        if file == draft.folder.main_file {
            viewed.files = self.draft_files(draft)?;
            viewed.files.truncate(MAX_FILES_LISTED);
            if tested.is_none() {
                let name = &draft.folder.name;
                self.archive.count_use(name, call.conversation(), &call.run_id)?;
                let is_deprecated = self.archive.skill_use(name)?.state == SkillState::Deprecated;
                viewed.warning = is_deprecated.then_some("The user has deprecated this skill.");
            }
        }
        Ok(viewed)
    }
}
