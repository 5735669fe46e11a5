//! The stored copy of what was said to other agents over A2A. A turn is one message and its reply.
//! Every query names a caller, and sees only that caller's turns.

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result};
use crate::columns::VariantName;
use crate::sql::Error;

/// A caller's older turns are deleted, so that calls without end cannot fill the disk.
const MAX_TURNS_KEPT: u32 = 10_000;

/// How far a turn has come, as far as this side has seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnState {
    /// The message may have arrived, and nothing more is known.
    Unknown,
    Working,
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

pub struct NewTurn {
    pub caller: String,
    pub agent: String,
    pub message_id: String,
    pub context_id: Option<String>,
    pub message: String,
    /// The most turns that the context may have, with this one.
    pub max_turns: u32,
    /// Whether the caller may continue a context of which it has no turn.
    pub may_join: bool,
}

/// What the other agent has made of a message.
pub struct TurnProgress {
    pub context_id: Option<String>,
    pub task_id: Option<String>,
    pub state: TurnState,
    pub reply: Option<String>,
}

#[derive(Clone)]
pub struct Turn {
    pub agent: String,
    pub at: Time,
    pub state: TurnState,
    pub message: String,
    pub reply: Option<String>,
    pub message_id: String,
    pub task_id: Option<String>,
    /// Whether the task went on while no call waited for it.
    pub is_late: bool,
}

/// A context, with the time and the state of its latest turn.
pub struct ContextSummary {
    pub context_id: String,
    pub agent: String,
    pub turns: u32,
    pub at: Time,
    pub state: TurnState,
}

impl Archive {
    /// Stores a message before it is sent. Returns the id of the task that waits for it, if any.
    ///
    /// The turn is refused if its context is full, or is not the caller's with this agent.
    pub fn begin_a2a_turn(&self, new: &NewTurn) -> Result<Option<String>> {
        let NewTurn { caller, agent, message_id, context_id, message, max_turns, may_join } = new;
        self.write(false, |database| {
            // Another attempt at the same call is the same turn.
            database.run("DELETE FROM a2a_turns WHERE message_id = ?", [message_id])?;
            let sql = "SELECT agent, state, task_id FROM a2a_turns
                       WHERE caller = ? AND context_id = ? ORDER BY id";
            let all: Vec<(String, VariantName<TurnState>, Option<String>)> =
                database.all(sql, (caller, context_id), |row| row.try_into())?;
            let (mut earlier, others): (Vec<_>, Vec<_>) =
                all.into_iter().partition(|(with, ..)| with == agent);
            let refusal = match (earlier.len(), others.first()) {
                (0, Some((other, ..))) => Some(format!("that context is with {other}")),
                (0, None) if context_id.is_some() && !may_join => {
                    Some("this conversation has no such context; leave out context_id".into())
                }
                (turns, _) if turns >= *max_turns as usize => Some(format!(
                    "the context has had its {max_turns} round trips (max_turns); \
                     stop, and work with what you have"
                )),
                _ => None,
            };
            refusal.map_or(Ok(()), |why| Err(Error::Refused(why)))?;

            let sql = "INSERT INTO a2a_turns (caller, agent, message_id, at, context_id, state, message)
                       VALUES (?, ?, ?, ?, ?, ?, ?)";
            let state = VariantName(TurnState::Unknown);
            database.run(sql, (caller, agent, message_id, now(), context_id, state, message))?;
            let sql = "DELETE FROM a2a_turns WHERE caller = ?1 AND id <= (
                       SELECT id FROM a2a_turns WHERE caller = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
            database.run(sql, (caller, MAX_TURNS_KEPT))?;
            Ok(earlier.pop().and_then(|(_, VariantName(state), task_id)| {
                task_id.filter(|_| matches!(state, TurnState::InputRequired | TurnState::AuthRequired))
            }))
        })
    }

    pub fn update_a2a_turn(&self, message_id: &str, progress: &TurnProgress) -> Result<()> {
        let TurnProgress { context_id, task_id, state, reply } = progress;
        let sql = "UPDATE a2a_turns SET context_id = ?, task_id = ?, state = ?, reply = ?
                   WHERE message_id = ?";
        let values = (context_id, task_id, VariantName(*state), reply, message_id);
        self.write(false, |database| database.run(sql, values).map(drop))
    }

    /// Stores what a later look at a turn's task has found. Nothing changes if the turn has left
    /// the state in which it was read, since a call that waits for it knows better.
    pub fn catch_up_a2a_turn(
        &self,
        message_id: &str,
        read_as: TurnState,
        state: TurnState,
        reply: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE a2a_turns SET state = ?3, reply = ?4, is_late = is_late OR state != ?3
                   WHERE message_id = ?1 AND state = ?2";
        let values = (message_id, VariantName(read_as), VariantName(state), reply);
        self.write(false, |database| database.run(sql, values).map(drop))
    }

    /// Takes back a turn whose message the other agent has not accepted.
    pub fn remove_a2a_turn(&self, message_id: &str) -> Result<()> {
        let sql = "DELETE FROM a2a_turns WHERE message_id = ?";
        self.write(false, |database| database.run(sql, [message_id]).map(drop))
    }

    /// Returns the latest turns of a context, oldest first.
    pub fn a2a_turns(&self, caller: &str, context_id: &str, limit: u32) -> Result<Vec<Turn>> {
        let sql = "SELECT agent, at, state, message, reply, message_id, task_id, is_late
                   FROM a2a_turns
                   WHERE caller = ? AND context_id = ? ORDER BY id DESC LIMIT ?";
        let mut turns = self.with(|database| {
            database.all(sql, (caller, context_id, limit), |row| {
                let (agent, at, VariantName(state), message, reply, message_id, task_id, is_late) =
                    row.try_into()?;
                Ok(Turn { agent, at, state, message, reply, message_id, task_id, is_late })
            })
        })?;
        turns.reverse();
        Ok(turns)
    }

    /// Lists a caller's contexts, latest first.
    pub fn a2a_contexts(&self, caller: &str, limit: u32) -> Result<Vec<ContextSummary>> {
        let sql = "SELECT context_id, agent, turns, at, state FROM a2a_turns JOIN (
                       SELECT count(*) AS turns, max(id) AS latest FROM a2a_turns
                       WHERE caller = ? AND context_id IS NOT NULL GROUP BY context_id, agent
                   ) AS contexts ON id = latest ORDER BY latest DESC LIMIT ?";
        self.with(|database| {
            database.all(sql, (caller, limit), |row| {
                let (context_id, agent, turns, at, VariantName(state)) = row.try_into()?;
                Ok(ContextSummary { context_id, agent, turns, at, state })
            })
        })
    }
}
