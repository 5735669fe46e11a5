//! What a parent is told of a child agent, however that child has ended.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use toolcell_runtime::clip;
use toolcell_store::archive::TaskState;

use crate::error::blocking;
use crate::events::stored_usage;
use crate::history::History;
use crate::{Agent, AgentError, Ending, Message, Outcome, Usage};

/// The most of a child's text that its parent gets.
pub const MAX_TEXT_BYTES: usize = 24_000;
const MIN_TEXT_BYTES: usize = 200;
/// A run that did not succeed reports on this many of its children.
const MAX_REPORTS_AFTER_STOP: usize = 50;

#[derive(Default, Serialize, JsonSchema)]
pub struct ChildReport {
    pub task_index: usize,
    /// "answered", or why there is no whole answer.
    #[schemars(with = "String")]
    pub ending: Ending,
    /// The child's answer, or else the last that it wrote.
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The result of the child's last call, if it gave no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_result: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<String>,
    pub side_effects: Vec<String>,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub usage: Usage,
    pub conversation_id: String,
}

fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        *text = format!("{} [cut, of {} bytes]", clip(text, max_bytes), text.len());
    }
}

/// Works out what a child has done that was stopped or killed before its end.
async fn outcome_so_far(
    agent: &Agent,
    conversation: String,
    node: &str,
) -> Result<Outcome, AgentError> {
    let history = History::load(&agent.home, &conversation).await?;
    let calls = history.messages.iter().flat_map(Message::calls);
    let mut runs = Vec::from_iter(calls.filter_map(|call| call.run_id.as_ref()));
    runs.dedup();
    let mut outcome =
        Outcome::ended(conversation, Ending::Interrupted, "it was stopped with its parent");
    outcome.usage = stored_usage(&agent.home, node).await?;
    for run_id in runs {
        outcome.side_effects.extend(agent.executor.side_effects(run_id).await);
    }
    Ok(outcome)
}

impl ChildReport {
    pub async fn new(agent: &Agent, task_index: usize, outcome: Outcome) -> Self {
        let Outcome {
            ending, answer, error, conversation_id, usage, side_effects, unfinished, ..
        } = outcome;
        let mut report = Self {
            task_index,
            ending,
            summary: answer,
            error,
            last_result: None,
            unfinished,
            side_effects,
            usage,
            conversation_id,
        };
        if report.summary.is_empty()
            && let Ok(history) = History::load(&agent.home, &report.conversation_id).await
        {
            let last_of = |role| {
                let has_text = |message: &&Message| {
                    message.role() == role && !message.text().trim().is_empty()
                };
                history.messages.iter().rfind(has_text).map(|message| message.text().to_owned())
            };
            report.summary = last_of("assistant").unwrap_or_default();
            report.last_result = last_of("tool");
        }
        report
    }

    /// Cuts the report's texts to about `max_bytes` in all, and says where.
    pub fn shorten(&mut self, max_bytes: usize, max_effects: usize) {
        let texts = 1 + usize::from(self.last_result.is_some());
        let share = (max_bytes / texts).max(MIN_TEXT_BYTES);
        for text in [&mut self.summary].into_iter().chain(&mut self.last_result) {
            shorten(text, share);
        }
        if let more @ 1.. = self.side_effects.len().saturating_sub(max_effects) {
            self.side_effects.truncate(max_effects);
            self.side_effects.push(format!("and {more} more"));
        }
    }

    /// Returns the reports on the children of a run that was stopped or failed, as text for the
    /// model. Without them, work that the children had finished would be hidden, and done again.
    pub async fn after_stop(agent: &Arc<Agent>, run_id: &str) -> Result<String, AgentError> {
        let (home, run_id) = (agent.home.clone(), run_id.to_owned());
        let (count, tasks) = blocking(move || {
            let children = home.archive.children(&run_id)?;
            let reported = children.iter().take(MAX_REPORTS_AFTER_STOP);
            let tasks = reported.map(|child| home.archive.current_task(&child.id));
            tasks.collect::<Result<Vec<_>, _>>().map(|tasks| (children.len(), tasks))
        })
        .await?;
        let mut text = String::new();
        for (index, task) in tasks.into_iter().flatten().enumerate() {
            let outcome = match task.outcome {
                Some(stored) if task.state == TaskState::Done => serde_json::from_value(stored)?,
                _ => outcome_so_far(agent, task.conversation, &task.node).await?,
            };
            let mut report = Self::new(agent, index, outcome).await;
            report.shorten(MAX_TEXT_BYTES / count, 10);
            text += &format!("\n{}", serde_json::to_string(&report)?);
        }
        Ok(match count {
            0 => text,
            _ => format!(
                "\nThe run had started {count} child agents. This is how far they came:{text}"
            ),
        })
    }
}
