//! Edits that the agent has proposed, and what became of them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, ArchiveError, Result};
use crate::columns::{Json, VariantName};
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
    /// Stages a proposal and returns its id. If the same edits are staged already, it returns the
    /// id of that proposal instead.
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

    /// Lists all proposals, oldest first.
    pub fn proposals<E: DeserializeOwned>(&self) -> Result<Vec<Proposal<E>>> {
        self.with(|database| {
            database.all("SELECT id, at, state, edits FROM proposals ORDER BY id", (), |row| {
                let (id, at, VariantName(state), Json(edits)) = row.try_into()?;
                Ok(Proposal { id, at, state, edits })
            })
        })
    }

    /// Moves a proposal from one state to another, if `act` succeeds with its edits. No other
    /// process can move a proposal while `act` runs. An error of `act` is returned as it is.
    pub fn move_proposal<E: DeserializeOwned, ActError: From<ArchiveError>>(
        &self,
        id: u32,
        from: ProposalState,
        to: ProposalState,
        act: impl FnOnce(E) -> Result<(), ActError>,
    ) -> Result<(), ActError> {
        let sql = "UPDATE proposals SET state = ? WHERE id = ? AND state = ? RETURNING edits";
        let mut act_error = None;
        let moved = self.with(|database| {
            database.write(true, || {
                let parameters = (VariantName(to), id, VariantName(from));
                let Some(Json(edits)) = database.first(sql, parameters, |row| row.get(0))? else {
                    let state = format!("{from:?}").to_lowercase();
                    return Err(Error::Refused(format!("there is no {state} proposal {id}")));
                };
                act(edits).map_err(|error| {
                    act_error = Some(error);
                    // This error only rolls the transaction back. The caller gets `act_error`.
                    Error::Refused(String::new())
                })
            })
        });
        moved.map_err(|error| act_error.unwrap_or_else(|| error.into()))
    }
}
