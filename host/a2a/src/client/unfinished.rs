//! Finds out what has become of a turn that no call waits for, as when the peer's owner has approved
//! its task since, or when the process that sent it was killed.

use std::sync::Arc;

use toolcell_agent::blocking;
use toolcell_agent::home::Home;
use toolcell_store::archive::a2a_client::{Turn, TurnState};

use super::answer::Content;
use super::failure::Failure;
use super::rpc::Endpoint;

const TASK_NOT_FOUND: i64 = -32001;

pub fn is_unfinished(turn: &Turn) -> bool {
    matches!(turn.state, TurnState::Working | TurnState::InputRequired | TurnState::AuthRequired)
}

/// Whether a turn is the last one of a task. An earlier one keeps the question that it has brought.
pub fn is_last_of_task(turn: &Turn, all: &[Turn]) -> bool {
    let last = all.iter().rfind(|other| other.agent == turn.agent && other.task_id == turn.task_id);
    turn.task_id.is_some() && last.is_some_and(|last| last.message_id == turn.message_id)
}

/// Asks for a turn's task, and brings `turn` and its stored copy up to date. Returns the whole
/// reply. An unfinished turn whose task the peer has forgotten becomes unknown.
pub async fn catch_up(
    home: &Arc<Home>,
    endpoint: &Endpoint,
    turn: &mut Turn,
) -> Result<Content, Failure> {
    let answer = endpoint.get_task(turn.task_id.as_deref().unwrap_or_default()).await;
    let read_as = turn.state;
    match &answer {
        _ if !is_unfinished(turn) => return answer.map(|answer| answer.content),
        Ok(answer) => (turn.state, turn.reply) = (answer.state, answer.content.stored_reply()),
        Err(Failure::Rpc { code: TASK_NOT_FOUND, .. }) => turn.state = TurnState::Unknown,
        Err(_) => return answer.map(|answer| answer.content),
    }
    let (home, id, state) = (home.clone(), turn.message_id.clone(), turn.state);
    let reply = turn.reply.clone();
    let store = move || home.archive.catch_up_a2a_turn(&id, read_as, state, reply.as_deref());
    if let Err(error) = blocking(store).await {
        tracing::warn!(agent = turn.agent, %error, "a late A2A reply is not in the history");
    }
    answer.map(|answer| answer.content)
}
