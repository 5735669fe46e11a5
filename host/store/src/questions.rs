//! Answers to a run's questions, and the approvals that hold for every run.

use toolcell_runtime::{Answer, Question, word};

use crate::access::{Audit, Event, EventKind};
use crate::columns::{Json, VariantName};
use crate::database::{Database, Result};
use crate::sql::Error;

impl Database {
    /// Logs the answer that an open question is about to get. The call's arguments are left out,
    /// since they may be private, and its digest stands for them.
    pub fn log_answer(
        &self,
        audit: &Audit,
        run: i64,
        digest: &str,
        answer: Answer,
        by: &str,
    ) -> Result<()> {
        let sql = "SELECT question FROM questions WHERE run = ? AND digest = ? AND answer IS NULL";
        let open = self.first(sql, (run, digest), |row| Ok(row.get::<_, Json<Question>>(0)?.0))?;
        let Some(question) = open else { return Ok(()) };
        let action = if answer == Answer::Deny { "denial" } else { "approval" };
        let event = (Event::new(EventKind::Decision, action).by(by).on(&question.run_id))
            .outcome(&word(answer))
            .with("tool", &question.tool)
            .with("digest", digest);
        let recorded = futures::executor::block_on(audit.record(event));
        recorded
            .map(drop)
            .map_err(|error| Error::Refused(format!("the answer was not taken: {error}")))
    }

    pub fn answer(&self, run: i64, digest: &str, answer: Answer, by: &str) -> Result<bool> {
        self.write(true, || {
            let sql = "UPDATE questions SET answer = ?, answered_by = ?
                       WHERE run = ? AND digest = ? AND answer IS NULL";
            let was_open = self.run(sql, (VariantName(answer), by, run, digest))? > 0;
            if was_open && answer == Answer::Always {
                self.send("DELETE FROM approvals WHERE digest = ?", [digest])?;
                let sql = "INSERT INTO approvals
                           SELECT digest, answered_by, question FROM questions
                           WHERE run = ? AND digest = ?";
                self.send(sql, (run, digest))?;
            }
            Ok(was_open)
        })
    }

    pub fn answer_to(&self, run: i64, digest: &str) -> Result<Option<(Answer, String)>> {
        let sql = "SELECT answer, answered_by, 0 FROM questions
                   WHERE run = ?1 AND digest = ?2 AND answer IS NOT NULL
                   UNION ALL SELECT 'always', approved_by || ', for every run', 1 FROM approvals
                   WHERE digest = ?2
                   ORDER BY 3";
        self.first(sql, (run, digest), |row| Ok((row.get::<_, VariantName<_>>(0)?.0, row.get(1)?)))
    }

    pub fn approvals(&self) -> Result<Vec<(Question, String)>> {
        let sql = "SELECT question, approved_by FROM approvals ORDER BY rowid";
        self.all(sql, (), |row| Ok((row.get::<_, Json<_>>(0)?.0, row.get(1)?)))
    }

    pub fn revoke(&self, digest: &str) -> Result<bool> {
        self.write(true, || Ok(self.run("DELETE FROM approvals WHERE digest = ?", [digest])? > 0))
    }
}
