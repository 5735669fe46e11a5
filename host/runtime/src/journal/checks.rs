//! Whether a recorded run can be resumed or applied, and why not.

use toolcell_protocol::WriteOutcome;

use crate::journal::{CallRecord, CallState, Record, Undone};
use crate::tools::CallScope;
use crate::types::{ResultInternals, RunError, RunResult, Status};

/// The reason that is stored for a run that was cut short before it had any effect.
pub const CHANGED_NOTHING: &str = "it changed nothing, so run it again";
/// The reason that is stored for a graded run, unless it also acts where the journal cannot see.
pub const WAS_GRADED: &str = "it was graded";
/// The reason that is stored for a run that ended as pending on a call of the browser.
pub const PAGE_CLOSED: &str = "the page that it waited on has closed";

impl CallRecord {
    pub(crate) fn is_unknown_write(&self) -> bool {
        self.state == CallState::Started && self.scope == CallScope::Write && !self.may_repeat
    }
}

impl Record {
    /// Whether the run was interrupted before it changed anything, or its script never started.
    pub fn left_no_trace(&self) -> bool {
        let never_started = |result: &RunResult| {
            !result.had_a_sandbox() && self.calls.is_empty() && self.summary.files == 0
        };
        self.result.as_ref().is_some_and(never_started)
            || self.was_interrupted_unharmed()
            || self.was_cut_off_while_graded_unharmed()
    }

    /// A graded run cannot be resumed, but the journal has every effect that it may have had.
    fn was_cut_off_while_graded_unharmed(&self) -> bool {
        let only_reads = |call: &CallRecord| call.scope == CallScope::Read && !call.asks_model;
        self.why_final.as_deref() == Some(WAS_GRADED)
            && matches!(self.summary.status, None | Some(Status::Interrupted))
            && !self.summary.is_claimed
            && self.summary.files == 0
            && self.calls.iter().all(only_reads)
    }

    pub(crate) fn was_interrupted_unharmed(&self) -> bool {
        self.summary.status == Some(Status::Interrupted)
            && self.why_final.as_deref() == Some(CHANGED_NOTHING)
    }

    /// Whether the run ended as pending on a call of the browser, whose page closed with it.
    pub fn has_lost_its_page(&self) -> bool {
        self.why_final.as_deref() == Some(PAGE_CLOSED)
    }

    /// Fails unless a host with the same grants could resume the run.
    pub fn check_resumable(&self) -> Result<(), RunError> {
        self.why_not_resumable().map(cannot_resume).map_or(Ok(()), Err)
    }

    pub(crate) fn why_not_resumable(&self) -> Option<String> {
        let has_written = |call: &&CallRecord| {
            call.scope == CallScope::Write && call.write_outcome() != WriteOutcome::NotMade
        };
        match (&self.why_final, self.calls.iter().find(has_written)) {
            _ if self.summary.undone != Undone::No => Some("it was undone".into()),
            // The run's script has ended, so resuming it only applies its held changes.
            _ if self.held_result.is_some() => None,
            (Some(why), _) => Some(why.clone()),
            (None, Some(call)) if !self.start.is_replayable => Some(format!(
                "it has made a write (call {}, {}), and only a run on wasi without a terminal can be \
                 replayed; starting afresh would repeat that write",
                call.number, call.tool
            )),
            _ => None,
        }
    }

    pub(crate) fn why_not_applicable(&self) -> Option<&'static str> {
        match &self.summary {
            summary if summary.undone != Undone::No => Some("the run was undone"),
            summary if summary.is_dry_run && summary.status.is_none() => {
                Some("the dry run did not get to its end")
            }
            summary if summary.has_proposal || self.has_descendant_proposal => None,
            summary if summary.is_applied => Some("it has been applied already"),
            summary if summary.is_dry_run => Some("the dry run has no changes to files stored"),
            _ => Some("it was no dry run, and any changes that it held were denied or made"),
        }
    }
}

pub fn cannot_resume(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("the run cannot be resumed: {why}"))
}
