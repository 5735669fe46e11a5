//! One run's account in the journal, from its start or resumption to its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolcell_core::{Backend, Phase, Tape, Workspace};

use crate::changes::{self, Changes};
use crate::journal::{self, Entry, FileChange, Image, Recorder, Start, Stdin, Urgency};
use crate::report::Report;
use crate::resume::{CHANGED_NOTHING, Past};
use crate::{RunError, RunResult, Script, Settings, Status, Terms};

#[derive(Default)]
pub struct Account {
    pub recorder: Option<Arc<Recorder>>,
    pub tape: Arc<Tape>,
    pub changes: Option<Arc<Changes>>,
    /// The workspace as a resumed run had left it.
    left: Vec<(String, Image)>,
    /// A terminal's commands change nothing but the sandbox's files.
    pub is_confined: bool,
    is_resumed: bool,
    /// Its script ran, and its files are accounted for.
    is_concluded: bool,
    has_effects: bool,
    was_held: bool,
}

impl Account {
    /// A resumed run's workspace is put back as it was when the run began.
    pub async fn open(
        backend: &dyn Backend,
        settings: &Settings,
        terms: &Terms,
        script: &mut Script,
    ) -> Result<Self, RunError> {
        let (capabilities, grant) = (backend.capabilities(), &terms.workspace);
        let is_confined = terms.is_confined();
        let Some(journal) = &settings.journal else {
            return Ok(Self { is_confined, ..Self::default() });
        };
        let no_undo = settings.why_no_undo(terms);
        let keeps_changes = grant.writable && !grant.is_private() && no_undo.is_none();
        let is_replayable = capabilities.replays_with.is_some();
        let tape = |seed, recorded| match is_replayable {
            true => Arc::new(Tape::new(seed, recorded)),
            false => Arc::default(),
        };

        if let Some(Past { recorder, record, changes, tape: recorded, .. }) =
            script.past.as_deref_mut()
        {
            let tape = tape(&record.start.seed, std::mem::take(recorded));
            let kept = keeps_changes.then(|| Changes::new(recorder.clone(), changes));
            let left =
                Past::rewind(recorder, record, std::mem::take(changes), kept.clone()).await?;
            recorder.follow(Some(tape.clone()));
            let recorder = Some(recorder.clone());
            return Ok(Self {
                recorder,
                tape,
                changes: kept,
                left,
                is_confined,
                is_resumed: true,
                ..Self::default()
            });
        }

        let why_final = match &no_undo {
            Some(why) => Some(format!("its workspace cannot be put back as it was: {why}")),
            None if !is_confined => {
                Some("it could act outside its sandbox without the journal seeing it".into())
            }
            None => None,
        };
        let start = Box::new(Start {
            name: script.name.clone(),
            args: script.args.clone(),
            has_input: !matches!(&script.stdin, Stdin::Whole(bytes) if bytes.is_empty()),
            is_relay: script.is_relay,
            session: script.session.clone(),
            backend: backend.name().into(),
            workspace: grant.folder.as_ref().map(|it| it.display().to_string()),
            is_dry_run: grant.is_dry_run,
            no_undo,
            is_replayable,
            seed: rand::random(),
            request: script.restrictions.clone(),
            grants: settings.grants.clone(),
            options: settings.options.clone(),
        });
        let (seed, recorder) =
            (start.seed, Recorder::new(journal.clone(), &script.id, settings.secrets.clone()));
        let mut entries =
            vec![Entry::Started { at: journal::now(), script: script.code.clone(), start }];
        // Nothing else would show a resumed batch that this job may have had effects.
        let must_be_kept = why_final.is_some() && script.job.is_some();
        entries.extend(why_final.map(Entry::Final));
        if let Stdin::Whole(bytes) = &script.stdin
            && !bytes.is_empty()
        {
            entries.extend([Entry::Input(bytes.clone()), Entry::Input(Vec::new())]);
        }
        let saved =
            recorder.save(entries, if must_be_kept { Urgency::Synced } else { Urgency::Soon });
        if must_be_kept {
            saved.await?;
        }
        let (tape, recorder) = (tape(&seed, Vec::new()), Arc::new(recorder));
        recorder.follow(Some(tape.clone()));
        let changes = keeps_changes.then(|| Changes::new(recorder.clone(), &[]));
        Ok(Self { recorder: Some(recorder), tape, changes, is_confined, ..Self::default() })
    }

    pub fn of_undo(recorder: Arc<Recorder>) -> Self {
        Self { recorder: Some(recorder), ..Self::default() }
    }

    pub fn note(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.note(entry);
        }
    }

    /// What kept a resumed run from getting as far as it had come.
    pub fn divergence(&self) -> Option<String> {
        match self.tape.phase() {
            Phase::Diverged(what) => Some(what),
            Phase::Playing => Some("the script ended sooner".into()),
            _ => None,
        }
    }

    /// Call when the script has ended.
    pub async fn conclude(
        &mut self,
        report: &mut Report,
        workspace: Arc<Workspace>,
        max_diff_bytes: usize,
    ) {
        (self.has_effects, self.was_held) = (report.tally.has_effects, report.tally.hold.is_some());
        let is_dry_run = workspace.grant().is_dry_run;
        report.diff = is_dry_run.then(Default::default);
        let (changed, warnings) = self.settle_files(workspace).await;
        report.exit.warnings.extend(warnings);
        if let Some(recorder) = self.recorder.clone().filter(|_| is_dry_run) {
            let write = move || {
                let Recorder { journal, run_id, secrets, .. } = &*recorder;
                changes::diff(&**journal, run_id, &changed, secrets, max_diff_bytes).ok()
            };
            let written = tokio::task::spawn_blocking(write).await.ok().flatten();
            report.diff = written.or(Some((String::new(), true)));
        }
    }

    /// Records what the run left. A replay that did not get through leaves what it had found.
    async fn settle_files(&mut self, workspace: Arc<Workspace>) -> (Vec<FileChange>, Vec<String>) {
        self.is_concluded = true;
        let Some((kept, recorder)) = self.changes.clone().zip(self.recorder.clone()) else {
            return Default::default();
        };
        let grant = workspace.grant();
        let folder =
            grant.folder.as_ref().filter(|_| !grant.is_dry_run && self.divergence().is_some());
        let (folder, left) =
            (folder.map(|it| it.display().to_string()), std::mem::take(&mut self.left));
        let settle = move || {
            kept.close();
            let wanted =
                Vec::from_iter(BTreeMap::from_iter(kept.originals().into_iter().chain(left)));
            let own = folder.and_then(|folder| changes::open_folder(&folder).ok());
            let problems =
                own.map(|own| changes::restore(&own, &wanted, &recorder)).unwrap_or_default();
            let (changed, mut warnings) = kept.conclude(&workspace);
            warnings.extend(problems.first().map(|(path, why)| {
                format!("{path} could not be put back as it was before the replay: {why}.")
            }));
            (changed, warnings)
        };
        tokio::task::spawn_blocking(settle).await.unwrap_or_default()
    }

    /// It may add a warning.
    pub async fn close(mut self, result: &mut RunResult, terms: &Terms) {
        let Some(recorder) = self.recorder.clone() else { return };
        // A resumed run whose sandbox did not start can be resumed again.
        let never_ran = self.is_resumed && !self.is_concluded;
        if never_ran {
            self.settle_files(Arc::new(Workspace::new(terms.workspace.clone(), 0))).await;
        }
        let has_changes = self.changes.as_ref().is_some_and(|changes| changes.has_any());
        let matters = self.has_effects || has_changes || self.was_held || self.is_resumed;
        let was_cut_short = self.was_held
            || never_ran
            || matches!(result.status, Status::Interrupted | Status::Timeout);
        if !(was_cut_short && matters) {
            recorder.follow(None);
            let why = if was_cut_short { CHANGED_NOTHING } else { "it has ended" };
            recorder.note(Entry::Final(why.into()));
        }
        recorder.note(Entry::Ended { at: journal::now(), result: Box::new(result.clone()) });
        let urgency = if matters { Urgency::Committed } else { Urgency::Soon };
        if let (Err(error), true) = (recorder.release(urgency).await, matters) {
            let earlier = result.warning.take().map(|it| it + "\n").unwrap_or_default();
            result.warning =
                Some(format!("{earlier}The end of this run was not recorded: {error}."));
        }
    }
}
