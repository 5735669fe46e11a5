//! Statements and transactions, in the same shape on either engine.

use std::ops::ControlFlow;
use std::path::PathBuf;

use super::sqlite::Sqlite;
use super::{Host, Params, Result, Row, Value};

#[derive(Clone, Copy)]
pub enum Transaction<'a> {
    Read,
    /// No other exclusive transaction on the component runs meanwhile. Without a host, it is made
    /// under the node's current lease.
    Exclusive {
        syncs: bool,
        host: Option<&'a Host>,
    },
    Concurrent {
        syncs: bool,
        host: &'a Host,
    },
}

pub type EachRow<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<ControlFlow<()>>;

pub trait Engine: Send {
    fn is_postgres(&self) -> bool;
    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<usize>;
    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<()>;
    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64>;
    fn query(&self, sql: &str, values: &[Value<'_>], each_row: EachRow<'_>) -> Result<()>;
    /// Calls `work` more than once only for [`Transaction::Concurrent`].
    fn transact(&self, kind: Transaction<'_>, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

/// The tables of one component. Its methods block, and may be called on any thread. Parameters are
/// written `?` or `?1`. A text that may be too long for an index is compared as `key_of(text)`.
///
/// On PostgreSQL it holds one of the node's sessions only during a statement or a transaction, and
/// a statement that fails also fails its transaction.
pub struct Connection(pub(super) Box<dyn Engine>);

impl Connection {
    /// Opens an SQLite file that is no part of a [`Storage`](super::Storage).
    pub fn open_file(file: PathBuf, migrations: &[&str]) -> Result<Self> {
        Ok(Self(Box::new(Sqlite::open(file, migrations)?)))
    }

    pub fn is_postgres(&self) -> bool {
        self.0.is_postgres()
    }

    /// Picks the one of two spellings that this connection's engine understands.
    pub fn dialect<T>(&self, sqlite: T, postgres: T) -> T {
        if self.is_postgres() { postgres } else { sqlite }
    }

    /// Runs `work` on one snapshot of the database, whatever other processes write meanwhile.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transact_once(Transaction::Read, work)
    }

    /// Runs `work` in a transaction, which is rolled back if it fails. Such transactions on one
    /// component take turns. With `syncs`, the commit survives a power cut, as every commit on
    /// PostgreSQL does.
    pub fn write<T>(&self, syncs: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transact_once(Transaction::Exclusive { syncs, host: None }, work)
    }

    /// Writes as [`write`](Self::write) does, but fails if the lease of `host` is over. It is for
    /// work that was claimed under that lease.
    pub fn write_as<T>(
        &self,
        host: &Host,
        syncs: bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.transact_once(Transaction::Exclusive { syncs, host: Some(host) }, work)
    }

    /// Writes as [`write_as`](Self::write_as) does, but on PostgreSQL it takes no turn, so `work`
    /// must lock the rows that it relies on. After a deadlock or a broken connection, `work` is run
    /// again in a new transaction.
    pub fn write_concurrently<T>(
        &self,
        host: &Host,
        syncs: bool,
        work: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        self.transact(Transaction::Concurrent { syncs, host }, work)
    }

    fn transact_once<T>(
        &self,
        kind: Transaction<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut work = Some(work);
        self.transact(kind, || work.take().expect("this kind of transaction is not repeated")())
    }

    fn transact<T>(&self, kind: Transaction<'_>, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut outcome = None;
        self.0.transact(kind, &mut || work().map(|value| outcome = Some(value)))?;
        Ok(outcome.expect("a transaction is committed only after its work"))
    }

    /// Runs a statement, and returns the number of rows that it changed.
    pub fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.0.run(sql, &parameters.values()?)
    }

    /// Runs a statement of a transaction without waiting for the server. If it fails, so does a
    /// later statement or the commit.
    pub fn send(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.0.send(sql, &parameters.values()?)
    }

    /// Runs a statement that inserts one row, and returns that row's `id`.
    pub fn insert(&self, sql: &str, parameters: impl Params) -> Result<i64> {
        self.0.insert(sql, &parameters.values()?)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read_row: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let (mut read_row, mut first) = (Some(read_row), None);
        self.0.query(sql, &parameters.values()?, &mut |row| {
            first = read_row.take().map(|read_row| read_row(row)).transpose()?;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    pub fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        mut read_row: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.0.query(sql, &parameters.values()?, &mut |row| {
            rows.push(read_row(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }
}
