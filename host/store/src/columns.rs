//! Wrappers that store Rust values as the text of a column.

use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Stores a value as JSON.
pub struct Json<T>(pub T);

/// Stores an enum's variant as its serde name, without JSON's quotes.
pub struct VariantName<T>(pub T);

fn unwritable(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0).map_err(unwritable)?.into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for VariantName<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let word = serde_json::to_value(&self.0).and_then(serde_json::from_value::<String>);
        word.map_err(unwritable)?.into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for VariantName<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_value(Value::from(value.as_str()?)).map(Self).map_err(FromSqlError::other)
    }
}
