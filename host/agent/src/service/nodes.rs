//! What a service does in the background when several nodes share its archive.

use std::sync::{Arc, Weak};
use std::time::Duration;

use toolcell_store::archive::{LeaseHold, Task};

use super::runner::Assignment;
use super::{Service, Shared, view};
use crate::error::blocking;
use crate::work::stop::StopCause;
use crate::{AgentError, Ending};

/// How often a node that has work looks whether its lease is over, or that work was cancelled.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// How often a node looks for the tasks of nodes that have died or were shut down.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(1);

/// Completes when the lease is over, which a lock file never is.
pub async fn lease_end(hold: &LeaseHold) {
    if !hold.can_be_lost() {
        return std::future::pending().await;
    }
    while !hold.is_lost() {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

impl Shared {
    /// Stops a task once this node's lease is over, or another node has been asked to cancel it.
    pub(super) fn watch(self: &Arc<Self>, task: i64, hold: LeaseHold, can_be_cancelled: bool) {
        let shared = self.clone();
        let stop = move |shared: &Self, cause| {
            shared.claimed.lock().get(&task).inspect(|claimed| claimed.stop.stop(cause));
        };
        tokio::spawn(async move {
            while shared.claimed.lock().contains_key(&task) {
                if hold.is_lost() {
                    return stop(&shared, StopCause::Suspended);
                }
                let home = shared.agent.home.clone();
                if can_be_cancelled
                    && blocking(move || home.archive.is_cancelled(task)).await == Ok(true)
                {
                    stop(&shared, StopCause::Cancelled);
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
    }

    /// Whether a task has stopped only because its node has, and this node is to go on with it. One
    /// that has stopped at a failure would fail again each second, so it waits for a request.
    pub(super) fn takes_over_from_node(&self, task: &Task) -> bool {
        let was_shut_down =
            || view::outcome_of(task).is_none_or(|outcome| outcome.ending == Ending::Interrupted);
        self.entrances_taking_over.lock().contains(&*task.entrance)
            && (task.has_dead_host || was_shut_down())
            && self.setup.takes_over(task)
    }
}

impl Service {
    /// Starts to take over this entrance's tasks from other nodes, until the service is closed.
    pub(super) fn keep_taking_over(&self) {
        if !self.shared.entrances_taking_over.lock().insert(self.entrance.clone()) {
            return;
        }
        let (shared, entrance) = (Arc::downgrade(&self.shared), self.entrance.clone());
        let open =
            |shared: &Weak<Shared>| shared.upgrade().filter(|shared| !shared.tasks.is_closed());
        tokio::spawn(async move {
            let mut last_error = None;
            loop {
                tokio::time::sleep(TAKEOVER_INTERVAL).await;
                let Some(shared) = open(&shared) else { return };
                let service = Service { shared: shared.clone(), entrance: entrance.clone() };
                let error =
                    shared.tasks.spawn(service.take_over()).await.ok().and_then(Result::err);
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    tracing::warn!("the tasks of other nodes cannot be taken over: {error}");
                }
                last_error = error;
            }
        });
    }

    async fn take_over(self) -> Result<(), AgentError> {
        let Self { shared, entrance } = self.clone();
        let claim = move || {
            let is_wanted = |task: &Task| shared.takes_over_from_node(task);
            shared.agent.home.archive.claim_abandoned(&entrance, is_wanted)
        };
        for task in blocking(claim).await? {
            self.shared.spawn(Assignment::answer(task));
        }
        Ok(())
    }
}
