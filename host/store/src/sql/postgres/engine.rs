//! Transactions on PostgreSQL: the fence, and what happens when a connection breaks.

use std::cell::RefCell;
use std::sync::Arc;

use super::Node;
use super::pool::Lent;
use super::session::Session;
use super::statement::DecodedRow;
use crate::sql::connection::{EachRow, Engine, Transaction};
use crate::sql::{Component, Error, Host, Result, Row, Value};

type Work<'a> = &'a mut dyn FnMut() -> Result<()>;

pub struct Postgres {
    node: Arc<Node>,
    schema: String,
    /// The name of the lock by which the component's exclusive transactions take turns.
    turn: String,
    /// The session of the transaction that is open.
    open: RefCell<Option<Lent>>,
}

/// Keeps a session whose transaction is still open, after a panic, from going back to the pool.
struct AbandonIfOpen<'a>(&'a RefCell<Option<Lent>>);

impl Drop for AbandonIfOpen<'_> {
    fn drop(&mut self) {
        if let Some(mut session) = self.0.take() {
            session.abandon();
        }
    }
}

impl Postgres {
    pub fn new(node: Arc<Node>, schema: String, component: &Component) -> Self {
        let turn = format!("write {} {schema}", component.name);
        Self { node, schema, turn, open: RefCell::default() }
    }

    /// Makes one attempt at a transaction. `fence` is the lease under which it writes, if it does.
    fn attempt(&self, kind: Transaction<'_>, fence: Option<i64>, work: Work<'_>) -> Result<()> {
        let mut session = self.node.pool.lend(&self.schema)?;
        let begun = self.begin(&mut session, kind, fence);
        let _guard = AbandonIfOpen(&self.open);
        self.open.replace(Some(session));
        let worked = begun.and_then(|()| work());
        let mut session = self.open.take().expect("the session was put there above");

        let commits = worked.is_ok() && !session.has_failed;
        let ended = session.run_script(if commits { "COMMIT" } else { "ROLLBACK" });
        let outcome = match (worked, ended) {
            (Ok(()), Ok(())) if !commits => Err(Error::Sql("a statement has failed".into())),
            // An error of the lease or the connection explains whatever `work` made of it.
            (_, Err(Error::LeaseLost)) => Err(Error::LeaseLost),
            (worked, ended) => worked.and(ended),
        };
        if let (Some(fence), Err(Error::LeaseLost)) = (fence, &outcome) {
            self.node.leases.give_up(fence);
        }
        let Some(fence) = fence.filter(|_| outcome.is_err() && !session.is_usable()) else {
            return outcome;
        };
        let (id, number) = (session.id, session.writes);
        drop(session);
        match self.last_commit_of(id) {
            Ok(last) if commits && last == number => Ok(()),
            Ok(_) => outcome,
            Err(error) => {
                // Nothing may be stored on top of a commit that nobody can vouch for.
                self.node.leases.give_up(fence);
                Err(if commits { Error::InDoubt(error.to_string()) } else { error })
            }
        }
    }

    fn begin(
        &self,
        session: &mut Session,
        kind: Transaction<'_>,
        fence: Option<i64>,
    ) -> Result<()> {
        session.has_failed = false;
        let Some(fence) = fence else {
            return session.run_script("BEGIN ISOLATION LEVEL REPEATABLE READ");
        };
        session.writes += 1;
        session.send_script("BEGIN READ WRITE");
        let turn = matches!(kind, Transaction::Exclusive { .. }).then_some(&self.turn);
        session
            .send("SELECT begin_write(?, ?, ?, ?)", (fence, session.id, session.writes, turn))?;
        // Work that cannot be repeated starts only on a connection that has just answered.
        if turn.is_some() { session.settle() } else { Ok(()) }
    }

    /// Ends the server's side of a broken session, and returns the number of its last commit. The
    /// session can commit nothing after that, even if its last packets arrive late.
    fn last_commit_of(&self, id: i64) -> Result<i64> {
        let pool = &self.node.pool;
        let close = |session: &mut Session| {
            session.value("SELECT close_session(?, ?)", (id, pool.session_name(id)))
        };
        pool.retry(|| self.node.leases.with_session(close))
    }

    /// Makes a request that writes. Outside a transaction it gets one of its own.
    fn in_write<T>(&self, mut request: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        if let Some(session) = self.open.borrow_mut().as_mut() {
            return request(session);
        }
        let mut outcome = None;
        self.transact(Transaction::Exclusive { syncs: true, host: None }, &mut || {
            let mut open = self.open.borrow_mut();
            outcome = Some(request(open.as_mut().expect("a transaction is open"))?);
            Ok(())
        })?;
        Ok(outcome.expect("a transaction is committed only after its work"))
    }

    fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<DecodedRow>> {
        let pool = &self.node.pool;
        match self.open.borrow_mut().as_mut() {
            Some(session) => session.query(sql, values),
            None => pool.retry(|| pool.lend(&self.schema)?.query(sql, values)),
        }
    }
}

fn fence_of(host: &Host) -> Result<i64> {
    host.fence().filter(|_| !host.is_lost()).ok_or(Error::LeaseLost)
}

impl Engine for Postgres {
    fn is_postgres(&self) -> bool {
        true
    }

    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        self.in_write(|session| session.run(sql, values))
    }

    fn send(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.in_write(|session| session.send(sql, values))
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64> {
        self.in_write(|session| session.value(&format!("{sql} RETURNING id"), values))
    }

    fn query(&self, sql: &str, values: &[Value<'_>], each_row: EachRow<'_>) -> Result<()> {
        for row in self.rows(sql, values)? {
            if each_row(&Row(&row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn transact(&self, kind: Transaction<'_>, work: Work<'_>) -> Result<()> {
        if self.open.borrow().is_some() {
            return Err(Error::Sql("a transaction cannot begin within another".into()));
        }
        let mut attempts = self.node.pool.attempts();
        loop {
            let fence = match kind {
                Transaction::Read => None,
                Transaction::Exclusive { host: None, .. } => Some(self.node.lease()?.fence),
                Transaction::Exclusive { host: Some(host), .. }
                | Transaction::Concurrent { host, .. } => Some(fence_of(host)?),
            };
            let mut has_worked = false;
            let attempt = self.attempt(kind, fence, &mut || {
                has_worked = true;
                work()
            });
            match (attempt, kind) {
                (Ok(()), _) => return Ok(()),
                (Err(error), Transaction::Concurrent { .. }) => attempts.pause_after(error)?,
                (Err(error), _) if has_worked => return Err(error),
                // Nothing was claimed under the old lease, so the next one serves as well.
                (Err(error @ Error::LeaseLost), Transaction::Exclusive { host: None, .. }) => {
                    attempts.pause_after(Error::Conflict(error.to_string()))?;
                }
                (Err(error), _) => attempts.pause_after(error)?,
            }
        }
    }
}
