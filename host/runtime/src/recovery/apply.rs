//! Applies the changes that a run only proposed: a dry run's, and those held for approval.

use std::sync::Arc;

use serde::Serialize;

use crate::approval::Question;
use crate::journal::Recorder;
use crate::run::conclude_files::CHANGES_ARE_HELD;
use crate::run::proposals::{applied_result, close_proposal};
use crate::run::{Executor, hints};
use crate::types::{RunError, RunResult, Status};

/// This report says what applying a run's stored changes has done.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ApplyReport {
    /// The full id of the run that was applied.
    pub run_id: String,
    /// The paths that are now as the run's diff shows them.
    pub applied: Vec<String>,
    /// The names of the tools whose writes the dry run skipped, or whose call the run waited to
    /// make. Applying a run does not make those calls.
    pub not_called: Vec<String>,
}

impl Executor {
    /// Commits a run's stored changes, without running its script. With `is_preview`, it only
    /// checks that it could.
    pub async fn apply_or_preview(
        &self,
        id: &str,
        is_preview: bool,
    ) -> Result<ApplyReport, RunError> {
        let journal = self.journal()?;
        let recorder = Arc::new(Recorder::claim(journal, id, &self.settings.secrets).await?);
        let record = journal.load(&recorder.run_id).await?;
        let logs = self.logs_of_ancestors(&record).await?;
        let applied = self.commit_proposal(&recorder, &record, logs, is_preview).await?;
        let waiting_call = record.open_question().filter(|_| record.held_result.is_none());
        if !is_preview {
            // Applying the changes also ends a run that has an open question.
            let ended = waiting_call.zip(record.result.clone()).map(without_call);
            let result = record.held_result.clone().or(ended);
            let result = result.map(|result| applied_result(result, applied.len()));
            close_proposal(&recorder, &record, "its changes were applied", result).await?;
        }
        let secrets = self.settings.secrets.with(&record.secrets);
        let skipped = record
            .result
            .iter()
            .flat_map(|result| &result.preview)
            .flat_map(|preview| &preview.skipped_writes);
        Ok(ApplyReport {
            run_id: recorder.run_id.to_string(),
            applied: applied.iter().map(|path| secrets.mask(path).0).collect(),
            not_called: (skipped.map(|write| write.tool.clone()))
                .chain(waiting_call.map(|question| question.tool.clone()))
                .collect(),
        })
    }

    pub async fn apply(&self, id: &str) -> Result<ApplyReport, RunError> {
        self.apply_or_preview(id, false).await
    }
}

/// Makes the result of a pending run that ends before the call that it asked about.
fn without_call((question, pending): (&Question, RunResult)) -> RunResult {
    let error = format!(
        "The run's changes to files were applied, which ended it before its call of {}.",
        question.tool
    );
    // The rest of the warning lists the writes that the run has made, which must not be repeated.
    let lines = pending.warning.iter().flat_map(|warning| warning.lines());
    let still_true = Vec::from_iter(lines.filter(|line| !line.starts_with(CHANGES_ARE_HELD)));
    let warning = (!still_true.is_empty()).then(|| still_true.join("\n"));
    RunResult {
        status: Status::Error,
        exit_code: 1,
        error: Some(error),
        hint: warning.is_some().then(|| hints::DO_NOT_REPEAT.into()),
        warning,
        approval: None,
        ..pending
    }
}
