//! What the model is shown of a conversation, and asking it for the next reply.

mod compress;
pub(crate) mod images;

use crate::Agent;
use crate::events::{Stage, Trace};
use crate::history::History;
use crate::message::Message;
use crate::model::{FallbackChain, ModelError, Remedy, Reply, Request, ToolDefinition, tokens};
use crate::view::View;

/// A request that is too long for the model is shortened and sent again at most this often.
const MAX_SHORTENINGS: u32 = 4;

/// A conversation as one task's model sees it.
pub(crate) struct Context<'a> {
    pub agent: &'a Agent,
    pub history: &'a mut History,
    pub tools: &'a [ToolDefinition],
    pub trace: &'a Trace,
}

impl Context<'_> {
    /// Asks the model for its next reply, after compressing the history if it fills more than three
    /// quarters of the window.
    pub async fn next_reply(&mut self, chain: &mut FallbackChain<'_>) -> Result<Reply, ModelError> {
        let mut limit = self.agent.settings.context_tokens;
        let mut too_long = None;
        let mut shortenings = 0;
        loop {
            let mut messages = self.view().apply_to(&self.history.messages);
            let request = self.request(&messages);
            let window = chain.model().window(&request).map_or(limit, |known| known.min(limit));
            let size = |count| tokens::of_request(&request, count);
            // A token has at least a byte, so most conversations never load the tokenizer.
            let is_full = size(str::len) > window / 4 * 3 && size(tokens::of_text) > window / 4 * 3;
            if is_full && self.compress(window).await? {
                messages = self.view().apply_to(&self.history.messages);
            } else if let Some(error) = too_long {
                return Err(error);
            }
            let request = self.request(&messages);
            match chain.reply(&request, &|text| self.trace.text(text)).await {
                // The model's window is smaller than the settings say, so compress and try again.
                Err(error)
                    if error.remedy == Remedy::ShorterRequest && shortenings < MAX_SHORTENINGS =>
                {
                    self.trace.notice(format!("{}; shortening the history", error.message));
                    limit = tokens::of_request(&request, tokens::of_text);
                    too_long = Some(error);
                    shortenings += 1;
                }
                replied => return replied,
            }
        }
    }

    /// Compresses the history because the user has asked for that. Returns whether it has become
    /// shorter.
    pub async fn compress_now(&mut self) -> Result<bool, ModelError> {
        let messages = self.view().apply_to(&self.history.messages);
        self.compress(tokens::of_request(&self.request(&messages), tokens::of_text)).await
    }

    /// Returns whether the history has become shorter.
    async fn compress(&mut self, window: usize) -> Result<bool, ModelError> {
        let system = self.history.header.system.clone();
        let room = window.saturating_sub(tokens::of_prefix(&system, self.tools, tokens::of_text));
        let mut chain = self.agent.chain(Stage::Summary, self.trace);
        let earlier = self.view();
        let compressed =
            earlier.compressed(&self.history.messages, room.max(window / 4), &mut chain);
        let Some(mut view) = compressed.await? else { return Ok(false) };
        view.parent = self.history.compressions.len().checked_sub(1);
        let notice = format!(
            "compressed the history from {} to {} tokens",
            view.tokens_before, view.tokens_after
        );
        let stored = self.history.add_compression(view, system).await;
        stored.map_err(|error| ModelError::new(Remedy::None, error.to_string()))?;
        self.trace.notice(notice);
        Ok(true)
    }

    fn view(&self) -> View {
        self.history.compressions.last().cloned().unwrap_or_default()
    }

    fn request<'a>(&'a self, messages: &'a [Message]) -> Request<'a> {
        Request { system: &self.history.header.system, tools: self.tools, messages }
    }
}

/// Whether one of this module's tools has no use in the conversation now, and need not be listed.
pub(crate) fn is_useless_tool(_agent: &Agent, _history: &History, _tool: &str) -> bool {
    false
}
