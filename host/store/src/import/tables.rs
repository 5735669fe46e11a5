//! Copies each table of an SQLite file to the PostgreSQL table of the same name.

use std::collections::BTreeMap;

use rusqlite::types::ValueRef;

use crate::sql::postgres::quoted;
use crate::sql::{Connection, Error, Kind, Result, Row, Storage, Value};

/// These tables get their rows from a migration, and have no counterpart in SQLite.
const FILLED_FROM_THE_START: [&str; 4] =
    ["next_sweep", "schema_versions", "session_secret", "word_totals"];
/// The copy waits for the server once it has sent this much, which bounds its memory.
const MAX_UNANSWERED_BYTES: usize = 8 << 20;

struct Column {
    name: String,
    kind: Kind,
    is_identity: bool,
}

/// Locks the tables of the current schema, and returns them in the order of their creation, which
/// their foreign keys follow. It is refused if one has data.
pub fn lock_empty(target: &Connection, storage: &Storage) -> Result<Vec<String>> {
    let sql = "SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
               WHERE nspname = current_schema AND relkind = 'r' ORDER BY pg_class.oid";
    let mut tables: Vec<String> = target.all(sql, (), |row| row.get(0))?;
    tables.retain(|table| !FILLED_FROM_THE_START.contains(&table.as_str()));
    for table in &tables {
        target.send(&format!("LOCK TABLE {} IN EXCLUSIVE MODE", quoted(table)), ())?;
        let sql = format!("SELECT 1 FROM {} LIMIT 1", quoted(table));
        if target.first(&sql, (), |_| Ok(()))?.is_some() {
            return Err(Error::Refused(format!(
                "{storage:?} already has data, in the table {table}; copy into an empty database, or \
                 add ?schema=NAME to the URL"
            )));
        }
    }
    Ok(tables)
}

/// Returns how many rows each table of `source` had. Full-text indexes are left out.
pub fn copy(
    source: &Connection,
    target: &Connection,
    tables: &[String],
) -> Result<BTreeMap<String, u64>> {
    let sql = "SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    let own: Vec<String> = source.all(sql, (), |row| row.get(0))?;
    if let Some(table) = own.iter().find(|table| !tables.contains(table)) {
        return Err(Error::Sql(format!("PostgreSQL has no place for the table {table}")));
    }
    let copy_one = |table: &String| {
        let count = copy_table(source, target, table).map_err(|error| match error {
            Error::Sql(why) => Error::Sql(format!("the table {table}: {why}")),
            other => other,
        });
        Ok((table.clone(), count?))
    };
    tables.iter().filter(|table| own.contains(table)).map(copy_one).collect()
}

/// Returns the columns that both sides have. A `rowid` is one of them, since SQLite always has it.
fn common_columns(source: &Connection, target: &Connection, table: &str) -> Result<Vec<Column>> {
    let sql = "SELECT attname, atttypid::regtype::text, attidentity != '' FROM pg_attribute
               WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''";
    let mut columns = target.all(sql, [quoted(table)], |row| {
        let kind = match row.get::<_, String>(1)?.as_str() {
            "boolean" => Kind::Flag,
            "bigint" | "integer" => Kind::Integer,
            "double precision" => Kind::Real,
            "bytea" => Kind::Blob,
            _ => Kind::Text,
        };
        Ok(Column { name: row.get(0)?, kind, is_identity: row.get(2)? })
    })?;
    let own: Vec<String> =
        source.all("SELECT name FROM pragma_table_info(?)", [table], |row| row.get(0))?;
    if let Some(name) = own.iter().find(|name| columns.iter().all(|other| other.name != **name)) {
        return Err(Error::Sql(format!("PostgreSQL has no place for the column {name}")));
    }
    columns.retain(|column| column.name == "rowid" || own.contains(&column.name));
    Ok(columns)
}

fn value_of(row: &Row<'_>, index: usize, kind: Kind) -> Result<Value<'static>> {
    Ok(match kind {
        _ if row.value(index)? == ValueRef::Null => Value::Null(kind),
        Kind::Flag => Value::Flag(row.get(index)?),
        Kind::Integer => Value::Integer(row.get(index)?),
        Kind::Real => Value::Real(row.get(index)?),
        Kind::Blob => Value::Blob(row.get::<_, Vec<u8>>(index)?.into()),
        Kind::Text | Kind::Unknown => row.get::<_, String>(index)?.into(),
    })
}

fn copy_table(source: &Connection, target: &Connection, table: &str) -> Result<u64> {
    let columns = common_columns(source, target, table)?;
    let table = quoted(table);
    let names = Vec::from_iter(columns.iter().map(|column| quoted(&column.name))).join(", ");
    let marks = vec!["?"; columns.len()].join(", ");
    let insert = format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE VALUES ({marks})");

    // What the triggers would add to other tables is copied with those tables.
    target.send(&format!("ALTER TABLE {table} DISABLE TRIGGER USER"), ())?;
    let mut unanswered_bytes = 0;
    let copied = source.all(&format!("SELECT {names} FROM {table}"), (), |row| {
        let mut values = Vec::with_capacity(columns.len());
        for (index, column) in columns.iter().enumerate() {
            unanswered_bytes += row.value(index)?.as_bytes().map_or(0, <[u8]>::len);
            values.push(value_of(row, index, column.kind)?);
        }
        if unanswered_bytes < MAX_UNANSWERED_BYTES {
            return target.send(&insert, values);
        }
        unanswered_bytes = 0;
        target.run(&insert, values).map(drop)
    })?;
    target.run(&format!("ALTER TABLE {table} ENABLE TRIGGER USER"), ())?;

    // SQLite may have handed out higher ids than those that are left, which must not be used again.
    let has_sequences = "SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'";
    let highest = match source.first(has_sequences, (), |_| Ok(()))? {
        Some(()) => {
            let sql = "SELECT seq FROM sqlite_sequence WHERE '\"' || name || '\"' = ?";
            source.first(sql, [&table], |row| row.get::<_, i64>(0))?
        }
        None => None,
    };
    for Column { name, .. } in columns.iter().filter(|column| column.is_identity) {
        let sql = format!(
            "SELECT setval(pg_get_serial_sequence(?, ?), greatest(max({}), ?, 0) + 1, FALSE)
             FROM {table}",
            quoted(name)
        );
        target.send(&sql, (&table, name, highest))?;
    }
    Ok(copied.len() as u64)
}
