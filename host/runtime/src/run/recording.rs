//! Records one run in the journal, from its start or resumption to its result.

use std::sync::Arc;

use toolcell_core::{Backend, ReplayLog, ReplayPhase};

use crate::approval::Question;
use crate::changes::{EarlierFiles, RunFiles};
use crate::gate::{CallCounts, ModelCall};
use crate::journal::{
    self, CHANGED_NOTHING, Durability, Entry, FileRole, Parent, Recorder, ResumeState, Start,
    WAS_GRADED, file_key,
};
use crate::run::Settings;
use crate::run::held_changes::pending_result;
use crate::run::rewind::rewind;
use crate::types::{RunError, RunGrant, RunResult, Script, Status, Stdin};

/// What the journal is told of one run. It has no recorder if the journal is off.
#[derive(Default)]
pub struct RunRecording {
    pub recorder: Option<Arc<Recorder>>,
    pub replay_log: Arc<ReplayLog>,
    pub files: Arc<RunFiles>,
    /// The call of another run that has started this one.
    pub parent: Option<Arc<ModelCall>>,
    /// The open question about the run's changes to files, once its script has ended.
    pub held_question: Option<Question>,
    /// Whether the script and its commands can change nothing but the sandbox's files.
    pub is_confined: bool,
    /// Whether the run is recorded, its workspace can be put back, and it acts only where the
    /// journal sees it.
    is_resumable: bool,
    pub is_replayable: bool,
    /// Whether the client may ask another node about the run as soon as it has the result.
    pub is_read_elsewhere: bool,
    is_resumed: bool,
    has_run: bool,
    /// Whether the final state of the run's files has been recorded.
    is_concluded: bool,
    has_effects: bool,
    was_held: bool,
}

impl RunRecording {
    /// Records the start of a run. For a resumed run, it instead puts the workspace back as it was
    /// when the run began.
    pub async fn open(
        backend: &dyn Backend,
        settings: &Settings,
        grant: &RunGrant,
        script: &mut Script,
        resume_state: Option<&mut ResumeState>,
    ) -> Result<Self, RunError> {
        let capabilities = backend.capabilities();
        let workspace_grant = &grant.workspace;
        let is_confined = grant.is_confined();
        let parent = script.parent.as_ref().and_then(ModelCall::of);
        let file_settings = settings.for_files(parent.as_deref());
        let Some(journal) = &settings.journal else {
            let files =
                RunFiles::new(&script.id, file_settings, grant, None, EarlierFiles::default());
            return Ok(Self { is_confined, files, parent, ..Self::default() });
        };
        let no_undo = settings.why_no_undo(grant);
        let is_replayable = script.is_direct || capabilities.is_replayable;
        let needs_replay_log = is_replayable && !script.is_direct;
        let replay_log = |seed, recorded| match needs_replay_log {
            true => Arc::new(ReplayLog::new(seed, recorded)),
            false => Arc::default(),
        };

        if let Some(resume_state) = resume_state {
            let replay_log = replay_log(
                &resume_state.record.start.seed,
                std::mem::take(&mut resume_state.replay_log),
            );
            let logs = &file_settings.logs_of_ancestors;
            let earlier = rewind(resume_state, settings, logs, script.job.is_some()).await?;
            resume_state.recorder.follow(Some(replay_log.clone()));
            let recorder = Some(resume_state.recorder.clone());
            return Ok(Self {
                files: RunFiles::new(&script.id, file_settings, grant, recorder.clone(), earlier),
                parent,
                recorder,
                replay_log,
                is_confined,
                is_resumable: true,
                is_replayable,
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
            inputs: script.inputs.clone(),
            files: script.files.0.keys().cloned().collect(),
            is_direct: script.is_direct,
            is_relay: script.is_relay,
            session: script.session.clone(),
            backend: backend.name().into(),
            workspace: workspace_grant.folder.as_ref().map(|folder| folder.display().to_string()),
            artifacts: (settings.artifacts.iter().find_map(|target| target.folder.as_ref()))
                .map(|folder| folder.display().to_string()),
            is_dry_run: workspace_grant.is_dry_run,
            no_undo,
            is_replayable,
            seed: rand::random(),
            request: script.restrictions.clone(),
            bounds: script.bounds.clone(),
            conversation: script.conversation.clone(),
            parent: (script.parent.as_ref())
                .map(|call| Parent { run_id: call.run_id.clone(), call: call.number }),
            grants: settings.grants.clone(),
            options: settings.options.clone(),
        });
        let seed = start.seed;
        let recorder = Recorder::new(journal.clone(), &script.id, settings.secrets.clone());
        let mut entries =
            vec![Entry::Started { at: journal::now(), script: script.code.clone(), start }];
        // Nothing else would show whoever recovers the run that it may have had effects.
        let will_be_recovered =
            script.job.is_some() || script.conversation.is_some() || parent.is_some();
        let must_be_kept = why_final.is_some() && will_be_recovered;
        let why_final = why_final.or(script.grading.as_ref().map(|_| WAS_GRADED.into()));
        // A resumed run gets the host's tools and workspace, which were kept from this one.
        let isolation = "it had no tools and no workspace, so run it again";
        let why_final = why_final.or(script.is_isolated.then(|| isolation.into()));
        let is_resumable = why_final.is_none();
        // Only a resumed run reads these.
        entries.extend(script.files.0.iter().filter(|_| is_resumable).map(|(name, bytes)| {
            Entry::File { key: file_key(FileRole::Input, name), bytes: bytes.clone() }
        }));
        entries.extend(why_final.map(Entry::Final));
        if let Stdin::Whole(bytes) = &script.stdin
            && !bytes.is_empty()
        {
            entries.extend([Entry::Input(bytes.clone()), Entry::Input(Vec::new())]);
        }
        let saved = recorder
            .save(entries, if must_be_kept { Durability::Synced } else { Durability::Soon });
        if must_be_kept {
            saved.await?;
        }
        let replay_log = replay_log(&seed, Vec::new());
        let recorder = Arc::new(recorder);
        recorder.follow(Some(replay_log.clone()));
        let files = RunFiles::new(
            &script.id,
            file_settings,
            grant,
            Some(recorder.clone()),
            EarlierFiles::default(),
        );
        Ok(Self {
            recorder: Some(recorder),
            replay_log,
            files,
            parent,
            is_confined,
            is_resumable,
            is_replayable,
            ..Self::default()
        })
    }

    pub fn note(&self, entry: Entry) {
        if let Some(recorder) = &self.recorder {
            recorder.note(entry);
        }
    }

    /// Returns what kept a resumed run from getting as far as it had come before, if anything did.
    pub fn divergence(&self) -> Option<String> {
        match self.replay_log.phase() {
            ReplayPhase::Diverged(what) => Some(what),
            ReplayPhase::Playing => Some("the script ended sooner".into()),
            _ => None,
        }
    }

    /// Whether the run could be resumed after these calls. A run that cannot be replayed starts
    /// afresh, which would repeat any write that it has made.
    pub fn can_resume_after(&self, counts: &CallCounts) -> bool {
        let writes = counts.writes.made.count + counts.writes.unknown().count;
        self.is_resumable && (self.is_replayable || (writes == 0 && !counts.has_descendant_write))
    }

    /// Notes what [`close`](Self::close) needs to know of the run's calls. Call it when the script
    /// has ended.
    pub fn note_ending(&mut self, counts: &CallCounts) {
        self.has_run = true;
        self.has_effects = counts.has_effects;
        self.was_held = counts.suspension.is_some();
        if let Some(parent) = &self.parent {
            parent.add_lists_of_child(counts);
        }
    }

    /// Records the state in which the run has left its files, and returns any warnings.
    pub async fn record_files(&mut self, settings: &Settings, grant: &RunGrant) -> Vec<String> {
        let has_diverged = self.divergence().is_some() || (self.is_resumed && !self.has_run);
        if std::mem::replace(&mut self.is_concluded, true) || !self.files.needs_conclusion() {
            return Vec::new();
        }
        let workspace_grant = settings.artifacts.as_ref().unwrap_or(&grant.workspace).clone();
        let files = self.files.clone();
        let record = move || files.record(&workspace_grant, has_diverged);
        tokio::task::spawn_blocking(record).await.unwrap_or_default()
    }

    /// Records the run's result, and releases the run. This may add a warning to `result`, or turn
    /// it into the result of a pending run.
    pub async fn close(mut self, result: &mut RunResult, settings: &Settings, grant: &RunGrant) {
        for file in &result.files {
            if let Some(bytes) = file.content.clone() {
                self.note(Entry::File { key: file_key(FileRole::Output, &file.path), bytes });
            }
        }
        if let Some(question) = self.held_question.take() {
            self.note(Entry::HeldResult(Box::new(result.clone())));
            *result = pending_result(result, question, self.recorder.is_some());
        }
        if let Some(parent) = &self.parent {
            parent.add_result_of_child(result);
        }
        let Some(recorder) = self.recorder.clone() else { return };
        // A resumed run whose sandbox did not start can be resumed again.
        let never_ran = self.is_resumed && !self.has_run;
        self.record_files(settings, grant).await;
        let has_changes = self.files.has_changes() || self.files.has_proposal();
        // A child may have been stopped because its question waits for an answer under its root.
        let is_stopped_child =
            self.parent.is_some() && self.has_run && result.status == Status::Interrupted;
        let is_worth_keeping =
            self.has_effects || has_changes || self.was_held || self.is_resumed || is_stopped_child;
        let was_cut_short = self.was_held
            || never_ran
            || matches!(result.status, Status::Interrupted | Status::Timeout);
        if !(was_cut_short && is_worth_keeping) {
            recorder.follow(None);
            let why = if was_cut_short { CHANGED_NOTHING } else { "it has ended" };
            recorder.note(Entry::Final(why.into()));
        }
        recorder.note(Entry::Ended { at: journal::now(), result: Box::new(result.clone()) });
        let durability = match is_worth_keeping {
            // The only copy of what the run has replaced must survive a power cut.
            true if self.files.has_unsynced_content() => Durability::Synced,
            true => Durability::Committed,
            false if self.is_read_elsewhere => Durability::Committed,
            false => Durability::Soon,
        };
        if let (Err(error), true) = (recorder.release(durability).await, is_worth_keeping) {
            let earlier = result.warning.take().map(|warning| warning + "\n").unwrap_or_default();
            result.warning =
                Some(format!("{earlier}The end of this run was not recorded: {error}."));
        }
    }
}
