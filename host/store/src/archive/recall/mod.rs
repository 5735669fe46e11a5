//! Indexes the messages of the user's own conversations, and searches them.
//!
//! A search names messages by their row in `messages`, which rises with time. Each search has a
//! connection of its own, so that no conversation has to wait for it.

pub mod baseline;
mod keywords;
mod messages;
mod passages;
mod query;
mod sql;
#[cfg(test)]
mod tests;
mod tsvectors;
mod vector;

use std::sync::LazyLock;

use regex::Regex;

pub use self::keywords::Order;
pub use self::messages::{Filter, FoundMessage};
pub use self::passages::{EmbeddingModel, NearPassage, Passage};
pub use self::query::Query;
pub(super) use self::tsvectors::import;
pub use self::vector::Vector;
use super::{Archive, Result};
use crate::sql::{Connection, Result as SqlResult};

/// Matches a character of the writing systems that have no spaces between words.
static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]")
        .expect("the pattern is valid")
});

/// Puts spaces around each character of the writing systems that have none between words. Each such
/// character is then indexed by itself, and a word is searched for as a phrase.
fn with_word_breaks(text: &str) -> String {
    if text.is_ascii() { text.into() } else { UNSPACED.replace_all(text, " $0 ").into_owned() }
}

/// Indexes the message that has this row in `messages`, in the transaction that stores it. The
/// messages of children and reviewers are left out, which is what hides them from every search.
pub(super) fn index(database: &Connection, row: i64, text: &str) -> SqlResult<()> {
    let sql = "SELECT kind = 'user' FROM messages m JOIN conversations c ON c.id = conversation
               WHERE m.id = ?";
    if text.is_empty() || database.first(sql, [row], |row| row.get(0))? != Some(true) {
        return Ok(());
    }
    if database.is_postgres() {
        return tsvectors::index(database, row, text);
    }
    database.run("INSERT INTO words (rowid, text) VALUES (?, ?)", (row, with_word_breaks(text)))?;
    let spaced_words = UNSPACED.replace_all(text, " ");
    database.run("INSERT INTO spellings (rowid, text) VALUES (?, ?)", (row, spaced_words)).map(drop)
}

impl Archive {
    /// Runs `work` on one snapshot, through a connection of its own.
    fn read_apart<T>(&self, work: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        let read = self.open().and_then(|database| database.read(|| work(&database)));
        read.map_err(|why| self.explain(why))
    }
}
