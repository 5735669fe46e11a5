//! What the model is shown of a conversation, and asking it for the next reply.
//!
//! The stored messages never change. `render` makes a request from them and from the latest view,
//! `measure` says how full that leaves the window, and `compress` has the engine make a new view.

mod check;
mod compress;
pub(crate) mod images;
mod measure;
mod relevance;
mod render;
mod standard;
mod summary;

use std::sync::Arc;

use self::render::Renderer;
pub use self::standard::StandardEngine;
use crate::Agent;
use crate::events::Trace;
use crate::history::History;
use crate::input::parts;
use crate::message::Message;
use crate::model::{FallbackChain, ModelError, Remedy, Reply, Request, ToolDefinition, tokens};
pub use crate::view::{Compression, ContextEngine, PluginError, Shown, WindowUse};
use crate::view::{RefusedImages, View};

/// A request that is too long for the model is shortened and sent again at most this often.
const MAX_SHORTENINGS: u32 = 4;
/// A conversation that fills this much of the window is compressed before a new request is shown,
/// whatever its engine says.
const OVERGROWN_PERCENT: usize = 85;
/// A shorter message than this is not why a request is too long.
const MIN_LONG_BYTES: usize = 2000;

/// A conversation as one task's model sees it.
pub(crate) struct Context<'a> {
    pub agent: &'a Arc<Agent>,
    pub history: &'a mut History,
    pub tools: &'a [ToolDefinition],
    pub trace: &'a Trace,
}

impl Context<'_> {
    /// Asks the model for its next reply, after compressing the history if that is due. This adds no
    /// message to the history, so the future may be dropped at any point.
    pub async fn next_reply(&mut self, chain: &mut FallbackChain<'_>) -> Result<Reply, ModelError> {
        let mut view = self.view();
        let mut too_long: Option<ModelError> = None;
        let mut shortenings = 0;
        // The notices about hidden images. They stay hidden only if the request then works.
        let mut hidden = Vec::new();
        loop {
            let model = chain.model().name().to_owned();
            let (mut numbers, mut messages) = self.renderer(&view, &model).request();
            let window = self.window_use(chain, &view, (&numbers, &messages), too_long.is_some());
            if too_long.is_some() || self.is_compression_due(window, &messages) {
                let compressed = self.compress(&mut view, &model, window).await;
                if let Err(why) = &compressed {
                    self.history.uncompressed_at = Some(window.used);
                    self.trace.notice(format!("the history was not compressed: {why}"));
                }
                let error = match (too_long.take(), compressed) {
                    (_, Ok(true)) => None,
                    (Some(error), _) => Some(error),
                    (None, Err(why)) if window.used > window.size => {
                        let why = format!(
                            "the history does not fit the window, and was not compressed: {why}"
                        );
                        Some(ModelError::new(Remedy::None, why))
                    }
                    (None, _) => None,
                };
                match error {
                    Some(error) if chain.pass_over(&error.message) => continue,
                    Some(error) => return Err(self.explained(error).await),
                    None => (numbers, messages) = self.renderer(&view, &model).request(),
                }
            }
            let error =
                match chain.reply(&self.request(&messages), &|text| self.trace.text(text)).await {
                    Ok(reply) => {
                        if !hidden.is_empty() {
                            hidden.into_iter().for_each(|notice: String| self.trace.notice(notice));
                            self.store_refused_images(&view).await;
                        }
                        return Ok(reply);
                    }
                    Err(error) => error,
                };
            match error.remedy {
                // The model's window is smaller than was thought, so compress and try again.
                Remedy::ShorterRequest if shortenings < MAX_SHORTENINGS => {
                    self.trace.notice(format!("{}; shortening the history", error.message));
                    too_long = Some(error);
                    shortenings += 1;
                }
                Remedy::WithoutImages if tokens::of_images(&messages) > 0 => {
                    let with_images = numbers
                        .iter()
                        .zip(&messages)
                        .filter(|(_, message)| !message.images().is_empty());
                    let refused = Vec::from_iter(with_images.filter_map(|(number, _)| *number));
                    if !self.replace_images(&mut view, &refused, chain.model().name()).await {
                        hidden.push(format!(
                            "{}; the model goes on without the images, which [auxiliary.vision] could describe",
                            error.message
                        ));
                    }
                }
                _ => return Err(error),
            }
        }
    }

    /// Compresses the history because the user has asked for that. Returns whether it has become
    /// shorter.
    pub async fn compress_now(&mut self) -> Result<bool, ModelError> {
        let mut view = self.view();
        let model = self.trace.model().unwrap_or(self.agent.models.main()[0].name()).to_owned();
        // The engine takes the present size for that of the window.
        let compressed = self.compress(&mut view, &model, WindowUse { used: 1, size: 1 }).await;
        compressed.map_err(|why| ModelError::new(Remedy::None, why))
    }

    /// Measures a request against the tightest of what is known about the model's window.
    fn window_use(
        &self,
        chain: &FallbackChain<'_>,
        view: &View,
        (numbers, messages): (&[Option<usize>], &[Message]),
        was_too_long: bool,
    ) -> WindowUse {
        let request = self.request(messages);
        let size = chain.model().context_tokens().unwrap_or(self.agent.settings.context_tokens);
        let first_current = numbers.iter().position(|number| *number >= Some(view.made_after));
        let mut window =
            measure::window_use(&request, first_current.unwrap_or(messages.len()), size);
        if let Some(revealed) = chain.model().window(&request) {
            let own = measure::own_count(&request, tokens::of_text);
            window.size = size.min(revealed.saturating_mul(window.used) / own);
        }
        if was_too_long {
            window.size = window.size.min(window.used);
        }
        window
    }

    fn is_compression_due(&self, window: WindowUse, messages: &[Message]) -> bool {
        let WindowUse { used, size } = window;
        // A failed summary is slow, so it is tried again only once the history has grown.
        if used <= size && self.history.uncompressed_at.is_some_and(|then| used < then + size / 16)
        {
            return false;
        }
        let is_overgrown = messages.last().is_some_and(Message::is_request)
            && used >= size / 100 * OVERGROWN_PERCENT;
        is_overgrown || used > size || self.engine().should_compress(window)
    }

    /// Says what the user can do about a request that cannot be made to fit.
    async fn explained(&self, mut error: ModelError) -> ModelError {
        if let Err(why) = self.trace.reserve(|| 0).await {
            return ModelError::new(Remedy::MoreTokens, why);
        }
        let is_sizeable_request =
            |last: &Message| last.is_request() && last.text().len() > MIN_LONG_BYTES;
        if self.history.messages.last().is_some_and(is_sizeable_request) {
            error.message +=
                "; with --context-tokens set to the window, a long message is read in parts";
        }
        error
    }

    /// Puts text in the place of these messages' images. Returns whether all of them are described.
    async fn replace_images(&mut self, view: &mut View, numbers: &[usize], model: &str) -> bool {
        let mut is_described = true;
        for &number in numbers {
            let description =
                images::describe(self.agent, self.trace, &self.history.messages[number]).await;
            is_described &= description.is_some();
            let stand_in = description
                .map_or(RefusedImages::HiddenFrom(model.into()), RefusedImages::Described);
            view.refused_images.insert(number, stand_in);
        }
        if is_described {
            self.trace
                .notice(format!("{model} has refused the images, and gets a description of them"));
            self.store_refused_images(view).await;
        }
        is_described
    }

    async fn store_refused_images(&mut self, view: &View) {
        let view = View {
            made_after: self.history.messages.len(),
            tokens_before: view.tokens_after,
            ..view.clone()
        };
        let system = self.history.header.system.clone();
        if let Err(error) = self.history.add_compression(view, system).await {
            self.trace.notice(format!("what stands for the images was not stored: {error}"));
        }
    }

    fn engine(&self) -> &dyn ContextEngine {
        self.agent.settings.context.engine.as_deref().unwrap_or(&StandardEngine)
    }

    fn can_read_parts(&self) -> bool {
        self.tools.iter().any(|tool| tool.name == parts::TOOL)
    }

    fn view(&self) -> View {
        self.history.compressions.last().cloned().unwrap_or_default()
    }

    fn renderer<'a>(&'a self, view: &'a View, model: &'a str) -> Renderer<'a> {
        Renderer {
            agent: self.agent,
            all: &self.history.messages,
            view,
            model,
            can_read_parts: self.can_read_parts(),
        }
    }

    fn request<'a>(&'a self, messages: &'a [Message]) -> Request<'a> {
        Request { system: &self.history.header.system, tools: self.tools, messages }
    }
}

/// Whether one of this module's tools has no use in the conversation now, and need not be listed.
pub(crate) fn is_useless_tool(agent: &Agent, history: &History, tool: &str) -> bool {
    tool == parts::TOOL
        && parts::has_tool(agent)
        && !history.messages.iter().any(|message| parts::is_long(agent, message))
}

/// Says how much of the latest request the model has not read, if that is a long one.
pub(crate) fn unread_input(agent: &Agent, history: &History) -> Option<String> {
    let all = &history.messages;
    let number =
        all.iter().rposition(Message::is_request).filter(|at| parts::is_long(agent, &all[*at]))?;
    let (unread, total) = (parts::unread_bytes(agent, all, number), all[number].text().len());
    (unread > 0).then(|| format!("the model has not read {unread} of the message's {total} bytes"))
}
