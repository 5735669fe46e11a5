//! The one form of a message, whatever the provider. It is stored, so a change needs a migration.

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
        /// That model needs them back with the results of its calls. No other can use them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        thoughts: Vec<Thought>,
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
    /// Text, if the model's JSON was malformed.
    pub arguments: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thought {
    Text(String),
    Signature(String),
    Opaque(Value),
}

impl ToolCall {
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

    /// As a person would read it, with a script as its code.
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
