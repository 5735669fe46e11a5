//! The loop that works on one task: ask the model, make its calls, and store each step.
//!
//! All that the loop knows comes from the archive and the journal, so a task that stopped at any
//! point goes on from there. A reply is stored before its calls are made, with the ids of their runs.

mod calls;
pub mod child_report;
mod loops;
mod results;
pub mod stop;

use std::collections::BTreeSet;
use std::sync::Arc;

use toolcell_runtime::{Approver, Call, CallInternals, clip};
use toolcell_store::archive::{ConversationKind, NewMessages, Task};

use self::calls::Calls;
use self::loops::Verdict;
use self::stop::{EarlyEnd, StopSignal};
use crate::context::{self, Context};
use crate::events::{Stage, Trace};
use crate::history::History;
use crate::input::{Accepted, MAX_HOPS};
use crate::model::{FallbackChain, Reply, Stop};
use crate::offered_tools::OfferedTools;
use crate::options::TaskGrant;
use crate::{Agent, ConversationOptions, Ending, Message, Outcome, learning, plan};

/// A child's children may have no children of their own.
pub const MAX_DEPTH: u32 = 2;
const OPEN_STEPS: &str = "Your plan has open steps. Check that every request is covered, and do \
    what is not. Mark a step that you give up as failed, with the reason, and then answer.";

pub struct Work {
    pub agent: Arc<Agent>,
    pub task: Task,
    pub history: History,
    pub options: ConversationOptions,
    pub grant: TaskGrant,
    pub tools: OfferedTools,
    pub trace: Trace,
    pub stop: StopSignal,
    pub approver: Option<Approver>,
    /// The call of `delegate_task` that a child's task is for.
    pub parent_call: Option<Call>,
    pub outcome: Outcome,
    /// The answer is not in `history` yet. It is stored together with the outcome.
    pub answer: Option<NewMessages<Message>>,
    pub turns_since_change: usize,
}

/// Returns the full name of a conversation's sandbox session, which keeps it apart from those of
/// other conversations. The session of direct calls has no name of its own.
fn session_name(conversation: &str, name: Option<&str>) -> String {
    let prefix = &conversation[conversation.len().saturating_sub(12)..];
    name.map_or(format!("{prefix}/direct"), |name| format!("{prefix}:{name}"))
}

/// Ends the sandbox sessions that a conversation has used.
pub async fn end_sessions(agent: &Agent, history: &History) {
    let calls = history.messages.iter().flat_map(Message::calls);
    let names =
        calls.map(|call| session_name(&history.header.id, call.arguments["session"].as_str()));
    for name in BTreeSet::from_iter(names) {
        // A session that cannot be ended now expires later.
        agent.executor.sessions.end(&name).await.ok();
    }
}

/// Returns the tools that the model of a conversation is offered now.
pub async fn offered_tools(
    agent: &Agent,
    grant: &TaskGrant,
    history: &History,
    depth: u32,
) -> OfferedTools {
    let is_useless = |tool: &str| {
        (tool == "delegate_task" && depth >= MAX_DEPTH)
            || context::is_useless_tool(agent, history, tool)
            || learning::is_useless_tool(history, tool)
    };
    OfferedTools::new(agent, grant, history.header.kind, is_useless).await
}

impl Work {
    /// Works on the task until the model answers, or something stops it.
    pub async fn answer(&mut self, input: Accepted) -> Result<(), EarlyEnd> {
        if self.task.first_message.is_some() {
            self.count_earlier_work().await;
        } else if input.hops > MAX_HOPS {
            let why = format!("the message has passed through more than {MAX_HOPS} agents");
            return Err(EarlyEnd::new(Ending::Loop, why));
        } else {
            self.answer_calls(Calls::ToClose).await?;
            self.task.first_message = Some(self.history.messages.len() as u32);
            self.history.begin(self.task.id, input.message).await?;
        }
        let depth = self.parent_call.as_ref().map_or(0, |call| call.depth() + 1);
        let offering = offered_tools(&self.agent, &self.grant, &self.history, depth);
        self.tools = self.stop.unless_stopped(offering).await?;
        let ended = self.take_turns().await;
        if self.has_planned() {
            let plan = plan::load(&self.agent.home, &self.history.header.id).await;
            self.outcome.unfinished.extend(plan.unwrap_or_default().unfinished());
        }
        self.outcome.unfinished.extend(context::unread_input(&self.agent, &self.history));
        ended
    }

    /// Ends a task that does not go on. Its open calls get what the journal has of them.
    pub async fn close(&mut self) -> Result<(), EarlyEnd> {
        if self.task.first_message.is_some() {
            self.count_earlier_work().await;
            self.answer_calls(Calls::ToClose).await?;
        }
        Ok(())
    }

    fn own_messages(&self) -> &[Message] {
        learning::messages_of(&self.task, &self.history.messages)
    }

    fn has_planned(&self) -> bool {
        self.own_messages().iter().flat_map(Message::calls).any(|call| call.tool == plan::TOOL)
    }

    /// Adds to the outcome what the task had done before it stopped.
    async fn count_earlier_work(&mut self) {
        let mut runs = Vec::new();
        for message in self.own_messages().to_vec() {
            if let Message::Assistant { model, calls, .. } = message {
                self.outcome.turns += 1;
                self.outcome.model = model;
                let answered =
                    calls.into_iter().filter(|call| !self.history.unanswered().contains(call));
                runs.extend(
                    answered.filter_map(|call| Some((call.run_id?, call.tool == "execute_code"))),
                );
            }
        }
        runs.dedup();
        let executor = self.agent.executor.clone();
        for (run_id, is_script) in runs {
            self.outcome.scripts += u32::from(is_script);
            self.outcome.side_effects.extend(executor.side_effects(&run_id).await);
            if let Ok(journal) = executor.journal()
                && let Ok(record) = journal.load(&run_id).await
            {
                self.outcome.tool_calls += record.result.map_or(0, |run| run.tool_calls_made);
            }
        }
    }

    async fn take_turns(&mut self) -> Result<(), EarlyEnd> {
        let agent = self.agent.clone();
        let stage = match self.history.header.kind {
            ConversationKind::User => Stage::Answer,
            ConversationKind::Child => Stage::Child,
            ConversationKind::Review => Stage::Review,
        };
        let mut chain = agent.chain(stage, &self.trace);
        self.answer_calls(Calls::ToResume).await?;
        loop {
            self.stop.check()?;
            self.break_loops().await?;
            if self.outcome.turns >= self.grant.max_turns {
                let why = format!("there was no answer within {} turns", self.outcome.turns);
                return Err(EarlyEnd::new(Ending::TurnLimit, why));
            }
            let reply = self.next_reply(&mut chain).await?;
            if let Some(ended) = self.act_on(reply).await.transpose() {
                return ended;
            }
        }
    }

    async fn break_loops(&mut self) -> Result<(), EarlyEnd> {
        if self.history.messages.last().is_none_or(|last| last.role() != "tool") {
            return Ok(());
        }
        match loops::judge(self.own_messages(), self.turns_since_change) {
            Verdict::Fine => Ok(()),
            Verdict::Warn => {
                self.trace.notice("the model repeats itself, and has been warned");
                Ok(self.history.append(vec![Message::note(loops::WARNING)]).await?)
            }
            Verdict::Loop(why) => Err(EarlyEnd::new(Ending::Loop, why)),
            Verdict::RepeatedFailure(why) => Err(EarlyEnd::new(Ending::RepeatedFailure, why)),
        }
    }

    async fn next_reply(&mut self, chain: &mut FallbackChain<'_>) -> Result<Reply, EarlyEnd> {
        let Self { agent, history, tools, trace, stop, .. } = self;
        let mut context = Context { agent, history, tools: &tools.definitions, trace };
        let mut reply = stop.unless_stopped(context.next_reply(chain)).await??;
        self.outcome.turns += 1;
        self.outcome.model = chain.model().name().into();
        if let Message::Assistant { usage, .. } = &mut reply.message {
            *usage = Some(reply.usage);
        }
        self.assign_ids(&mut reply.message);
        Ok(reply)
    }

    /// Stores a reply and makes its calls. Returns `Some` if the reply is the answer.
    async fn act_on(&mut self, Reply { message, stop, .. }: Reply) -> Result<Option<()>, EarlyEnd> {
        let text = message.transcript();
        let cut_off = match &stop {
            Stop::Refused(why) => {
                let why = clip(if why.is_empty() { &text } else { why }, 1000);
                let reason = format!("the model refused: {why}");
                return Err(EarlyEnd::new(Ending::Refused, reason.trim_end_matches([':', ' '])));
            }
            Stop::Length => Some("cut off at the limit on its output or window"),
            Stop::Filtered => Some("cut off by the provider's content filter"),
            Stop::Complete | Stop::Paused => None,
        };
        if !message.calls().is_empty() {
            let mut messages = vec![message.clone()];
            if let Some(how) = cut_off {
                let why = format!("error: not run, since your reply was {how}; write less at once");
                self.trace
                    .notice(format!("the model's calls were not made, since they were {how}"));
                messages.extend(
                    message.calls().iter().map(|call| call.answered(why.clone(), true, Vec::new())),
                );
            }
            self.history.append(messages).await?;
            return self.answer_calls(Calls::New).await.map(|()| None);
        }
        let reminder = if stop == Stop::Complete { self.reminder_of_plan().await? } else { None };
        if stop == Stop::Paused || reminder.is_some() {
            self.trace.text("\n");
            self.history.append([message].into_iter().chain(reminder).collect()).await?;
            return Ok(None);
        }
        self.answer = (!text.trim().is_empty()).then(|| self.history.continued_by(vec![message]));
        self.outcome.answer = text;
        cut_off.map_or(Ok(Some(())), |how| {
            Err(EarlyEnd::new(Ending::CutOff, format!("the model's answer was {how}")))
        })
    }

    /// Returns the note for a model that answers while its plan has open steps. It gets that once,
    /// and only if it has turns left to act on it.
    async fn reminder_of_plan(&self) -> Result<Option<Message>, EarlyEnd> {
        let is_reminder =
            |message: &Message| message.is_note() && message.text().contains(OPEN_STEPS);
        if !self.has_planned()
            || self.own_messages().iter().any(is_reminder)
            || self.outcome.turns + 1 >= self.grant.max_turns
        {
            return Ok(None);
        }
        let plan = plan::load(&self.agent.home, &self.history.header.id).await?;
        let open = String::from_iter(plan.open().map(|step| format!("\n{}", step.line())));
        if open.is_empty() {
            return Ok(None);
        }
        self.trace.notice("the plan has open steps, and the model has been reminded");
        Ok(Some(Message::note(&format!("{OPEN_STEPS}{open}"))))
    }
}
