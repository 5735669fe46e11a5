//! A model whose moves come from a task. It counts each request as a provider would bill it.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use toolcell_agent::model::{Model, ModelError, Remedy, Reply, Request, Stop};
use toolcell_agent::{Message, ToolCall, Usage, tokens};

use super::task::Driver;
use super::trial::Strategy;

/// Anthropic and OpenAI cache no prompt that is shorter than this.
const MIN_CACHED_TOKENS: u64 = 1024;

pub struct Scripted {
    driver: Driver,
    strategy: Strategy,
    previous: Mutex<Previous>,
}

/// The size of the previous request. Each request extends it, so only what is new needs counting.
#[derive(Default)]
struct Previous {
    messages: usize,
    tokens: u64,
}

#[derive(Deserialize)]
struct Move {
    text: String,
    calls: Vec<(String, Value)>,
}

impl Scripted {
    pub fn new(driver: Driver, strategy: Strategy) -> Self {
        Self { driver, strategy, previous: Mutex::default() }
    }

    pub async fn largest_request(&self) -> u64 {
        self.previous.lock().await.tokens
    }

    /// Answers a request of `ask_model`. No two of them share enough for a cache.
    async fn answer_script(&self, request: &Request<'_>) -> Result<Reply, ModelError> {
        let prompt = request.messages.first().map(Message::text);
        let asked = self.driver.ask("ask_model", json!({"prompt": prompt})).await;
        let text: String = asked.map_err(|message| ModelError::new(Remedy::None, message))?;
        let message = Message::assistant(self.name(), text, Vec::new(), None);
        let mut usage = Usage::default();
        usage.input_tokens = tokens::of_request(request, tokens::of_text) as u64;
        usage.output_tokens = tokens::of_message(&message, tokens::of_text) as u64;
        Ok(Reply { message, usage, stop: Stop::Complete })
    }
}

#[async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn reply(
        &self,
        request: &Request<'_>,
        _: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        let mut previous = self.previous.lock().await;
        // Only the requests of `ask_model` have no tools. The lock lets one at a time use the driver.
        if request.tools.is_empty() && previous.messages > 0 {
            return self.answer_script(request).await;
        }
        let new = &request.messages[previous.messages..];
        let (asked, before) = if previous.messages == 0 {
            let offered = BTreeMap::from_iter(
                request.tools.iter().map(|tool| (&tool.name, &tool.description)),
            );
            let prefix = tokens::of_prefix(request.system, request.tools, tokens::of_text);
            (
                self.driver
                    .ask("begin", json!({"strategy": self.strategy, "offered": offered, "system": request.system}))
                    .await,
                prefix as u64,
            )
        } else {
            let results = new.iter().filter_map(|message| {
                if let Message::Tool { tool, text, .. } = message {
                    Some((tool, text))
                } else {
                    None
                }
            });
            (
                self.driver.ask("go_on", json!({"results": Vec::from_iter(results)})).await,
                previous.tokens,
            )
        };
        let Move { text, calls } =
            asked.map_err(|message| ModelError::new(Remedy::None, message))?;
        let calls = calls
            .into_iter()
            .map(|(tool, arguments)| ToolCall::new(String::new(), tool, arguments))
            .collect();
        let message = Message::assistant(self.name(), text, calls, None);

        let count = |message| tokens::of_message(message, tokens::of_text) as u64;
        let cached = |tokens| if tokens >= MIN_CACHED_TOKENS { tokens } else { 0 };
        let mut usage = Usage::default();
        usage.input_tokens = before + new.iter().map(count).sum::<u64>();
        usage.cache_read_tokens = cached(previous.tokens);
        usage.cache_write_tokens = cached(usage.input_tokens) - usage.cache_read_tokens;
        usage.output_tokens = count(&message);
        *previous = Previous { messages: request.messages.len(), tokens: usage.input_tokens };
        Ok(Reply { message, usage, stop: Stop::Complete })
    }
}
