//! Storing a run's entries.

use toolcell_runtime::journal::{
    CallRecord, CallScope, CallState, Entry, FileChange, PathState, Start, Time,
};
use toolcell_runtime::{RunResult, Status};

use crate::columns::{Json, VariantName};
use crate::database::{Database, Result};
use crate::short_runs::Step;

const MAX_TITLE_CHARS: usize = 80;

/// Limits a statement to the path `?2` of the run `?1`.
macro_rules! on_file {
    ($statement:literal) => {
        concat!($statement, " WHERE run = ?1 AND key_of(path) = key_of(?2)")
    };
}

impl Database {
    /// Stores the entries of a step, whose run has its row.
    pub fn store_entries(&self, run: i64, Step { batch, ending }: &Step<'_>) -> Result<()> {
        for entry in batch.entries.iter().chain(ending.map_or(&[][..], |ending| ending.reads)) {
            self.apply(run, entry)?;
            let texts = unmasked_texts(entry);
            for (name, value) in texts.iter().flat_map(|text| batch.secrets.found_in(text)) {
                let sql = "INSERT INTO secrets VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
                self.send(sql, (run, name, value))?;
            }
        }
        Ok(())
    }

    /// Adds a run's rows, and returns its `id`. Without an `id`, SQLite picks one.
    pub fn insert_run(
        &self,
        id: Option<i64>,
        parent: Option<i64>,
        at: Time,
        script: &str,
        start: &Start,
        Step { batch, ending }: &Step<'_>,
    ) -> Result<i64> {
        let masked = batch.secrets.mask(start.name.as_deref().unwrap_or(script)).0;
        let mut lines = masked.lines().map(str::trim).filter(|line| !line.is_empty());
        let says_little = |line: &str| {
            let is_import = line.starts_with("import ") || line.starts_with("from ");
            (is_import && !line.contains("; ")) || line.starts_with("#!")
        };
        let telling = lines.clone().find(|line| !says_little(line));
        let first_line = telling.or(lines.next()).unwrap_or_default();
        let title = String::from_iter(first_line.chars().take(MAX_TITLE_CHARS));
        // A run that is final from its start can act where the journal cannot see.
        let is_final = batch.entries.iter().any(|entry| matches!(entry, Entry::Final(_)));
        let sql = "INSERT INTO runs (id, run_id, started_at, host, backend, workspace, is_dry_run,
                       title, ended_at, status, why_final, parent, parent_call, has_effects)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let host = self.host();
        let row = (
            id,
            &batch.run_id,
            at,
            ending.is_none().then_some(&host.name),
            &start.backend,
            &start.workspace,
            start.is_dry_run,
            title,
            ending.map(|ending| ending.at),
            ending.map(|ending| VariantName(ending.result.status)),
            ending.map(|ending| ending.why_final),
            parent,
            start.parent.as_ref().map(|parent| parent.call),
            is_final && !start.is_dry_run,
        );
        let run = match id {
            Some(id) => self.send(sql, row).map(|()| id)?,
            None => self.insert(sql, row)?,
        };
        self.send(
            "INSERT INTO scripts (run, script, start, result) VALUES (?, ?, ?, ?)",
            (run, script, Json(start), ending.map(|ending| Json(ending.result))),
        )?;
        Ok(run)
    }

    fn apply(&self, run: i64, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Started { .. } => Ok(()),
            Entry::Call(call) => self.store_call(run, call),
            Entry::ReplayLog(bytes) | Entry::Input(bytes) => {
                let sql = "INSERT INTO replay (run, is_input, bytes) SELECT id, ?, ? FROM runs
                           WHERE id = ? AND why_final IS NULL";
                self.send(sql, (matches!(entry, Entry::Input(_)), bytes, run))
            }
            Entry::Content { hash, bytes } => {
                let sql = "INSERT INTO contents VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
                self.send(sql, (run, hash, bytes))
            }
            Entry::File { key, bytes } => {
                let sql = "INSERT INTO contents VALUES (?, ?, ?)
                           ON CONFLICT (run, key_of(hash)) DO UPDATE SET bytes = excluded.bytes";
                self.send(sql, (run, key, &**bytes))
            }
            Entry::Before { path, state } => self.store_state_before(run, path, state),
            Entry::After { path, state } => {
                self.send(on_file!("UPDATE files SET after = ?3"), (run, path, Json(state)))
            }
            Entry::Previous { path, state } => {
                self.send(on_file!("UPDATE files SET previous = ?3"), (run, path, Json(state)))
            }
            Entry::ChangedAgain { path } => {
                self.send(on_file!("UPDATE files SET after = NULL, previous = NULL"), (run, path))
            }
            Entry::Unchanged { path } => self.send(on_file!("DELETE FROM files"), (run, path)),
            Entry::EditedByOthers { path } => {
                self.send(on_file!("UPDATE files SET is_mixed = TRUE"), (run, path))
            }
            Entry::Restored { path } => {
                self.send(on_file!("UPDATE files SET is_restored = TRUE"), (run, path))
            }
            Entry::Proposed(FileChange { path, before, after, .. }) => {
                self.note_effects(run)?;
                let sql = "INSERT INTO proposed_files VALUES (?1, ?2, ?3, ?4)
                           ON CONFLICT (run, key_of(path)) DO UPDATE SET before = ?3, after = ?4";
                self.send(sql, (run, path, Json(before), after.as_ref().map(Json)))
            }
            Entry::HeldResult(result) => {
                self.send("UPDATE scripts SET held_result = ? WHERE run = ?", (Json(result), run))
            }
            Entry::ProposalClosed => self.close_proposal(run),
            Entry::Asked(question) => {
                self.note_effects(run)?;
                let sql =
                    "INSERT INTO questions VALUES (?, ?, NULL, NULL, ?) ON CONFLICT DO NOTHING";
                self.send(sql, (run, &question.digest, Json(question)))
            }
            Entry::Settled(digest) => {
                self.send("DELETE FROM questions WHERE run = ? AND digest = ?", (run, digest))
            }
            Entry::Final(why) => {
                self.send(
                    "UPDATE runs SET why_final = ? WHERE id = ? AND why_final IS NULL",
                    (why, run),
                )?;
                self.send("DELETE FROM replay WHERE run = ?", [run])
            }
            Entry::Reopened { keeps_calls } => self.reopen(run, *keeps_calls),
            Entry::Ended { at, result } => self.store_end(run, *at, result),
            Entry::Undone(undone) => {
                self.send("UPDATE runs SET undone = ? WHERE id = ?", (VariantName(undone), run))
            }
            Entry::Discarded => self.send("DELETE FROM runs WHERE id = ?", [run]),
            Entry::Released => self.send(
                "UPDATE runs SET host = NULL WHERE id = ? AND host = ?",
                (run, &self.host().name),
            ),
        }
    }

    fn note_effects(&self, run: i64) -> Result<()> {
        self.send(
            "UPDATE runs SET has_effects = TRUE WHERE id = ? AND NOT has_effects AND NOT is_dry_run",
            [run],
        )
    }

    fn store_call(&self, run: i64, call: &CallRecord) -> Result<()> {
        if call.scope == CallScope::Write && call.state == CallState::Started {
            self.note_effects(run)?;
        } else if call.asks_model && call.state == CallState::Started {
            // Even a dry run pays for such a call.
            self.send(
                "UPDATE runs SET has_effects = TRUE WHERE id = ? AND NOT has_effects",
                [run],
            )?;
        }
        let outcome = call.outcome.as_ref().map(|outcome| outcome.as_ref());
        let values = (
            run,
            call.number,
            &call.tool,
            VariantName(call.scope),
            call.may_repeat,
            VariantName(call.state),
            call.started_at,
            call.ended_at,
            &call.approved_by,
            &call.digest,
            call.arguments.get(),
            outcome.and_then(|outcome| outcome.ok()).map(|result| result.get()),
            outcome.and_then(|outcome| outcome.err()).map(Json),
            call.asks_model,
        );
        // Replacing the row would rewrite a page of its index too.
        self.send(
            "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
             ON CONFLICT (run, number) DO UPDATE SET
                 tool = ?3, reach = ?4, may_repeat = ?5, state = ?6,
                 started_at = ?7, ended_at = ?8, approved_by = ?9, digest = ?10, arguments = ?11,
                 result = ?12, error = ?13, asks_model = ?14",
            values,
        )
    }

    /// Stores a path's state before the run changes it. Also notes a conflict with any other run
    /// that has changed the path since this run began, or is changing it now.
    fn store_state_before(&self, run: i64, path: &str, state: &PathState) -> Result<()> {
        if self.is_postgres() {
            // Two nodes that changed one workspace at once would each miss the other's row.
            let sql =
                "SELECT pg_advisory_xact_lock(hashtextextended(current_schema || workspace, 1))
                       FROM runs WHERE id = ?";
            self.send(sql, [run])?;
        }
        // A dry run gets here too, when it is applied.
        self.send("UPDATE runs SET has_effects = TRUE WHERE id = ? AND NOT has_effects", [run])?;
        // Each half of the union can search the index by time. With one OR instead, every earlier
        // run would be read.
        let sql = "WITH own AS (SELECT workspace, started_at FROM runs WHERE id = ?1),
                   other AS (
                       SELECT id, run_id, host, ended_at, undone FROM own CROSS JOIN runs
                       WHERE has_effects AND key_of(runs.workspace) = key_of(own.workspace)
                           AND ended_at IS NULL
                       UNION ALL
                       SELECT id, run_id, host, ended_at, undone FROM own CROSS JOIN runs
                       WHERE has_effects AND key_of(runs.workspace) = key_of(own.workspace)
                           AND ended_at > own.started_at)
                   SELECT id, run_id, host, ended_at IS NOT NULL, files.after IS NULL
                   FROM other CROSS JOIN files
                   WHERE id != ?1 AND undone = 'no' AND files.run = id
                       AND key_of(files.path) = key_of(?2)";
        let others: Vec<(i64, String, Option<String>, bool, bool)> =
            self.all(sql, (run, path), |row| row.try_into())?;
        let mut conflict = None;
        let mut is_mixed = false;
        for (other, run_id, host, has_ended, is_changing_it) in others {
            let has_crashed = !has_ended && !self.host().is_alive(host.as_deref());
            // A run's record includes its descendants' changes, so those are no conflict.
            if has_crashed || self.are_in_line(run, other)? {
                continue;
            }
            if is_changing_it {
                let sql = on_file!(
                    "UPDATE files SET conflict = (SELECT run_id FROM runs WHERE id = ?3),
                         is_mixed = TRUE"
                );
                self.send(sql, (other, path, run))?;
            }
            if !is_mixed {
                conflict = Some(run_id);
                is_mixed = is_changing_it;
            }
        }
        self.send(
            "INSERT INTO files (run, path, before, conflict, is_mixed)
             VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (run, path, Json(state), conflict, is_mixed),
        )
    }

    fn reopen(&self, run: i64, keeps_calls: bool) -> Result<()> {
        if !keeps_calls {
            let sql = "DELETE FROM calls
                       WHERE run = ? AND (NOT asks_model OR state IN ('waiting', 'refused'))";
            self.send(sql, [run])?;
        }
        self.send("DELETE FROM questions WHERE run = ? AND answer IS NULL", [run])?;
        self.close_proposal(run)?;
        self.send("UPDATE scripts SET result = NULL WHERE run = ?", [run])?;
        self.send("UPDATE runs SET ended_at = NULL, status = NULL WHERE id = ?", [run])
    }

    fn close_proposal(&self, run: i64) -> Result<()> {
        self.send(
            "UPDATE scripts SET held_result = NULL WHERE run = ? AND held_result IS NOT NULL",
            [run],
        )?;
        self.send("DELETE FROM proposed_files WHERE run = ?", [run])
    }

    fn store_end(&self, run: i64, at: Time, result: &RunResult) -> Result<()> {
        if result.status != Status::PendingApproval {
            let sql = "DELETE FROM questions WHERE run = ?1 AND answer IS NULL
                       AND (SELECT why_final FROM runs WHERE id = ?1) IS NOT NULL";
            self.send(sql, [run])?;
        }
        self.send(
            "UPDATE files SET previous = NULL WHERE run = ? AND previous IS NOT NULL",
            [run],
        )?;
        self.send("UPDATE scripts SET result = ? WHERE run = ?", (Json(result), run))?;
        self.send(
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
