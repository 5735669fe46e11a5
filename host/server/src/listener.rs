//! Accepts connections and speaks HTTP on them, with a deadline on every wait for a client.

use std::convert::Infallible;
use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connections::{Connection, Connections};
use crate::guard::Guard;

/// How long a connection may take to send a request's headers. It also ends idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long a client may leave a response unread once the buffers on the way are full.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
/// The kernel reports that a write has progressed only when a good part of the socket's send buffer
/// is free. Left to itself it grows that buffer to megabytes, and a slow reader would then look
/// like one that has stopped.
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// Accepting fails when the process has no descriptor left, and retrying at once would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How many connections may wait to be accepted. The kernel lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// Listens on an address, with room for many clients that connect at the same moment.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    SockRef::from(&listener).listen(BACKLOG)?;
    Ok(listener)
}

/// Serves until `stop_accepting` is cancelled, and then until the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    guard: Arc<Guard>,
    connections: Arc<Connections>,
    stop_accepting: CancellationToken,
) {
    let tasks = TaskTracker::new();
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = connections.admit().await;
                    tasks.spawn(serve_connection(
                        stream,
                        connection,
                        guard.clone(),
                        stop_accepting.clone(),
                    ));
                }
                Err(_) => {
                    connections.note_refusal("a connection could not be accepted; see ulimit -n");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    };
    stop_accepting.run_until_cancelled(accepting).await;
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

/// Answers the requests of one connection. Handlers find `connection` among a request's extensions.
async fn serve_connection(
    stream: TcpStream,
    connection: Arc<Connection>,
    guard: Arc<Guard>,
    stop_accepting: CancellationToken,
) {
    stream.set_nodelay(true).ok();
    SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES).ok();
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(WRITE_TIMEOUT));

    let service = service_fn(|request: hyper::Request<_>| {
        connection.note_request();
        guard.respond(connection.clone(), request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    let mut serving = pin!(serving);
    let served = {
        let mut until_stopped = pin!(async {
            if let Some(served) = stop_accepting.run_until_cancelled(&mut serving).await {
                return served;
            }
            serving.as_mut().graceful_shutdown();
            serving.await
        });
        // All that is done for a connection, down to reading its bodies, counts as its tenant's work.
        let mut taker = None;
        let in_turns = poll_fn(|context| match connection.update_taker(&mut taker) {
            Some(taker) => taker.poll(context, |context| until_stopped.as_mut().poll(context)),
            None => until_stopped.as_mut().poll(context),
        });
        tokio::select! {
            biased;
            () = connection.evicted() => return,
            served = in_turns => served,
        }
    };
    if let Some(reason) = served.err().and_then(|error| refusal_reason(&error, &connection)) {
        connection.note_refusal(reason);
    }
}

/// Says which limit ended a connection, for the log. A connection that only sat idle after its
/// requests was refused nothing, so it gets `None`.
fn refusal_reason(error: &hyper::Error, connection: &Connection) -> Option<&'static str> {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    if error.is_timeout() && !connection.has_sent_request() {
        Some("its headers did not arrive in time")
    } else if error.is_parse_too_large() {
        Some("its headers are too large")
    } else if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::TimedOut) {
        Some("it stopped reading its response")
    } else {
        None
    }
}
