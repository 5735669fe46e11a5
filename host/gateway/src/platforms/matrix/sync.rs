//! The long poll that receives messages and invitations.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::{Api, Event, RawEvents, unless_refused};
use super::invitations::{Invitations, direct_partner};
use super::message::{self, Account};
use super::timeline::{EVENT_TYPES, Timeline, Unread};
use crate::{Inbox, PlatformError};

const POLL_TIME: Duration = Duration::from_secs(30);
/// This keeps a response small even if many rooms are busy. The rest is fetched page by page.
const EVENTS_FOR_EACH_ROOM: usize = 10;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// A position means nothing to another account.
    account: String,
    since: Option<String>,
    invitations: Invitations,
}

#[derive(Deserialize)]
struct Batch {
    next_batch: String,
    #[serde(default)]
    rooms: Rooms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rooms {
    join: BTreeMap<String, JoinedRoom>,
    invite: BTreeMap<String, InvitedRoom>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JoinedRoom {
    timeline: Timeline,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InvitedRoom {
    invite_state: InviteState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InviteState {
    events: RawEvents,
}

pub async fn listen(api: &Api, inbox: &dyn Inbox) -> Result<(), PlatformError> {
    let id = api.user_id().await?;
    let profile = unless_refused(api.get::<Value>(&["profile", &id], &[]).await)?;
    let name = profile.and_then(|profile| profile["displayname"].as_str().map(String::from));
    let mut position = (inbox.position().await?)
        .and_then(|stored| serde_json::from_value::<Position>(stored).ok())
        .filter(|position| position.account == id)
        .unwrap_or_else(|| Position { account: id.clone(), ..Position::default() });
    let account = Account { id, name };
    let mut listener = Listener { api, inbox, account, large_rooms: HashSet::new() };

    listener.poll(&mut position, Duration::ZERO).await?;
    inbox.connected(&listener.account.id);
    loop {
        if position.invitations.accept(api, inbox, &listener.account.id).await? {
            inbox.save_position(json!(position)).await?;
        }
        let wait =
            position.invitations.next_attempt().map_or(POLL_TIME, |wait| wait.min(POLL_TIME));
        listener.poll(&mut position, wait).await?;
    }
}

/// Whether the account has an invitation to a room, or has only just accepted it.
pub async fn is_invited(api: &Api, room: &str) -> Result<bool, PlatformError> {
    let mut filter = filter();
    filter["room"]["rooms"] = json!([room]);
    let filter = filter.to_string();
    let batch = unless_refused(api.get::<Batch>(&["sync"], &[("filter", &filter)]).await)?;
    let rooms = batch.map(|batch| batch.rooms).unwrap_or_default();
    Ok(rooms.invite.contains_key(room) || rooms.join.contains_key(room))
}

fn filter() -> Value {
    let nothing = json!({"not_types": ["*"]});
    json!({
        "presence": nothing,
        "account_data": nothing,
        "room": {
            "state": {"not_types": ["*"], "lazy_load_members": true},
            "ephemeral": nothing,
            "account_data": nothing,
            "timeline": {"types": EVENT_TYPES, "limit": EVENTS_FOR_EACH_ROOM},
        },
    })
}

struct Listener<'a> {
    api: &'a Api,
    inbox: &'a dyn Inbox,
    account: Account,
    /// The state of these rooms is too large for a direct chat, and so is not fetched again.
    large_rooms: HashSet<String>,
}

impl Listener<'_> {
    /// Hands on what has happened since `position`, and only then stores the new one.
    async fn poll(&mut self, position: &mut Position, wait: Duration) -> Result<(), PlatformError> {
        let (filter, timeout) = (filter().to_string(), wait.as_millis().to_string());
        let mut query = vec![("filter", &*filter), ("timeout", &*timeout)];
        query.extend(position.since.as_deref().map(|since| ("since", since)));
        let Batch { next_batch, rooms } = self.api.get(&["sync"], &query).await?;

        // What the rooms held before the very first poll is skipped.
        if let Some(since) = &position.since {
            for (room, JoinedRoom { timeline }) in rooms.join {
                match self.read_room(&room, timeline, since).await {
                    Err(PlatformError::Refused(why)) => {
                        tracing::warn!("the Matrix room {room:?} cannot be read: {why}");
                    }
                    other => other?,
                }
            }
        }
        for (room, invited) in rooms.invite {
            // The inviter's server may have added a forged invitation, so all must name one sender.
            let events = invited.invite_state.events.iter().rev();
            let mut own = (events.filter_map(|raw| Event::parse(raw)))
                .filter(|event| event.membership_of(&self.account.id) == Some("invite"));
            if let Some(invitation) =
                own.next().filter(|last| own.all(|event| event.sender == last.sender))
            {
                position.invitations.add(self.api, self.inbox, room, invitation).await?;
            }
        }
        position.since = Some(next_batch);
        self.inbox.save_position(json!(position)).await
    }

    async fn read_room(
        &mut self,
        room: &str,
        timeline: Timeline,
        since: &str,
    ) -> Result<(), PlatformError> {
        let mut unread = Unread::find(self.api, room, &self.account.id, timeline, since).await?;
        while let Some(mut events) = unread.next_page().await? {
            events.retain(|event| event.sender != self.account.id && message::is_message(event));
            if events.is_empty() {
                continue;
            }
            let partner = self.partner(room).await?;
            for event in events {
                let parent = self.parent(room, &event).await?;
                let is_group = partner.as_ref() != Some(&event.sender);
                let message = message::translate(&self.account, room, is_group, event, parent);
                self.inbox.receive(message).await?;
            }
        }
        Ok(())
    }

    /// Returns the only other person who can read a room. It is asked anew for each batch of
    /// messages, since an outdated answer would show the owner's memory to a newcomer.
    async fn partner(&mut self, room: &str) -> Result<Option<String>, PlatformError> {
        if self.large_rooms.contains(room) {
            return Ok(None);
        }
        let state = self.api.small_state(room).await?;
        if state.is_none() {
            self.large_rooms.insert(room.into());
        }
        Ok(state.and_then(|state| direct_partner(state, &self.account.id)))
    }

    /// Fetches the event to which a message replies. A stranger's reply causes no request, since one
    /// that always fails would hold up all later messages.
    async fn parent(&self, room: &str, event: &Event) -> Result<Option<Event>, PlatformError> {
        let Some(id) = message::parent_id(event) else { return Ok(None) };
        if !self.inbox.admits(&event.sender).await? {
            return Ok(None);
        }
        let found = self.api.get::<Box<RawValue>>(&["rooms", room, "event", id], &[]).await;
        Ok(unless_refused(found)?.and_then(|raw| Event::parse(&raw)))
    }
}
