//! Edits that the agent has proposed, and what became of them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, ArchiveError, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Error};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProposalState {
    Staged,
    Applied,
    Rejected,
    RolledBack,
    /// A later proposal by the same author has these edits, and more.
    Superseded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    #[default]
    Agent,
    Reviewer,
    User,
}

/// Where a proposal comes from. A reviewer's has the conversation and the task that it reviewed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub author: Author,
    pub conversation_id: Option<String>,
    pub task_id: Option<i64>,
    /// The run whose script was saved, or else the run that made the proposal.
    pub run_id: Option<String>,
    pub workspace: Option<String>,
}

/// How a skill's files did in the sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestReport {
    pub has_passed: bool,
    /// The number of tests that ran. It is 0 if there was only the syntax of scripts to check.
    pub count: u32,
    /// What went wrong, if anything did.
    pub failures: String,
    pub run_id: Option<String>,
}

pub struct Proposal<E> {
    pub id: u32,
    pub at: Time,
    /// When the proposal reached its present state.
    pub decided_at: Time,
    pub state: ProposalState,
    pub edits: E,
    pub origin: Origin,
    pub tests: Option<TestReport>,
}

impl Archive {
    /// Stages a proposal and returns its id. If the same edits are staged already, it returns the
    /// id of that proposal instead. A proposal never changes, since the user may have read it, so
    /// one that is amended is `superseded` by a new one.
    pub fn propose(
        &self,
        origin: &Origin,
        edits: &impl Serialize,
        superseded: Option<u32>,
    ) -> Result<u32> {
        let same = "SELECT id FROM proposals WHERE state = 'staged' AND edits = ?";
        let supersede = "UPDATE proposals SET state = 'superseded', decided_at = ?
                         WHERE id = ? AND state = 'staged'";
        let insert = "INSERT INTO proposals (at, state, edits, origin) VALUES (?, 'staged', ?, ?)";
        self.write(false, |database| {
            let same = database.first(same, [Json(edits)], |row| row.get(0))?;
            if let Some(id) = superseded.filter(|id| same != Some(*id))
                && database.run(supersede, (now(), id))? == 0
            {
                return Err(Error::Refused(format!("proposal {id} has just changed; try again")));
            }
            if let Some(id) = same {
                return Ok(id);
            }
            Ok(database.insert(insert, (now(), Json(edits), Json(origin)))? as u32)
        })
    }

    /// Lists all proposals, oldest first.
    pub fn proposals<E: DeserializeOwned>(&self) -> Result<Vec<Proposal<E>>> {
        self.select_proposals("TRUE", ())
    }

    pub fn staged_proposals<E: DeserializeOwned>(&self) -> Result<Vec<Proposal<E>>> {
        self.select_proposals("state = 'staged'", ())
    }

    pub fn proposal<E: DeserializeOwned>(&self, id: u32) -> Result<Option<Proposal<E>>> {
        Ok(self.select_proposals("id = ?", [id])?.pop())
    }

    fn select_proposals<E: DeserializeOwned>(
        &self,
        condition: &str,
        parameters: impl sql::Params,
    ) -> Result<Vec<Proposal<E>>> {
        let sql = format!(
            "SELECT id, at, coalesce(decided_at, at), state, edits, origin, tests FROM proposals
             WHERE {condition} ORDER BY id"
        );
        self.with(|database| {
            database.all(&sql, parameters, |row| {
                let (id, at, decided_at, VariantName(state), Json(edits), Json(origin), tests) =
                    row.try_into()?;
                let tests = Option::map(tests, |Json(report)| report);
                Ok(Proposal { id, at, decided_at, state, edits, origin, tests })
            })
        })
    }

    pub fn record_tests(&self, id: u32, report: &TestReport) -> Result<()> {
        let sql = "UPDATE proposals SET tests = ? WHERE id = ?";
        self.write(false, |database| database.run(sql, (Json(report), id)).map(drop))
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
        let sql = "UPDATE proposals SET state = ?, decided_at = ? WHERE id = ? AND state = ?
                   RETURNING edits";
        let mut act_error = None;
        let moved = self.write(true, |database| {
            let parameters = (VariantName(to), now(), id, VariantName(from));
            let Some(Json(edits)) = database.first(sql, parameters, |row| row.get(0))? else {
                let state = format!("{from:?}").to_lowercase();
                return Err(Error::Refused(format!("there is no {state} proposal {id}")));
            };
            act(edits).map_err(|error| {
                act_error = Some(error);
                // This error only rolls the transaction back. The caller gets `act_error`.
                Error::Refused(String::new())
            })
        });
        moved.map_err(|error| act_error.unwrap_or_else(|| error.into()))
    }
}
