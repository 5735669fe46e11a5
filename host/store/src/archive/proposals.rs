//! Edits that the agent has proposed, and what became of them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result};
use crate::columns::{Json, Word};
use crate::sqlite::Error;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProposalState {
    Staged,
    Applied,
    Rejected,
    RolledBack,
}

pub struct Proposal<E> {
    pub id: u32,
    pub at: Time,
    pub state: ProposalState,
    pub edits: E,
}

impl Archive {
    /// Returns its id, or that of the same edits if they are staged already.
    pub fn propose(&self, edits: &impl Serialize) -> Result<u32> {
        self.with(|database| {
            database.write(false, || {
                let sql = "SELECT id FROM proposals WHERE state = 'staged' AND edits = ?";
                if let Some(id) = database.first(sql, [Json(edits)], |row| row.get(0))? {
                    return Ok(id);
                }
                database.run(
                    "INSERT INTO proposals VALUES (NULL, ?, 'staged', ?)",
                    (now(), Json(edits)),
                )?;
                Ok(database.last_row() as u32)
            })
        })
    }

    /// Oldest first.
    pub fn proposals<E: DeserializeOwned>(&self) -> Result<Vec<Proposal<E>>> {
        self.with(|database| {
            database.all("SELECT id, at, state, edits FROM proposals ORDER BY id", (), |row| {
                let (id, at, Word(state), Json(edits)) = row.try_into()?;
                Ok(Proposal { id, at, state, edits })
            })
        })
    }

    /// Moves one on if `act` works. No other process can move any meanwhile.
    pub fn move_proposal<E: DeserializeOwned>(
        &self,
        id: u32,
        [from, to]: [ProposalState; 2],
        act: impl FnOnce(E) -> Result<()>,
    ) -> Result<()> {
        self.with(|database| {
            database.write(true, || {
                let sql =
                    "UPDATE proposals SET state = ? WHERE id = ? AND state = ? RETURNING edits";
                let edits = database
                    .first(sql, (Word(to), id, Word(from)), |row| row.get::<_, Json<E>>(0))?;
                let missing =
                    || format!("there is no {} proposal {id}", format!("{from:?}").to_lowercase());
                edits.ok_or_else(missing).and_then(|Json(edits)| act(edits)).map_err(Error::Refused)
            })
        })
    }
}
