//! Searching earlier conversations.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use toolcell_runtime::clip;

use crate::home::Home;
use crate::settings::recall::RecallSettings;
use crate::text::timestamp;
use crate::{AgentError, Message};

const MAX_HIT_BYTES: usize = 2000;

#[derive(Serialize, JsonSchema)]
pub struct SearchHit {
    pub conversation: String,
    pub number: u32,
    pub at: String,
    pub role: &'static str,
    /// As it was said. Of a long message, the part around the match.
    pub text: String,
}

/// Returns a short text whole, and of a long one the part around the first word of `query` in it.
fn excerpt(text: &str, query: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let found =
        query.split_whitespace().filter_map(|word| lower.find(&word.to_ascii_lowercase())).min();
    let start = found
        .filter(|_| text.len() > MAX_HIT_BYTES)
        .unwrap_or_default()
        .saturating_sub(MAX_HIT_BYTES / 4);
    format!(
        "{}{}",
        if start > 0 { "..." } else { "" },
        clip(&text[text.floor_char_boundary(start)..], MAX_HIT_BYTES)
    )
}

/// Returns the text under which a message is indexed. A search must not find earlier searches, so
/// those and their results have none.
pub(crate) fn searchable_text(message: &Message) -> String {
    let is_search = matches!(message, Message::Tool { tool, .. } if tool == "session_search")
        || message.calls().iter().any(|call| call.tool == "session_search");
    if is_search || message.is_note() { String::new() } else { message.transcript() }
}

pub struct Recall {
    home: Arc<Home>,
}

impl Recall {
    pub fn new(home: Arc<Home>, _settings: &RecallSettings) -> Result<Arc<Self>, AgentError> {
        Ok(Arc::new(Self { home }))
    }

    pub fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, AgentError> {
        let hits =
            self.home.archive.search::<Message>(query, limit)?.into_iter().map(|found| SearchHit {
                text: excerpt(&found.message.transcript(), query),
                role: found.message.role(),
                at: timestamp(found.at),
                number: found.number,
                conversation: found.conversation,
            });
        Ok(hits.collect())
    }

    /// Is called when a task has stored its last message.
    pub(crate) fn note_new_messages(self: &Arc<Self>) {}

    pub(crate) async fn close(&self) {}
}
