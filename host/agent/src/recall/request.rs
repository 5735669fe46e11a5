//! What a model or a user asks of the earlier conversations.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::AgentError;

const MAX_QUERY_BYTES: usize = 4096;
const DEFAULT_WINDOW: u32 = 5;
const MAX_WINDOW: u32 = 20;
const MAX_LIMIT: u32 = 1000;
const ROLES: [&str; 3] = ["user", "assistant", "tool"];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Sort {
    Newest,
    Oldest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    /// Keywords are joined by meaning if there is an embedding model, and the query is plain words.
    #[default]
    Both,
    Keywords,
    Meaning,
}

/// With `around` this scrolls, and otherwise with `query` it searches. With only a `conversation`
/// it reads that, and with none of the three it lists the recent ones.
#[derive(Clone, Default)]
pub struct Request {
    pub query: Option<String>,
    /// A conversation's id, the start or end of its id, or `last`.
    pub conversation: Option<String>,
    /// The number of a message in `conversation`.
    pub around: Option<u32>,
    /// How many messages to show on each side of that one.
    pub window: Option<u32>,
    /// The most hits or conversations.
    pub limit: u32,
    /// Without this, the best hit comes first.
    pub sort: Option<Sort>,
    /// Each entry is a role, or several with commas between them. No entry means every role.
    pub roles: Vec<String>,
    pub method: Method,
    /// The conversation that asks. Its own messages come after all other hits.
    pub asker: Option<String>,
}

impl Request {
    /// Refuses what makes no sense, and takes a blank text for an absent one, as models mean it.
    pub(super) fn check(&mut self) -> Result<(), AgentError> {
        self.query.take_if(|query| query.trim().is_empty());
        self.conversation.take_if(|id| id.trim().is_empty());
        // Some models fill in every argument, with a zero for a number that they have no use for.
        self.around.take_if(|number| *number == 0 && self.conversation.is_none());
        if self.query.as_ref().is_some_and(|query| query.len() > MAX_QUERY_BYTES) {
            return Err(AgentError::Invalid(format!("the query is over {MAX_QUERY_BYTES} bytes")));
        }
        if !(1..=MAX_LIMIT).contains(&self.limit) {
            return Err(AgentError::Invalid(format!("the limit must be 1 to {MAX_LIMIT}")));
        }
        let roles = self.roles.iter().flat_map(|roles| roles.split([',', ' ']));
        self.roles = roles.filter(|role| !role.is_empty()).map(str::to_lowercase).collect();
        if !self.roles.iter().all(|role| ROLES.contains(&role.as_str())) {
            return Err(AgentError::Invalid(format!("the roles are {}", ROLES.join(", "))));
        }
        Ok(())
    }

    pub(super) fn window(&self) -> u32 {
        self.window.unwrap_or(DEFAULT_WINDOW).min(MAX_WINDOW)
    }

    pub(super) fn admits(&self, role: &str) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|wanted| wanted == role)
    }
}
