//! One thin layer over SQLite and PostgreSQL, so that each query is written once.
//!
//! [`Storage`] says where the state is, a [`Component`] is one set of tables in it, and a
//! [`Connection`] runs statements on those. A [`Host`] shows other processes that this one is alive.

#![cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite needs only a part"))]

mod connection;
mod error;
mod host;
pub mod import_mark;
mod lock_file;
mod params;
#[cfg(feature = "postgres")]
pub mod postgres;
mod row;
mod sqlite;
mod storage;

pub use self::connection::Connection;
pub use self::error::{Error, Result};
pub use self::host::Host;
#[cfg(feature = "postgres")]
pub use self::lock_file::has_live_host;
pub use self::lock_file::remove_stale_lock_files;
pub use self::params::{Kind, Params, ToSql, Value};
pub use self::row::Row;
pub use self::sqlite::make_folder;
pub use self::storage::{Component, Storage};
