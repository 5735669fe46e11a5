//! What follows a task: the record of how its skills did, and the review in the background.
//!
//! A review is a conversation of its own, with no scripts and no tools but those for memory and
//! skills. It adds nothing to the conversation that it reads, and can only stage proposals.

mod transcript;

use std::sync::Arc;

use toolcell_store::archive::{Author, ConversationHeader, ConversationKind, Task};

use super::{Service, Shared};
use crate::error::blocking;
use crate::events::{TaskNode, Trace};
use crate::history::History;
use crate::home::Edit;
use crate::learning::{self, REVIEWED_TASK};
use crate::{AgentError, ConversationOptions, Ending, Input, Mode, Outcome};

const ENTRANCE: &str = "review";
const PROMPT: &str = include_str!("../../prompts/review.md");
const MAX_TURNS: u32 = 8;
/// A server takes no reports, so only this many wait for an entrance that does.
const MAX_WAITING_REPORTS: usize = 100;

/// Is called when a task is done and stored, before its sender has the outcome. `history` lacks the
/// answer itself, which is in `outcome`.
pub async fn after_task(shared: &Arc<Shared>, task: &Task, history: &History, outcome: &Outcome) {
    let messages = learning::messages_of(task, &history.messages);
    if messages.iter().any(|message| !message.calls().is_empty()) {
        let (home, id, ending) = (shared.agent.home.clone(), task.id, outcome.ending);
        let failed_runs = learning::failed_runs(messages);
        let judged = blocking(move || learning::judge_skills(&home, id, ending, &failed_runs));
        if let Err(error) = judged.await {
            tracing::warn!("the success of a task's skills was not recorded: {error}");
        }
    }
    if shared.agent.settings.learning.reviews
        && history.header.kind == ConversationKind::User
        && outcome.ending == Ending::Answered
        && learning::is_from_owner(task)
        && !history.header.is_guest()
    {
        let review = Review {
            service: Service { shared: shared.clone(), entrance: ENTRANCE.into() },
            task: task.clone(),
            options: history.header.options.clone(),
            transcript: transcript::of_task(task, &history.messages, &outcome.answer),
            tokens_spent: outcome.usage.total(),
        };
        shared.reviews.spawn(review.run());
    }
}

struct Review {
    service: Service,
    task: Task,
    /// The stored options of the task's conversation.
    options: serde_json::Value,
    transcript: String,
    /// The tokens that the task itself has used.
    tokens_spent: u64,
}

impl Review {
    /// Reviews the task, and reports how that went in a notice among the task's events.
    async fn run(self) {
        let report = self.work().await.unwrap_or_else(|error| format!("did not run: {error}"));
        let Task { node, conversation, .. } = self.task;
        let node = TaskNode { id: node, conversation: Some(conversation), ..TaskNode::default() };
        let report = format!("the review {report}");
        Trace::of_task(&self.service.agent().events, node).notice(&report);
        let mut reports = self.service.shared.review_reports.lock();
        if reports.len() == MAX_WAITING_REPORTS {
            reports.pop_front();
        }
        reports.push_back(report);
    }

    /// Returns the task's own options, narrowed to what a reviewer may have.
    fn narrowed_options(&self) -> Result<ConversationOptions, AgentError> {
        let agent = self.service.agent();
        let own: ConversationOptions = serde_json::from_value(self.options.clone())?;
        let grant = own.grant(agent, &self.task.entrance)?;
        let granted = grant.runs.tools.for_model().now().search("", usize::MAX).into_iter();
        let tools = Vec::from_iter(granted.filter(learning::is_own_tool).map(|tool| tool.name));
        let left = grant.max_tokens_total.unwrap_or(u64::MAX).saturating_sub(self.tokens_spent);
        if grant.runs.workspace.is_dry_run {
            return Err(AgentError::invalid("a dry run proposes nothing"));
        } else if tools.iter().all(|name| name == "skill_view") {
            return Err(AgentError::invalid(
                "the task was granted neither memory nor skill_manage",
            ));
        } else if left == 0 {
            return Err(AgentError::invalid("the task has used up max_tokens_total"));
        }
        Ok(own
            .tools(tools)
            .mode(Mode::Direct)
            .system(PROMPT.trim())
            .max_turns(MAX_TURNS)
            .max_tokens_total(left.min(agent.settings.learning.review_max_tokens)))
    }

    async fn work(&self) -> Result<String, AgentError> {
        let options = self.narrowed_options()?;
        let cap = options.max_tokens_total.unwrap_or_default();
        let header = ConversationHeader {
            id: uuid::Uuid::now_v7().to_string(),
            kind: ConversationKind::Review,
            parent: Some(self.task.conversation.clone()),
            ..ConversationHeader::default()
        };
        let conversation = self.service.start_as(header, options).await?;
        let input = Input::new(&self.transcript)
            .source("the record of a finished task")
            .metadata(REVIEWED_TASK, self.task.id);
        let outcome = conversation.accept_below(input, &self.task.node).await?.outcome().await;

        let (home, task) = (self.service.agent().home.clone(), Some(self.task.id));
        let mut staged = blocking(move || home.archive.staged_proposals::<Vec<Edit>>()).await?;
        staged.retain(|proposal| {
            proposal.origin.author == Author::Reviewer && proposal.origin.task_id == task
        });
        let result = match Vec::from_iter(staged.iter().map(|proposal| proposal.id.to_string()))
            .join(", ")
        {
            ids if ids.is_empty() => "proposed nothing".into(),
            ids => format!("staged proposal {ids}"),
        };
        let early_end = outcome.error.map(|why| format!("; it ended early: {why}"));
        let tokens = outcome.usage.total();
        Ok(format!("used {tokens} tokens of its cap of {cap}, and {result}")
            + &early_end.unwrap_or_default())
    }
}

impl Service {
    /// Waits for the reviews that are under way, and returns a line on each that has ended since the
    /// last call.
    pub async fn wait_for_reviews(&self) -> Vec<String> {
        let reviews = &self.shared.reviews;
        let was_open = reviews.close();
        reviews.wait().await;
        if was_open {
            reviews.reopen();
        }
        self.shared.review_reports.lock().drain(..).collect()
    }
}
