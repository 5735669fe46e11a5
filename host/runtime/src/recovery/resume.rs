//! Resumes a run that crashed, was stopped or waits for an approval.

use std::sync::Arc;

use toolcell_protocol::{Json, Language};

use crate::journal::{
    self, CallState, Durability, Entry, FileRole, Parent, Record, Recorder, ResumeState,
    cannot_resume, stored_file,
};
use crate::run::Executor;
use crate::types::{InputFiles, RunError, Script, Stdin};
use crate::util::tags::exact_json;

/// A finding says what the user has found out about a write whose outcome is unknown. A run with
/// such a write cannot be resumed without one, unless the write is idempotent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Finding {
    /// The write took effect, and the script gets this value as its result.
    Done(serde_json::Value),
    /// The write did not take effect, so the resumed run makes it again.
    NotDone,
}

impl Executor {
    /// Fails unless this host could resume the run.
    pub fn check_resumable(&self, record: &Record) -> Result<(), RunError> {
        record.check_resumable()?;
        // Only the settings that both the run and this host list are compared, since another
        // version may list others.
        for (name, then) in record.start.grants.iter() {
            if let Some(now) = self.settings.grants.get(name).filter(|now| *now != then) {
                let change = format!("{name} was {then} and is {now} now");
                return Err(cannot_resume(format!("its grants must be the same, and {change}")));
            }
        }
        let is_replayable = record.start.is_direct || self.backend.capabilities().is_replayable;
        if record.start.is_replayable != is_replayable {
            return Err(cannot_resume("its grants must be the same, and --terminal differs"));
        }
        Ok(())
    }

    /// Returns the script that resumes a run. The run stays claimed, so that nobody else can resume
    /// it, until that script has run or is dropped.
    pub async fn resumption(
        &self,
        id: &str,
        findings: Vec<(u64, Finding)>,
    ) -> Result<Script, RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let mut record = journal.load(&recorder.run_id).await?;
        self.check_resumable(&record)?;
        let entries = apply_findings(&mut record, findings)?;
        let noted = if entries.is_empty() { "" } else { "the findings are recorded, but " };
        recorder.save(entries, Durability::Synced).await?;
        if let Some(Parent { run_id, .. }) = &record.start.parent {
            return Err(cannot_resume(format!(
                "{noted}it goes on only as a part of run {run_id}; resume that"
            )));
        }
        self.script_to_resume(recorder, record).await
    }

    /// Returns the script that resumes a run, which is claimed and has passed `check_resumable`.
    pub(super) async fn script_to_resume(
        &self,
        recorder: Arc<Recorder>,
        mut record: Record,
    ) -> Result<Script, RunError> {
        let journal = self.journal()?;
        let in_doubt = record.calls.iter().find(|call| call.is_unknown_write());
        if let Some(call) = in_doubt.filter(|_| record.held_result.is_none()) {
            let secrets = self.settings.secrets.with(&record.secrets);
            let unknown = record.calls.iter().filter(|call| call.is_unknown_write()).map(|call| {
                let arguments = exact_json(&secrets.mask_json(call.arguments.get(), 500));
                format!("\n  call {}: {} {arguments}", call.number, call.tool)
            });
            let problem = cannot_resume(format!(
                "the outcome of a write is unknown, so it may or may not have taken effect:{}",
                String::from_iter(unknown),
            ));
            return Err(RunError::WriteInDoubt { problem: problem.to_string(), call: call.number });
        }
        let (replay_log, input) = journal.replay(&recorder.run_id).await?;
        let changes = journal.changes(&recorder.run_id).await?;
        let children = self.children_to_resume(&record).await?;
        let start = &record.start;
        let mut files = InputFiles::default();
        for name in &start.files {
            let stored = stored_file(journal, &recorder.run_id, FileRole::Input, name).await?;
            files.insert(
                name,
                stored.ok_or_else(|| cannot_resume(format!("{name} was not stored")))?,
            );
        }
        let script = Script {
            files,
            inputs: start.inputs.clone(),
            id: recorder.run_id.to_string(),
            name: start.name.clone(),
            args: start.args.clone(),
            stdin: if start.has_input { Stdin::Gone } else { Stdin::Whole(Vec::new()) },
            restrictions: start.request.clone(),
            bounds: start.bounds.clone(),
            conversation: start.conversation.clone(),
            is_direct: start.is_direct,
            is_relay: start.is_relay,
            is_compiled: start.request.lang == Some(Language::Wasm),
            ..Script::new(std::mem::take(&mut record.script))
        };
        Ok(Script {
            resume_state: Some(Box::new(ResumeState {
                recorder,
                record,
                changes,
                replay_log,
                input,
                children,
            })),
            ..script
        })
    }
}

/// Updates the calls that were in doubt as the findings say, and returns the entries that record
/// that.
fn apply_findings(
    record: &mut Record,
    findings: Vec<(u64, Finding)>,
) -> Result<Vec<Entry>, RunError> {
    let apply_one = |(number, finding): (u64, Finding)| {
        let call = record
            .calls
            .iter_mut()
            .find(|call| call.number == number as i64 && call.state == CallState::Started);
        let call = call.ok_or_else(|| {
            RunError::Invalid(format!("the outcome of call {number} is not in doubt"))
        })?;
        if let Finding::Done(result) = finding {
            let result: Json = serde_json::value::to_raw_value(&result).expect("a value is JSON");
            call.state = CallState::Succeeded;
            call.outcome = Some(Ok(result));
            call.ended_at = Some(journal::now());
        } else {
            call.state = CallState::Waiting;
        }
        Ok(Entry::Call(Box::new(call.clone())))
    };
    findings.into_iter().map(apply_one).collect()
}
