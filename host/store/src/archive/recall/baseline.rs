//! The plain ways to search, which `toolcell bench recall` compares ours with.

use std::path::PathBuf;

use super::{Archive, Result};
use crate::archive::ArchiveError;
use crate::sql::{self, Connection};

/// Returns the rows of the best matches of a query in FTS5's syntax, by FTS5's own ranking.
pub fn rank_every_match(archive: &Archive, expression: &str, limit: u32) -> Result<Vec<i64>> {
    let sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?";
    archive.read_apart(|database| database.all(sql, (expression, limit), |row| row.get(0)))
}

/// A database of vectors that have unit length, as blobs of `f32`.
pub struct FloatVectors(pub PathBuf);

impl FloatVectors {
    fn with<T>(&self, work: impl FnOnce(&Connection) -> sql::Result<T>) -> Result<T> {
        let database =
            Connection::open_file(self.0.clone(), &["CREATE TABLE vectors (vector BLOB)"]);
        let done = database.and_then(|database| database.write(false, || work(&database)));
        done.map_err(|why| {
            ArchiveError::Failed(format!("{} cannot be used: {why}", self.0.display()))
        })
    }

    /// Adds vectors, whose rows are counted from 1.
    pub fn add(&self, vectors: &[Vec<f32>]) -> Result<()> {
        self.with(|database| {
            vectors.iter().try_for_each(|vector| {
                let bytes = Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
                database.run("INSERT INTO vectors VALUES (?)", [bytes]).map(drop)
            })
        })
    }

    /// Returns the rows of the nearest vectors, nearest first.
    pub fn nearest(&self, query: &[f32], limit: usize) -> Result<Vec<i64>> {
        let mut all: Vec<(f32, i64)> = self.with(|database| {
            database.all("SELECT vector, rowid FROM vectors", (), |row| {
                let values = row.blob(0)?.as_chunks().0.iter();
                let products = values.zip(query).map(|(a, b)| f32::from_le_bytes(*a) * b);
                Ok((products.sum(), row.get(1)?))
            })
        })?;
        all.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        Ok(all.into_iter().take(limit).map(|(_, row)| row).collect())
    }
}
