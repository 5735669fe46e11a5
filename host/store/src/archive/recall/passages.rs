//! Keeps the vectors of passages, by the model that has made them, and finds the nearest.

use serde::de::DeserializeOwned;

use super::messages::{Filter, FoundMessage, found};
use super::{Archive, Result, Vector};

/// How far a model has come through the archive.
pub struct EmbeddingModel {
    /// The vector of a fixed sentence, which shows when another model answers under the same name.
    pub fingerprint: Vector,
    /// The row of the last message that has been looked at.
    pub last_message: i64,
}

pub struct Passage {
    /// The row of the passage's message.
    pub message: i64,
    /// The byte of the message's masked text at which the passage starts.
    pub start: u32,
    pub vector: Vector,
}

#[derive(Clone, Copy)]
pub struct NearPassage {
    pub message: i64,
    pub start: u32,
    pub cosine: f32,
}

impl Archive {
    pub fn embedding_model(&self, name: &str) -> Result<Option<EmbeddingModel>> {
        let sql = "SELECT fingerprint, last_message FROM embedding_models WHERE name = ?";
        self.with(|database| {
            database.first(sql, [name], |row| {
                Ok(EmbeddingModel { fingerprint: Vector(row.get(0)?), last_message: row.get(1)? })
            })
        })
    }

    /// Loads what the user and the model have written in the user's conversations after a row.
    pub fn dialogue_after<M: DeserializeOwned>(
        &self,
        row: i64,
        limit: u32,
    ) -> Result<Vec<FoundMessage<M>>> {
        let sql = "SELECT m.id, conversation, number, at, message
                   FROM messages m CROSS JOIN conversations c
                   WHERE c.id = conversation AND m.id > ? AND kind = 'user'
                   AND message ->> 'role' != 'tool'
                   ORDER BY m.id LIMIT ?";
        self.read_apart(|database| database.all(sql, (row, limit), found))
    }

    /// Stores the passages of the messages after the row `after`, up to the last one in `progress`.
    /// Returns false, and stores nothing, if another process has been quicker.
    pub fn add_passages(
        &self,
        model: &str,
        after: i64,
        progress: &EmbeddingModel,
        passages: &[Passage],
    ) -> Result<bool> {
        self.write(false, |database| {
            let sql = "INSERT INTO embedding_models (name, fingerprint, last_message)
                       VALUES (?, ?, 0) ON CONFLICT DO NOTHING";
            database.run(sql, (model, &progress.fingerprint.0))?;
            let sql = "UPDATE embedding_models SET last_message = ?
                       WHERE name = ? AND last_message = ? RETURNING id";
            let change = (progress.last_message, model, after);
            let Some(model) = database.first(sql, change, |row| row.get::<_, i64>(0))? else {
                return Ok(false);
            };
            for Passage { message, start, vector } in passages {
                let sql =
                    "INSERT INTO passages (model, message, start, vector) VALUES (?, ?, ?, ?)";
                database.send(sql, (model, message, start, &vector.0))?;
            }
            Ok(true)
        })
    }

    /// Deletes the vectors of every model.
    pub fn forget_passages(&self) -> Result<()> {
        self.write(false, |database| {
            database.run("DELETE FROM passages", ())?;
            database.run("DELETE FROM embedding_models", ()).map(drop)
        })
    }

    /// Returns the nearest passage of each of the `limit` nearest messages, nearest first.
    pub fn search_vectors(
        &self,
        model: &str,
        query: &Vector,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<NearPassage>> {
        let sql = "SELECT message, start, vector FROM passages
                   WHERE model = (SELECT id FROM embedding_models WHERE name = ?)
                       AND message BETWEEN ? AND ?";
        self.read_apart(|database| {
            let (first, last) = filter.rows(database)?.into_inner();
            let mut all = database.all(sql, (model, first, last), |row| {
                let cosine = query.cosine_with_stored(row.blob(2)?).unwrap_or(-1.0);
                Ok(NearPassage { message: row.get(0)?, start: row.get(1)?, cosine })
            })?;
            all.sort_unstable_by(|a, b| {
                b.cosine.total_cmp(&a.cosine).then(b.message.cmp(&a.message))
            });
            let mut nearest: Vec<NearPassage> = Vec::new();
            for passage in all {
                if nearest.len() == limit {
                    break;
                }
                let is_new = nearest.iter().all(|near| near.message != passage.message);
                if is_new && filter.admits(database, passage.message)? {
                    nearest.push(passage);
                }
            }
            Ok(nearest)
        })
    }
}
