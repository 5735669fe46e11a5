//! Answers to a run's questions, and the approvals that hold for every run.

use toolcell_runtime::{Answer, Question};

use crate::columns::{Json, VariantName};
use crate::database::{Database, Result};

impl Database {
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
