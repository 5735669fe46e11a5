//! The tool `skill_manage`. Every request pays for its description, so the longer guidance is in its
//! results and errors.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolcell_runtime::{Call, Effects, Language, Tool, ToolError};
use toolcell_store::archive::{Author, Origin};

use super::caller::{Caller, answered_calls};
use crate::error::blocking;
use crate::home::{Draft, SkillChange};
use crate::late::Late;
use crate::{Agent, AgentError, Message, View};

pub const DESCRIPTION: &str = "Save a multi-step method, hard-won fix or user's correction. \
    file_path scripts/x.py alone saves your last script.";

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Edit,
    Patch,
    Delete,
    WriteFile,
    RemoveFile,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    name: String,
    content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
    file_path: Option<String>,
    file_content: Option<String>,
    category: Option<String>,
}

pub fn tool(agent: &Late<Agent>) -> Tool {
    let agent = agent.clone();
    Tool::with_call("skill_manage", DESCRIPTION, move |arguments, call| {
        let agent = agent.get();
        async move {
            // Only a call that has stored nothing fails.
            let managed = manage(&agent?, arguments, &call).await;
            managed.map_err(|error| ToolError::new(error.to_string()).not_made())
        }
    })
    // The calls of one reply build on each other, so they take turns in their order.
    .effects(Effects::default().steers_agent(true).resource("skills"))
}

fn required(value: Option<String>, name: &str) -> Result<String, AgentError> {
    value.ok_or_else(|| AgentError::Invalid(format!("that action needs {name}")))
}

async fn manage(
    agent: &Arc<Agent>,
    mut arguments: Arguments,
    call: &Call,
) -> Result<String, AgentError> {
    // Some models fill each argument that they do not use with an empty string.
    arguments.file_path.take_if(|path| path.trim().is_empty());
    let mut caller = Caller::of(agent, call).await?;
    let (home, origin) = (agent.home.clone(), caller.origin.clone());
    let (action, name, category) =
        (arguments.action, arguments.name.trim().to_owned(), arguments.category.take());
    let mut draft = blocking(move || match action {
        Action::Create => home.new_draft(&name, category.as_deref(), &origin),
        _ => home.draft_to_change(&name, &origin),
    })
    .await?;
    if caller.origin.author == Author::Reviewer && !draft.is_new {
        check_review(agent, &caller, &draft, &arguments).await?;
    }
    if let Some(id) = draft.proposal.filter(|_| draft.is_new && action == Action::Delete) {
        let home = agent.home.clone();
        return blocking(move || home.reject(id).map(|()| format!("Withdrew proposal {id}.")))
            .await;
    }
    let changes = changes_for(agent, &mut caller, &draft, arguments).await?;
    let adds_file = changes.iter().any(|change| matches!(change, SkillChange::WriteFile { .. }));
    let (home, origin) = (agent.home.clone(), caller.origin.clone());
    let (id, notes) = blocking(move || {
        changes.into_iter().try_for_each(|change| home.change(&mut draft, change))?;
        let (id, mut notes) = home.stage_draft(&draft, &origin)?;
        notes.extend(home.imports(&draft).filter(|_| adds_file));
        Ok::<_, AgentError>((id, notes))
    })
    .await?;
    let state = caller.submit(agent, id, agent.settings.learning.skills_write_approval).await;
    Ok(Vec::from_iter([state].into_iter().chain(notes)).join("\n"))
}

/// Returns the changes that a call asks for. If it saves a script, that run becomes its origin.
async fn changes_for(
    agent: &Arc<Agent>,
    caller: &mut Caller,
    draft: &Draft,
    arguments: Arguments,
) -> Result<Vec<SkillChange>, AgentError> {
    let Arguments { action, content, file_path, file_content, .. } = arguments;
    let (mut changes, file) = match action {
        Action::Delete => return Ok(vec![SkillChange::Delete]),
        Action::RemoveFile => {
            return Ok(vec![SkillChange::RemoveFile(required(file_path, "file_path")?)]);
        }
        Action::Patch => {
            return Ok(vec![SkillChange::Patch {
                file: file_path,
                old: required(arguments.old_string, "old_string")?,
                new: required(arguments.new_string, "new_string")?,
                replaces_all: arguments.replace_all,
            }]);
        }
        Action::Create => (vec![SkillChange::Edit(content)], file_path),
        Action::Edit if draft.file_named(file_path.as_deref()) != draft.file_named(None) => {
            return Err(AgentError::invalid("edit replaces SKILL.md; use write_file or patch"));
        }
        Action::Edit => return Ok(vec![SkillChange::Edit(content)]),
        // A model that has put its code in the wrong argument does not mean its last script.
        Action::WriteFile
            if file_content.is_none() && content.is_some_and(|text| !text.is_empty()) =>
        {
            return Err(AgentError::invalid("write_file takes the text as file_content"));
        }
        Action::WriteFile => (Vec::new(), Some(required(file_path, "file_path")?)),
    };
    let is_new_main = |file: &String| {
        action == Action::Create && draft.file_named(Some(file)) == draft.file_named(None)
    };
    let Some(file) = file.filter(|file| !is_new_main(file)) else { return Ok(changes) };
    let is_module = draft.folder.module_of(&draft.file_named(Some(&file))).is_some();
    changes.push(match file_content.filter(|text| !(is_module && text.is_empty())) {
        Some(content) => SkillChange::WriteFile { file, content },
        None => {
            let code;
            (code, caller.origin.run_id) = last_script(agent, &caller.origin).await?;
            agent.home.module_from_script(draft, &file, &code).await?
        }
    });
    Ok(changes)
}

/// Returns the code and the run of the last script that has succeeded in the origin's conversation.
async fn last_script(
    agent: &Agent,
    origin: &Origin,
) -> Result<(String, Option<String>), AgentError> {
    let none = || AgentError::invalid("no script has succeeded here yet; give file_content");
    let (home, id) = (agent.home.clone(), origin.conversation_id.clone().ok_or_else(none)?);
    let reviewed = origin.task_id.filter(|_| origin.author == Author::Reviewer);
    let messages = blocking(move || {
        let mut messages = home.archive.conversation::<Message, View>(&id)?.messages;
        // The conversation may have gone on since the task that a reviewer has read.
        let mut later = home.archive.tasks(&id)?.into_iter();
        let next = later.find(|task| reviewed.is_some_and(|reviewed| task.id > reviewed));
        let end = next.and_then(|task| task.first_message);
        messages.truncate(end.map_or(usize::MAX, |number| number as usize));
        Ok::<_, AgentError>(messages)
    })
    .await?;
    let succeeded = answered_calls(&messages).filter(|answered| !answered.has_failed);
    let scripts =
        succeeded.map(|answered| answered.call).filter(|call| call.tool == "execute_code");
    let codes = scripts.filter_map(|call| Some((call.arguments["code"].as_str()?, call)));
    let (code, call) = codes.filter(|(code, _)| !code.trim().is_empty()).last().ok_or_else(none)?;
    let chosen = Language::deserialize(&call.arguments["lang"]);
    if chosen.unwrap_or(agent.executor.settings.grant.language) != Language::Python {
        return Err(AgentError::invalid("only a Python script can be saved for import"));
    }
    Ok((code.into(), call.run_id.clone()))
}

/// Fails unless a reviewer may make this change to an existing skill: the task under review has used
/// the skill, and the reviewer has been shown the whole of the file as it is now.
async fn check_review(
    agent: &Agent,
    caller: &Caller,
    draft: &Draft,
    arguments: &Arguments,
) -> Result<(), AgentError> {
    if matches!(arguments.action, Action::Delete | Action::RemoveFile) {
        return Err(AgentError::invalid("a review may not remove anything"));
    }
    let (home, task, stored) = (agent.home.clone(), caller.origin.task_id, draft.clone());
    let file = arguments.file_path.clone();
    let (used, (file, text)) = blocking(move || {
        let used = home.archive.skills_used_by(task.unwrap_or_default())?;
        Ok::<_, AgentError>((used, home.text_to_know(stored, file.as_deref())?))
    })
    .await?;
    let name = &draft.folder.name;
    if !used.iter().any(|(skill, _)| skill == name) {
        return Err(AgentError::Invalid(format!(
            "the task did not use {name}, so its review may not change it"
        )));
    }
    let shows_text = |result: &str| {
        serde_json::from_str::<Value>(result).is_ok_and(|viewed| viewed["content"] == text)
    };
    let mut views =
        answered_calls(&caller.messages).filter(|answered| answered.call.tool == "skill_view");
    if !views.any(|view| shows_text(view.result)) {
        return Err(AgentError::Invalid(format!(
            "read all of {file} with skill_view first; if you cannot, leave {name} as it is"
        )));
    }
    Ok(())
}
