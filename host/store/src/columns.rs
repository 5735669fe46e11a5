//! Wrappers that store Rust values as the text of a column.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Error, Kind, Result, ToSql, Value};

/// Stores a value as JSON.
pub struct Json<T>(pub T);

/// Stores an enum's variant as its serde name, without JSON's quotes.
pub struct VariantName<T>(pub T);

fn unwritable(error: serde_json::Error) -> Error {
    Error::Sql(format!("a value cannot be stored: {error}"))
}

impl<T: Serialize> ToSql for Json<T> {
    const KIND: Kind = Kind::Text;

    fn to_sql(&self) -> Result<Value<'_>> {
        serde_json::to_string(&self.0).map(Value::from).map_err(unwritable)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for VariantName<T> {
    const KIND: Kind = Kind::Text;

    fn to_sql(&self) -> Result<Value<'_>> {
        let word = serde_json::to_value(&self.0).and_then(serde_json::from_value::<String>);
        word.map(Value::from).map_err(unwritable)
    }
}

impl<T: DeserializeOwned> FromSql for VariantName<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_value(value.as_str()?.into()).map(Self).map_err(FromSqlError::other)
    }
}
