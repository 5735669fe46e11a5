//! Runs that other runs have started.

use toolcell_runtime::journal::Descendant;

use crate::database::{Database, Result};
use crate::read::SUMMARY_COLUMNS;

/// Defines `tree` as the run `?1` and all its descendants.
pub const WITH_TREE: &str = "WITH RECURSIVE tree (member) AS (
    SELECT ?1 UNION ALL SELECT id FROM tree CROSS JOIN runs WHERE parent = member)";

impl Database {
    pub fn descendants(&self, run: i64) -> Result<Vec<Descendant>> {
        let count = |reach: &str| {
            format!(
                "(SELECT count(*) FROM calls WHERE run = id AND number > 0 AND reach = '{reach}'
                  AND state NOT IN ('waiting', 'refused')) AS {reach}_calls"
            )
        };
        let sql = format!(
            "{WITH_TREE} SELECT {SUMMARY_COLUMNS}, {}, {}
             FROM tree CROSS JOIN runs WHERE id = member AND id != ?1 ORDER BY id",
            count("write"),
            count("files"),
        );
        self.all(&sql, [run], |row| {
            Ok(Descendant {
                summary: self.summary(row)?,
                write_calls: row.get::<_, u32>("write_calls")?.into(),
                file_calls: row.get::<_, u32>("files_calls")?.into(),
            })
        })
    }

    pub fn has_descendant_write(&self, run: i64) -> Result<bool> {
        self.has_descendant_in(
            run,
            "calls",
            "reach = 'write' AND state IN ('started', 'succeeded', 'failed')",
        )
    }

    pub fn has_descendant_proposal(&self, run: i64) -> Result<bool> {
        self.has_descendant_in(run, "proposed_files", "true")
    }

    /// Whether any descendant has a row in `table` that meets an SQL condition.
    fn has_descendant_in(&self, run: i64, table: &str, condition: &str) -> Result<bool> {
        let sql = format!(
            "{WITH_TREE} SELECT 1 FROM tree CROSS JOIN {table}
             WHERE run = member AND run != ?1 AND {condition}"
        );
        Ok(self.first(&sql, [run], |_| Ok(()))?.is_some())
    }

    /// Whether one of the two runs descends from the other.
    pub fn are_in_line(&self, one: i64, other: i64) -> Result<bool> {
        // A run is always stored after its parent, so only the later one can be the descendant.
        let sql = "WITH RECURSIVE line (member) AS (
                       SELECT ?1
                       UNION ALL SELECT parent FROM line CROSS JOIN runs WHERE id = member)
                   SELECT 1 FROM line WHERE member = ?2";
        Ok(self.first(sql, [one.max(other), one.min(other)], |_| Ok(()))?.is_some())
    }
}
