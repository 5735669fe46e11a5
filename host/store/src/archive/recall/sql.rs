//! Writes a parsed query as SQL. Its text reaches the index only between quotes, as a parameter.

use std::sync::LazyLock;

use regex::Regex;

use super::query::Node;
use super::{UNSPACED, with_word_breaks};
use crate::sql::{Connection, Value};

/// Matches what FTS5 is sure to take for one word. Other writing systems have no English endings to
/// lose, so `words` has their prefixes whole.
static ALPHABETIC_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[0-9[\p{L}&&[\p{Latin}\p{Greek}\p{Cyrillic}]]]+$").expect("the pattern is valid")
});

impl Node {
    /// Splits the node into parts, of which a message must match one and is better for each more.
    pub fn clauses(&self) -> Vec<Self> {
        match self {
            Self::Term { .. } => vec![self.clone()],
            Self::Any(nodes) => nodes.iter().flat_map(Self::clauses).collect(),
            Self::All { required, excluded } => match &required[..] {
                [only] => Vec::from_iter(only.clauses().into_iter().map(|clause| Self::All {
                    required: vec![clause],
                    excluded: excluded.clone(),
                })),
                _ => vec![self.clone()],
            },
        }
    }

    /// Whether the node is one entry of the index, whose matches can be read without a comparison.
    pub fn is_one_word(&self) -> bool {
        matches!(self, Self::Term { text, is_prefix: false } if text.chars().all(char::is_alphanumeric)
            && !UNSPACED.is_match(text))
    }

    /// Returns the prefix that this node asks of `spellings`, which knows only single words.
    pub fn spelling(&self) -> Option<&str> {
        let Self::Term { text, is_prefix: true } = self else { return None };
        let word = text.trim_start_matches(|c: char| c.is_ascii_punctuation());
        ALPHABETIC_WORD.is_match(word).then_some(word)
    }

    /// Returns the node as a query of `words`, unless it needs `spellings`.
    pub fn expression(&self) -> Option<String> {
        let joined = |nodes: &[Self], operator| {
            let each: Option<Vec<_>> = nodes.iter().map(Self::expression).collect();
            Some(format!("({})", each?.join(operator)))
        };
        match self {
            Self::Term { .. } if self.spelling().is_some() => None,
            Self::Term { text, is_prefix } => {
                Some(format!("\"{}\"{}", with_word_breaks(text), if *is_prefix { "*" } else { "" }))
            }
            Self::Any(nodes) => joined(nodes, " OR "),
            Self::All { required, excluded } if excluded.is_empty() => joined(required, " AND "),
            Self::All { required, excluded } => {
                Some(format!("({} NOT {})", joined(required, " AND ")?, joined(excluded, " OR ")?))
            }
        }
    }

    /// Returns SQL that selects the `id` of each match from `?1` to `?2`, and adds its parameters.
    pub fn select(&self, database: &Connection, parameters: &mut Vec<Value<'_>>) -> String {
        // A long message has several rows on PostgreSQL, so there each term is looked up by itself.
        let lookup = |node: &Self| node.lookup().filter(|_| !database.is_postgres());
        if database.is_postgres()
            && let Some(select) = self.select_in_tsvectors(parameters)
        {
            return select;
        }
        if let Some((table, expression)) = lookup(self) {
            parameters.push(expression.into());
            return format!(
                "SELECT rowid AS id FROM {table} WHERE {table} MATCH ?{} AND rowid BETWEEN ?1 AND ?2",
                parameters.len()
            );
        }
        let mut joined = |nodes: &[Self], operator| {
            let each = nodes.iter().map(|node| match lookup(node) {
                Some(_) => node.select(database, parameters),
                None => format!("SELECT id FROM ({}) AS part", node.select(database, parameters)),
            });
            Vec::from_iter(each).join(operator)
        };
        match self {
            Self::Term { .. } => unreachable!("a term is one lookup"),
            Self::Any(nodes) => joined(nodes, " UNION "),
            Self::All { required, excluded } if excluded.is_empty() => {
                joined(required, " INTERSECT ")
            }
            Self::All { required, excluded } => {
                joined(required, " INTERSECT ") + " EXCEPT " + &joined(excluded, " EXCEPT ")
            }
        }
    }

    /// Returns the table and the query, if one table can answer for the whole node.
    fn lookup(&self) -> Option<(&'static str, String)> {
        let prefix = self.spelling().map(|prefix| ("spellings", format!("\"{prefix}\"*")));
        prefix.or_else(|| Some(("words", self.expression()?)))
    }
}
