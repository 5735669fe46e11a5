//! The index of words on PostgreSQL, in its own full-text types. It splits text as FTS5 does, so
//! that a query finds the same messages on both databases.

use serde_json::Value as JsonValue;
use unicode_normalization::UnicodeNormalization;

use super::query::Node;
use super::with_word_breaks;
use crate::columns::Json;
use crate::sql::{self, Connection, Value};

/// A tsvector keeps 256 positions of a word, so a row has at most this many words.
const WORDS_PER_ROW: usize = 256;
/// Rows overlap by this many words, so that a phrase of this length lies whole in one of them.
const OVERLAP: usize = 32;
/// A longer word, such as a line of base64, is indexed and searched for by its start.
const MAX_WORD_CHARS: usize = 100;
const IMPORT_PAGE: u32 = 500;

/// Returns the words of a text in lower case, without accents.
fn words(text: &str) -> Vec<String> {
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let plain = String::from_iter(text.to_lowercase().nfd().filter(|c| !is_accent(c)).nfc());
    let is_in_word = |c: char| c.is_alphanumeric() || c >= '\u{1f000}';
    let spaced = with_word_breaks(&plain);
    let found = spaced.split(|c| !is_in_word(c)).filter(|word| !word.is_empty());
    found.map(|word| word.chars().take(MAX_WORD_CHARS).collect()).collect()
}

pub(super) fn index(database: &Connection, message: i64, text: &str) -> sql::Result<()> {
    let words = words(text);
    let length = words.len() as i64;
    let starts = (0..words.len().saturating_sub(OVERLAP).max(1)).step_by(WORDS_PER_ROW - OVERLAP);
    let parts = starts.map(|start| words[start..words.len().min(start + WORDS_PER_ROW)].join(" "));
    let sql = "INSERT INTO words
               SELECT ?, ?, stems_of(part), array_to_tsvector(string_to_array(part, ' '))
               FROM string_to_table(?, ',') AS part";
    database.send(sql, (message, length, Vec::from_iter(parts).join(",")))?;
    database.send("UPDATE word_totals SET messages = messages + 1, words = words + ?", [length])
}

impl Node {
    /// Returns SQL that selects the `id` of each match from `?1` to `?2`, if the node is a term.
    pub fn select_in_tsvectors(&self, parameters: &mut Vec<Value<'_>>) -> Option<String> {
        let Self::Term { text, is_prefix } = self else { return None };
        parameters.push(words(text).join(" ").into());
        let number = parameters.len();
        let condition = match (self.spelling(), is_prefix) {
            (Some(_), _) => format!("spellings @@ ('''' || ?{number} || ''':*')::tsquery"),
            (None, true) => format!("stems @@ phrase_of(?{number}, ':*')"),
            (None, false) => format!("stems @@ phrase_of(?{number}, '')"),
        };
        Some(format!(
            "SELECT DISTINCT message AS id FROM words WHERE {condition} AND message BETWEEN ?1 AND ?2"
        ))
    }
}

/// Returns each message that has a word, with how often it has it, and its number of words.
pub(super) fn frequencies(database: &Connection, word: &str) -> sql::Result<Vec<(i64, f64, f64)>> {
    let sql = "SELECT message, sum(cardinality(positions))::float, max(length)::float
               FROM words, unnest(stems)
               WHERE stems @@ phrase_of(?1, '') AND lexeme = ANY (tsvector_to_array(stems_of(?1)))
               GROUP BY message ORDER BY message";
    database.all(sql, [words(word).join(" ")], |row| row.try_into())
}

/// Indexes the messages that an archive in SQLite has indexed. FTS5 has not kept their texts.
pub fn import(source: &Connection, target: &Connection) -> sql::Result<()> {
    let sql = "SELECT id, message FROM messages JOIN words_docsize USING (id)
               WHERE id > ? AND json_valid(message) ORDER BY id LIMIT ?";
    let mut last = 0;
    loop {
        let page: Vec<(i64, Json<JsonValue>)> =
            source.all(sql, (last, IMPORT_PAGE), |row| row.try_into())?;
        let Some((id, _)) = page.last() else { return Ok(()) };
        last = *id;
        for (id, Json(message)) in page {
            let mut text = message["text"].as_str().unwrap_or_default().to_owned();
            for call in message["calls"].as_array().into_iter().flatten() {
                let arguments = &call["arguments"];
                let shown = arguments["code"].as_str().map_or(arguments.to_string(), String::from);
                text += &format!("\n{} {shown}", call["tool"]);
            }
            index(target, id, &text)?;
        }
    }
}
