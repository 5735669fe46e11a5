//! Answers a request that has set a task going: with its outcome, its events, or only its id.
//!
//! The task never depends on the client. If the client leaves, the task goes on, and its outcome
//! can be read from the conversation.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures::channel::{mpsc, oneshot};
use futures::{SinkExt, StreamExt};
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;
use toolcell_agent::{Receipt, Service};

use crate::App;
use crate::audit::RequestEntry;
use crate::body::{hold_until_sent, optional_json_object};
use crate::connections::{Connection, RunGuard};
use crate::execute::{accepts_stream, event, take_boolean};
use crate::problem::Problem;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Outcome,
    Events,
    TaskId,
}

/// What a request's headers say about the reply that it wants.
pub struct Reply {
    connection: Arc<Connection>,
    entry: Arc<RequestEntry>,
    accepts_stream: bool,
}

/// A request whose body has been read, and for whose task there is room.
pub struct AdmittedReply {
    form: Form,
    entry: Arc<RequestEntry>,
    guard: RunGuard,
    room: OwnedSemaphorePermit,
}

impl FromRequestParts<App> for Reply {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Infallible> {
        let connection = parts.extensions.get().cloned().expect("the listener has added it");
        let entry = parts.extensions.get().cloned().expect("the guard has added it");
        Ok(Self { connection, entry, accepts_stream: accepts_stream(&parts.headers) })
    }
}

impl Reply {
    /// Reads the body, and returns those of its fields that are not about the reply.
    pub async fn read_request(
        self,
        app: &App,
        body: Body,
    ) -> Result<(AdmittedReply, Map<String, Value>), Problem> {
        let body = app.read_body(body).await?;
        let mut fields = optional_json_object(&body)?;
        let waits = take_boolean(&mut fields, "wait")?.unwrap_or(true);
        let form = match (waits, take_boolean(&mut fields, "stream")?) {
            (false, Some(true)) => {
                return Err(Problem::bad_body("a stream cannot be without wait"));
            }
            (false, _) => Form::TaskId,
            (true, stream) if stream.unwrap_or(self.accepts_stream) => Form::Events,
            (true, _) => Form::Outcome,
        };
        let guard = self.connection.hold_for_run()?;
        let room = app.reserve_for_message(body.len())?;
        Ok((AdmittedReply { form, entry: self.entry, guard, room }, fields))
    }
}

impl AdmittedReply {
    /// Sets the task going with `begin`, and answers in the form that was asked for. Both are done
    /// apart from the handler, which is dropped when its client leaves.
    pub async fn follow(
        self,
        service: &Service,
        conversation: String,
        begin: impl Future<Output = Result<Receipt, Problem>> + Send + 'static,
    ) -> Result<Response, Problem> {
        self.respond(Some(service.clone()), conversation, begin).await
    }

    /// Works like [`follow`](Self::follow), and leaves the outcome in the outbox, where another bot
    /// or a room may be waiting for it.
    #[cfg(feature = "bots")]
    pub async fn follow_for_bot(
        self,
        conversation: String,
        begin: impl Future<Output = Result<Receipt, Problem>> + Send + 'static,
    ) -> Result<Response, Problem> {
        let mut response = self.respond(None, conversation, begin).await?;
        // A bot's tasks are not among those of `/v1/conversations`.
        response.headers_mut().remove(header::LOCATION);
        Ok(response)
    }

    /// `service` is told once the client has the outcome.
    async fn respond(
        self,
        service: Option<Service>,
        conversation: String,
        begin: impl Future<Output = Result<Receipt, Problem>> + Send + 'static,
    ) -> Result<Response, Problem> {
        let Self { form, entry, guard, room } = self;
        let (client, response) = oneshot::channel();
        tokio::spawn(async move {
            let receipt = match begin.await {
                Ok(receipt) => receipt,
                Err(problem) => return drop(client.send(problem.into_response())),
            };
            entry.note_started(None);
            let task = receipt.task_id();
            let is_delivered = deliver(form, &conversation, receipt, client).await;
            drop(room);
            if let Some(service) = service.filter(|_| is_delivered) {
                // If this fails, the outcome only stays listed as undelivered.
                service.acknowledge(task).await.ok();
            }
        });
        let response = response.await;
        let failed = |_| Problem(StatusCode::INTERNAL_SERVER_ERROR, "the request panicked".into());
        Ok(hold_until_sent(response.map_err(failed)?, guard))
    }
}

/// Sends the response, and waits for the task's end. Returns whether the client got the outcome.
async fn deliver(
    form: Form,
    conversation: &str,
    mut receipt: Receipt,
    client: oneshot::Sender<Response>,
) -> bool {
    let task = receipt.task_id();
    let ids = json!({"conversation_id": conversation, "task_id": task});
    match form {
        Form::Outcome => {
            client.send(Json(receipt.outcome_to_deliver().await).into_response()).is_ok()
        }
        Form::TaskId => {
            let location = format!("/v1/conversations/{conversation}/tasks/{task}");
            let accepted = (StatusCode::ACCEPTED, [(header::LOCATION, location)], Json(ids));
            // A client that has the task's address fetches the outcome from there.
            let has_address = client.send(accepted.into_response()).is_ok();
            receipt.outcome_to_deliver().await;
            has_address
        }
        Form::Events => {
            // The receipt holds the events of a slow client, within its own limit.
            let (mut stream, events) = mpsc::channel::<Event>(1);
            let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
            client.send(events.into_response()).ok();
            let mut next = Some(event("started", ids));
            while let Some(current) = next
                && stream.send(current).await.is_ok()
            {
                next = receipt.next_event().await.map(|next| event(next.event.name(), next));
            }
            stream.send(event("result", receipt.outcome_to_deliver().await)).await.is_ok()
        }
    }
}
