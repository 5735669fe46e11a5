//! Going on with a run that crashed, was stopped or waits for an approval.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures::executor::block_on;
use toolcell_core::Workspace;
use toolcell_core::workspace::{Observer, is_draft};
use toolcell_protocol::{Json, Language, WriteOutcome};

use crate::ResultInternals;
use crate::changes::{self, Changes};
use crate::journal::{
    self, CallRecord, CallState, Entry, FileChange, Image, Reach, Record, Recorder, Stdin, Undone,
    Urgency,
};
use crate::{Answer, Executor, RunError, RunResult, Script, Status};

pub(crate) const CHANGED_NOTHING: &str = "it changed nothing, so run it again";

/// What the user has found out about a write whose outcome is unknown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Finding {
    /// It took effect, and the script gets this as its result.
    Done(serde_json::Value),
    /// It did not, so it is made again.
    NotDone,
}

/// A claimed run, as far as it had come.
pub struct Past {
    pub recorder: Arc<Recorder>,
    pub record: Record,
    pub changes: Vec<FileChange>,
    pub tape: Vec<u8>,
    pub input: Vec<Vec<u8>>,
}

impl CallRecord {
    fn is_unknown_write(&self) -> bool {
        self.state == CallState::Started && self.reach == Reach::Write && !self.may_repeat
    }
}

impl Record {
    /// It was interrupted before it changed anything, or its script never started.
    pub fn left_no_trace(&self) -> bool {
        let never_started = |it: &RunResult| {
            !it.had_a_sandbox() && self.calls.is_empty() && self.summary.files == 0
        };
        let was_harmless = |it: &RunResult| {
            it.status == Status::Interrupted && self.why_final.as_deref() == Some(CHANGED_NOTHING)
        };
        self.result.as_ref().is_some_and(|it| never_started(it) || was_harmless(it))
    }

    /// Whether a host with the same grants could go on with it.
    pub fn check_resumable(&self) -> Result<(), RunError> {
        self.why_not_resumable().map(refusal).map_or(Ok(()), Err)
    }

    pub(crate) fn why_not_resumable(&self) -> Option<String> {
        let has_written = |call: &&CallRecord| {
            call.reach == Reach::Write && call.write_outcome() != WriteOutcome::NotMade
        };
        match (&self.why_final, self.calls.iter().find(has_written)) {
            _ if self.summary.undone != Undone::No => Some("it was undone".into()),
            (Some(why), _) => Some(why.clone()),
            (None, Some(call)) if !self.start.is_replayable => Some(format!(
                "it has made a write (call {}, {}), and only a run on wasi without a terminal can be \
                 replayed; starting afresh would repeat that write",
                call.number, call.tool
            )),
            _ => None,
        }
    }
}

fn refusal(why: impl std::fmt::Display) -> RunError {
    RunError::Unsafe(format!("the run cannot be resumed: {why}"))
}

impl Executor {
    /// Whether this host could go on with the run.
    pub fn check_resumable(&self, record: &Record) -> Result<(), RunError> {
        record.check_resumable()?;
        let (then, now) = (&record.start.grants, &self.settings.grants);
        let Some(name) = then.keys().find(|name| then.get(*name) != now.get(*name)) else {
            return Ok(());
        };
        let [then, now] = [then, now].map(|it| it.get(name).map_or("nothing", String::as_str));
        Err(refusal(format!("its grants must be the same, and {name} was {then} and is {now} now")))
    }

    /// The script that goes on with a run. Nobody else can until it has run or is dropped.
    pub async fn resumption(
        &self,
        id: &str,
        findings: Vec<(u64, Finding)>,
    ) -> Result<Script, RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let mut record = journal.load(&recorder.run_id).await?;
        self.check_resumable(&record)?;
        let settled = settle(&mut record, findings)?;
        recorder.save(settled, Urgency::Synced).await?;
        if let Some(call) = record.calls.iter().find(|call| call.is_unknown_write()) {
            let secrets = self.settings.secrets.with(&record.secrets);
            let unknown = record.calls.iter().filter(|call| call.is_unknown_write()).map(|call| {
                let arguments = secrets.mask_json(call.arguments.get(), 500);
                format!("\n  call {}: {} {arguments}", call.number, call.tool)
            });
            return Err(refusal(format!(
                "the outcome of a write is unknown, so it may or may not have taken effect:{}\nFind out, \
                 then pass --done {1} (or --done {1}=RESULT, in JSON) or --not-done {1}",
                String::from_iter(unknown),
                call.number
            )));
        }
        let (tape, input) = journal.replay(&recorder.run_id).await?;
        let changes = journal.changes(&recorder.run_id).await?;
        let start = &record.start;
        let script = Script {
            id: recorder.run_id.to_string(),
            name: start.name.clone(),
            args: start.args.clone(),
            stdin: if start.has_input { Stdin::Gone } else { Stdin::Whole(Vec::new()) },
            restrictions: start.request.clone(),
            is_relay: start.is_relay,
            is_compiled: start.request.lang == Some(Language::Wasm),
            ..Script::new(std::mem::take(&mut record.script))
        };
        Ok(Script {
            past: Some(Box::new(Past { recorder, record, changes, tape, input })),
            ..script
        })
    }
}

fn settle(record: &mut Record, findings: Vec<(u64, Finding)>) -> Result<Vec<Entry>, RunError> {
    let settle_one = |(number, finding): (u64, Finding)| {
        let call = record
            .calls
            .iter_mut()
            .find(|it| it.number == number as i64 && it.state == CallState::Started);
        let call = call.ok_or_else(|| {
            RunError::Invalid(format!("the outcome of call {number} is not in doubt"))
        })?;
        if let Finding::Done(result) = finding {
            let result: Json = serde_json::value::to_raw_value(&result).expect("a value is JSON");
            (call.state, call.outcome, call.ended_at) =
                (CallState::Succeeded, Some(Ok(result)), Some(journal::now()));
        } else {
            call.state = CallState::Waiting;
        }
        Ok(Entry::Call(Box::new(call.clone())))
    };
    findings.into_iter().map(settle_one).collect()
}

impl Past {
    /// A run with no tape starts afresh, having made no write.
    pub fn take_calls(&mut self, is_replay: bool) -> HashMap<i64, CallRecord> {
        let calls = std::mem::take(&mut self.record.calls).into_iter();
        calls.filter(|_| is_replay).map(|call| (call.number, call)).collect()
    }

    /// The answers that still hold, and those used by calls that will be made again, by digest.
    pub fn approvals(&self) -> Vec<(String, (Answer, String))> {
        let again = |call: &&CallRecord| !self.record.start.is_replayable || call.outcome.is_none();
        let approval = |call: &CallRecord| {
            Some((call.digest.clone()?, (Answer::Once, call.approved_by.clone()?)))
        };
        let questions = self.record.questions.iter();
        let answered = questions
            .filter_map(|(question, given)| Some((question.digest.clone(), given.clone()?)));
        self.record.calls.iter().filter(again).filter_map(approval).chain(answered).collect()
    }

    /// Puts the workspace back as the run found it. Returns the paths as it had left them.
    pub async fn rewind(
        recorder: &Arc<Recorder>,
        record: &Record,
        changed: Vec<FileChange>,
        kept: Option<Arc<Changes>>,
    ) -> Result<Vec<(String, Image)>, RunError> {
        let reopened = vec![Entry::Reopened { keeps_calls: record.start.is_replayable }];
        let folder = record
            .start
            .workspace
            .clone()
            .filter(|_| !record.start.is_dry_run && !changed.is_empty());
        let (Some(folder), Some(kept)) = (folder, kept) else {
            return Ok(recorder.save(reopened, Urgency::Committed).await.map(|()| Vec::new())?);
        };
        let recorder = recorder.clone();
        let rewind = move || {
            let workspace = changes::open_folder(&folder)?;
            let comparison = compare_with_now(&recorder, &workspace, &changed)?;
            comparison.check().map_err(io::Error::other)?;
            let mut left = Vec::new();
            for (path, _) in &comparison.restorable {
                let entry = |image| Entry::After { path: path.clone(), image };
                let found = workspace.look(path).map_err(io::Error::other)?;
                left.push((path.clone(), kept.keep(found, entry, Urgency::Committed)?));
            }
            kept.begin()?;
            let saved = block_on(recorder.save(reopened, Urgency::Committed));
            let problems =
                saved.map(|()| changes::restore(&workspace, &comparison.restorable, &recorder));
            let problem = problems.map_err(io::Error::other).map(|it| it.into_iter().next());
            if matches!(problem, Ok(Some(_))) {
                changes::restore(&workspace, &left, &recorder);
            }
            kept.end();
            problem?.map_or(Ok(left), |(path, why)| {
                Err(io::Error::other(format!("{path} cannot be put back: {why}")))
            })
        };
        tokio::task::spawn_blocking(rewind).await.map_err(refusal)?.map_err(refusal)
    }
}

/// Also removes the half-written files of a host that was killed. It blocks.
pub(crate) fn compare_with_now(
    run: &Recorder,
    workspace: &Workspace,
    changed: &[FileChange],
) -> io::Result<changes::Comparison> {
    let pulse = run.journal.pulse_file(&run.run_id).metadata().and_then(|it| it.modified()).ok();
    let unfinished = changed.iter().filter(|change| change.after.is_none());
    let folders =
        unfinished.map(|change| change.path.rsplit_once('/').map_or(".", |(folder, _)| folder));
    for folder in std::collections::BTreeSet::from_iter(folders) {
        for entry in workspace.read_folder(folder).unwrap_or_default() {
            if is_draft(&entry.name) && Some(entry.metadata.changed) <= pulse {
                workspace.remove_file(&format!("{folder}/{}", entry.name)).ok();
            }
        }
    }
    changes::compare(workspace, changed, pulse)
}
