//! What a cell does with the runs in its journal. Each is named by its id, the id's end, or `last`.

use serde_json::Value;
use toolcell_runtime::history;

use crate::{Answer, ApplyReport, Cell, Error, Finding, Question, Script, UndoReport};

/// Who the journal says gave an answer through the library.
pub const THE_PROGRAM: &str = "the host program";

impl Cell {
    /// What `toolcell runs show --json` prints: the script, its calls and its result, masked.
    pub async fn show(&self, run: &str) -> Result<Value, Error> {
        serde_json::to_value(self.executor.show(run, usize::MAX).await?).map_err(Error::invalid)
    }

    /// What the run changed in its workspace, as a unified diff.
    pub async fn diff(&self, run: &str) -> Result<String, Error> {
        let (journal, secrets) =
            (self.executor.journal()?.clone(), &self.executor.settings.secrets);
        Ok(history::diff(journal, run, secrets, usize::MAX).await?.text)
    }

    /// Records the answer to a pending question. After an approval, go on with
    /// [`resumption`](Self::resumption), or with [`undo`](Self::undo) if that asked.
    pub async fn answer(&self, question: &Question, answer: Answer) -> Result<(), Error> {
        self.executor.answer(&question.run_id, Some(&question.digest), answer, THE_PROGRAM).await?;
        Ok(())
    }

    /// The script to [`run`](Self::run) to go on with a run that is pending, was stopped or crashed.
    /// It repeats no finished write, and needs a finding, by the call's number, for each in doubt.
    pub async fn resumption(
        &self,
        run: &str,
        findings: impl IntoIterator<Item = (u64, Finding)>,
    ) -> Result<Script, Error> {
        Ok(self.executor.resumption(run, findings.into_iter().collect()).await?)
    }

    /// Restores the run's files, then calls its writes' compensations in reverse. If a file was
    /// edited since, it refuses, or with `keeps_edits` leaves that file alone.
    pub async fn undo(&self, run: &str, keeps_edits: bool) -> Result<UndoReport, Error> {
        Ok(self.executor.undo(run, keeps_edits, None).await?)
    }

    /// What [`undo`](Self::undo) would do now, with the diff of its files. It changes nothing.
    pub async fn preview_undo(&self, run: &str, keeps_edits: bool) -> Result<UndoReport, Error> {
        Ok(self.executor.preview_undo(run, keeps_edits).await?)
    }

    /// Makes the changes to files that a dry run has stored, without running its script again. It
    /// makes none if any of the files has changed since. The run can then be undone.
    pub async fn apply(&self, run: &str) -> Result<ApplyReport, Error> {
        Ok(self.executor.apply(run).await?)
    }
}
