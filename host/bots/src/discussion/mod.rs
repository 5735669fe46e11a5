//! Decides whose turn it is in a room.
//!
//! Each post of the owner starts a discussion, once the one before has ended. A room has one turn at
//! a time. The transaction that ends a turn also begins the next, so a crash cannot stall a room.

mod turn_text;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU8;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolcell_agent::AgentError;
use toolcell_runtime::{clip, optional_duration};
use toolcell_store::archive::bots::{BotTables, MessageKind, NewBotMessage, PostKind, StoredRoom};

use crate::report::Report;
use crate::{MAX_TEXT_CHARS, names};

const DEFAULT_ROUNDS: u8 = 3;
const DEFAULT_MESSAGES: u8 = 10;
const DEFAULT_TURN_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_UNKNOWN_NAMES_BYTES: usize = 200;

/// The limits of a discussion, as the config's `[rooms]` table has them.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct RoomLimits {
    max_rounds: Option<NonZeroU8>,
    max_messages: Option<NonZeroU8>,
    #[serde(deserialize_with = "optional_duration")]
    turn_timeout: Option<Duration>,
}

impl RoomLimits {
    /// Returns how long a room waits for a member before it goes on.
    pub(crate) fn turn_timeout(self) -> Duration {
        self.turn_timeout.unwrap_or(DEFAULT_TURN_TIMEOUT)
    }

    /// Names the limit that forbids a further turn, if one does.
    fn reached_by(self, discussion: &Discussion) -> Option<String> {
        let rounds = self.max_rounds.map_or(DEFAULT_ROUNDS, u8::from);
        let messages = self.max_messages.map_or(DEFAULT_MESSAGES, u8::from);
        if discussion.messages >= messages {
            return Some(format!("{messages} messages"));
        }
        (discussion.rounds_ended >= rounds).then(|| format!("{rounds} rounds"))
    }
}

pub type Room = StoredRoom<Progress>;

/// This is stored with the room.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The owner's post that the latest discussion is about.
    pub prompt: i64,
    /// The last post that each member has been shown.
    pub seen: BTreeMap<String, i64>,
    pub turn: Option<Turn>,
    pub discussion: Option<Discussion>,
}

#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub member: String,
    key: String,
    last_post: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Discussion {
    /// The members that are to answer.
    addressed: BTreeSet<String>,
    /// The members that have failed or are held up, and get no further turn.
    excused: BTreeSet<String>,
    rounds_ended: u8,
    /// The position of the member that comes next in this round.
    next: usize,
    has_round_a_post: bool,
    messages: u8,
}

impl Discussion {
    /// Moves on to the next member that is to answer. There is none after a silent round.
    fn next_member<'a>(&mut self, members: &'a [String]) -> Option<&'a String> {
        loop {
            if self.next >= members.len() {
                std::mem::take(&mut self.has_round_a_post).then_some(())?;
                self.next = 0;
                self.rounds_ended = self.rounds_ended.saturating_add(1);
            }
            let member = members.get(self.next)?;
            self.next += 1;
            if self.addressed.contains(member) && !self.excused.contains(member) {
                return Some(member);
            }
        }
    }
}

/// Begins the room's next turn, unless one is under way or nothing is left to do. Saves the room.
pub fn advance(tables: &BotTables, room: &mut Room, limits: RoomLimits) -> Result<(), AgentError> {
    let Room { name, members, progress } = room;
    while progress.turn.is_none() {
        let Some(discussion) = &mut progress.discussion else {
            let Some(post) = tables.owners_posts(name, progress.prompt, 1)?.pop() else { break };
            let mentioned = names::mentioned(&post.text, members);
            let addressed = if mentioned.is_empty() { members.clone() } else { mentioned };
            if let Some(note) = note_on_mentions(&post.text, members, &addressed) {
                tables.add_post(name, (PostKind::Note, None), &note, None)?;
            }
            let addressed = BTreeSet::from_iter(addressed);
            progress.prompt = post.id;
            progress.discussion = Some(Discussion { addressed, ..Discussion::default() });
            continue;
        };
        let Some(member) = discussion.next_member(members) else {
            progress.discussion = None;
            continue;
        };
        let seen = progress.seen.get(member).copied().unwrap_or_default();
        let Some((text, last_post)) = turn_text::read(tables, name, member, seen, progress.prompt)?
        else {
            continue;
        };
        if let Some(limit) = limits.reached_by(discussion) {
            let note = format!("The discussion has reached its limit of {limit}.");
            tables.add_post(name, (PostKind::Note, None), &note, None)?;
            progress.discussion = None;
            continue;
        }
        let key = uuid::Uuid::now_v7().to_string();
        tables.add_message(&NewBotMessage {
            key: key.clone(),
            kind: MessageKind::Turn,
            sender: name.clone(),
            target: member.clone(),
            text,
            hops: 0,
            chain: key.clone(),
        })?;
        progress.turn = Some(Turn { member: member.clone(), key, last_post });
    }
    Ok(tables.save_room(room)?)
}

/// Says whom a post goes to, if it mentions somebody who is no member. Such a post is not refused,
/// since code has words like `@dataclass`.
fn note_on_mentions(text: &str, members: &[String], addressed: &[String]) -> Option<String> {
    let unknown = Vec::from_iter(names::unknown_mentions(text, members));
    (!unknown.is_empty()).then(|| {
        let (unknown, addressed) = (unknown.join(" or @"), addressed.join(", "));
        let unknown = clip(&unknown, MAX_UNKNOWN_NAMES_BYTES);
        format!("This room has no member @{unknown}. The post goes to {addressed}.")
    })
}

fn is_pass(answer: &str) -> bool {
    let word = answer.trim_matches(|c: char| c.is_whitespace() || "()[]*_`\"'.".contains(c));
    answer.trim().is_empty() || word.eq_ignore_ascii_case("pass")
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}\n[cut at {MAX_TEXT_CHARS} characters]", &text[..end]),
        None => text.into(),
    }
}

/// Posts what has become of a turn, and goes on with the discussion if that has waited for it. The
/// answer of a member that was held up is posted whenever it comes, and starts nothing.
pub fn end_turn(
    tables: &BotTables,
    turn: &NewBotMessage,
    report: &Report,
    limits: RoomLimits,
) -> Result<(), AgentError> {
    let Some(mut room): Option<Room> = tables.room(&turn.sender)? else { return Ok(()) };
    let member = &turn.target;
    let post = match report {
        Report::Answer(answer) if is_pass(answer) => None,
        Report::Answer(answer) => Some((PostKind::Bot, shortened(answer.trim()))),
        other => Some((PostKind::Note, shortened(&other.describe(member)))),
    };
    if let Some((kind, text)) = &post {
        tables.add_post(&room.name, (*kind, Some(member)), text, None)?;
    }
    let progress = &mut room.progress;
    let (Some(ended), Some(discussion)) =
        (progress.turn.take_if(|current| current.key == turn.key), &mut progress.discussion)
    else {
        return Ok(());
    };
    if !matches!(report, Report::NotBegun(_)) {
        progress.seen.insert(member.clone(), ended.last_post);
    }
    if let Some((kind, text)) = post {
        // A note counts too, since it may keep the place of an answer that comes later.
        discussion.messages += 1;
        if kind == PostKind::Bot {
            discussion.has_round_a_post = true;
            discussion.addressed.extend(names::mentioned(&text, &room.members));
        } else {
            discussion.excused.insert(member.clone());
        }
    }
    advance(tables, &mut room, limits)
}

#[cfg(test)]
mod tests;
