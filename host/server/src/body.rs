//! Reads the bodies of requests, within limits on their size, pace and total memory.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use futures::StreamExt;
use http_body_util::BodyExt;
use serde_json::{Map, Value};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};
use toolcell_runtime::parse_exact;

use crate::App;
use crate::problem::Problem;

/// The largest body has room for the largest script, after escaping, and its input.
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// The memory that all the bodies that are still arriving may take together.
const MAX_BUFFERED_BYTES: usize = 128 << 20;
/// A body up to this size does not count against `MAX_BUFFERED_BYTES`, so that large bodies cannot
/// keep small ones out.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// How far a body may fall behind `MIN_BYTES_PER_SECOND`, which is also its longest pause. The
/// wait for memory and the discarding of a refused body have the same limit.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BYTES_PER_SECOND: f64 = (32 << 10) as f64;

/// The memory for bodies that are still arriving, with one permit for each byte.
pub fn memory_budget() -> Semaphore {
    Semaphore::new(MAX_BUFFERED_BYTES)
}

impl App {
    /// Reads a whole body. It is refused if it is too large or too slow, or finds no memory free.
    pub async fn read_body(&self, body: Body) -> Result<Bytes, Problem> {
        let announced = body.size_hint().exact().map(|bytes| bytes as usize);
        if announced.is_some_and(|bytes| bytes > MAX_BODY_BYTES) {
            discard(body);
            return Err(self.too_large());
        }
        let mut reader = PacedReader::new(body);
        let mut buffer = Vec::new();
        let mut reserved = None;
        while let Some(chunk) =
            reader.next().await.inspect_err(|problem| self.note_slow(problem))?
        {
            let size = buffer.len() + chunk.len();
            if size > MAX_BODY_BYTES {
                reader.discard();
                return Err(self.too_large());
            }
            if size > SMALL_BODY_BYTES && reserved.is_none() {
                let permit = self.reserve_buffer(announced.unwrap_or(MAX_BODY_BYTES)).await;
                reader.restart_clock();
                match permit {
                    Ok(permit) => reserved = Some(permit),
                    Err(problem) => {
                        reader.discard();
                        return Err(problem);
                    }
                }
            }
            buffer.extend_from_slice(&chunk);
        }
        Ok(buffer.into())
    }

    /// Writes a body of up to `max_bytes` to a file that has no name, and returns that rewound.
    pub async fn spool_body(&self, body: Body, max_bytes: u64) -> Result<std::fs::File, Problem> {
        let failed =
            |error: std::io::Error| Problem(StatusCode::INSUFFICIENT_STORAGE, error.to_string());
        let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(failed)?);
        let mut reader = PacedReader::new(body);
        let mut size = 0;
        while let Some(chunk) =
            reader.next().await.inspect_err(|problem| self.note_slow(problem))?
        {
            size += chunk.len() as u64;
            if size > max_bytes {
                reader.discard();
                let why = format!("the body is larger than the limit of {max_bytes} bytes");
                return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.and(file.rewind().await).map_err(failed)?;
        Ok(file.into_std().await)
    }

    /// A body reserves all the memory that it may need at once, so that half-read bodies cannot
    /// block each other.
    async fn reserve_buffer(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Problem> {
        if let Ok(Ok(permit)) =
            timeout(BODY_TIMEOUT, self.body_budget.acquire_many(bytes as u32)).await
        {
            return Ok(permit);
        }
        let why = "too many large bodies are arriving at once";
        self.dispatcher.refusals.note(why);
        Err(Problem(StatusCode::TOO_MANY_REQUESTS, format!("{why}; try again shortly")))
    }

    fn too_large(&self) -> Problem {
        self.dispatcher.refusals.note("its body is too large");
        let why = format!("the body is larger than the limit of {MAX_BODY_BYTES} bytes");
        Problem(StatusCode::PAYLOAD_TOO_LARGE, why)
    }

    fn note_slow(&self, Problem(status, _): &Problem) {
        if *status == StatusCode::REQUEST_TIMEOUT {
            self.dispatcher.refusals.note("its body did not arrive in time");
        }
    }
}

/// Parses a body that must be one JSON object, within the limits on depth and number of values.
pub fn json_object(body: &[u8]) -> Result<Map<String, Value>, Problem> {
    let refuse = |why| Problem::bad_request(format!("the body must be one JSON object: {why}"));
    let text = str::from_utf8(body).map_err(|error| refuse(error.to_string()))?;
    match parse_exact(text.trim_start_matches('\u{feff}')).map_err(refuse)? {
        Value::Object(fields) => Ok(fields),
        _ => Err(refuse("it is another kind of value".into())),
    }
}

/// Works like [`json_object`], and takes an empty body for an object without fields.
pub fn optional_json_object(body: &[u8]) -> Result<Map<String, Value>, Problem> {
    if body.is_empty() { Ok(Map::new()) } else { json_object(body) }
}

/// Reads and drops the body of a request that is refused. Closing the connection on a client that
/// is still sending would reset it, and the client would never see the refusal.
pub fn discard(body: Body) {
    PacedReader::new(body).discard();
}

/// Keeps `guard` until the response has been sent, or its client has left.
pub fn hold_until_sent(response: Response, guard: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            // The body owns this closure, so capturing the guard ties its life to the body's.
            let _held = &guard;
            error
        }))
    })
}

/// Reads a body chunk by chunk, and gives up on one that pauses or arrives too slowly.
struct PacedReader {
    chunks: axum::body::BodyDataStream,
    deadline: Instant,
}

impl PacedReader {
    fn new(body: Body) -> Self {
        Self { chunks: body.into_data_stream(), deadline: Instant::now() + BODY_TIMEOUT }
    }

    /// Sets the deadline afresh, so that a wait that the server caused is not held against the
    /// client.
    fn restart_clock(&mut self) {
        self.deadline = Instant::now() + BODY_TIMEOUT;
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Problem> {
        let Ok(chunk) = timeout_at(self.deadline, self.chunks.next()).await else {
            let why = format!(
                "the body fell {BODY_TIMEOUT:?} behind a pace of {MIN_BYTES_PER_SECOND} bytes a \
                 second"
            );
            return Err(Problem(StatusCode::REQUEST_TIMEOUT, why));
        };
        let chunk = chunk
            .transpose()
            .map_err(|error| Problem::bad_request(format!("cannot read the body: {error}")))?;
        let bytes = chunk.as_ref().map_or(0, Bytes::len);
        let time_earned = Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND);
        self.deadline = (self.deadline + time_earned).min(Instant::now() + BODY_TIMEOUT);
        Ok(chunk)
    }

    fn discard(mut self) {
        let read_to_end = async move { while let Ok(Some(_)) = self.next().await {} };
        tokio::spawn(timeout(BODY_TIMEOUT, read_to_end));
    }
}
