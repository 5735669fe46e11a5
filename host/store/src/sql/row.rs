//! One row of a query's result.

use rusqlite::types::{FromSql, ValueRef};

use super::{Error, Result};

/// An engine's own row. Both engines show their values in SQLite's five types, in which a flag is
/// 0 or 1.
pub trait Columns {
    fn value(&self, index: usize) -> Option<ValueRef<'_>>;
    fn position(&self, name: &str) -> Option<usize>;
}

pub struct Row<'a>(pub(super) &'a dyn Columns);

/// A column's number, counted from 0, or its name.
pub trait ColumnIndex: Copy + std::fmt::Display {
    fn position_in(self, row: &Row<'_>) -> Option<usize>;
}

impl ColumnIndex for usize {
    fn position_in(self, _: &Row<'_>) -> Option<usize> {
        Some(self)
    }
}

impl ColumnIndex for &str {
    fn position_in(self, row: &Row<'_>) -> Option<usize> {
        row.0.position(self)
    }
}

fn unreadable(column: impl ColumnIndex, why: impl std::fmt::Display) -> Error {
    Error::Sql(format!("column {column} cannot be read: {why}"))
}

impl Row<'_> {
    pub fn value(&self, column: impl ColumnIndex) -> Result<ValueRef<'_>> {
        let value = column.position_in(self).and_then(|index| self.0.value(index));
        value.ok_or_else(|| unreadable(column, "there is no such column"))
    }

    pub fn get<I: ColumnIndex, T: FromSql>(&self, column: I) -> Result<T> {
        T::column_result(self.value(column)?).map_err(|why| unreadable(column, why))
    }

    /// Returns a column's bytes without copying them.
    pub fn blob(&self, column: usize) -> Result<&[u8]> {
        self.value(column)?.as_blob().map_err(|why| unreadable(column, why))
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromSql, $($rest: FromSql),*> TryFrom<&Row<'_>> for ($first, $($rest),*) {
            type Error = Error;

            fn try_from(row: &Row<'_>) -> Result<Self> {
                let mut count = 0usize;
                let mut next = || {
                    count += 1;
                    count - 1
                };
                Ok((row.get::<_, $first>(next())?, $(row.get::<_, $rest>(next())?),*))
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
