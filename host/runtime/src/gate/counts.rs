//! What the gate counts and notes about a run's calls, for the run's result.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use toolcell_protocol::{CallError, Json, WriteOutcome};
use tracing::Span;

use super::Gate;
use super::writes::WriteLog;
use crate::approval::Question;
use crate::journal::{CallRecord, CallState};
use crate::tools::ResultSink;
use crate::types::{ChildEffects, Image, SkippedWrite};
use crate::util::{as_text, clip};

/// Each image costs a model about a thousand tokens.
const MAX_IMAGES: usize = 10;
/// Model providers refuse an image that is longer than this in base64.
const MAX_IMAGE_BYTES: usize = 5_000_000;
const MAX_WARNINGS: usize = 10;
const MAX_QUOTED_BYTES: usize = 400;
const MAX_SOURCE_PROBLEM_BYTES: usize = 3800;
/// This much of a write's arguments is enough for a model to recognise the call.
const MAX_LISTED_ARGUMENT_BYTES: usize = 160;

#[derive(Clone, Debug, Default)]
pub struct CallCounts {
    /// The calls that reached their tool.
    pub made: u64,
    pub failed: u64,
    pub refused: u64,
    pub writes_started: u64,
    /// The started writes whose outcome is known.
    pub writes_finished: u64,
    pub writes: WriteLog,
    pub result_bytes: u64,
    pub first_failure: Option<String>,
    /// The warnings for the result, each under the key by which it can be replaced or withdrawn.
    pub warnings: BTreeMap<String, String>,
    /// Whether a write has reached beyond the sandbox, a model has been paid, or the script could
    /// make a write unseen.
    pub has_effects: bool,
    /// The writes that a dry run did not make.
    pub skipped: Vec<SkippedWrite>,
    pub suspension: Option<Suspension>,
    /// The writes of the descendants that have ended since the run was last started.
    pub child_writes: WriteLog,
    pub child_effects: ChildEffects,
    /// Whether a descendant has made a write that starting afresh could repeat.
    pub has_descendant_write: bool,
    /// The diffs of the children of a dry run.
    pub child_diffs: String,
    /// Whether some of those are missing or cut.
    pub lacks_child_diffs: bool,
}

/// Why the gate ended a run that may go on later.
#[derive(Clone, Debug)]
pub enum Suspension {
    /// A call needs an approval that nobody was there to give.
    Pending(Question),
    /// The journal could not be written, or a replay has diverged.
    Failed(String),
}

impl ResultSink for Gate {
    fn warn(&self, key: &str, text: Option<&str>) {
        Gate::warn(self, key, text);
    }

    fn show(&self, data: String) -> Result<(), String> {
        self.add_image(data)
    }
}

impl Gate {
    /// Masks the error of a source that cannot start, which may quote its credential, and adds it
    /// to the result's warnings, since a failed import does not show its cause.
    pub fn report_unavailable(&self, mut error: CallError) -> CallError {
        error.message = self.secrets.mask(&error.message).0;
        self.warn_of_source(&error.message);
        error
    }

    /// Adds a warning that says why a source is not available. It may be longer than others, since
    /// it holds the end of a server's stderr.
    pub fn warn_of_source(&self, problem: &str) {
        let text = clip(&self.secrets.mask(problem).0, MAX_SOURCE_PROBLEM_BYTES).into_owned();
        self.set_warning(problem, Some(text));
    }

    pub fn counts(&self) -> CallCounts {
        self.counts.lock().clone()
    }

    pub(super) fn add_image(&self, data: String) -> Result<(), String> {
        let mut images = self.images.lock();
        if images.len() >= MAX_IMAGES {
            return Err(format!("a run shows at most {MAX_IMAGES}"));
        }
        if data.len() > MAX_IMAGE_BYTES {
            return Err(format!("it is larger than {} bytes", MAX_IMAGE_BYTES / 4 * 3));
        }
        images.push(Image::from_base64(data).ok_or("it is not PNG, JPEG, GIF or WebP")?);
        Ok(())
    }

    pub fn take_images(&self) -> Vec<Image> {
        std::mem::take(&mut self.images.lock())
    }

    /// Adds a warning to the result, or withdraws the one under `key`.
    pub fn warn(&self, key: &str, text: Option<&str>) {
        self.set_warning(key, text.map(|text| self.quote(text)));
    }

    fn set_warning(&self, key: &str, text: Option<String>) {
        let key = clip(key, MAX_QUOTED_BYTES).into_owned();
        let warnings = &mut self.counts.lock().warnings;
        warnings.remove(&key);
        if let Some(text) = text.filter(|_| warnings.len() < MAX_WARNINGS) {
            warnings.insert(key, text);
        }
    }

    /// Prepares a text for a message. It is masked before it is clipped, since a secret that was
    /// cut in two would not be found.
    pub(super) fn quote(&self, text: &str) -> String {
        clip(&self.secrets.mask(text).0, MAX_QUOTED_BYTES).into_owned()
    }

    /// Notes a write that a dry run does not make, and returns what the script gets instead.
    pub(super) fn skip_write(&self, call: &CallRecord) -> Json {
        let arguments = self.secrets.mask_json(call.arguments.get(), 5 * MAX_QUOTED_BYTES);
        self.counts.lock().skipped.push(SkippedWrite { tool: call.tool.clone(), arguments });
        let note = "This is a placeholder: in a dry run the call is not made, so it has no result.";
        let placeholder = serde_json::json!({"dry_run": true, "tool": call.tool, "note": note});
        serde_json::value::to_raw_value(&placeholder).expect("a value is JSON")
    }

    /// Returns the ticket for [`Self::finish_write`].
    pub(super) fn begin_write(&self, tool: &str, arguments: &Json) -> u64 {
        let arguments = self.secrets.mask_json(arguments.get(), MAX_LISTED_ARGUMENT_BYTES);
        self.counts.lock().writes.begin(format!("{tool} {}", as_text(&arguments)))
    }

    pub(super) fn finish_write(&self, ticket: u64, outcome: WriteOutcome) {
        let mut counts = self.counts.lock();
        counts.writes.finish(ticket, outcome);
        counts.writes_finished += u64::from(outcome != WriteOutcome::Unknown);
    }

    pub(super) fn count_start(&self, is_write: bool) {
        let mut counts = self.counts.lock();
        counts.made += 1;
        self.calls_made.store(counts.made, Relaxed);
        counts.writes_started += u64::from(is_write);
    }

    /// Counts and logs a call that has its answer.
    pub(super) fn count_end(
        &self,
        tool: &str,
        result: &Result<Json, CallError>,
        state: CallState,
        duration: Duration,
        span: &Span,
    ) {
        let microseconds = duration.as_micros() as u64;
        let mut counts = self.counts.lock();
        match result {
            Ok(json) => {
                let bytes = json.get().len();
                counts.result_bytes += bytes as u64;
                tracing::info!(parent: span, microseconds, bytes, "call succeeded");
            }
            Err(error) => {
                let verdict = if state == CallState::Refused {
                    counts.refused += 1;
                    "call refused"
                } else {
                    counts.failed += 1;
                    "call failed"
                };
                let cause = &error.message;
                counts.first_failure.get_or_insert_with(|| self.quote(&format!("{tool}: {cause}")));
                tracing::info!(parent: span, microseconds, error = self.quote(cause), "{verdict}");
            }
        }
    }
}
