//! What follows a task in the background.

use std::sync::Arc;

use toolcell_store::archive::Task;

use super::Shared;
use crate::Outcome;
use crate::history::History;

/// Is called when a task is done and stored, before its sender has the outcome. `history` lacks the
/// answer itself, which is in `outcome`.
pub async fn after_task(
    _shared: &Arc<Shared>,
    _task: &Task,
    _history: &History,
    _outcome: &Outcome,
) {
}
