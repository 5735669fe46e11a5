//! Finding and loading runs.

use toolcell_runtime::journal::{CallRecord, FileChange, Parent, Record, Summary};

use crate::columns::{Json, VariantName};
use crate::database::{Database, Error, Result, no_such_run};
use crate::sql::Row;

const MIN_ID_CHARS: usize = 4;
pub const SUMMARY_COLUMNS: &str =
    "run_id, started_at, ended_at, status, host, backend, is_dry_run, undone, title,
    (SELECT count(*) FROM calls WHERE run = id AND number > 0),
    (SELECT count(*) FROM (
        SELECT path FROM files WHERE run = id
        UNION SELECT path FROM proposed_files WHERE run = id) AS paths),
    EXISTS (SELECT 1 FROM questions WHERE run = id AND answer IS NULL),
    EXISTS (SELECT 1 FROM proposed_files WHERE run = id),
    is_dry_run AND EXISTS (SELECT 1 FROM files WHERE run = id),
    (SELECT run_id FROM runs AS other WHERE other.id = runs.parent), parent_call";

impl Database {
    /// Returns the id of the run whose id is, starts with or ends with `id`. `last` is the newest
    /// that has no parent.
    pub fn find(&self, id: &str) -> Result<String> {
        let run_id = |row: &Row<'_>| row.get(0);
        let mut found = match id {
            "last" => self.all(
                "SELECT run_id FROM runs WHERE parent IS NULL ORDER BY id DESC LIMIT 1",
                (),
                run_id,
            )?,
            _ => self.all("SELECT run_id FROM runs WHERE run_id = ?", [id], run_id)?,
        };
        if found.is_empty() && id.len() >= MIN_ID_CHARS {
            let sql = "SELECT run_id FROM runs
                       WHERE ?1 IN (substr(run_id, 1, length(?1)),
                                    substr(run_id, length(run_id) - length(?1) + 1))
                       LIMIT 2";
            found = self.all(sql, [id], run_id)?;
        }
        if found.len() > 1 {
            return Err(Error::Refused(format!("several runs match {id}; give more of the id")));
        }
        found.pop().ok_or_else(no_such_run)
    }

    pub fn summary(&self, row: &Row<'_>) -> Result<Summary> {
        Ok(Summary {
            run_id: row.get(0)?,
            started_at: row.get(1)?,
            ended_at: row.get(2)?,
            status: row.get::<_, Option<VariantName<_>>>(3)?.map(|status| status.0),
            is_claimed: self.host().is_alive(row.get::<_, Option<String>>(4)?.as_deref()),
            backend: row.get(5)?,
            is_dry_run: row.get(6)?,
            undone: row.get::<_, VariantName<_>>(7)?.0,
            title: row.get(8)?,
            calls: row.get::<_, u32>(9)?.into(),
            files: row.get::<_, u32>(10)?.into(),
            has_question: row.get(11)?,
            has_proposal: row.get(12)?,
            is_applied: row.get(13)?,
            parent: Option::zip(row.get(14)?, row.get(15)?)
                .map(|(run_id, call)| Parent { run_id, call }),
        })
    }

    pub fn list(&self, limit: usize) -> Result<Vec<Summary>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let sql = format!("SELECT {SUMMARY_COLUMNS} FROM runs ORDER BY id DESC LIMIT ?");
        self.all(&sql, [limit], |row| self.summary(row))
    }

    pub fn load(&self, run: i64) -> Result<Record> {
        self.read(|| {
            let sql = format!("SELECT {SUMMARY_COLUMNS} FROM runs WHERE id = ?");
            let summary = self.first(&sql, [run], |row| self.summary(row))?;
            let sql = "SELECT script, start, result, held_result, why_final
                       FROM scripts JOIN runs ON id = run WHERE run = ?";
            let texts = self.first(sql, [run], |row| row.try_into())?;
            let summary = summary.ok_or_else(no_such_run)?;
            let (script, Json(start), result, held_result, why_final) =
                texts.ok_or_else(no_such_run)?;
            let sql = "SELECT question, answer, answered_by FROM questions
                       WHERE run = ? ORDER BY rowid";
            let questions = self.all(sql, [run], |row| {
                let answer = row.get::<_, Option<VariantName<_>>>(1)?.map(|answer| answer.0);
                Ok((row.get::<_, Json<_>>(0)?.0, answer.zip(row.get(2)?)))
            })?;
            let has_descendant_proposal =
                summary.is_dry_run && self.has_descendant_proposal(run)?;
            Ok(Record {
                summary,
                has_descendant_write: self.has_descendant_write(run)?,
                has_descendant_proposal,
                script,
                start,
                result: Option::map(result, |Json(result)| result),
                held_result: Option::map(held_result, |Json(result)| result),
                why_final,
                calls: self.all(
                    "SELECT * FROM calls WHERE run = ? ORDER BY abs(number)",
                    [run],
                    call,
                )?,
                questions,
                secrets: self.all(
                    "SELECT name, value FROM secrets WHERE run = ?",
                    [run],
                    |row| row.try_into(),
                )?,
            })
        })
    }

    /// Returns the changes that reached the workspace, sorted by path.
    pub fn changes(&self, run: i64) -> Result<Vec<FileChange>> {
        let sql = "SELECT path, before, after, conflict, is_mixed, is_restored, previous FROM files
                   WHERE run = ? ORDER BY path";
        self.all(sql, [run], file_change)
    }

    /// Returns the changes that were made only in a shadow of the workspace, sorted by path.
    pub fn proposed(&self, run: i64) -> Result<Vec<FileChange>> {
        let sql = "SELECT path, before, after, NULL, 0, 0, NULL FROM proposed_files
                   WHERE run = ? ORDER BY path";
        self.all(sql, [run], file_change)
    }

    pub fn last_in(&self, workspace: &str) -> Result<String> {
        let sql = "SELECT run_id FROM runs WHERE workspace = ? AND parent IS NULL
                   ORDER BY id DESC LIMIT 1";
        let none =
            || Error::Refused(format!("the journal has no run in the workspace {workspace}"));
        self.first(sql, [workspace], |row| row.get(0))?.ok_or_else(none)
    }

    pub fn replay(&self, run: i64) -> Result<(Vec<u8>, Vec<Vec<u8>>)> {
        let sql = "SELECT bytes FROM replay WHERE run = ? AND is_input = ? ORDER BY id";
        let chunks =
            |is_input: bool| self.all(sql, (run, is_input), |row| row.get::<_, Vec<u8>>(0));
        Ok((chunks(false)?.concat(), chunks(true)?))
    }

    pub fn content(&self, run: i64, hash: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM contents WHERE run = ? AND key_of(hash) = key_of(?)";
        self.first(sql, (run, hash), |row| row.get(0))
    }
}

fn file_change(row: &Row<'_>) -> Result<FileChange> {
    let (path, Json(before), after, conflict, is_mixed, is_restored, previous) = row.try_into()?;
    let [after, previous] = [after, previous].map(|state| Option::map(state, |Json(state)| state));
    Ok(FileChange { path, before, after, previous, conflict, is_mixed, is_restored })
}

fn call(row: &Row<'_>) -> Result<CallRecord> {
    let result = row.get::<_, Option<Json<_>>>("result")?.map(|result| Ok(result.0));
    let error = row.get::<_, Option<Json<_>>>("error")?.map(|error| Err(error.0));
    Ok(CallRecord {
        number: row.get("number")?,
        tool: row.get("tool")?,
        arguments: row.get::<_, Json<_>>("arguments")?.0,
        scope: row.get::<_, VariantName<_>>("reach")?.0,
        may_repeat: row.get("may_repeat")?,
        asks_model: row.get("asks_model")?,
        state: row.get::<_, VariantName<_>>("state")?.0,
        outcome: result.or(error),
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
        approved_by: row.get("approved_by")?,
        digest: row.get("digest")?,
    })
}
