//! Rooms, and what is posted in them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{BotTables, Result};
use crate::columns::{Json, VariantName};
use crate::sql::Params;

/// A room, with the `progress` of its members in the form that their scheduler chooses.
pub struct StoredRoom<P> {
    pub name: String,
    /// A room that was removed has no members, and keeps its posts.
    pub members: Vec<String>,
    pub progress: P,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PostKind {
    Owner,
    Bot,
    /// toolcell says that a member has failed or is held up, or that a limit is reached.
    Note,
}

#[derive(Clone, Debug)]
pub struct Post {
    pub id: i64,
    pub at: Time,
    pub kind: PostKind,
    /// The bot that has written it, or that the note is about.
    pub bot: Option<String>,
    pub text: String,
}

impl BotTables<'_> {
    fn rooms_where<P: DeserializeOwned>(
        &self,
        condition: &str,
        parameters: impl Params,
    ) -> Result<Vec<StoredRoom<P>>> {
        let sql = format!(
            "SELECT name, members, progress FROM rooms WHERE {condition} ORDER BY lower(name)"
        );
        self.all(&sql, parameters, |row| {
            let (name, Json(members), Json(progress)) = row.try_into()?;
            Ok(StoredRoom { name, members, progress })
        })
    }

    /// Lists the rooms that were not removed.
    pub fn rooms<P: DeserializeOwned>(&self) -> Result<Vec<StoredRoom<P>>> {
        self.rooms_where("members != '[]'", ())
    }

    /// Finds a room by its name in any letter case, even one that was removed.
    pub fn room<P: DeserializeOwned>(&self, name: &str) -> Result<Option<StoredRoom<P>>> {
        Ok(self.rooms_where("lower(name) = lower(?)", [name])?.pop())
    }

    pub fn save_room<P: Serialize>(&self, room: &StoredRoom<P>) -> Result<()> {
        let row = (&room.name, Json(&room.members), Json(&room.progress));
        self.run("DELETE FROM rooms WHERE lower(name) = lower(?)", [&room.name])?;
        self.run("INSERT INTO rooms VALUES (?, ?, ?)", row).map(drop)
    }

    /// Adds a post and returns its number. If the room has one with this `key`, that one's number is
    /// returned instead.
    pub fn add_post(
        &self,
        room: &str,
        (kind, bot): (PostKind, Option<&str>),
        text: &str,
        key: Option<&str>,
    ) -> Result<i64> {
        let sql =
            "INSERT INTO room_posts (room, at, kind, bot, text, key) VALUES (?, ?, ?, ?, ?, ?)
                   ON CONFLICT DO NOTHING RETURNING id";
        match self.number(sql, (room, now(), VariantName(kind), bot, text, key))? {
            0 => self.number("SELECT id FROM room_posts WHERE room = ? AND key = ?", (room, key)),
            id => Ok(id),
        }
    }

    fn posts_where(&self, condition: &str, parameters: impl Params) -> Result<Vec<Post>> {
        let sql = format!("SELECT id, at, kind, bot, text FROM room_posts WHERE {condition}");
        self.all(&sql, parameters, |row| {
            let (id, at, VariantName(kind), bot, text) = row.try_into()?;
            Ok(Post { id, at, kind, bot, text })
        })
    }

    /// Lists the newest `limit` posts that are later than the post `after`, oldest first.
    pub fn posts(&self, room: &str, after: i64, limit: u32) -> Result<Vec<Post>> {
        let condition = "room = ? AND id > ? ORDER BY id DESC LIMIT ?";
        let mut posts = self.posts_where(condition, (room, after, limit))?;
        posts.reverse();
        Ok(posts)
    }

    /// Lists the owner's oldest `limit` posts that are later than the post `after`.
    pub fn owners_posts(&self, room: &str, after: i64, limit: u32) -> Result<Vec<Post>> {
        let condition = "room = ? AND id > ? AND kind = 'owner' ORDER BY id LIMIT ?";
        self.posts_where(condition, (room, after, limit))
    }

    pub fn count_posts(&self, room: &str, after: i64) -> Result<i64> {
        self.number("SELECT count(*) FROM room_posts WHERE room = ? AND id > ?", (room, after))
    }
}
