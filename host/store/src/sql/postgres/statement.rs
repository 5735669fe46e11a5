//! Translates statements, parameters and rows between this layer and PostgreSQL.

use std::fmt::Write;

use rusqlite::types::{Value as Cell, ValueRef};
use tokio_postgres::types::{ToSql, Type};

use crate::sql::row::Columns;
use crate::sql::{Error, Kind, Result, Value};

pub type Parameter = Box<dyn ToSql + Send + Sync>;

/// Quotes the name of a schema, table or column.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Rewrites `?` and `?1` as `$1`. As in SQLite, a bare `?` follows the highest number so far.
pub fn with_dollar_parameters(sql: &str) -> String {
    let mut rewritten = String::with_capacity(sql.len());
    let mut highest = 0;
    // This is the character that ends the quotation or comment that the scan is in.
    let mut closer = None;
    let mut characters = sql.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            _ if closer.is_some() => closer = closer.filter(|closer| *closer != character),
            '\'' | '"' => closer = Some(character),
            '-' if characters.peek() == Some(&'-') => closer = Some('\n'),
            '?' => {
                let digits = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit));
                let number = String::from_iter(digits).parse().unwrap_or(highest + 1);
                highest = u32::max(highest, number);
                write!(rewritten, "${number}").ok();
                continue;
            }
            _ => {}
        }
        rewritten.push(character);
    }
    rewritten
}

/// PostgreSQL's text cannot hold NUL, so it is stored as two characters, of which the first is
/// U+0001. That keeps the order of texts, and what they start with.
fn escaped(text: &str) -> String {
    if !text.bytes().any(|byte| byte <= 1) {
        return text.into();
    }
    text.replace('\u{1}', "\u{1}\u{2}").replace('\0', "\u{1}\u{1}")
}

fn unescaped(text: String) -> String {
    if !text.contains('\u{1}') {
        return text;
    }
    text.replace("\u{1}\u{1}", "\0").replace("\u{1}\u{2}", "\u{1}")
}

pub fn type_of(kind: Kind) -> Type {
    match kind {
        Kind::Unknown => Type::UNKNOWN,
        Kind::Flag => Type::BOOL,
        Kind::Integer => Type::INT8,
        Kind::Real => Type::FLOAT8,
        Kind::Text => Type::TEXT,
        Kind::Blob => Type::BYTEA,
    }
}

/// Converts a value for a parameter that the prepared statement gives the type `expected`.
pub fn parameter(value: &Value<'_>, expected: &Type) -> Parameter {
    match value {
        Value::Flag(flag) => Box::new(*flag),
        Value::Integer(number) => Box::new(*number),
        Value::Real(number) => Box::new(*number),
        Value::Text(text) => Box::new(escaped(text)),
        Value::Blob(bytes) => Box::new(bytes.to_vec()),
        Value::Null(_) => match *expected {
            Type::BOOL => Box::new(None::<bool>),
            Type::INT8 => Box::new(None::<i64>),
            Type::FLOAT8 => Box::new(None::<f64>),
            Type::BYTEA => Box::new(None::<Vec<u8>>),
            _ => Box::new(None::<String>),
        },
    }
}

pub struct DecodedRow {
    row: tokio_postgres::Row,
    cells: Vec<Cell>,
}

impl DecodedRow {
    pub fn new(row: tokio_postgres::Row) -> Result<Self> {
        let decode = |(index, column): (usize, &tokio_postgres::Column)| {
            let cell = match *column.type_() {
                Type::VOID => Ok(Cell::Null),
                Type::BOOL => row.try_get::<_, Option<bool>>(index).map(Cell::from),
                Type::INT4 => row.try_get::<_, Option<i32>>(index).map(Cell::from),
                Type::INT8 => row.try_get::<_, Option<i64>>(index).map(Cell::from),
                Type::FLOAT4 => row.try_get::<_, Option<f32>>(index).map(Cell::from),
                Type::FLOAT8 => row.try_get::<_, Option<f64>>(index).map(Cell::from),
                Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index).map(Cell::from),
                _ => row.try_get::<_, Option<String>>(index).map(|text| text.map(unescaped).into()),
            };
            let (name, kind) = (column.name(), column.type_());
            cell.map_err(|why| Error::Sql(format!("column {name} of type {kind}: {why}")))
        };
        let cells = row.columns().iter().enumerate().map(decode).collect::<Result<_>>()?;
        Ok(Self { row, cells })
    }
}

impl Columns for DecodedRow {
    fn value(&self, index: usize) -> Option<ValueRef<'_>> {
        self.cells.get(index).map(ValueRef::from)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.row.columns().iter().position(|column| column.name() == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_numbered_as_sqlite_numbers_them() {
        let sql = "SELECT ?, ?12, ?1, ?, 'it''s ?', \"?\" -- who's there?\n, ?";
        let expected = "SELECT $1, $12, $1, $13, 'it''s ?', \"?\" -- who's there?\n, $14";
        assert_eq!(with_dollar_parameters(sql), expected);
    }

    #[test]
    fn every_short_text_comes_back_whole_and_in_order() {
        let letters = ["", "\0", "\u{1}", "\u{2}", "a"];
        let mut texts = vec![String::new()];
        for _ in 0..4 {
            texts =
                texts.iter().flat_map(|text| letters.map(|end| format!("{text}{end}"))).collect();
        }
        texts.sort();
        assert!(texts.iter().map(|text| escaped(text)).is_sorted());
        for text in texts {
            assert!(!escaped(&text).contains('\0'));
            assert_eq!(unescaped(escaped(&text)), text);
        }
    }
}
