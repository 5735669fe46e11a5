//! Turns what is known about a finished run into its result, with its error and hints.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_core::workspace::Refusal;
use toolcell_core::{Ending, Exit, Limit, Mechanism, Stop};
use toolcell_protocol::{Completion, Exception};

use crate::approval::Question;
use crate::gate::{CallCounts, Suspension};
use crate::run::grading::Grade;
use crate::run::{Settings, hints, last_value};
use crate::tools::{Catalog, READ_OUTPUT};
use crate::types::{DirectAnswer, Image, OutputFile, Receipt, RunGrant, RunResult, Status};
use crate::util::Secrets;
use crate::util::exit_codes::{FAILED, INTERRUPTED, KILLED, PENDING, TIMED_OUT};
use crate::util::output::{Capture, Captured, MAX_STDERR_BYTES};

const MAX_NOTE_BYTES: usize = 4000;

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
    /// The diff of a dry run, and whether it was cut short.
    pub diff: Option<(String, bool)>,
    /// Why changes to files were not kept, although the script saw no error.
    pub failed_save: Option<String>,
    /// Whether the run could go on later, if it has stopped for an approval.
    pub can_resume: bool,
    /// Whether the run has a session, whose private folder lasts if its sandbox lives.
    pub is_in_session: bool,
    /// For a run of direct calls, the answer to each call that has one.
    pub direct_answers: Option<Vec<Option<DirectAnswer>>>,
    pub files: Vec<OutputFile>,
    pub images: Vec<Image>,
    pub grade: Option<Grade>,
    /// The paths in the diff of a dry run.
    pub previewed_paths: Vec<String>,
}

impl Report {
    /// Makes the report of a run in which no script ran.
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
            files: Vec::new(),
            images: Vec::new(),
            grade: None,
            previewed_paths: Vec::new(),
        }
    }

    /// Works out the run's status and error, and then adds its hints, warnings, output and counts.
    pub fn into_result(mut self, run_id: &str, settings: &Settings, grant: &RunGrant) -> RunResult {
        let catalog = grant.tools.now();
        let secrets = &settings.secrets;
        let mut result = RunResult::default();
        let mut hints = self.exit.hints.clone();
        let mut advice = self.exit.advice.clone();

        let mut exception = None;
        match self.take_suspension() {
            Some(Suspension::Pending(question)) => {
                apply_pending(question, &mut result);
                hints.push(self.approval_hint(run_id, settings));
            }
            Some(Suspension::Failed(why)) => {
                result.exit_code = FAILED;
                result.error = Some(format!("The run was stopped: {why}."));
            }
            None => exception = self.apply_ending(&mut result).cloned(),
        }
        if let Some(limit) = result.limit {
            self.apply_limit(limit, grant, &mut result);
            let hint = hints::for_limit(limit, self.counts.made > 0);
            hints.push(hint.for_model);
            advice.extend(hint.for_operator);
        }
        self.apply_failed_save(&mut result);
        if let Some(grade) = self.grade.take() {
            grade.apply(&mut result);
        }
        if let Ending::Finished(Completion { value: Some(value), .. }) = &self.exit.ending {
            last_value::add_to(&mut result, value, grant.limits.max_output_bytes, secrets);
        }

        let side_effects = self.side_effects(result.status, grant, secrets);
        let will_resume = result.status == Status::PendingApproval && self.can_resume;
        if !side_effects.is_empty() && result.status != Status::Success && !will_resume {
            hints.insert(0, hints::DO_NOT_REPEAT.into());
        }
        if let Some(exception) = &exception {
            let called_tools = self.counts.made > 0;
            // Only a host that keeps cut output for later scripts has sessions to offer.
            let may_have_forgotten =
                settings.overflow.is_some() && !self.is_in_session && result.verdict.is_none();
            hints.extend(hints::for_exception(
                exception,
                &catalog,
                called_tools,
                may_have_forgotten,
            ));
        }
        hints.extend(self.keep_cut_output(run_id, settings, &catalog));

        let mut warnings = self.warnings(exception.as_ref());
        result.preview = self.preview(result.status, grant.limits.max_output_bytes, &mut warnings);

        let error = result.error.take().unwrap_or_default();
        result.error = mask_and_cut(&error, MAX_STDERR_BYTES + 200, secrets);
        result.hint = mask_and_cut(&hints.join("\n"), MAX_NOTE_BYTES, secrets);
        result.advice = mask_and_cut(&advice.join("\n"), MAX_NOTE_BYTES, secrets);
        for file in &mut self.files {
            file.path = secrets.mask(&file.path).0;
        }
        result.warning = [side_effects, warnings]
            .into_iter()
            .filter_map(|lines| mask_and_cut(&lines.join("\n"), MAX_NOTE_BYTES, secrets))
            .reduce(|first, rest| format!("{first}\n{rest}"));
        self.add_output_and_counts(result)
    }

    /// Returns why the gate suspended the run, unless a limit or an interrupt ended it. That wins
    /// over the script's own ending, so that giving up a suspended call cannot make a run succeed.
    fn take_suspension(&mut self) -> Option<Suspension> {
        let is_cut_off =
            matches!(self.exit.ending, Ending::Stopped(Stop::Limit(_) | Stop::Interrupted));
        self.counts.suspension.take().filter(|_| !is_cut_off)
    }

    /// Returns the hint that says how a pending call can be approved.
    fn approval_hint(&self, run_id: &str, settings: &Settings) -> String {
        match settings.journal {
            Some(_) if self.can_resume => format!(
                "Only the user can approve it, with `toolcell runs approve {run_id}`, which goes \
                 on from here. Running the script again would repeat its earlier writes."
            ),
            Some(_) => format!(
                "This run cannot go on. Only the user can approve the call for a new script: while \
                 that runs, or beforehand with `toolcell runs approve {run_id} --for always`."
            ),
            None => "With the journal off, a pending run cannot go on.".into(),
        }
    }

    /// Fills in the result from how the sandbox ended. Returns the script's exception, if any.
    fn apply_ending(&self, result: &mut RunResult) -> Option<&Exception> {
        match &self.exit.ending {
            Ending::Finished(completion) | Ending::Exited(completion) => {
                self.apply_completion(completion, result);
                return completion.exception.as_ref();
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
                result.status = Status::Interrupted;
                result.exit_code = INTERRUPTED;
                result.error = Some("The script was interrupted.".into());
            }
        }
        None
    }

    /// Sets the status, exit code and error of a run that has reached a limit.
    fn apply_limit(&self, limit: Limit, grant: &RunGrant, result: &mut RunResult) {
        (result.status, result.exit_code) = match limit {
            Limit::Time | Limit::Cpu => (Status::Timeout, TIMED_OUT),
            _ => (Status::Error, KILLED),
        };
        let stopped = format!("The script was stopped at its {}.", grant.limits.describe(limit));
        let traceback = result.error.take().filter(|_| !self.was_streamed);
        result.error = Some(traceback.unwrap_or_default() + &stopped);
        result.error_is_on_stderr = false;
    }

    /// Fails the run if its changes to files could not be kept.
    fn apply_failed_save(&self, result: &mut RunResult) {
        let Some(why) = &self.failed_save else { return };
        if result.status == Status::Success {
            result.status = Status::Error;
            result.exit_code = FAILED;
        }
        // A traceback that has been streamed is not shown again.
        let was_shown = result.error_is_on_stderr && self.was_streamed;
        let earlier = result.error.take().filter(|_| !was_shown);
        let earlier = earlier.map(|error| format!("{}\n", error.trim_end())).unwrap_or_default();
        result.error = Some(format!("{earlier}The run failed, since {why}."));
        result.error_is_on_stderr = false;
    }

    /// Keeps the whole of a stdout that was cut, if a later script could read it. Returns the hint
    /// that says how.
    fn keep_cut_output(
        &mut self,
        run_id: &str,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Option<String> {
        let whole = self.stdout.whole.take()?;
        let overflow = settings.overflow.as_ref()?;
        if self.stdout.kept.omitted_bytes == 0 || catalog.admit(READ_OUTPUT).is_err() {
            return None;
        }
        overflow.keep(run_id, whole);
        Some(format!(
            "A script can get what was cut: host_tools.read_output({run_id:?})[\"content\"]."
        ))
    }

    fn add_output_and_counts(self, result: RunResult) -> RunResult {
        let kept = &self.stdout.kept;
        RunResult {
            tool_calls_made: self.counts.made,
            writes_made: self.counts.writes_started,
            child_effects: self.counts.child_effects,
            stdout_truncated: kept.omitted_bytes > 0,
            stdout_bytes_captured: kept.total_bytes - kept.omitted_bytes,
            stdout_bytes_total: kept.total_bytes,
            stdout_bytes_omitted: kept.omitted_bytes,
            receipt: self.receipt(),
            direct_answers: self.direct_answers.unwrap_or_default(),
            files: self.files,
            images: self.images,
            output: self.stdout.kept.text,
            stderr: self.stderr.kept.text,
            ..result
        }
    }

    fn receipt(&self) -> Receipt {
        Receipt {
            calls_failed: self.counts.failed,
            calls_refused: self.counts.refused,
            tool_bytes: self.counts.result_bytes,
            cpu_seconds: self.exit.usage.cpu_time.as_micros() as f64 / 1e6,
            peak_memory_bytes: self.exit.usage.peak_memory_bytes,
            secrets_masked: self.stdout.secrets_masked + self.stderr.secrets_masked,
            enforcement: (self.mechanisms.iter())
                .map(|(limit, mechanism)| (*limit, mechanism.enforcement))
                .collect(),
            files_changed: self.changed_files.len() as u64,
        }
    }

    /// Fills in the result of a script that ended by itself.
    fn apply_completion(&self, completion: &Completion, result: &mut RunResult) {
        result.exit_code = completion.exit_code;
        result.error_is_on_stderr = true;
        match &completion.exception {
            _ if completion.exit_code == 0 => result.status = Status::Success,
            Some(exception) => {
                result.limit = (exception.kind == "MemoryError").then_some(Limit::Memory);
                result.error = Some(exception.traceback.clone());
            }
            // Stderr is where a script says why it gave up.
            None => {
                let text = &self.stderr.kept.text;
                let error = format!("Script exited with code {}\n{text}", completion.exit_code);
                result.error = Some(error.trim_end().to_owned());
            }
        }
    }
}

/// Fills in the result of a run that has stopped to wait for the approval of a call.
fn apply_pending(question: Question, result: &mut RunResult) {
    result.status = Status::PendingApproval;
    result.exit_code = PENDING;
    result.error = Some(format!("The run has stopped before this call. {}", question.describe()));
    result.approval = Some(question);
}

/// Treats an error, warning or hint as the script's output is treated, since it can quote the
/// script. Returns `None` for an empty text.
fn mask_and_cut(text: &str, max_bytes: usize, secrets: &Arc<Secrets>) -> Option<String> {
    (!text.is_empty()).then(|| Capture::whole(text, max_bytes, secrets).kept.text)
}
