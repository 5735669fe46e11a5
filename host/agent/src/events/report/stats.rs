//! Figures over many tasks, and a baseline to compare them with. The functions block.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use toolcell_runtime::journal::{Time, now};
use toolcell_runtime::word;
use toolcell_store::archive::ConversationKind;
use toolcell_store::archive::stats::{Selection, StageSum};

use super::{Breakdown, Totals};
use crate::home::Home;
use crate::{AgentError, Ending, Stage, Usage};

/// What some tasks have come to. A task is the work on one message of the user's, with all of its
/// children. The rate and the means are over the tasks that are done, and need at least one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    pub tasks: u64,
    /// The tasks that are queued, are running, wait for an approval or have been stopped midway.
    pub unfinished: u64,
    pub endings: BTreeMap<String, u64>,
    /// The share of tasks that have ended as `answered`, from 0 to 1.
    pub success_rate: Option<f64>,
    pub mean_seconds: Option<f64>,
    pub mean_tokens: Option<f64>,
    /// There is none if a model without a price has used tokens.
    pub mean_cost: Option<f64>,
    /// These sums also have unfinished tasks, and work outside any task.
    #[serde(flatten)]
    pub breakdown: Breakdown,
    #[serde(skip)]
    first_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    #[serde(flatten)]
    pub stats: Stats,
    pub baseline: Option<Stats>,
}

fn totals_of(sum: &StageSum<Stage>) -> Totals {
    if sum.model.is_none() {
        let (calls, failed_calls, call_seconds) = (sum.count, sum.failed, sum.seconds);
        return Totals { calls, failed_calls, call_seconds, ..Totals::default() };
    }
    Totals {
        requests: sum.count,
        failed_requests: sum.failed,
        usage: Usage {
            input_tokens: sum.input_tokens,
            cache_read_tokens: sum.cache_read_tokens,
            cache_write_tokens: sum.cache_write_tokens,
            output_tokens: sum.output_tokens,
            is_estimate: sum.is_estimate,
        },
        cost: (!sum.lacks_price).then_some(sum.cost),
        priced_cost: sum.cost,
        model_seconds: sum.seconds,
        ..Totals::default()
    }
}

impl Stats {
    fn read(home: &Home, selection: &Selection) -> Result<Self, AgentError> {
        let sums = home.archive.sums::<Ending, Stage>(selection)?;
        let (mut breakdown, mut of_done) = (Breakdown::default(), Totals::default());
        for sum in &sums.stages {
            breakdown.add(sum.stage, sum.model.as_deref(), totals_of(sum));
            if sum.is_done {
                of_done += totals_of(sum);
            }
        }
        let (mut endings, mut seconds) = (BTreeMap::new(), 0.0);
        for sum in &sums.endings {
            if let Some(ending) = sum.ending {
                endings.insert(word(ending), sum.tasks);
                seconds += sum.seconds;
            }
        }
        let tasks: u64 = sums.endings.iter().map(|sum| sum.tasks).sum();
        let done: u64 = endings.values().sum();
        let answered = endings.get(&word(Ending::Answered)).copied().unwrap_or(0);
        let mean = |sum: f64| (done > 0).then(|| sum / done as f64);
        Ok(Self {
            tasks,
            unfinished: tasks - done,
            endings,
            success_rate: mean(answered as f64),
            mean_seconds: mean(seconds),
            mean_tokens: mean(of_done.usage.total() as f64),
            mean_cost: of_done.cost.and_then(mean),
            breakdown,
            first_at: sums.endings.iter().map(|sum| sum.first_at).min(),
        })
    }
}

/// Returns the full id of one of the user's conversations.
fn conversation_id(home: &Home, id: &str) -> Result<String, AgentError> {
    let header = home.archive.header(id)?;
    if header.kind != ConversationKind::User {
        return Err(AgentError::invalid(format!(
            "{} is counted with the conversation or run that started it; its trace has its figures",
            header.id
        )));
    }
    Ok(header.id)
}

impl Comparison {
    /// Sums the tasks of a conversation or of all, within the latest period of the length `since`.
    ///
    /// The baseline is the conversation `baseline` if that is given, or else the period before, or
    /// else all tasks before the conversation's first. Without any of the three there is none.
    pub fn read(
        home: &Home,
        conversation: Option<&str>,
        since: Option<Duration>,
        baseline: Option<&str>,
    ) -> Result<Self, AgentError> {
        let full_id = |id: Option<&str>| id.map(|id| conversation_id(home, id)).transpose();
        let (conversation, other) = (full_id(conversation)?, full_id(baseline)?);
        let length = since.map(|since| Time::try_from(since.as_micros()).unwrap_or(Time::MAX));
        let start = length.map_or(Time::MIN, |length| now().saturating_sub(length));
        let selection = Selection { period: start..Time::MAX, conversation: conversation.clone() };
        let stats = Stats::read(home, &selection)?;
        let earlier = match (other, length, stats.first_at) {
            (Some(other), ..) => Some((Time::MIN..Time::MAX, Some(other))),
            (None, Some(length), _) => Some((start.saturating_sub(length)..start, conversation)),
            (None, None, Some(first)) if conversation.is_some() => Some((Time::MIN..first, None)),
            _ => None,
        };
        let baseline = earlier
            .map(|(period, conversation)| Stats::read(home, &Selection { period, conversation }));
        Ok(Self { stats, baseline: baseline.transpose()? })
    }
}
