//! What a cell does with the runs in its journal. A run is named by its id, the start or end of its
//! id, or `last`.

use serde_json::Value;
use toolcell_runtime::history;

use crate::{Answer, ApplyReport, Cell, Error, Finding, Question, Script, UndoReport};

/// The name under which the journal records an answer that was given through the library.
pub const THE_PROGRAM: &str = "the host program";

impl Cell {
    /// Returns a run's script, calls and result with secrets masked, as `toolcell runs show --json`
    /// prints them. Here and in the methods below, `run` is the run's id, the start or end of its
    /// id, or `last`.
    pub async fn show(&self, run: &str) -> Result<Value, Error> {
        serde_json::to_value(self.executor.show(run, usize::MAX).await?).map_err(Error::invalid)
    }

    /// Returns what the run changed in its workspace, as a unified diff.
    pub async fn diff(&self, run: &str) -> Result<String, Error> {
        let journal = self.executor.journal()?.clone();
        let secrets = &self.executor.settings.secrets;
        Ok(history::diff(journal, run, secrets, usize::MAX).await?.text)
    }

    /// Records the answer to a pending question. After an approval, go on with
    /// [`resumption`](Self::resumption), or with [`undo`](Self::undo) if an undo asked the
    /// question.
    pub async fn answer(&self, question: &Question, answer: Answer) -> Result<(), Error> {
        self.executor.answer(&question.run_id, Some(&question.digest), answer, THE_PROGRAM).await?;
        Ok(())
    }

    /// Returns the script to pass to [`run`](Self::run) to go on with a run that is pending, was
    /// stopped or crashed. The script repeats no finished write. Each write whose outcome is
    /// unknown needs an entry in `findings`, under its call's number.
    pub async fn resumption(
        &self,
        run: &str,
        findings: impl IntoIterator<Item = (u64, Finding)>,
    ) -> Result<Script, Error> {
        Ok(self.executor.resumption(run, findings.into_iter().collect()).await?)
    }

    /// Restores the run's files, then calls the compensations of its writes in reverse order. If a
    /// file has been edited since, it refuses, or with `keeps_edits` leaves that file alone.
    pub async fn undo(&self, run: &str, keeps_edits: bool) -> Result<UndoReport, Error> {
        Ok(self.executor.undo(run, keeps_edits, None).await?)
    }

    /// Returns what [`undo`](Self::undo) would do now, with the diff of the files. It changes
    /// nothing.
    pub async fn preview_undo(&self, run: &str, keeps_edits: bool) -> Result<UndoReport, Error> {
        Ok(self.executor.preview_undo(run, keeps_edits).await?)
    }

    /// Makes the changes to files that a dry run has stored, without running its script again. It
    /// makes none if any of the files has changed since. The run can then be undone.
    pub async fn apply(&self, run: &str) -> Result<ApplyReport, Error> {
        Ok(self.executor.apply(run).await?)
    }
}
