//! One connection to the server, behind blocking calls that each have a time limit.
//!
//! The node's own runtime drives the socket, and the caller only waits on channels. So a session
//! works on any thread, even one that belongs to another runtime.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::{BoxFuture, maybe_done};
use futures::{FutureExt, TryStreamExt};
use rusqlite::types::FromSql;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::statement::{DecodedRow, Parameter, parameter, type_of, with_dollar_parameters};
use crate::sql::{Error, Kind, Params, Result, Row, Value};

const MAX_PREPARED_STATEMENTS: usize = 256;
/// The session waits for its replies once this many are due, which bounds their memory.
const MAX_PIPELINED: usize = 1024;

type Reply<T> = BoxFuture<'static, Result<T, tokio_postgres::Error>>;

pub struct Session {
    /// A random number, by which another session can ask how this one's last transaction ended.
    pub id: i64,
    /// How many transactions that write this session has begun.
    pub writes: i64,
    pub schema: String,
    pub timeout: Duration,
    /// Whether a statement has failed since the transaction began.
    pub has_failed: bool,
    is_broken: bool,
    client: Arc<Client>,
    socket: AbortOnDrop,
    statements: HashMap<(String, Vec<Kind>), Statement>,
    /// The replies to the statements that were sent and not waited for, oldest first.
    due: VecDeque<Reply<()>>,
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Result<T> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let deadline = Instant::now() + timeout;
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        let late = || Error::Unreachable(format!("the server has not answered for {timeout:.0?}"));
        thread::park_timeout(deadline.checked_duration_since(Instant::now()).ok_or_else(late)?);
    }
}

/// Sends a request now, which its future would do only when it is first polled.
fn started<T: Send + 'static>(request: Reply<T>) -> Reply<T> {
    let mut request = Box::pin(maybe_done(request));
    _ = request.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    Box::pin(async move {
        request.as_mut().await;
        request.as_mut().take_output().expect("the request has just completed")
    })
}

pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = std::error::Error::source(&error);
            let is_network =
                error.is_closed() || cause.is_some_and(|cause| cause.is::<std::io::Error>());
            let message = with_causes(&error);
            return if is_network { Self::Unreachable(message) } else { Self::Sql(message) };
        };
        // The error's detail is left out, since it quotes the values of rows.
        let message = refusal.message().to_owned();
        match refusal.code().code() {
            "TC001" => Self::LeaseLost,
            "40001" | "40P01" => Self::Conflict(message),
            "55P03" | "57014" => Self::Locked(message),
            // The server is full, is stopping or starting, or has ended an idle session.
            "53300" | "57P01" | "57P02" | "57P03" | "57P05" | "25P03" => Self::Unreachable(message),
            code if code.starts_with("08") => Self::Unreachable(message),
            _ => Self::Sql(message),
        }
    }
}

impl Session {
    pub fn connect(
        id: i64,
        config: Config,
        tls: MakeRustlsConnect,
        runtime: &Handle,
        timeout: Duration,
    ) -> Result<Self> {
        let (connected, client) = oneshot::channel();
        let task = runtime.spawn(async move {
            match config.connect(tls).await {
                Ok((client, socket)) => {
                    connected.send(Ok(client)).ok();
                    socket.await.ok();
                }
                Err(error) => _ = connected.send(Err(error)),
            }
        });
        let socket = AbortOnDrop(task.abort_handle());
        let client = block_on(client, timeout)?.map_err(std::io::Error::other)??;
        Ok(Self {
            id,
            writes: 0,
            schema: String::new(),
            timeout,
            has_failed: false,
            is_broken: false,
            client: Arc::new(client),
            socket,
            statements: HashMap::new(),
            due: VecDeque::new(),
        })
    }

    pub fn is_usable(&self) -> bool {
        !self.is_broken && !self.client.is_closed()
    }

    /// Closes the socket at once, which rolls back any open transaction.
    pub fn abandon(&mut self) {
        self.is_broken = true;
        self.due.clear();
        self.socket.0.abort();
    }

    fn wait_for<T>(&mut self, reply: Reply<T>) -> Result<T> {
        let outcome = block_on(reply, self.timeout).and_then(|reply| Ok(reply?));
        self.has_failed |= outcome.is_err();
        if matches!(outcome, Err(Error::Unreachable(_))) {
            self.abandon();
        }
        outcome
    }

    /// Waits for the replies that are due, and returns the first error among them.
    pub fn settle(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(reply) = self.due.pop_front() {
            outcome = outcome.and(self.wait_for(reply));
        }
        outcome
    }

    fn ask<T: Send + 'static>(&mut self, request: Reply<T>) -> Result<T> {
        let reply = started(request);
        let earlier = self.settle();
        earlier.and(self.wait_for(reply))
    }

    fn prepare(&mut self, sql: &str, values: &[Value<'_>]) -> Result<(Statement, Vec<Parameter>)> {
        let key = (sql.to_owned(), Vec::from_iter(values.iter().map(Value::kind)));
        let statement = match self.statements.get(&key) {
            Some(statement) => statement.clone(),
            None => {
                let (client, sql) = (self.client.clone(), with_dollar_parameters(sql));
                let types = Vec::from_iter(key.1.iter().copied().map(type_of));
                let statement =
                    self.ask(async move { client.prepare_typed(&sql, &types).await }.boxed())?;
                if self.statements.len() >= MAX_PREPARED_STATEMENTS {
                    self.statements.clear();
                }
                self.statements.insert(key, statement.clone());
                statement
            }
        };
        let parameters = values.iter().zip(statement.params());
        let parameters = parameters.map(|(value, expected)| parameter(value, expected)).collect();
        Ok((statement, parameters))
    }

    fn execution(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Reply<u64>> {
        let (client, (statement, parameters)) = (self.client.clone(), self.prepare(sql, values)?);
        Ok(async move { client.execute_raw(&statement, parameters).await }.boxed())
    }

    /// Sends statements that have no parameters, and does not wait for them.
    pub fn send_script(&mut self, sql: &str) {
        let (client, sql) = (self.client.clone(), sql.to_owned());
        self.due.push_back(started(async move { client.batch_execute(&sql).await }.boxed()));
    }

    pub fn run_script(&mut self, sql: &str) -> Result<()> {
        self.send_script(sql);
        self.settle()
    }

    pub fn send(&mut self, sql: &str, parameters: impl Params) -> Result<()> {
        let execution = self.execution(sql, &parameters.values()?)?;
        self.due.push_back(started(execution.map(|count| count.map(drop)).boxed()));
        if self.due.len() >= MAX_PIPELINED { self.settle() } else { Ok(()) }
    }

    pub fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        let execution = self.execution(sql, values)?;
        Ok(self.ask(execution)? as usize)
    }

    pub fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<DecodedRow>> {
        let (client, (statement, parameters)) = (self.client.clone(), self.prepare(sql, values)?);
        let rows = async move {
            client.query_raw(&statement, parameters).await?.try_collect::<Vec<_>>().await
        };
        self.ask(rows.boxed())?.into_iter().map(DecodedRow::new).collect()
    }

    /// Returns the value of a query that has one row and one column.
    pub fn value<T: FromSql>(&mut self, sql: &str, parameters: impl Params) -> Result<T> {
        let row = self.query(sql, &parameters.values()?)?.pop();
        Row(&row.ok_or_else(|| Error::Sql("a query returned no row".into()))?).get(0)
    }
}
