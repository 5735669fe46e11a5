//! Runs the engine, checks its view, and stores that with what the model must be reminded of.

use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures::FutureExt;
use toolcell_runtime::clip;

use super::check::check;
use super::render::Renderer;
use super::{Context, measure, summary};
use crate::events::{Stage, Trace};
use crate::input::parts;
use crate::model::tokens;
use crate::view::{Compression, EngineHost, Entries, PluginError, Shown, View, WindowUse};
use crate::{Message, plan, prompt};

const MAX_PLAN_BYTES: usize = 4000;
const PARTS_LEFT_OUT: &str = "Some parts of a long message are no longer shown word for word. \
    read_input returns any part again.";

struct Host<'a> {
    renderer: &'a Renderer<'a>,
    messages: &'a [Message],
    trace: &'a Trace,
}

#[async_trait]
impl EngineHost for Host<'_> {
    fn tokens(&self, entry: &Shown) -> usize {
        if entry.number().is_some_and(|number| number >= self.messages.len()) {
            return 0;
        }
        let message = self.renderer.entry(entry);
        tokens::of_message(&message, tokens::of_text) + tokens::of_images(&[message])
    }

    async fn summarise(&self, entries: &[Shown]) -> Result<String, PluginError> {
        let numbers = entries.iter().filter_map(Shown::number);
        let messages = Vec::from_iter(numbers.filter_map(|number| self.messages.get(number)));
        let agent = self.renderer.agent;
        let mut chain = agent.chain(Stage::Summary, self.trace);
        let window = agent.settings.context_tokens;
        let request =
            self.messages.iter().rfind(|message| message.is_request()).map_or("", Message::text);
        let summarised =
            summary::summarise(&messages, summaries(entries), request, window, &mut chain).await;
        summarised.map_err(|error| error.message.into())
    }
}

fn summaries(entries: &[Shown]) -> String {
    let texts = entries.iter().filter_map(|entry| match entry {
        Shown::Summary(text) => Some(text.as_str()),
        _ => None,
    });
    Vec::from_iter(texts).join("\n")
}

impl Context<'_> {
    /// Returns whether the history has become shorter. After an error, the old view stays.
    pub(super) async fn compress(
        &mut self,
        view: &mut View,
        model: &str,
        window: WindowUse,
    ) -> Result<bool, String> {
        let renderer = self.renderer(view, model);
        let own_count = |renderer: &Renderer<'_>| {
            measure::own_count(&self.request(&renderer.request().1), tokens::of_text)
        };
        let before = own_count(&renderer);
        // The engine counts as we do, which may be more or less than the provider does.
        let size = window.size.saturating_mul(before) / window.used.max(1);
        let prefix = tokens::of_prefix(&self.history.header.system, self.tools, tokens::of_text);
        let room = size.saturating_sub(prefix).max(size / 4);
        let Some(shown) = self.ask_engine(&renderer, room).await? else { return Ok(false) };
        let mut next = self.view_of(shown, view).await;
        let after = own_count(&self.renderer(&next, model));
        self.history.uncompressed_at = (after >= before).then_some(window.used);
        if after >= before {
            return Ok(false);
        }
        (next.tokens_before, next.tokens_after) = (before - prefix, after - prefix);

        let has_skills = self.tools.iter().any(|tool| tool.name == "skill_view");
        let request =
            self.history.messages.iter().rfind(|message| message.is_request()).map(Message::text);
        let system =
            prompt::refreshed(self.agent, &self.history.header, has_skills, request, self.trace)
                .await;
        self.history
            .add_compression(next.clone(), system)
            .await
            .map_err(|error| error.to_string())?;
        self.trace.notice(format!(
            "compressed the history from {} to {} tokens",
            next.tokens_before, next.tokens_after
        ));
        *view = next;
        Ok(true)
    }

    /// Returns the engine's view, unless that is the present one.
    async fn ask_engine(
        &self,
        renderer: &Renderer<'_>,
        room: usize,
    ) -> Result<Option<Vec<Shown>>, String> {
        let all = &self.history.messages;
        let messages = Vec::from_iter((0..all.len()).map(|number| renderer.whole(number)));
        let host = Host { renderer, messages: &messages, trace: self.trace };
        let view = renderer.view.shown(all);
        let job = Compression { messages: &messages, view: &view, room, host: &host };
        let mask = |text: &str| self.agent.executor.settings.secrets.mask(text).0;
        let mut shown = match AssertUnwindSafe(self.engine().compress(&job)).catch_unwind().await {
            Ok(shown) => shown.map_err(|error| mask(&error.to_string()))?,
            Err(_) => return Err("the context engine panicked".into()),
        };
        if shown == view {
            return Ok(None);
        }
        check(&shown, all)
            .map_err(|why| format!("the context engine's view cannot be used: {why}"))?;
        for entry in &mut shown {
            if let Shown::Shortened(_, text) | Shown::Summary(text) = entry {
                *text = mask(text);
            }
        }
        Ok(Some(shown))
    }

    /// Makes the view that follows `earlier`, without its sizes.
    async fn view_of(&self, shown: Vec<Shown>, earlier: &View) -> View {
        let all = &self.history.messages;
        let numbers = Vec::from_iter(shown.iter().filter_map(Shown::number));
        let whole = Vec::from_iter(
            shown.iter().filter(|entry| matches!(entry, Shown::Whole(_))).filter_map(Shown::number),
        );
        let after_last_not_in = |numbers: &[usize]| {
            (0..all.len())
                .rfind(|number| numbers.binary_search(number).is_err())
                .map_or(0, |last| last + 1)
        };
        let mut reminders = Vec::new();
        if (0..all.len())
            .any(|number| parts::is_part(&all[number]) && whole.binary_search(&number).is_err())
        {
            reminders.push(PARTS_LEFT_OUT.to_owned());
        }
        let plan = plan::load(&self.agent.home, &self.history.header.id).await.unwrap_or_default();
        let open = String::from_iter(plan.open().map(|step| format!("\n{}", step.line())));
        if !open.is_empty() {
            reminders
                .push(format!("These steps of your plan are open:{}", clip(&open, MAX_PLAN_BYTES)));
        }
        let mut refused_images = earlier.refused_images.clone();
        refused_images.retain(|number, _| numbers.binary_search(number).is_ok());
        View {
            cleared_before: after_last_not_in(&whole),
            summarised_before: after_last_not_in(&numbers),
            summary: summaries(&shown),
            entries: Some(Entries { before: all.len(), shown }),
            made_after: all.len(),
            reminder: reminders.join("\n"),
            refused_images,
            ..View::default()
        }
    }
}
