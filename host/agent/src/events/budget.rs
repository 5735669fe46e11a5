//! The limit on the tokens of one answer, which all of its children share.

use std::sync::Arc;

use tokio::sync::watch;

pub struct TokenBudget {
    limit: u64,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy)]
struct State {
    spent: u64,
    /// The tokens that the requests in flight are expected to take.
    reserved: u64,
}

/// The share of a request that is in flight.
pub struct Reservation {
    budget: Arc<TokenBudget>,
    tokens: u64,
}

impl TokenBudget {
    pub fn new(limit: u64, spent: u64) -> Arc<Self> {
        Arc::new(Self { limit, state: watch::Sender::new(State { spent, reserved: 0 }) })
    }

    pub fn spend(&self, tokens: u64) {
        self.state.send_modify(|state| state.spent = state.spent.saturating_add(tokens));
    }

    /// Lets a request of about this many tokens begin, or says that the budget is used up. It waits
    /// while the requests in flight may use it up, so that many at once cannot all pass the limit.
    pub async fn reserve(self: &Arc<Self>, tokens: u64) -> Result<Reservation, String> {
        let mut changes = self.state.subscribe();
        loop {
            let mut spent = 0;
            let has_room = self.state.send_if_modified(|state| {
                spent = state.spent;
                let has_room = state.spent.saturating_add(state.reserved) < self.limit;
                state.reserved += if has_room { tokens } else { 0 };
                has_room
            });
            if has_room {
                return Ok(Reservation { budget: self.clone(), tokens });
            } else if spent >= self.limit {
                return Err(format!(
                    "{spent} tokens are used, and max_tokens_total is {}",
                    self.limit
                ));
            }
            changes.changed().await.expect("the budget holds the sender");
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.state.send_modify(|state| state.reserved -= self.tokens);
    }
}
