//! The whole output of the latest runs whose result had room for only a part.

use std::io;

use toolcell_runtime::sharing::{OutputStore, WholeOutput};

use super::SharedSessions;

/// These limits are for all nodes together.
const MAX_RUNS: i64 = 1000;
const MAX_TOTAL_BYTES: i64 = 256 << 20;

impl OutputStore for SharedSessions {
    fn keep(&self, run_id: &str, output: &WholeOutput) -> io::Result<()> {
        let add = "INSERT INTO cut_outputs (run_id, content, is_truncated) VALUES (?1, ?2, ?3)
                   ON CONFLICT (run_id) DO UPDATE SET content = ?2, is_truncated = ?3";
        let trim = "DELETE FROM cut_outputs WHERE id IN (
                        SELECT id FROM (
                            SELECT id, count(*) OVER newest_first AS runs,
                                sum(octet_length(content)) OVER newest_first AS bytes
                            FROM cut_outputs WINDOW newest_first AS (ORDER BY id DESC)
                        ) AS kept WHERE runs > ? OR bytes > ?)";
        self.with(|database| {
            database.write_concurrently(&*self.storage.host()?, false, || {
                database.send(add, (run_id, &output.content, output.truncated))?;
                database.send(trim, (MAX_RUNS, MAX_TOTAL_BYTES))
            })
        })
    }

    fn read(&self, run_id: &str) -> io::Result<Option<WholeOutput>> {
        let sql = "SELECT content, is_truncated FROM cut_outputs WHERE run_id = ?";
        self.with(|database| {
            database.first(sql, [run_id], |row| {
                Ok(WholeOutput { content: row.get(0)?, truncated: row.get(1)? })
            })
        })
    }
}
