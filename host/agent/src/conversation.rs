//! The loop: ask the model, make its calls, and store each step.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::calls::{CallResult, Caller};
use crate::history::History;
use crate::model::{Chain, Remedy, Reply, Request};
use crate::offered_tools::OfferedTools;
use crate::{Agent, Ending, Message, Outcome, ToolCall, View, tokens};

const MAX_PROMPT_BYTES: usize = 4 << 20;
const MAX_SAME_FAILURES: u32 = 3;

/// What happens on the way to an answer. All text in it may come from a script or a tool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A piece of what the model says.
    Text(&'a str),
    #[non_exhaustive]
    Call { tool: &'a str, arguments: &'a Value },
    #[non_exhaustive]
    Result { tool: &'a str, text: &'a str, has_failed: bool },
    /// Such as a retry, after which the model's message starts again.
    Notice(&'a str),
}

/// Questions and answers that build on each other. Each step is stored as it happens.
pub struct Conversation {
    agent: Arc<Agent>,
    stored: History,
    offered_tools: OfferedTools,
    notices: Vec<String>,
    sessions: BTreeSet<String>,
}

/// Why an answer ended as it did.
type Stop = (Ending, String);

fn failed(why: String) -> Stop {
    (Ending::Failed, why)
}

impl Agent {
    /// A new one, or the stored one of this id.
    pub async fn conversation(self: &Arc<Self>, id: Option<&str>) -> Result<Conversation, String> {
        let granted = self.executor.settings.grant.tools.for_model().complete().await;
        let mut notices = self.executor.problems();
        let offered_tools = OfferedTools::new(self, &granted).await;
        let stored = match id {
            Some(id) => History::load(self.clone(), id.to_owned()).await?,
            None => {
                let (stored, problems) = History::start(self.clone(), granted).await?;
                notices.extend(problems);
                stored
            }
        };
        Ok(Conversation {
            agent: self.clone(),
            stored,
            offered_tools,
            notices,
            sessions: BTreeSet::new(),
        })
    }
}

impl Conversation {
    pub fn id(&self) -> &str {
        &self.stored.id
    }

    /// Works on `prompt` until the model answers, or something stops it.
    pub async fn ask(&mut self, prompt: &str) -> Outcome {
        self.ask_with(prompt, |_| {}, std::future::pending()).await
    }

    /// Like [`ask`](Self::ask). When `interrupt` completes, it stops the model and any script.
    pub async fn ask_with(
        &mut self,
        prompt: &str,
        on_event: impl Fn(Event<'_>) + Sync,
        interrupt: impl Future<Output = ()>,
    ) -> Outcome {
        let (started, stop) = (Instant::now(), CancellationToken::new());
        let mut outcome = Outcome { conversation_id: self.id().into(), ..Outcome::default() };
        self.notices.drain(..).for_each(|notice| on_event(Event::Notice(&notice)));
        let watch = async {
            interrupt.await;
            stop.cancel();
            std::future::pending().await
        };
        let worked = tokio::select! {
            worked = self.work(prompt, &on_event, &stop, &mut outcome) => worked,
            never = watch => never,
        };
        if let Err((ending, why)) = worked {
            (outcome.ending, outcome.error) = (ending, Some(why));
        }
        outcome.duration_seconds = started.elapsed().as_micros() as f64 / 1e6;
        outcome
    }

    /// Ends its sandboxes, which otherwise wait for their idle time.
    pub async fn close(self) {
        for session in &self.sessions {
            self.agent.executor.sessions.end(session).await;
        }
    }

    async fn work(
        &mut self,
        prompt: &str,
        on_event: &(dyn Fn(Event<'_>) + Sync),
        stop: &CancellationToken,
        outcome: &mut Outcome,
    ) -> Result<(), Stop> {
        let agent = self.agent.clone();
        let secrets = &agent.executor.settings.secrets;
        if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
            return Err(failed(format!("a prompt must have 1 to {MAX_PROMPT_BYTES} bytes")));
        }
        self.stored.finish_writing().await.map_err(failed)?;
        let lost =
            "error: the host stopped during this call, so it may or may not have taken effect";
        let unanswered = self
            .stored
            .messages
            .last()
            .map(Message::calls)
            .unwrap_or_default()
            .iter()
            .map(|call| call.answered(lost));
        let messages = unanswered.chain([Message::User { text: secrets.mask(prompt).0 }]).collect();
        self.append(messages).await?;

        let (mut chain, mut failures) =
            (Chain { models: &agent.models, secrets, on_event }, HashMap::new());
        let interrupted = || (Ending::Interrupted, "it was interrupted".to_owned());
        while outcome.turns < agent.settings.max_turns {
            let replied = stop.run_until_cancelled(self.next_reply(&mut chain, outcome)).await;
            let Reply { mut message, usage, is_cut_off } = replied.ok_or_else(interrupted)??;
            (outcome.turns, outcome.model) = (outcome.turns + 1, chain.models[0].name().into());
            outcome.usage += usage;
            self.make_ids_unique(&mut message);
            let (calls, text) = (message.calls().to_vec(), message.transcript());
            if text.trim().is_empty() {
                return Err(failed("the model's reply was empty".into()));
            }
            // Before the calls, so that a crash cannot hide that they were made.
            self.append(vec![message]).await?;
            if calls.is_empty() {
                outcome.answer = text;
                return if is_cut_off {
                    Err((Ending::CutOff, "the model's answer was cut off".into()))
                } else {
                    Ok(())
                };
            }

            calls.iter().for_each(|ToolCall { tool, arguments, .. }| {
                on_event(Event::Call { tool, arguments })
            });
            let effects_before = outcome.side_effects.len();
            let made = match is_cut_off {
                true => calls
                    .iter()
                    .map(|_| {
                        CallResult::failure(
                            "not run, since your reply was cut off; write less at once",
                        )
                    })
                    .collect(),
                false => {
                    Caller {
                        executor: &agent.executor,
                        offered_tools: &self.offered_tools,
                        stop,
                        outcome,
                        sessions: &mut self.sessions,
                    }
                    .make(&calls)
                    .await
                }
            };
            self.append(
                calls.iter().zip(&made).map(|(call, made)| call.answered(&made.text)).collect(),
            )
            .await?;
            for (ToolCall { tool, .. }, CallResult { text, has_failed }) in calls.iter().zip(&made)
            {
                on_event(Event::Result { tool, text, has_failed: *has_failed });
            }
            if stop.is_cancelled() {
                return Err(interrupted());
            } else if let Some(question) = &outcome.approval {
                return Err((Ending::PendingApproval, question.describe()));
            }
            // After a change that worked, the same call is worth another try.
            if outcome.side_effects.len() > effects_before && made.iter().any(|it| !it.has_failed) {
                failures.clear();
            }
            count_failures(&mut failures, &calls, made)?;
        }
        Err((Ending::TurnLimit, format!("there was no answer within {} turns", outcome.turns)))
    }

    async fn next_reply(
        &mut self,
        chain: &mut Chain<'_>,
        outcome: &mut Outcome,
    ) -> Result<Reply, Stop> {
        let (on_event, mut window, mut was_refused) =
            (chain.on_event, self.agent.settings.context_tokens, false);
        loop {
            let mut messages = self.view().of(&self.stored.messages);
            let size = |count| tokens::of_request(&self.request(&messages), count);
            // A token has at least a byte, so most conversations never load the tokenizer.
            if size(str::len) > window / 4 * 3 && size(tokens::of_text) > window / 4 * 3 {
                self.compress(window, chain, outcome).await?;
                messages = self.view().of(&self.stored.messages);
            }
            let request = self.request(&messages);
            match chain.reply(&request, &|text| on_event(Event::Text(text))).await {
                // The model's window is smaller than we were told.
                Err(error) if error.remedy == Remedy::ShorterRequest && !was_refused => {
                    (window, was_refused) = (tokens::of_request(&request, tokens::of_text), true);
                }
                replied => return replied.map_err(|error| failed(error.message)),
            }
        }
    }

    async fn compress(
        &mut self,
        window: usize,
        chain: &mut Chain<'_>,
        outcome: &mut Outcome,
    ) -> Result<(), Stop> {
        let room = window.saturating_sub(tokens::of_prefix(
            &self.stored.system,
            &self.offered_tools.definitions,
            tokens::of_text,
        ));
        let compressed = self
            .view()
            .compressed(&self.stored.messages, room.max(window / 4), chain, &mut outcome.usage)
            .await;
        if let Some(mut view) = compressed.map_err(|error| failed(error.message))? {
            view.parent = self.stored.compressions.len().checked_sub(1);
            let notice = format!(
                "compressed the history from {} to {} tokens",
                view.tokens_before, view.tokens_after
            );
            self.stored.add_compression(view).await.map_err(failed)?;
            (chain.on_event)(Event::Notice(&notice));
        }
        Ok(())
    }

    fn view(&self) -> View {
        self.stored.compressions.last().cloned().unwrap_or_default()
    }

    fn request<'a>(&'a self, messages: &'a [Message]) -> Request<'a> {
        Request { system: &self.stored.system, tools: &self.offered_tools.definitions, messages }
    }

    async fn append(&mut self, messages: Vec<Message>) -> Result<(), Stop> {
        self.stored.append(messages).await.map_err(failed)
    }

    /// Local servers reuse ids, which a fallback provider would refuse.
    fn make_ids_unique(&self, message: &mut Message) {
        let Message::Assistant { calls, .. } = message else { return };
        let earlier =
            self.stored.messages.iter().flat_map(Message::calls).map(|call| call.id.as_str());
        let (earlier, mut own) = (HashSet::<_>::from_iter(earlier), HashSet::new());
        for (index, call) in calls.iter_mut().enumerate() {
            let is_usable = (1..=40).contains(&call.id.len())
                && call.id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            if !is_usable || earlier.contains(call.id.as_str()) || !own.insert(call.id.clone()) {
                call.id = format!("toolcell_{}_{index}", self.stored.messages.len());
            }
        }
    }
}

/// The breaker. It counts turns, so a model always sees a failure before it is held against it.
fn count_failures(
    failures: &mut HashMap<(String, String), u32>,
    calls: &[ToolCall],
    made: Vec<CallResult>,
) -> Result<(), Stop> {
    let failing = calls.iter().zip(made).filter(|(_, made)| made.has_failed);
    for (call, text) in BTreeSet::from_iter(
        failing.map(|(call, made)| (format!("{} {}", call.tool, call.arguments), made.text)),
    ) {
        let why = format!(
            "the same call failed {MAX_SAME_FAILURES} times: {}",
            toolcell_runtime::clip(text.trim(), 1000)
        );
        let count = failures.entry((call, text)).or_default();
        *count += 1;
        if *count == MAX_SAME_FAILURES {
            return Err((Ending::RepeatedFailure, why));
        }
    }
    Ok(())
}
