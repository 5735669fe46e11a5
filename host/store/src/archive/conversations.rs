//! Whole conversations, and searching them. The agent decides what a message and a view are.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result};
use crate::columns::Json;
use crate::sqlite::{self, Error, Sqlite};

const MAX_TITLE_CHARS: usize = 80;
const MAX_QUERY_WORDS: usize = 32;
const MIN_ID_CHARS: usize = 4;

#[derive(Serialize)]
pub struct StoredConversation<M, V> {
    pub id: String,
    pub system: Vec<String>,
    pub messages: Vec<M>,
    /// The compressions are in order, oldest first.
    pub compressions: Vec<V>,
}

pub struct ConversationSummary {
    pub id: String,
    pub updated_at: Time,
    pub messages: u32,
    pub title: String,
}

pub struct FoundMessage<M> {
    pub conversation: String,
    pub number: u32,
    pub at: Time,
    pub message: M,
}

/// Puts spaces around each character of the writing systems that have none between words. Each such
/// character is then indexed by itself, and a word is searched for as a phrase.
fn with_word_breaks(text: &str) -> String {
    static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]")
            .expect("the pattern is valid")
    });
    UNSPACED.replace_all(text, " $0 ").into_owned()
}

fn find(database: &Sqlite, id: &str) -> sqlite::Result<String> {
    let sql = "SELECT id FROM conversations
               WHERE ?1 = 'last'
                  OR length(?1) >= ?2 AND ?1 IN (substr(id, 1, length(?1)), substr(id, -length(?1)))
               ORDER BY updated_at DESC LIMIT 2";
    match &database.all(sql, (id, MIN_ID_CHARS as u32), |row| row.get::<_, String>(0))?[..] {
        [] => Err(Error::Refused(
            "there is no such conversation; `toolcell conversations list` shows them".into(),
        )),
        [_, _] if id != "last" => Err(Error::Refused(format!("several conversations match {id}"))),
        [found, ..] => Ok(found.clone()),
    }
}

impl Archive {
    /// Adds all of the `new` messages after the `known` ones, or none. Each comes with the text
    /// under which it is indexed. The first messages also store the conversation itself, with its
    /// `system` prompt. The request is refused if another process has added messages meanwhile.
    pub fn append<M: Serialize>(
        &self,
        id: &str,
        system: &[String],
        known: usize,
        new: &[(&M, String)],
    ) -> Result<()> {
        let at = now();
        let title =
            new.first().and_then(|(_, text)| text.trim().lines().next()).unwrap_or_default();
        let title = String::from_iter(title.chars().take(MAX_TITLE_CHARS));
        self.with(|database| {
            database.write(false, || {
                let sql = "INSERT INTO conversations VALUES (?1, ?2, ?2, ?3, ?4)
                           ON CONFLICT DO UPDATE SET updated_at = ?2";
                database.run(sql, (id, at, title, Json(system)))?;
                for (number, (message, text)) in (known as u32..).zip(new) {
                    let sql =
                        "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
                    if database.run(sql, (id, number, at, Json(message)))? == 0 {
                        let why = "the conversation has gone on elsewhere; resume it again";
                        return Err(Error::Refused(why.into()));
                    }
                    database.run(
                        "INSERT INTO words (rowid, text) VALUES (?, ?)",
                        (database.last_row(), with_word_breaks(text)),
                    )?;
                }
                Ok(())
            })
        })
    }

    /// Adds a compression after the `known` ones.
    pub fn add_compression(&self, id: &str, known: usize, view: &impl Serialize) -> Result<()> {
        let row = (id, known as u32, now(), Json(view));
        self.with(|database| {
            database.run("INSERT INTO compressions VALUES (?, ?, ?, ?)", row).map(drop)
        })
    }

    /// Loads a conversation. `id` is its id, the start or end of its id, or `last`.
    pub fn conversation<M: DeserializeOwned, V: DeserializeOwned>(
        &self,
        id: &str,
    ) -> Result<StoredConversation<M, V>> {
        fn value<T: DeserializeOwned>(row: &rusqlite::Row<'_>) -> rusqlite::Result<T> {
            Ok(row.get::<_, Json<T>>(0)?.0)
        }
        self.with(|database| {
            database.read(|| {
                let id = find(database, id.trim())?;
                Ok(StoredConversation {
                    system: database
                        .first("SELECT system FROM conversations WHERE id = ?", [&id], value)?
                        .unwrap_or_default(),
                    messages: database.all(
                        "SELECT message FROM messages WHERE conversation = ? ORDER BY number",
                        [&id],
                        value,
                    )?,
                    compressions: database.all(
                        "SELECT view FROM compressions WHERE conversation = ? ORDER BY number",
                        [&id],
                        value,
                    )?,
                    id,
                })
            })
        })
    }

    /// Lists conversations, starting with the one that was updated last.
    pub fn conversations(&self, limit: u32) -> Result<Vec<ConversationSummary>> {
        let sql = "SELECT id, updated_at,
                       (SELECT count(*) FROM messages WHERE conversation = c.id), title
                   FROM conversations c ORDER BY updated_at DESC LIMIT ?";
        self.with(|database| {
            database.all(sql, [limit], |row| {
                let (id, updated_at, messages, title) = row.try_into()?;
                Ok(ConversationSummary { id, updated_at, messages, title })
            })
        })
    }

    /// Finds the messages that have any of the query's words, best first. The query has no
    /// operators.
    pub fn search<M: DeserializeOwned>(
        &self,
        query: &str,
        limit: u32,
    ) -> Result<Vec<FoundMessage<M>>> {
        let words = query
            .split(|c: char| c.is_whitespace() || c.is_control() || "\"，。、？！".contains(c));
        let phrases = Vec::from_iter(
            words.take(MAX_QUERY_WORDS).map(|word| format!("\"{}\"", with_word_breaks(word))),
        );
        let sql = "SELECT conversation, number, at, message
                   FROM words JOIN messages ON messages.id = words.rowid
                   WHERE words MATCH ? ORDER BY rank, at DESC LIMIT ?";
        self.with(|database| {
            database.all(sql, (phrases.join(" OR "), limit), |row| {
                let (conversation, number, at, Json(message)) = row.try_into()?;
                Ok(FoundMessage { conversation, number, at, message })
            })
        })
    }
}
