//! Tests what the model is shown.

mod auxiliary;
mod compression;
mod images;
mod input;
mod plugins;

use std::sync::Mutex;

use toolcell::agent::{Agent, AgentBuilder, Conversation, Event, Input, Outcome};

use super::provider::{Provider, Seen};
use crate::support::{TestFolder, cell};

fn model(name: &str, provider: &Provider) -> toolcell::agent::Provider {
    toolcell::agent::Provider::openai(name).base_url(&provider.url)
}

fn builder(provider: &Provider) -> AgentBuilder {
    Agent::builder(model("m", provider))
}

async fn start(builder: AgentBuilder, folder: &TestFolder) -> Conversation {
    builder.build(cell().home(folder.path("home"))).unwrap().start().await.unwrap()
}

/// Returns the outcome of a message, and the events on the way to it.
async fn ask_for_events(
    conversation: &Conversation,
    input: impl Into<Input>,
) -> (Outcome, Vec<Event>) {
    let events = Mutex::new(Vec::new());
    let keep = |event: &Event| events.lock().unwrap().push(event.clone());
    let outcome = conversation.ask_with(input, keep, std::future::pending()).await;
    (outcome, events.into_inner().unwrap())
}

/// Returns the outcome of a message, and its notices with a line for each.
async fn ask(conversation: &Conversation, input: impl Into<Input>) -> (Outcome, String) {
    let (outcome, events) = ask_for_events(conversation, input).await;
    let notices = events.iter().filter_map(|event| match event {
        Event::Notice(notice) => Some(format!("{notice}\n")),
        _ => None,
    });
    (outcome, notices.collect())
}

/// Returns a message of about this many tokens, which starts with its name.
fn filler(name: &str, tokens: usize) -> String {
    format!("<{name}>{}", " cat".repeat(tokens))
}

impl Seen {
    fn shown(&self) -> String {
        self.messages().to_string()
    }

    /// Returns the text of the last message of a request of Chat Completions.
    fn last_text(&self) -> &str {
        self.messages().as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
    }

    fn is_for_a_summary(&self) -> bool {
        self.tools().is_empty()
    }
}
