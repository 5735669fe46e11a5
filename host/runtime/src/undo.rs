//! Taking a run back: its files first, then its other writes, by their compensations.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use toolcell_core::{Control, FileError};
use toolcell_protocol::{Json, WriteOutcome};

use crate::account::Account;
use crate::gate::{Gate, Hold, idempotency_key};
use crate::journal::{CallRecord, Entry, Reach, Record, Recorder, Undone, Urgency};
use crate::resume::compare_with_now;
use crate::{Approver, Executor, Question, RunError, Script, Secrets, changes};

/// What an undo did, and what it could not do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UndoReport {
    pub run_id: String,
    /// Paths that are as they were before the run.
    pub restored: Vec<String>,
    /// The calls that were made, in order.
    pub compensated: Vec<String>,
    /// Each with the reason. Undoing again retries the compensations among them.
    pub not_undone: Vec<String>,
    /// A compensation that waits for approval, and holds up the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Question>,
}

impl UndoReport {
    fn masked(mut self, secrets: &Secrets) -> Self {
        for line in
            [&mut self.restored, &mut self.compensated, &mut self.not_undone].into_iter().flatten()
        {
            *line = secrets.mask(line).0;
        }
        self
    }
}

fn can_be_mended(error: &FileError) -> bool {
    use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error, FileError::Io(error) if matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied))
}

fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("nothing was undone: {why}"))
}

impl Executor {
    /// With `keeps_edits`, paths that were changed since are left alone instead of stopping it.
    pub async fn undo(
        &self,
        id: &str,
        keeps_edits: bool,
        approver: Option<Approver>,
    ) -> Result<UndoReport, RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let record = journal.load(&recorder.run_id).await?;
        let mut report =
            UndoReport { run_id: recorder.run_id.to_string(), ..UndoReport::default() };
        let secrets = self.settings.secrets.with(&record.secrets);
        match record.summary.undone {
            _ if record.start.is_dry_run => return Err(refusal("it was a dry run")),
            Undone::Wholly => return Err(refusal("the run has been undone already")),
            Undone::Partly => {}
            Undone::No => {
                // It stays a run that is not undone, or its old files would be out of reach.
                if !self.undo_files(&recorder, &record, keeps_edits, &mut report).await? {
                    report.not_undone.push("all the rest; mend that, and undo again".into());
                    return Ok(report.masked(&secrets));
                }
            }
        }
        let left_before = report.not_undone.len();
        // A question of the run itself is moot now.
        let moot = record.open_question().filter(|_| record.summary.undone == Undone::No);
        let entries = moot.map(|it| Entry::Settled(it.digest.clone())).into_iter();
        recorder
            .save(entries.chain([Entry::Undone(Undone::Partly)]).collect(), Urgency::Synced)
            .await?;

        self.compensate(&recorder, &record, &secrets, approver, &mut report).await;
        if report.not_undone.len() == left_before {
            recorder.note(Entry::Undone(Undone::Wholly));
        }
        recorder.release(Urgency::Committed).await?;
        Ok(report.masked(&secrets))
    }

    /// Returns false if another try could restore more.
    async fn undo_files(
        &self,
        recorder: &Arc<Recorder>,
        record: &Record,
        keeps_edits: bool,
        report: &mut UndoReport,
    ) -> Result<bool, RunError> {
        report
            .not_undone
            .extend(record.start.no_undo.iter().map(|why| format!("its changes to files: {why}")));
        let changed = recorder.journal.changes(&recorder.run_id).await?;
        let Some(folder) = record.start.workspace.clone().filter(|_| !changed.is_empty()) else {
            return Ok(true);
        };
        let recorder = recorder.clone();
        let restore = move || {
            let workspace = changes::open_folder(&folder).map_err(refusal)?;
            let comparison = compare_with_now(&recorder, &workspace, &changed).map_err(refusal)?;
            if let (Err(conflicts), false) = (comparison.check(), keeps_edits) {
                return Err(refusal(format!(
                    "{conflicts}\nUndo a later run first, or pass --keep-edits to undo the rest"
                )));
            }
            // What a crashed run left is about to go, and its diff should still show it.
            let kept = changes::Changes::new(recorder.clone(), &[]);
            for path in changed.iter().filter(|it| it.after.is_none()).map(|it| &it.path) {
                let entry = |image| Entry::After { path: path.clone(), image };
                let found = workspace.look(path).map_err(refusal)?;
                let is_restorable =
                    comparison.restorable.binary_search_by_key(&path, |(path, _)| path).is_ok();
                is_restorable
                    .then(|| kept.keep(found, entry, Urgency::Committed))
                    .transpose()
                    .map_err(refusal)?;
            }
            Ok((changes::restore(&workspace, &comparison.restorable, &recorder), comparison))
        };
        let (problems, comparison) =
            tokio::task::spawn_blocking(restore).await.map_err(refusal)??;
        let failed =
            std::collections::HashSet::<_>::from_iter(problems.iter().map(|(path, _)| path));
        report.restored.extend(
            comparison.restorable.into_iter().map(|it| it.0).filter(|it| !failed.contains(it)),
        );
        report
            .not_undone
            .extend(comparison.conflicts.iter().map(|(path, why)| format!("{path}: {why}")));
        report.not_undone.extend(problems.iter().map(|(path, why)| format!("{path}: {why}")));
        Ok(!problems.iter().any(|(_, error)| can_be_mended(error)))
    }

    async fn compensate(
        &self,
        recorder: &Arc<Recorder>,
        record: &Record,
        secrets: &Secrets,
        approver: Option<Approver>,
        report: &mut UndoReport,
    ) {
        let mut terms = self.settings.terms.clone();
        // A compensation is the user's declaration, and need not be granted to scripts.
        terms.tools = terms.tools.unrestricted();
        (terms.workspace.is_dry_run, terms.limits.max_tool_calls, terms.limits.max_writes) =
            (false, u64::MAX, u64::MAX);
        let mut script = Script { id: recorder.run_id.to_string(), approver, ..Script::new("") };
        let account = Account::of_undo(recorder.clone());

        let is_made = |call: &CallRecord| call.write_outcome() != WriteOutcome::NotMade;
        let writes = record
            .calls
            .iter()
            .filter(|it| it.number > 0 && it.reach == Reach::Write && is_made(it));
        let mut writes = Vec::from_iter(writes);
        writes.sort_by_key(|call| {
            std::cmp::Reverse((call.ended_at.unwrap_or(i64::MAX), call.number))
        });
        let describe = |tool: &str, arguments: &Json| {
            format!("{tool} {}", secrets.mask_json(arguments.get(), 300))
        };
        for call in writes {
            let earlier = record.calls.iter().find(|it| it.number == -call.number);
            if earlier.is_some_and(|earlier| earlier.write_outcome() == WriteOutcome::Made) {
                continue;
            }
            let control = Control::new(terms.limits.timeout);
            let gate =
                Gate::new(&mut script, &self.settings, &terms, &account, control.clone(), None);
            let made = async {
                if report.approval.is_some() {
                    return Err("a later write's compensation needs approval first".into());
                } else if earlier.is_some_and(|earlier| is_made(earlier) && !earlier.may_repeat) {
                    return Err("the outcome of its compensation is unknown".into());
                }
                let (tool, arguments) = compensation(&gate, call, &recorder.run_id).await?;
                let made = describe(&tool, &arguments);
                tokio::select! {
                    result = gate.clone().call_as(-call.number, tool, arguments) => match result {
                        Err(error) if error.outcome != Some(WriteOutcome::Made) => {
                            Err(format!("{made} failed: {}", error.message))
                        }
                        _ => Ok(made.clone()),
                    },
                    _ = control.stopped() => Err(match gate.tally().hold {
                        Some(Hold::Pending(question)) => {
                            report.approval = Some(question);
                            format!("{made} needs approval")
                        }
                        Some(Hold::Failed(why)) => why,
                        None => format!("{made} got no answer in time"),
                    }),
                }
            };
            match made.await {
                Ok(made) => report.compensated.push(format!("call {}: {made}", call.number)),
                Err(why) => report.not_undone.push(format!(
                    "call {}, {}: {why}",
                    call.number,
                    describe(&call.tool, &call.arguments)
                )),
            }
        }
    }
}

async fn compensation(
    gate: &Gate,
    call: &CallRecord,
    run_id: &str,
) -> Result<(String, Json), String> {
    if call.write_outcome() == WriteOutcome::Unknown {
        return Err("its outcome is unknown".into());
    }
    let catalog = gate.tools.with(&call.tool).await.map_err(|error| error.message)?;
    let tool = &catalog.admit(&call.tool).map_err(|_| "this host does not have that tool")?.tool;
    let declared = tool.effects.compensate.as_ref().ok_or("it declares no compensation")?;
    let parse =
        |json: &Json| serde_json::from_str::<Value>(json.get()).map_err(|it| it.to_string());
    let key = idempotency_key(run_id, call.number);
    // A write can have been made although its result was lost.
    let result = call.outcome.iter().flatten().next().map(parse).transpose()?;
    let arguments =
        declared.arguments(&parse(&call.arguments)?, &tool.input_schema, result.as_ref(), &key)?;
    Ok((
        declared.tool.clone(),
        serde_json::value::to_raw_value(&arguments).expect("a value is JSON"),
    ))
}
