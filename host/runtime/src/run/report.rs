//! Writes up how a run ended.

use std::collections::BTreeMap;

use toolcell_core::workspace::Refusal;
use toolcell_core::{Ending, Exit, Limit, Mechanism, Stop};
use toolcell_protocol::{Completion, Exception};

use crate::gate::{CallCounts, Listing, Suspension};
use crate::run::{Settings, hints};
use crate::tools::READ_OUTPUT;
use crate::types::{DirectAnswer, Preview, Receipt, RunGrant, RunResult, Status};
use crate::util::exit_codes::{FAILED, INTERRUPTED, KILLED, PENDING, TIMED_OUT};
use crate::util::output::{Capture, Captured, MAX_STDERR_BYTES, with_commas};
use crate::util::{Secrets, clip};

const MAX_NOTE_BYTES: usize = 4000;
const MAX_REFUSALS_LISTED: usize = 3;
/// For each list of what a run has done. Three of them must fit in one note.
const MAX_LIST_BYTES: usize = 1000;
const MAX_LISTED_ITEM_BYTES: usize = 250;

/// Everything that is known about a finished run.
pub struct Report {
    pub exit: Exit,
    pub counts: CallCounts,
    pub stdout: Captured,
    pub stderr: Captured,
    pub was_streamed: bool,
    pub refusals: BTreeMap<String, Refusal>,
    /// The files that were made, changed or removed, as paths in the workspace.
    pub changed_files: Vec<String>,
    pub mechanisms: BTreeMap<Limit, Mechanism>,
    /// For a dry run, with whether it was cut short.
    pub diff: Option<(String, bool)>,
    /// Why changes to files were not kept, although the script saw no error.
    pub failed_save: Option<String>,
    /// Whether the run could go on later, if it has stopped for an approval.
    pub can_resume: bool,
    /// Whether the run has a session, whose private folder lasts if its sandbox lives.
    pub is_in_session: bool,
    /// For a run of direct calls, the answer to each call that has one.
    pub direct_answers: Option<Vec<Option<DirectAnswer>>>,
}

impl Report {
    /// For a run in which no script ran.
    pub fn of(ending: Ending) -> Self {
        Self {
            exit: Exit::new(ending, Default::default()),
            counts: CallCounts::default(),
            stdout: Captured::default(),
            stderr: Captured::default(),
            was_streamed: false,
            refusals: BTreeMap::new(),
            changed_files: Vec::new(),
            mechanisms: BTreeMap::new(),
            diff: None,
            failed_save: None,
            can_resume: false,
            is_in_session: false,
            direct_answers: None,
        }
    }

    pub fn into_result(mut self, run_id: &str, settings: &Settings, grant: &RunGrant) -> RunResult {
        let catalog = grant.tools.now();
        let mut result = RunResult::default();
        let mut hints = self.exit.hints.clone();
        let mut exception = None;
        // A script that gave up a held call cannot make the run a success.
        let is_cut_off =
            matches!(self.exit.ending, Ending::Stopped(Stop::Limit(_) | Stop::Interrupted));
        let suspension = self.counts.suspension.take().filter(|_| !is_cut_off);
        match &self.exit.ending {
            _ if let Some(Suspension::Pending(question)) = suspension => {
                (result.status, result.exit_code) = (Status::PendingApproval, PENDING);
                result.error =
                    Some(format!("The run has stopped before this call. {}", question.describe()));
                hints.push(match settings.journal {
                    Some(_) if self.can_resume => format!(
                        "Only the user can approve it, with `toolcell runs approve {run_id}`, which goes on \
                         from here. Running the script again would repeat its earlier writes."
                    ),
                    Some(_) => format!(
                        "This run cannot go on. Only the user can approve the call for a new script: \
                         while that runs, or beforehand with `toolcell runs approve {run_id} --for always`."
                    ),
                    None => "With the journal off, a pending run cannot go on.".into(),
                });
                result.approval = Some(question);
            }
            _ if let Some(Suspension::Failed(why)) = &suspension => {
                result.exit_code = FAILED;
                result.error = Some(format!("The run was stopped: {why}."));
            }
            Ending::Finished(completion) | Ending::Exited(completion) => {
                exception = completion.exception.as_ref();
                self.complete(completion, &mut result);
            }
            Ending::Stopped(Stop::Limit(limit)) => result.limit = Some(*limit),
            Ending::Crashed { exit_code, cause } => {
                result.exit_code = *exit_code;
                result.error = Some(format!("The interpreter crashed: {cause}"));
            }
            Ending::Lost(cause) => {
                result.exit_code = FAILED;
                result.error = Some(format!(
                    "The run was lost: {cause}. It may have had effects, and was not run again."
                ));
            }
            _ => {
                (result.status, result.exit_code) = (Status::Interrupted, INTERRUPTED);
                result.error = Some("The script was interrupted.".into());
            }
        }
        if let Some(limit) = result.limit {
            (result.status, result.exit_code) = match limit {
                Limit::Time | Limit::Cpu => (Status::Timeout, TIMED_OUT),
                _ => (Status::Error, KILLED),
            };
            let stopped =
                format!("The script was stopped at its {}.", grant.limits.describe(limit));
            let traceback = result.error.take().filter(|_| !self.was_streamed);
            result.error = Some(traceback.unwrap_or_default() + &stopped);
            result.error_is_on_stderr = false;
            hints.push(hints::for_limit(limit));
        }
        if let Some(why) = self.failed_save.take() {
            if result.status == Status::Success {
                (result.status, result.exit_code) = (Status::Error, FAILED);
            }
            // A traceback that has been streamed is not shown again.
            let earlier =
                result.error.take().filter(|_| !(result.error_is_on_stderr && self.was_streamed));
            let earlier =
                earlier.map(|error| format!("{}\n", error.trim_end())).unwrap_or_default();
            result.error = Some(format!("{earlier}The run failed, since {why}."));
            result.error_is_on_stderr = false;
        }
        let called_tools = self.counts.made > 0;
        let side_effects = self.side_effects(result.status, grant, &settings.secrets);
        let can_go_on = result.status == Status::PendingApproval && self.can_resume;
        if !side_effects.is_empty() && result.status != Status::Success && !can_go_on {
            hints.insert(0, hints::DO_NOT_REPEAT.into());
        }
        hints.extend(exception.and_then(|it| hints::for_exception(it, &catalog, called_tools)));

        if let (Some(overflow), Some(whole)) = (&settings.overflow, self.stdout.whole.take())
            && self.stdout.kept.omitted_bytes > 0
            && catalog.admit(READ_OUTPUT).is_ok()
        {
            overflow.keep(run_id, whole);
            hints.push(format!(
                "A script can get what was cut: host_tools.read_output({run_id:?})[\"content\"]."
            ));
        }

        let mut warnings = self.warnings(exception);
        let preview = self.preview(result.status, grant.limits.max_output_bytes, &mut warnings);

        // All of these can quote the script, so they are treated as its output is.
        let show = |text: String, max_bytes| {
            (!text.is_empty())
                .then(|| Capture::whole(&text, max_bytes, &settings.secrets).kept.text)
        };
        let warnings = [side_effects, warnings].map(|lines| show(lines.join("\n"), MAX_NOTE_BYTES));
        let kept = &self.stdout.kept;
        RunResult {
            error: show(result.error.take().unwrap_or_default(), MAX_STDERR_BYTES + 200),
            warning: warnings
                .into_iter()
                .flatten()
                .reduce(|first, rest| format!("{first}\n{rest}")),
            hint: show(hints.join("\n"), MAX_NOTE_BYTES),
            tool_calls_made: self.counts.made,
            writes_made: self.counts.writes_started,
            stdout_truncated: kept.omitted_bytes > 0,
            stdout_bytes_captured: kept.total_bytes - kept.omitted_bytes,
            stdout_bytes_total: kept.total_bytes,
            stdout_bytes_omitted: kept.omitted_bytes,
            receipt: Receipt {
                calls_failed: self.counts.failed,
                calls_refused: self.counts.refused,
                tool_bytes: self.counts.result_bytes,
                cpu_seconds: self.exit.usage.cpu_time.as_micros() as f64 / 1e6,
                peak_memory_bytes: self.exit.usage.peak_memory_bytes,
                secrets_masked: self.stdout.secrets_masked + self.stderr.secrets_masked,
                enforcement: (self.mechanisms.iter())
                    .map(|(limit, it)| (*limit, it.enforcement))
                    .collect(),
                files_changed: self.changed_files.len() as u64,
            },
            preview,
            direct_answers: self.direct_answers.unwrap_or_default(),
            output: self.stdout.kept.text,
            stderr: self.stderr.kept.text,
            ..result
        }
    }

    /// What a model must know before it writes its next script: the writes that are in doubt and,
    /// unless the script got to its end, all that it has done for good.
    fn side_effects(&self, status: Status, grant: &RunGrant, secrets: &Secrets) -> Vec<String> {
        let CallCounts { writes, writes_started, writes_finished, .. } = &self.counts;
        let mut lines = Vec::new();
        let ended_early = status != Status::Success;
        if ended_early && writes.made.count > 0 {
            let Listing { first, count } = &writes.made;
            lines.push(format!("Writes that were already made:{}", list(first, *count, secrets)));
        }
        if writes_started > writes_finished {
            let Listing { first, count } = writes.unknown();
            lines.push(format!(
                "{} calls with side effects failed or got no answer, and may or may not have taken effect{}",
                writes_started - writes_finished,
                if count == 0 { ".".into() } else { format!(":{}", list(&first, count, secrets)) }
            ));
        }
        let workspace_grant = &grant.workspace;
        let session_lives = self.is_in_session && matches!(self.exit.ending, Ending::Finished(_));
        let files_last =
            !workspace_grant.is_private() || workspace_grant.keeps_private_files || session_lives;
        if ended_early
            && files_last
            && !workspace_grant.is_dry_run
            && !self.changed_files.is_empty()
        {
            let paths = list(&self.changed_files, self.changed_files.len(), secrets);
            lines.push(format!("Paths that were already changed:{paths}"));
        }
        lines
    }

    fn preview(
        &mut self,
        status: Status,
        max_bytes: usize,
        warnings: &mut Vec<String>,
    ) -> Option<Preview> {
        let (mut diff, mut is_cut) = self.diff.take()?;
        if diff.len() > max_bytes {
            diff.truncate(
                diff[..diff.floor_char_boundary(max_bytes)].rfind('\n').map_or(0, |end| end + 1),
            );
            is_cut = true;
        }
        let skipped_writes = std::mem::take(&mut self.counts.skipped);
        let gaps = [
            (
                !skipped_writes.is_empty(),
                "the script got placeholders for the writes that were not made, and may act otherwise on their real results (if a tool only reads, declare it read_only, or trust its server)",
            ),
            (is_cut, "the diff was cut, and runs diff has all of it"),
            (status != Status::Success, "the run did not succeed"),
        ];
        let gaps = Vec::from_iter(gaps.iter().filter(|(applies, _)| *applies).map(|(_, gap)| *gap));
        if !gaps.is_empty() {
            warnings.insert(0, format!("The preview is incomplete: {}.", gaps.join("; ")));
        }
        Some(Preview { diff, skipped_writes, is_complete: gaps.is_empty() })
    }

    fn complete(&self, completion: &Completion, result: &mut RunResult) {
        result.exit_code = completion.exit_code;
        result.error_is_on_stderr = true;
        match &completion.exception {
            _ if completion.exit_code == 0 => result.status = Status::Success,
            Some(exception) => {
                result.limit = (exception.kind == "MemoryError").then_some(Limit::Memory);
                result.error = Some(exception.traceback.clone());
            }
            // A model is not shown stderr, which is where a script says why it gave up.
            None => {
                let text = &self.stderr.kept.text;
                let error = format!("Script exited with code {}\n{text}", completion.exit_code);
                result.error = Some(error.trim_end().to_owned());
            }
        }
    }

    fn warnings(&self, exception: Option<&Exception>) -> Vec<String> {
        let CallCounts { failed, refused, .. } = self.counts;
        let mut warnings = self.exit.warnings.clone();
        let in_traceback = exception.is_some_and(|it| it.kind.starts_with("Tool")).into();
        // A model that calls tools directly gets each failure and each result as its answer.
        let is_direct = self.direct_answers.is_some();
        if !is_direct
            && let Some(first) =
                self.counts.first_failure.as_ref().filter(|_| failed + refused > in_traceback)
        {
            warnings.push(format!(
                "{failed} tool calls failed and {refused} were refused, so the output may be \
                 incomplete. The first was {first}"
            ));
        }
        warnings.extend(self.counts.warnings.values().cloned());
        let refusals = self.refusals.iter().take(MAX_REFUSALS_LISTED);
        warnings.extend(refusals.map(|(path, refusal)| format!("Refused {path}: {refusal}.")));
        if self.refusals.len() > MAX_REFUSALS_LISTED {
            warnings.push("More paths were refused.".into());
        }
        // Whoever watches the stream has had all of it, byte for byte.
        if self.stdout.kept.omitted_bytes > 0 && !self.was_streamed && !is_direct {
            warnings.push(format!(
                "{} bytes were cut from the middle of the output. Print less, or a summary.",
                with_commas(self.stdout.kept.omitted_bytes)
            ));
        }
        if self.stdout.had_invalid_bytes && !self.was_streamed {
            warnings.push("The output had bytes that are not UTF-8; they show as \u{FFFD}.".into());
        }
        warnings
    }
}

/// A line for each of the first items that fit, and one that counts the rest of `total`.
fn list(items: &[String], total: usize, secrets: &Secrets) -> String {
    let mut text = String::new();
    let mut listed = 0;
    for item in items {
        // Masking comes first, because a secret that was cut in two would not be found.
        let masked = secrets.mask(item).0.replace('\n', "\\n");
        let line = format!("\n  {}", clip(&masked, MAX_LISTED_ITEM_BYTES));
        if text.len() + line.len() > MAX_LIST_BYTES {
            break;
        }
        text += &line;
        listed += 1;
    }
    if listed < total {
        text += &format!("\n  and {} more, {total} in all", total - listed);
    }
    text
}
