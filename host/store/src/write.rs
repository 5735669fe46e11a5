//! Storing a run's entries.

use rusqlite::params;
use toolcell_runtime::journal::{
    Batch, CallRecord, CallScope, CallState, Entry, FileChange, PathState, Start, Time,
};
use toolcell_runtime::{RunResult, Secrets, Status};

use crate::Retention;
use crate::columns::{Json, VariantName};
use crate::database::{Database, Result};
use crate::short_runs::{self, Ending, Step};

const MAX_TITLE_CHARS: usize = 80;
const RUNS_BETWEEN_SWEEPS: i64 = 64;

impl Database {
    pub fn store(&self, batches: &[&Batch], syncs: bool, retention: Retention) -> Result<()> {
        self.write(syncs, || {
            let mut has_new_run = false;
            let mut is_sweep_due = false;
            for Step { batch, ending } in short_runs::steps(batches) {
                let Batch { run_id, entries, secrets, .. } = batch;
                let run = match &entries[0] {
                    Entry::Started { at, script, start } => {
                        let run = self.insert_run(run_id, *at, script, start, secrets, ending)?;
                        // A run that is final from its start can act where the journal cannot see.
                        if entries.iter().any(|entry| matches!(entry, Entry::Final(_))) {
                            self.note_effects(run)?;
                        }
                        has_new_run = true;
                        is_sweep_due |= run % RUNS_BETWEEN_SWEEPS == 0;
                        run
                    }
                    _ => self.row_of(run_id)?,
                };
                for entry in entries.iter().chain(ending.map_or(&[][..], |ending| ending.reads)) {
                    self.apply(run, entry)?;
                    for (name, value) in
                        unmasked_texts(entry).iter().flat_map(|text| secrets.found_in(text))
                    {
                        self.run(
                            "INSERT OR IGNORE INTO secrets VALUES (?, ?, ?)",
                            (run, name, value),
                        )?;
                    }
                }
            }
            if has_new_run { self.forget(retention, is_sweep_due) } else { Ok(()) }
        })
    }

    fn insert_run(
        &self,
        run_id: &str,
        at: Time,
        script: &str,
        start: &Start,
        secrets: &Secrets,
        ending: Option<Ending<'_>>,
    ) -> Result<i64> {
        let masked = secrets.mask(start.name.as_deref().unwrap_or(script)).0;
        let mut lines = masked.lines().map(str::trim).filter(|line| !line.is_empty());
        let says_little = |line: &str| {
            let is_import = line.starts_with("import ") || line.starts_with("from ");
            (is_import && !line.contains("; ")) || line.starts_with("#!")
        };
        let telling = lines.clone().find(|line| !says_little(line));
        let first_line = telling.or(lines.next()).unwrap_or_default();
        let title = String::from_iter(first_line.chars().take(MAX_TITLE_CHARS));
        let sql =
            "INSERT INTO runs (run_id, started_at, host, backend, workspace, is_dry_run, title,
                                     ended_at, status, why_final)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.run(
            sql,
            (
                run_id,
                at,
                ending.is_none().then_some(&self.host.name),
                &start.backend,
                &start.workspace,
                start.is_dry_run,
                title,
                ending.map(|ending| ending.at),
                ending.map(|ending| VariantName(ending.result.status)),
                ending.map(|ending| ending.why_final),
            ),
        )?;
        let run = self.last_row();
        if let Some(parent) = &start.parent {
            let sql = "UPDATE runs SET parent = ?, parent_call = ? WHERE id = ?";
            self.run(sql, (self.row_of(&parent.run_id)?, parent.call, run))?;
        }
        self.run(
            "INSERT INTO scripts (run, script, start, result) VALUES (?, ?, ?, ?)",
            (run, script, Json(start), ending.map(|ending| Json(ending.result))),
        )?;
        Ok(run)
    }

    fn apply(&self, run: i64, entry: &Entry) -> Result<usize> {
        match entry {
            Entry::Started { .. } => Ok(0),
            Entry::Call(call) => self.store_call(run, call),
            Entry::ReplayLog(bytes) | Entry::Input(bytes) => {
                let sql = "INSERT INTO replay SELECT NULL, id, ?, ? FROM runs
                           WHERE id = ? AND why_final IS NULL";
                self.run(sql, (matches!(entry, Entry::Input(_)), bytes, run))
            }
            Entry::Content { hash, bytes } => {
                self.run("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", (run, hash, bytes))
            }
            Entry::File { key, bytes } => {
                self.run("INSERT OR REPLACE INTO contents VALUES (?, ?, ?)", (run, key, &**bytes))
            }
            Entry::Before { path, state } => self.store_state_before(run, path, state),
            Entry::After { path, state } => self.run(
                "UPDATE files SET after = ? WHERE run = ? AND path = ?",
                (Json(state), run, path),
            ),
            Entry::Previous { path, state } => self.run(
                "UPDATE files SET previous = ? WHERE run = ? AND path = ?",
                (Json(state), run, path),
            ),
            Entry::ChangedAgain { path } => self.run(
                "UPDATE files SET after = NULL, previous = NULL WHERE run = ? AND path = ?",
                (run, path),
            ),
            Entry::Unchanged { path } => {
                self.run("DELETE FROM files WHERE run = ? AND path = ?", (run, path))
            }
            Entry::EditedByOthers { path } => {
                self.run("UPDATE files SET is_mixed = 1 WHERE run = ? AND path = ?", (run, path))
            }
            Entry::Restored { path } => {
                self.run("UPDATE files SET is_restored = 1 WHERE run = ? AND path = ?", (run, path))
            }
            Entry::Proposed(FileChange { path, before, after, .. }) => {
                self.note_effects(run)?;
                let sql = "INSERT OR REPLACE INTO proposed_files VALUES (?, ?, ?, ?)";
                self.run(sql, (run, path, Json(before), after.as_ref().map(Json)))
            }
            Entry::HeldResult(result) => {
                self.run("UPDATE scripts SET held_result = ? WHERE run = ?", (Json(result), run))
            }
            Entry::ProposalClosed => self.close_proposal(run),
            Entry::Asked(question) => {
                self.note_effects(run)?;
                let sql = "INSERT OR IGNORE INTO questions VALUES (?, ?, NULL, NULL, ?)";
                self.run(sql, (run, &question.digest, Json(question)))
            }
            Entry::Settled(digest) => {
                self.run("DELETE FROM questions WHERE run = ? AND digest = ?", (run, digest))
            }
            Entry::Final(why) => {
                self.run(
                    "UPDATE runs SET why_final = ? WHERE id = ? AND why_final IS NULL",
                    (why, run),
                )?;
                self.run("DELETE FROM replay WHERE run = ?", [run])
            }
            Entry::Reopened { keeps_calls } => self.reopen(run, *keeps_calls),
            Entry::Ended { at, result } => self.store_end(run, *at, result),
            Entry::Undone(undone) => {
                self.run("UPDATE runs SET undone = ? WHERE id = ?", (VariantName(undone), run))
            }
            Entry::Discarded => self.run("DELETE FROM runs WHERE id = ?", [run]),
            Entry::Released => self.run(
                "UPDATE runs SET host = NULL WHERE id = ? AND host = ?",
                (run, &self.host.name),
            ),
        }
    }

    fn note_effects(&self, run: i64) -> Result<usize> {
        self.run(
            "UPDATE runs SET has_effects = 1 WHERE id = ? AND NOT has_effects AND NOT is_dry_run",
            [run],
        )
    }

    fn store_call(&self, run: i64, call: &CallRecord) -> Result<usize> {
        if call.scope == CallScope::Write && call.state == CallState::Started {
            self.note_effects(run)?;
        } else if call.asks_model && call.state == CallState::Started {
            // Even a dry run pays for such a call.
            self.run("UPDATE runs SET has_effects = 1 WHERE id = ? AND NOT has_effects", [run])?;
        }
        let outcome = call.outcome.as_ref().map(|outcome| outcome.as_ref());
        let values = params![
            run,
            call.number,
            call.tool,
            VariantName(call.scope),
            call.may_repeat,
            VariantName(call.state),
            call.started_at,
            call.ended_at,
            call.approved_by,
            call.digest,
            call.arguments.get(),
            outcome.and_then(|outcome| outcome.ok()).map(|result| result.get()),
            outcome.and_then(|outcome| outcome.err()).map(Json),
            call.asks_model,
        ];
        // Replacing the row would rewrite a page of its index too.
        self.run(
            "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
             ON CONFLICT DO UPDATE SET tool = ?3, reach = ?4, may_repeat = ?5, state = ?6,
                 started_at = ?7, ended_at = ?8, approved_by = ?9, digest = ?10, arguments = ?11,
                 result = ?12, error = ?13, asks_model = ?14",
            values,
        )
    }

    /// Stores a path's state before the run changes it. Also notes a conflict with any other run
    /// that has changed the path since this run began, or is changing it now.
    fn store_state_before(&self, run: i64, path: &str, state: &PathState) -> Result<usize> {
        // A dry run gets here too, when it is applied.
        self.run("UPDATE runs SET has_effects = 1 WHERE id = ? AND NOT has_effects", [run])?;
        // Each half of the union can search the index by time. With one OR instead, every earlier
        // run would be read.
        let sql = "WITH own AS (SELECT workspace, started_at FROM runs WHERE id = ?1),
                   other AS (
                       SELECT id, run_id, host, ended_at, undone FROM own CROSS JOIN runs
                       WHERE has_effects AND runs.workspace = own.workspace AND ended_at IS NULL
                       UNION ALL
                       SELECT id, run_id, host, ended_at, undone FROM own CROSS JOIN runs
                       WHERE has_effects AND runs.workspace = own.workspace
                           AND ended_at > own.started_at)
                   SELECT id, run_id, host, ended_at NOT NULL, files.after IS NULL
                   FROM other CROSS JOIN files
                   WHERE id != ?1 AND undone = 'no' AND files.run = id AND files.path = ?2";
        let others: Vec<(i64, String, Option<String>, bool, bool)> =
            self.all(sql, (run, path), |row| row.try_into())?;
        let mut conflict = None;
        let mut is_mixed = false;
        for (other, run_id, host, has_ended, is_changing_it) in others {
            let has_crashed = !has_ended && !self.host.is_alive(host.as_deref());
            // A run's record includes its descendants' changes, so those are no conflict.
            if has_crashed || self.are_in_line(run, other)? {
                continue;
            }
            if is_changing_it {
                let sql = "UPDATE files
                           SET conflict = (SELECT run_id FROM runs WHERE id = ?), is_mixed = 1
                           WHERE run = ? AND path = ?";
                self.run(sql, (run, other, path))?;
            }
            if !is_mixed {
                conflict = Some(run_id);
                is_mixed = is_changing_it;
            }
        }
        self.run(
            "INSERT OR IGNORE INTO files (run, path, before, conflict, is_mixed)
             VALUES (?, ?, ?, ?, ?)",
            (run, path, Json(state), conflict, is_mixed),
        )
    }

    fn reopen(&self, run: i64, keeps_calls: bool) -> Result<usize> {
        if !keeps_calls {
            let sql = "DELETE FROM calls
                       WHERE run = ? AND (NOT asks_model OR state IN ('waiting', 'refused'))";
            self.run(sql, [run])?;
        }
        self.run("DELETE FROM questions WHERE run = ? AND answer IS NULL", [run])?;
        self.close_proposal(run)?;
        self.run("UPDATE scripts SET result = NULL WHERE run = ?", [run])?;
        self.run("UPDATE runs SET ended_at = NULL, status = NULL WHERE id = ?", [run])
    }

    fn close_proposal(&self, run: i64) -> Result<usize> {
        self.run(
            "UPDATE scripts SET held_result = NULL WHERE run = ? AND held_result NOT NULL",
            [run],
        )?;
        self.run("DELETE FROM proposed_files WHERE run = ?", [run])
    }

    fn store_end(&self, run: i64, at: Time, result: &RunResult) -> Result<usize> {
        if result.status != Status::PendingApproval {
            let sql = "DELETE FROM questions WHERE run = ?1 AND answer IS NULL
                       AND (SELECT why_final FROM runs WHERE id = ?1) NOT NULL";
            self.run(sql, [run])?;
        }
        self.run("UPDATE files SET previous = NULL WHERE run = ? AND previous NOT NULL", [run])?;
        self.run("UPDATE scripts SET result = ? WHERE run = ?", (Json(result), run))?;
        self.run(
            "UPDATE runs SET ended_at = ?, status = ? WHERE id = ?",
            (at, VariantName(result.status), run),
        )
    }
}

/// Returns the parts of an entry that can be shown to a user and are not masked yet.
fn unmasked_texts(entry: &Entry) -> Vec<&[u8]> {
    match entry {
        Entry::Started { script, start, .. } => {
            start.args.iter().chain([script]).map(String::as_bytes).collect()
        }
        Entry::Call(call) => {
            let outcome = call.outcome.as_ref().map(|outcome| {
                outcome.as_ref().map_or_else(|error| &*error.message, |result| result.get())
            });
            [&*call.tool, call.arguments.get()]
                .into_iter()
                .chain(outcome)
                .map(str::as_bytes)
                .collect()
        }
        Entry::Content { bytes, .. } => vec![bytes],
        Entry::Before { path, state } | Entry::After { path, state } => {
            path_and_link_targets(path, [state])
        }
        Entry::Proposed(FileChange { path, before, after, .. }) => {
            path_and_link_targets(path, after.iter().chain([before]))
        }
        _ => Vec::new(),
    }
}

/// Returns a path, and the target of each of its states that is a link.
fn path_and_link_targets<'a>(
    path: &'a str,
    states: impl IntoIterator<Item = &'a PathState>,
) -> Vec<&'a [u8]> {
    let targets = states.into_iter().filter_map(|state| match state {
        PathState::Link { target, .. } => Some(target.as_bytes()),
        _ => None,
    });
    targets.chain([path.as_bytes()]).collect()
}
