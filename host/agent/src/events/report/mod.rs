//! Sums events up: one conversation as a tree, and many as figures.

mod stats;
mod totals;
mod tree;

use serde::Serialize;
use serde_json::Value;
use toolcell_runtime::journal::Time;
use toolcell_store::archive::ArchiveError;

pub use self::stats::{Comparison, Stats};
pub use self::totals::{Breakdown, Totals};
use super::{Stage, TraceEvent};
use crate::home::Home;
use crate::{AgentError, Ending};

/// A call or run with more requests than this has them merged by [`TraceReport::folded`].
const MAX_UNFOLDED_REQUESTS: usize = 5;

/// The events of a conversation or a run as a tree, with what they add up to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TraceReport {
    /// The tasks of the conversation, oldest first, or the one run.
    pub tree: Vec<TraceNode>,
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TraceNode {
    /// When it began, in microseconds since the Unix epoch.
    pub time: Time,
    /// How long it took. A task's waits between a stop and going on are left out.
    pub seconds: Option<f64>,
    #[serde(flatten)]
    pub kind: NodeKind,
    /// What this node and all below it have used.
    pub totals: Totals,
    pub children: Vec<TraceNode>,
}

/// What a node is. Any text in it may come from a model, a script or a tool.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeKind {
    /// The work on one message. It has no `ending` while it runs, or if its process was killed.
    #[non_exhaustive]
    Task {
        conversation_id: Option<String>,
        stage: Stage,
        text: String,
        ending: Option<Ending>,
        answer: String,
        error: Option<String>,
        /// How often work on it has stopped and gone on.
        resumptions: u32,
        /// The calls that reached a tool, from its scripts or directly.
        tool_calls: u64,
    },
    /// A run outside any conversation, which has asked a model or started children.
    #[non_exhaustive]
    Run { run_id: String },
    /// A request to a model. A folded node stands for `totals.requests` of them, and has the first
    /// error among them.
    #[non_exhaustive]
    Request { stage: Stage, model: String, error: Option<String> },
    /// A call by a model. It has no `result` until it has ended.
    #[non_exhaustive]
    Call {
        tool: String,
        arguments: Value,
        run_id: Option<String>,
        result: Option<String>,
        has_failed: bool,
    },
    /// A step of the plan was added or changed.
    #[non_exhaustive]
    Step { id: String, content: String, status: String, reason: Option<String> },
    #[non_exhaustive]
    Memory { source: String, hits: usize },
    /// Work stopped for this question.
    #[non_exhaustive]
    Approval { text: String },
    /// A folded node stands for `count` notices, and has the text of the first.
    #[non_exhaustive]
    Notice { text: String, count: u64 },
}

/// Returns the full id and the stored events of a conversation, or of a run that has asked a model
/// or started children outside any conversation. The function blocks.
pub fn stored_events(home: &Home, id: &str) -> Result<(String, Vec<TraceEvent>), AgentError> {
    let archive = &home.archive;
    match archive.header(id) {
        Ok(header) => Ok((header.id.clone(), archive.events_of(&header.id)?)),
        Err(ArchiveError::Refused(why)) => match archive.traced_run(id)? {
            Some(run) => Ok((run.clone(), archive.events_under(&run)?)),
            None => Err(AgentError::Invalid(why)),
        },
        Err(error) => Err(error.into()),
    }
}

impl TraceReport {
    /// Builds the tree from events in the order in which they were stored.
    pub fn of(events: &[TraceEvent]) -> Self {
        tree::build(events)
    }

    /// Where one script has made many requests, merges them into one node for each stage and model,
    /// and its notices into one. No total changes.
    #[must_use]
    pub fn folded(mut self) -> Self {
        self.tree.iter_mut().for_each(fold);
        self
    }
}

fn fold(node: &mut TraceNode) {
    node.children.iter_mut().for_each(fold);
    let is_request = |child: &&TraceNode| matches!(child.kind, NodeKind::Request { .. });
    if matches!(node.kind, NodeKind::Task { .. })
        || node.children.iter().filter(is_request).count() <= MAX_UNFOLDED_REQUESTS
    {
        return;
    }
    let mut folded = Vec::<TraceNode>::new();
    for child in std::mem::take(&mut node.children) {
        if !folded.iter_mut().any(|earlier| merge(earlier, &child)) {
            folded.push(child);
        }
    }
    node.children = folded;
}

/// Adds `next` to `earlier` if they are of one sort. Returns whether it did.
fn merge(earlier: &mut TraceNode, next: &TraceNode) -> bool {
    match (&mut earlier.kind, &next.kind) {
        (
            NodeKind::Request { stage, model, error },
            NodeKind::Request { stage: next_stage, model: next_model, error: next_error },
        ) if stage == next_stage && model == next_model => {
            *error = error.take().or_else(|| next_error.clone());
            // The requests overlap, so the node lasts from the first start to the last end.
            let start = earlier.time.min(next.time);
            let end = |node: &TraceNode| {
                tree::seconds_between(start, node.time) + node.seconds.unwrap_or_default()
            };
            earlier.seconds = Some(end(earlier).max(end(next)));
            earlier.time = start;
            earlier.totals += next.totals;
        }
        (NodeKind::Notice { count, .. }, NodeKind::Notice { .. }) => *count += 1,
        _ => return false,
    }
    true
}
