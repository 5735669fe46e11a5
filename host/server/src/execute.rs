//! `POST /v1/execute`. A client that leaves cancels its run.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::{Extension, Json};
use futures::{FutureExt, Stream, StreamExt, stream};
use serde_json::{Map, Value, json};
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;
use toolcell_runtime::ScriptInternals;
use toolcell_runtime::script_of;
use toolcell_runtime::{Approver, QueuePlace, RunError, parse_bounded};

use crate::App;
use crate::body::{discard, hold_until_sent};
use crate::connections::Connection;
use crate::problem::Problem;

const PIPE_BYTES: usize = 64 << 10;

pub async fn execute(
    State(app): State<App>,
    Extension(connection): Extension<Arc<Connection>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    // A request that finds no room is refused before its body takes any memory.
    let room = connection.hold_for_run().and_then(|guard| Ok((guard, app.reserve()?)));
    let (guard, place) = match room {
        Ok(room) => room,
        Err(problem) => {
            discard(body);
            return Err(problem);
        }
    };
    let body = app.read_body(body).await?;
    Ok(hold_until_sent(run(&app, place, &headers, body).await?, guard))
}

async fn run(
    app: &App,
    place: QueuePlace,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    let bad = |problem| Problem(StatusCode::BAD_REQUEST, problem);
    let mut request =
        object(&body).map_err(|why| bad(format!("the body must be one JSON object: {why}")))?;
    drop(body);
    let mut switch = |name: &str| {
        let given = request
            .remove(name)
            .map(|it| it.as_bool().ok_or_else(|| bad(format!("{name} must be true or false"))));
        given.transpose()
    };
    let wants_stream = switch("stream")?
        .unwrap_or(headers.get(header::ACCEPT).is_some_and(|it| it == "text/event-stream"));
    let (asked, questions) = futures::channel::mpsc::unbounded();
    // The answer comes through the journal, from whoever has the approval token.
    let wait = move |question| {
        asked.unbounded_send(event("approval", question)).ok();
        std::future::pending()
    };
    let approver =
        (switch("wait_for_approval")? == Some(true)).then(|| Approver::new("nobody", wait));
    if approver.is_some() {
        app.dispatcher.executor.journal()?;
    }
    let script = script_of(request)?.approver(approver);
    if !wants_stream {
        return Ok(Json(place.submit(script)?.result().await?).into_response());
    }

    let [(stdout, printed), (stderr, complained)] = [(); 2].map(|()| tokio::io::duplex(PIPE_BYTES));
    let mut ticket = place.submit(script.stream_to(stdout, stderr))?;
    let started = stream::iter([event("started", json!({"run_id": ticket.run_id}))]);
    let output = stream::select(texts("stdout", printed), texts("stderr", complained));
    let result = async move {
        event("result", ticket.result().await.unwrap_or_else(|error| error.to_result()))
    };
    let result = result.shared();
    // The question about a run's held changes comes after its output has ended.
    let questions = questions.take_until(result.clone());
    let events = started.chain(stream::select(output, questions)).chain(stream::once(result));
    let events = events.map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

fn object(body: &[u8]) -> Result<Map<String, Value>, String> {
    let text = str::from_utf8(body).map_err(|error| error.to_string())?;
    match parse_bounded(text.trim_start_matches('\u{feff}'))? {
        Value::Object(fields) => Ok(fields),
        _ => Err("it is another kind of value".into()),
    }
}

impl App {
    pub fn reserve(&self) -> Result<QueuePlace, RunError> {
        let place = self.dispatcher.reserve();
        if matches!(place, Err(RunError::Busy(_))) {
            self.metrics.refused.inc();
        }
        place
    }
}

fn event(name: &str, data: impl serde::Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("it has only string keys")
}

/// A character may be split between two chunks.
fn texts(name: &'static str, output: DuplexStream) -> impl Stream<Item = Event> {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let chunks =
        ReaderStream::with_capacity(output, PIPE_BYTES).map(Result::ok).chain(stream::iter([None]));
    chunks.filter_map(move |chunk| {
        let mut text = String::with_capacity(3 * chunk.as_ref().map_or(0, Bytes::len) + 8);
        let _fits = decoder.decode_to_string(
            chunk.as_deref().unwrap_or_default(),
            &mut text,
            chunk.is_none(),
        );
        std::future::ready((!text.is_empty()).then(|| event(name, json!({"text": text}))))
    })
}
