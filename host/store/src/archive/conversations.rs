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
const SHORTEST_ID: usize = 4;

#[derive(Serialize)]
pub struct Stored<M, V> {
    pub id: String,
    pub system: Vec<String>,
    pub messages: Vec<M>,
    /// Oldest first.
    pub compressions: Vec<V>,
}

pub struct Listed {
    pub id: String,
    pub updated_at: Time,
    pub messages: u32,
    pub title: String,
}

pub struct Found<M> {
    pub conversation: String,
    pub number: u32,
    pub at: Time,
    pub message: M,
}

/// These scripts put no spaces between words, so each character is indexed, and a word is a phrase.
fn spaced(text: &str) -> String {
    static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]")
            .expect("the pattern is valid")
    });
    UNSPACED.replace_all(text, " $0 ").into_owned()
}

fn find(database: &Sqlite, id: &str) -> sqlite::Result<String> {
    let sql = "SELECT id FROM conversations
               WHERE ?1 = 'last' OR length(?1) >= ?2 AND ?1 IN (substr(id, 1, length(?1)), substr(id, -length(?1)))
               ORDER BY updated_at DESC LIMIT 2";
    match &database.all(sql, (id, SHORTEST_ID as u32), |row| row.get::<_, String>(0))?[..] {
        [] => Err(Error::Refused(
            "there is no such conversation; `toolcell conversations list` shows them".into(),
        )),
        [_, _] if id != "last" => Err(Error::Refused(format!("several conversations match {id}"))),
        [found, ..] => Ok(found.clone()),
    }
}

impl Archive {
    /// Adds messages after the `known` ones, all or none. Each comes with the text to find it by.
    /// The first messages also store the conversation itself, with its `system` prompt.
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
                let sql = "INSERT INTO conversations VALUES (?1, ?2, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET updated_at = ?2";
                database.run(sql, (id, at, title, Json(system)))?;
                for (number, (message, text)) in (known as u32..).zip(new) {
                    let sql = "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
                    if database.run(sql, (id, number, at, Json(message)))? == 0 {
                        return Err(Error::Refused("the conversation has gone on elsewhere; resume it again".into()));
                    }
                    database.run("INSERT INTO words (rowid, text) VALUES (?, ?)", (database.last_row(), spaced(text)))?;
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

    /// By its id, the id's start or end, or `last`.
    pub fn conversation<M: DeserializeOwned, V: DeserializeOwned>(
        &self,
        id: &str,
    ) -> Result<Stored<M, V>> {
        fn value<T: DeserializeOwned>(row: &rusqlite::Row<'_>) -> rusqlite::Result<T> {
            Ok(row.get::<_, Json<T>>(0)?.0)
        }
        self.with(|database| {
            database.read(|| {
                let id = find(database, id.trim())?;
                Ok(Stored {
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

    /// Newest first.
    pub fn conversations(&self, limit: u32) -> Result<Vec<Listed>> {
        let sql = "SELECT id, updated_at, (SELECT count(*) FROM messages WHERE conversation = c.id), title
                   FROM conversations c ORDER BY updated_at DESC LIMIT ?";
        self.with(|database| {
            database.all(sql, [limit], |row| {
                let (id, updated_at, messages, title) = row.try_into()?;
                Ok(Listed { id, updated_at, messages, title })
            })
        })
    }

    /// Messages with any of the words, best first. The query has no operators.
    pub fn search<M: DeserializeOwned>(&self, query: &str, limit: u32) -> Result<Vec<Found<M>>> {
        let words = query
            .split(|c: char| c.is_whitespace() || c.is_control() || "\"，。、？！".contains(c));
        let phrases =
            Vec::from_iter(words.take(MAX_QUERY_WORDS).map(|word| format!("\"{}\"", spaced(word))));
        let sql = "SELECT conversation, number, at, message FROM words JOIN messages ON messages.id = words.rowid
                   WHERE words MATCH ? ORDER BY rank, at DESC LIMIT ?";
        self.with(|database| {
            database.all(sql, (phrases.join(" OR "), limit), |row| {
                let (conversation, number, at, Json(message)) = row.try_into()?;
                Ok(Found { conversation, number, at, message })
            })
        })
    }
}
