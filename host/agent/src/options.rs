//! What one conversation chooses for itself, within what the agent allows.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolcell_runtime::{Restrictions, RunGrant};

use crate::settings::{Mode, Settings};
use crate::{Agent, AgentError};

/// The entrance by which the tasks of child agents come in.
pub(crate) const CHILD_ENTRANCE: &str = "child";
const MAX_SYSTEM_BYTES: usize = 32_000;
/// Of the tools that steer an agent, children and guests get only these. The others reach the owner's
/// memory, conversations and jobs.
pub(crate) const TOOLS_OF_GUESTS: [&str; 3] = ["todo", "delegate_task", "read_input"];
/// The fields of the options that are no restrictions of a run.
const OWN_FIELDS: [&str; 6] = ["model", "mode", "max_turns", "max_tokens_total", "system", "tools"];

/// The options of one conversation, which are stored with it. They can only narrow the agent's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct ConversationOptions {
    pub(crate) model: Option<String>,
    pub(crate) mode: Option<Mode>,
    pub(crate) max_turns: Option<u32>,
    pub(crate) max_tokens_total: Option<u64>,
    pub(crate) system: Option<String>,
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) restrictions: Restrictions,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_guest: bool,
}

/// What holds for one task: the agent's settings, narrowed by the entrance and the conversation.
pub(crate) struct TaskGrant {
    pub mode: Mode,
    pub max_turns: u32,
    pub max_tokens_total: Option<u64>,
    pub restrictions: Restrictions,
    pub runs: RunGrant,
}

/// Returns the optional tools that an entrance does not have.
fn tools_not_enabled(settings: &Settings, entrance: &str) -> Vec<String> {
    // A child has what its parent's run has, and the restrictions of that run come with it.
    if entrance == CHILD_ENTRANCE {
        return Vec::new();
    }
    let named = settings.entrances.get(entrance).map(|names| settings.expand_toolsets(names));
    let is_enabled = |tool: &String, usual: &[String]| {
        usual.iter().any(|name| name == entrance) || named.iter().flatten().any(|name| name == tool)
    };
    let optional = settings.optional_tools.iter();
    optional
        .filter(|(tool, usual)| !is_enabled(tool, usual))
        .map(|(tool, _)| tool.clone())
        .collect()
}

fn check_limit(name: &str, asked: Option<u64>, allowed: Option<u64>) -> Result<(), AgentError> {
    match (asked, allowed) {
        (Some(0), _) => Err(AgentError::Invalid(format!("{name} must be at least 1"))),
        (Some(asked), Some(allowed)) if asked > allowed => Err(AgentError::Invalid(format!(
            "a conversation can only tighten the agent's settings, and {name} is {allowed} here"
        ))),
        _ => Ok(()),
    }
}

impl ConversationOptions {
    /// Reads the options from JSON. Beside the names of the methods below, it takes the fields with
    /// which a request tightens a run, such as `timeout`, `write` and `dry_run`.
    pub fn from_json(fields: Map<String, Value>) -> Result<Self, AgentError> {
        let (own, of_runs): (Map<_, _>, Map<_, _>) =
            fields.into_iter().partition(|(name, _)| OWN_FIELDS.contains(&name.as_str()));
        let options: Self = serde_path_to_error::deserialize(Value::Object(own))
            .map_err(|error| AgentError::Invalid(error.to_string()))?;
        Ok(Self { restrictions: Restrictions::from_json(of_runs)?, ..options })
    }

    /// Starts with this one of the agent's models, and falls back only to those after it.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Sets how the model reaches tools.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Allows fewer replies for one answer than the agent does.
    pub fn max_turns(self, turns: u32) -> Self {
        Self { max_turns: Some(turns), ..self }
    }

    /// Allows fewer tokens for one answer, with its children, than the agent does.
    pub fn max_tokens_total(self, tokens: u64) -> Self {
        Self { max_tokens_total: Some(tokens), ..self }
    }

    /// Adds text to the system prompt, of up to 32,000 bytes.
    pub fn system(self, text: impl Into<String>) -> Self {
        Self { system: Some(text.into()), ..self }
    }

    /// Grants only these tools, groups and toolsets.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Makes the conversation one that others than the owner write in or read. It lacks the owner's
    /// memory, and the tools that reach that, the owner's conversations or the jobs.
    pub fn guest(self) -> Self {
        Self { is_guest: true, ..self }
    }

    /// Fails if a new conversation asks for more than the agent allows.
    pub(crate) fn check(&self, settings: &Settings) -> Result<(), AgentError> {
        check_limit("max_turns", self.max_turns.map(u64::from), Some(settings.max_turns.into()))?;
        check_limit("max_tokens_total", self.max_tokens_total, settings.max_tokens_total)?;
        if self.system.as_ref().is_some_and(|text| text.len() > MAX_SYSTEM_BYTES) {
            return Err(AgentError::Invalid(format!("system may have {MAX_SYSTEM_BYTES} bytes")));
        }
        Ok(())
    }

    /// Returns the lower of the conversation's and the agent's limits on tokens.
    pub(crate) fn token_limit(&self, settings: &Settings) -> Option<u64> {
        self.max_tokens_total.into_iter().chain(settings.max_tokens_total).min()
    }

    pub(crate) fn grant(&self, agent: &Agent, entrance: &str) -> Result<TaskGrant, AgentError> {
        let settings = &agent.settings;
        let models = Vec::from_iter(agent.models.main().iter().map(|model| model.name()));
        if let Some(name) = self.model.as_deref().filter(|name| !models.contains(name)) {
            let known = models.join(", ");
            return Err(AgentError::Invalid(format!(
                "the agent has no model {name:?}; it has {known}"
            )));
        }
        let mut restrictions = self.restrictions.clone();
        for names in settings.entrances.get(entrance).into_iter().chain(&self.tools) {
            let names = settings.expand_toolsets(names);
            if names.iter().any(|name| name == "*") {
                continue;
            }
            // A misspelt name would vanish from the intersection, so each list is checked alone.
            let _ =
                agent.executor.grant_within(&Restrictions::default().with_tools(names.clone()))?;
            restrictions = restrictions.with_tools(names);
        }
        restrictions = restrictions.without_tools(tools_not_enabled(settings, entrance));
        if self.is_guest {
            let mut steering = agent.executor.settings.grant.tools.steering_tools();
            steering.retain(|name| !TOOLS_OF_GUESTS.contains(&name.as_str()));
            restrictions = restrictions.without_tools(steering);
        }
        Ok(TaskGrant {
            mode: self.mode.unwrap_or(settings.mode),
            max_turns: self.max_turns.unwrap_or(u32::MAX).min(settings.max_turns),
            max_tokens_total: self.token_limit(settings),
            runs: agent.executor.grant_within(&restrictions)?,
            restrictions,
        })
    }
}
