//! The one form of a message, whatever the provider. Messages are stored in the archive, so a
//! change to these types needs a migration.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User {
        text: String,
    },
    Assistant {
        text: String,
        calls: Vec<ToolCall>,
        model: String,
        /// The reasoning that came with the reply. `model` needs it back with the results of its
        /// calls, and no other model can use it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        thoughts: Vec<Reasoning>,
    },
    Tool {
        call_id: String,
        tool: String,
        text: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    /// The arguments are normally an object. If the model's JSON was malformed, this is a string
    /// with what it wrote.
    pub arguments: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reasoning {
    Text(String),
    Signature(String),
    Opaque(Value),
}

impl ToolCall {
    /// Returns the message that gives `text` as this call's result.
    pub fn answered(&self, text: impl Into<String>) -> Message {
        Message::Tool { call_id: self.id.clone(), tool: self.tool.clone(), text: text.into() }
    }
}

impl Message {
    pub fn role(&self) -> &'static str {
        match self {
            Self::User { .. } => "user",
            Self::Assistant { .. } => "assistant",
            Self::Tool { .. } => "tool",
        }
    }

    pub fn calls(&self) -> &[ToolCall] {
        if let Self::Assistant { calls, .. } = self { calls } else { &[] }
    }

    /// Returns the message as a person would read it, with each script shown as its code.
    pub fn transcript(&self) -> String {
        let (Self::User { text } | Self::Assistant { text, .. } | Self::Tool { text, .. }) = self;
        let call = |call: &ToolCall| match call.arguments["code"].as_str() {
            Some(code) => format!("\n[{}]\n{code}", call.tool),
            None => format!("\n[{}] {}", call.tool, call.arguments),
        };
        (text.clone() + &String::from_iter(self.calls().iter().map(call)))
            .trim_start_matches('\n')
            .into()
    }
}
