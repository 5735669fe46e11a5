//! Indexes messages, and searches them.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use toolcell_runtime::journal::Time;

use super::{Archive, Result};
use crate::columns::Json;
use crate::sqlite::{self, Sqlite};

const MAX_QUERY_WORDS: usize = 32;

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

/// Indexes the message that has this row in `messages`, in the transaction that stores it.
pub(super) fn index(database: &Sqlite, row: i64, text: &str) -> sqlite::Result<()> {
    let sql = "INSERT INTO words (rowid, text) VALUES (?, ?)";
    database.run(sql, (row, with_word_breaks(text))).map(drop)
}

impl Archive {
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
