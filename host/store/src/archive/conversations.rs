//! Whole conversations. The agent decides what a message, a view, a plan and the options are.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result, recall};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Connection, Error, Row};

const MAX_TITLE_CHARS: usize = 80;
const MIN_ID_CHARS: usize = 4;
const SUMMARIES: &str = "SELECT id, kind, parent, parent_run, updated_at, title,
    (SELECT coalesce(max(number) + 1, 0) FROM messages WHERE conversation = c.id)
    FROM conversations c";

/// Whose a conversation is. Only the user's own are listed and searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConversationKind {
    #[default]
    User,
    Child,
    Review,
}

/// All of a conversation but its messages.
#[derive(Clone, Default, Serialize)]
pub struct ConversationHeader {
    pub id: String,
    pub kind: ConversationKind,
    pub parent: Option<String>,
    pub parent_run: Option<String>,
    pub options: Value,
    /// The layers of the system prompt.
    pub system: Vec<String>,
}

impl ConversationHeader {
    /// Whether others than the owner write in the conversation, or read it.
    pub fn is_guest(&self) -> bool {
        self.options["is_guest"] == true
    }
}

#[derive(Serialize)]
pub struct StoredConversation<M, V> {
    #[serde(flatten)]
    pub header: ConversationHeader,
    pub messages: Vec<M>,
    /// The compressions are in order, oldest first.
    pub compressions: Vec<V>,
}

pub struct ConversationSummary {
    pub id: String,
    pub kind: ConversationKind,
    pub parent: Option<String>,
    pub parent_run: Option<String>,
    pub updated_at: Time,
    pub messages: u32,
    pub title: String,
}

/// Messages that are to follow the `known` ones. Each comes with the text that it is indexed under.
pub struct NewMessages<M> {
    pub conversation: String,
    pub known: usize,
    pub messages: Vec<(M, String)>,
}

/// Returns the full id of a conversation, given its id, the start or end of its id, or `last`. The
/// last one is never a chat's, a peer's or a job's, which can be updated at any moment.
pub(super) fn find(database: &Connection, id: &str) -> sql::Result<String> {
    let id = id.trim();
    let column = |row: &Row<'_>| row.get::<_, String>(0);
    let sql = "SELECT id FROM conversations WHERE kind = 'user' AND entrance IS NULL
               ORDER BY updated_at DESC LIMIT 1";
    let mut found = match id {
        "last" => database.all(sql, (), column)?,
        _ => database.all("SELECT id FROM conversations WHERE id = ?", [id], column)?,
    };
    if found.is_empty() && id.len() >= MIN_ID_CHARS {
        let sql = "SELECT id FROM conversations
                   WHERE ?1 IN (substr(id, 1, length(?1)), substr(id, length(id) - length(?1) + 1))
                   LIMIT 2";
        found = database.all(sql, [id], column)?;
    }
    if found.len() > 1 {
        return Err(Error::Refused(format!("several conversations match {id}")));
    }
    found.pop().ok_or_else(|| {
        let why = "there is no such conversation; `toolcell conversations list` shows them";
        Error::Refused(why.into())
    })
}

fn json_column<T: DeserializeOwned>(row: &Row<'_>) -> sql::Result<T> {
    Ok(row.get::<_, Json<T>>(0)?.0)
}

fn summary(row: &Row<'_>) -> sql::Result<ConversationSummary> {
    let (id, VariantName(kind), parent, parent_run, updated_at, title, messages) =
        row.try_into()?;
    Ok(ConversationSummary { id, kind, parent, parent_run, updated_at, messages, title })
}

fn header(database: &Connection, id: &str) -> sql::Result<ConversationHeader> {
    let sql =
        "SELECT id, kind, parent, parent_run, options, system FROM conversations WHERE id = ?";
    let found = database.first(sql, [find(database, id)?], |row| {
        let (id, VariantName(kind), parent, parent_run, Json(options), Json(system)) =
            row.try_into()?;
        Ok(ConversationHeader { id, kind, parent, parent_run, options, system })
    })?;
    found.ok_or_else(|| Error::Refused(format!("there is no conversation {id}")))
}

/// Stores a conversation that has no messages yet, unless one with its id is there.
pub(super) fn insert(database: &Connection, header: &ConversationHeader) -> sql::Result<()> {
    let ConversationHeader { id, kind, parent, parent_run, options, system } = header;
    let sql = "INSERT INTO conversations
                   (id, started_at, updated_at, title, kind, parent, parent_run, options, system)
               VALUES (?1, ?2, ?2, '', ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
    let row = (id, now(), VariantName(kind), parent, parent_run, Json(options), Json(system));
    database.run(sql, row).map(drop)
}

/// Adds messages, within a transaction. It is refused if others have been added meanwhile.
pub(super) fn append<M: Serialize>(database: &Connection, new: &NewMessages<M>) -> sql::Result<()> {
    let NewMessages { conversation, known, messages } = new;
    let at = now();
    let first_line = messages.first().and_then(|(_, text)| text.trim().lines().next());
    let title = String::from_iter(first_line.unwrap_or_default().chars().take(MAX_TITLE_CHARS));
    let sql = "UPDATE conversations SET updated_at = ?, title = CASE WHEN ? THEN ? ELSE title END
               WHERE id = ?";
    database.run(sql, (at, *known == 0, title, conversation))?;
    for (number, (message, text)) in (*known as u32..).zip(messages) {
        let sql = "INSERT INTO messages (conversation, number, at, message) VALUES (?, ?, ?, ?)
                   ON CONFLICT DO NOTHING RETURNING id";
        let values = (conversation, number, at, Json(message));
        let Some(row) = database.first(sql, values, |row| row.get(0))? else {
            let why = "the conversation has gone on elsewhere; resume it again";
            return Err(Error::Refused(why.into()));
        };
        recall::index(database, row, text)?;
    }
    Ok(())
}

fn header_at(
    database: &Connection,
    entrance: &str,
    key: &str,
) -> sql::Result<Option<ConversationHeader>> {
    let sql = "SELECT id FROM conversations WHERE entrance = ? AND key = ?";
    let id = database.first(sql, (entrance, key), |row| row.get::<_, String>(0))?;
    id.map(|id| header(database, &id)).transpose()
}

impl Archive {
    pub fn create(&self, header: &ConversationHeader) -> Result<()> {
        self.write(true, |database| insert(database, header))
    }

    /// Returns the conversation that an entrance keeps under `key`.
    pub fn header_at(&self, entrance: &str, key: &str) -> Result<Option<ConversationHeader>> {
        self.with(|database| header_at(database, entrance, key))
    }

    /// Stores a conversation under `key`, unless one is there. Returns the one that is there now.
    pub fn create_at(
        &self,
        entrance: &str,
        key: &str,
        new: ConversationHeader,
    ) -> Result<ConversationHeader> {
        self.write(false, |database| {
            if let Some(earlier) = header_at(database, entrance, key)? {
                return Ok(earlier);
            }
            insert(database, &new)?;
            let sql = "UPDATE conversations SET entrance = ?, key = ? WHERE id = ?";
            database.run(sql, (entrance, key, &new.id))?;
            Ok(new)
        })
    }

    /// Frees a conversation's key for another one. The conversation itself stays stored.
    pub fn clear_key(&self, id: &str) -> Result<()> {
        let sql = "UPDATE conversations SET key = NULL WHERE id = ?";
        self.write(false, |database| database.run(sql, [id]).map(drop))
    }

    /// Adds all of the messages, or none. With `syncs`, they survive a power cut.
    pub fn append<M: Serialize>(&self, new: &NewMessages<M>, syncs: bool) -> Result<()> {
        self.write(syncs, |database| append(database, new))
    }

    /// Adds a compression after the `known` ones, with the system prompt that holds from then on.
    pub fn add_compression(
        &self,
        id: &str,
        known: usize,
        view: &impl Serialize,
        system: &[String],
    ) -> Result<()> {
        self.write(false, |database| {
            let row = (id, known as u32, now(), Json(view));
            database.run("INSERT INTO compressions VALUES (?, ?, ?, ?)", row)?;
            database.run("UPDATE conversations SET system = ? WHERE id = ?", (Json(system), id))
        })?;
        Ok(())
    }

    /// `id` is a conversation's id, the start or end of its id, or `last`.
    pub fn header(&self, id: &str) -> Result<ConversationHeader> {
        self.with(|database| header(database, id))
    }

    /// Loads a conversation. `id` is as for [`header`](Self::header).
    pub fn conversation<M: DeserializeOwned, V: DeserializeOwned>(
        &self,
        id: &str,
    ) -> Result<StoredConversation<M, V>> {
        let messages = "SELECT message FROM messages WHERE conversation = ? ORDER BY number";
        let views = "SELECT view FROM compressions WHERE conversation = ? ORDER BY number";
        self.with(|database| {
            database.read(|| {
                let header = header(database, id)?;
                Ok(StoredConversation {
                    messages: database.all(messages, [&header.id], json_column)?,
                    compressions: database.all(views, [&header.id], json_column)?,
                    header,
                })
            })
        })
    }

    /// Lists the user's conversations, starting with the one that was updated last.
    pub fn conversations(&self, limit: u32) -> Result<Vec<ConversationSummary>> {
        let sql = format!("{SUMMARIES} WHERE kind = 'user' ORDER BY updated_at DESC LIMIT ?");
        self.with(|database| database.all(&sql, [limit], summary))
    }

    /// Lists the conversations that a conversation or a run has started, oldest first.
    pub fn children(&self, parent: &str) -> Result<Vec<ConversationSummary>> {
        let sql = format!("{SUMMARIES} WHERE parent = ?1 OR parent_run = ?1 ORDER BY rowid");
        self.with(|database| database.all(&sql, [parent], summary))
    }

    pub fn plan<P: DeserializeOwned + Default>(&self, id: &str) -> Result<P> {
        let sql = "SELECT plan FROM conversations WHERE id = ?";
        Ok(self.with(|database| database.first(sql, [id], json_column))?.unwrap_or_default())
    }

    pub fn set_plan(&self, id: &str, plan: &impl Serialize) -> Result<()> {
        let sql = "UPDATE conversations SET plan = ? WHERE id = ?";
        self.write(false, |database| database.run(sql, (Json(plan), id)).map(drop))
    }
}
