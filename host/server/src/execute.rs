//! Runs the script of a `POST /v1/execute`, and answers with its result or a stream of events.
//! A client that leaves cancels its run.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::{Extension, Json};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde_json::{Map, Value, json};
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;
use toolcell_runtime::{Approver, FileText, QueuePlace, ScriptInternals, script_of};

use crate::App;
use crate::audit::{Audited, RequestEntry};
use crate::body::{discard, hold_until_sent, json_object};
use crate::connections::Connection;
use crate::problem::Problem;

/// How much of a script's stdout, and of its stderr, may wait for a streaming client to read it.
const PIPE_BYTES: usize = 64 << 10;

pub async fn execute(
    State(app): State<App>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(entry): Audited,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    // A request that finds no room is refused before its body takes any memory.
    let room = connection.hold_for_run().and_then(|guard| Ok((guard, app.reserve_place()?)));
    let (guard, place) = match room {
        Ok(room) => room,
        Err(problem) => {
            discard(body);
            return Err(problem);
        }
    };
    let body = app.read_body(body).await?;
    Ok(hold_until_sent(run(&app, &entry, place, &headers, body).await?, guard))
}

async fn run(
    app: &App,
    entry: &RequestEntry,
    place: QueuePlace,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    let mut request = json_object(&body)?;
    drop(body);
    let wants_stream = take_boolean(&mut request, "stream")?.unwrap_or(accepts_stream(headers));
    let waits_for_approval = take_boolean(&mut request, "wait_for_approval")?.unwrap_or(false);
    let (question_sender, questions) = futures::channel::mpsc::unbounded();
    // This approver only announces a question and never answers it. The answer comes through the
    // journal, from whoever has the approval token.
    let announce = move |question| {
        question_sender.unbounded_send(event("approval", question)).ok();
        std::future::pending()
    };
    let approver = waits_for_approval.then(|| Approver::new("nobody", announce));
    if waits_for_approval {
        // With the journal off, no answer could ever arrive.
        app.dispatcher.executor.journal()?;
    }
    let script = script_of(request, FileText::Base64)?.approver(approver);
    let submit =
        |script| place.submit(script).inspect(|ticket| entry.note_started(Some(&ticket.run_id)));
    if !wants_stream {
        return Ok(Json(submit(script)?.result().await?).into_response());
    }

    let (stdout_writer, stdout) = tokio::io::duplex(PIPE_BYTES);
    let (stderr_writer, stderr) = tokio::io::duplex(PIPE_BYTES);
    let mut ticket = submit(script.stream_to(stdout_writer, stderr_writer))?;
    let started = stream::iter([event("started", json!({"run_id": ticket.run_id}))]);
    let output = stream::select(output_events("stdout", stdout), output_events("stderr", stderr));
    let result = async move {
        event("result", ticket.result().await.unwrap_or_else(|error| error.to_result()))
    };
    let result = result.shared();
    // Questions are passed on until the result is there, since the one about a run's held changes
    // comes after its output has ended.
    let questions = questions.take_until(result.clone());
    let events = started.chain(stream::select(output, questions)).chain(stream::once(result));
    let events = events.map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

pub fn accepts_stream(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|kind| kind == "text/event-stream")
}

/// Removes a field that is for the server, so that the rest of the request describes the work.
pub fn take_boolean(request: &mut Map<String, Value>, name: &str) -> Result<Option<bool>, Problem> {
    match request.remove(name) {
        None => Ok(None),
        Some(Value::Bool(value)) => Ok(Some(value)),
        Some(_) => Err(Problem::bad_request(format!("{name} must be true or false"))),
    }
}

pub fn event(name: &str, data: impl serde::Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("it has only string keys")
}

/// Turns a script's output into events called `name`. The decoder keeps its state from one chunk to
/// the next, since a character may be split between them.
fn output_events(name: &'static str, output: DuplexStream) -> impl Stream<Item = Event> {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    // The `None` at the end makes the decoder flush a character that was left unfinished.
    let chunks =
        ReaderStream::with_capacity(output, PIPE_BYTES).map(Result::ok).chain(stream::iter([None]));
    chunks.filter_map(move |chunk| {
        // The decoder never grows the string, and a bad byte becomes a three-byte replacement.
        let mut text = String::with_capacity(3 * chunk.as_ref().map_or(0, Bytes::len) + 8);
        let _fits = decoder.decode_to_string(
            chunk.as_deref().unwrap_or_default(),
            &mut text,
            chunk.is_none(),
        );
        std::future::ready((!text.is_empty()).then(|| event(name, json!({"text": text}))))
    })
}
