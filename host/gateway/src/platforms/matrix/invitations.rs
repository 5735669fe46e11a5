//! Decides which rooms the account joins: those of admitted people, and a limited number of direct
//! chats in which strangers can send a pairing code.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::api::{Api, Event};
use crate::{Inbox, PlatformError};

const MAX_ROOMS_OF_STRANGERS: usize = 20;
const MAX_ROOMS_OF_ONE_STRANGER: usize = 2;
/// A stranger keeps the room for at least this long, and a join is tried for this long.
const PATIENCE: Duration = Duration::from_secs(60 * 60);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

const NOT_ADMITTED: &str = "Only admitted people can invite this agent to a group.";
const TOO_MANY: &str = "Too many chats are waiting for a pairing code. Try again in an hour.";
const NOT_PAIRED: &str = "No pairing code has come within an hour.";

#[derive(Clone, Serialize, Deserialize)]
struct Invitation {
    room: String,
    inviter: String,
    at: Time,
}

impl Invitation {
    fn is_old(&self) -> bool {
        now() - self.at > PATIENCE.as_micros() as Time
    }
}

/// This is stored with the position, because the homeserver reports each invitation only once.
#[derive(Default, Serialize, Deserialize)]
pub struct Invitations {
    to_accept: Vec<Invitation>,
    of_strangers: Vec<Invitation>,
    #[serde(skip)]
    retry_at: Option<Instant>,
}

impl Invitations {
    /// Declines an invitation, or keeps it for [`accept`](Self::accept).
    pub async fn add(
        &mut self,
        api: &Api,
        inbox: &dyn Inbox,
        room: String,
        event: Event,
    ) -> Result<(), PlatformError> {
        self.to_accept.retain(|earlier| earlier.room != room);
        self.of_strangers.retain(|earlier| earlier.room != room);
        let invitation = Invitation { room, inviter: event.sender, at: now() };
        if !inbox.admits(&invitation.inviter).await? {
            if event.content["is_direct"] != true {
                leave(api, &invitation, NOT_ADMITTED).await;
                return Ok(());
            }
            self.free_places(api, inbox).await?;
            let same = self.of_strangers.iter().filter(|other| other.inviter == invitation.inviter);
            if same.count() >= MAX_ROOMS_OF_ONE_STRANGER
                || self.of_strangers.len() >= MAX_ROOMS_OF_STRANGERS
            {
                leave(api, &invitation, TOO_MANY).await;
                return Ok(());
            }
            self.of_strangers.push(invitation.clone());
        }
        self.to_accept.push(invitation);
        self.retry_at = None;
        Ok(())
    }

    /// Forgets the strangers who have paired, and leaves those who have had their time.
    async fn free_places(&mut self, api: &Api, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        for invitation in std::mem::take(&mut self.of_strangers) {
            match inbox.admits(&invitation.inviter).await? {
                true => {}
                false if invitation.is_old() => leave(api, &invitation, NOT_PAIRED).await,
                false => self.of_strangers.push(invitation),
            }
        }
        Ok(())
    }

    /// Returns how soon [`accept`](Self::accept) has work again.
    pub fn next_attempt(&self) -> Option<Duration> {
        self.retry_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Joins the rooms that wait, and says whether it has tried any. A room whose server is down is
    /// left for a later call, so that it does not hold up the messages of all others.
    pub async fn accept(
        &mut self,
        api: &Api,
        inbox: &dyn Inbox,
        account: &str,
    ) -> Result<bool, PlatformError> {
        if self.to_accept.is_empty() || self.retry_at.is_some_and(|at| at > Instant::now()) {
            return Ok(false);
        }
        self.retry_at = None;
        for invitation in std::mem::take(&mut self.to_accept) {
            let is_admitted = inbox.admits(&invitation.inviter).await?;
            let pause = match join(api, &invitation, account, is_admitted).await {
                Ok(()) => continue,
                Err(PlatformError::RateLimited(pause)) => pause.min(PATIENCE),
                Err(PlatformError::Temporary(_)) if !invitation.is_old() => RETRY_PAUSE,
                Err(error @ PlatformError::Unauthorized(_)) => return Err(error),
                Err(error) => {
                    tracing::warn!(
                        "the Matrix room {:?} cannot be joined: {error}",
                        invitation.room
                    );
                    continue;
                }
            };
            self.retry_at = self.retry_at.max(Some(Instant::now() + pause));
            self.to_accept.push(invitation);
        }
        Ok(true)
    }
}

async fn join(
    api: &Api,
    invitation: &Invitation,
    account: &str,
    is_admitted: bool,
) -> Result<(), PlatformError> {
    api.join(&invitation.room).await?;
    // Anybody can call a room direct, and only a member can see whether it is.
    if !is_admitted {
        let state = api.small_state(&invitation.room).await?;
        if state.and_then(|state| direct_partner(state, account)).as_ref()
            != Some(&invitation.inviter)
        {
            leave(api, invitation, NOT_ADMITTED).await;
        }
    }
    Ok(())
}

/// A failure is only logged, since it must not let a stranger stop the gateway.
async fn leave(api: &Api, Invitation { room, inviter, .. }: &Invitation, reason: &str) {
    tracing::info!("leaving the Matrix room {room:?} of {inviter:?}: {reason}");
    if let Err(error) = api.leave(room, reason).await {
        tracing::warn!("the Matrix room {room:?} cannot be left: {error}");
    }
}

/// Returns the only person beside `account` who can read a room, if there is just one.
pub fn direct_partner(state: Vec<Event>, account: &str) -> Option<String> {
    let mut others = Vec::new();
    for Event { kind, state_key, content, .. } in state {
        let says = |key: &str, values: &[&str]| values.iter().any(|value| content[key] == *value);
        match &*kind {
            "m.room.member" if says("membership", &["join", "invite"]) => {
                others.extend(state_key.filter(|user| user != account));
            }
            "m.room.history_visibility" if says("history_visibility", &["world_readable"]) => {
                return None;
            }
            "m.room.join_rules" if !says("join_rule", &["invite", "knock"]) => return None,
            _ => {}
        }
    }
    others.pop().filter(|_| others.is_empty())
}
