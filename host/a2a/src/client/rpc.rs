//! The JSON-RPC methods of A2A that the client calls.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use sse_stream::SseStream;
use url::Url;

use super::answer::Answer;
use super::failure::Failure;
use super::http::rpc_error;
use super::peer::Peer;
use crate::HOPS;

const MAX_ANSWER_BYTES: usize = 4 << 20;
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Outgoing<'a> {
    pub message_id: &'a str,
    pub text: &'a str,
    pub hops: u32,
    pub context_id: Option<&'a str>,
    /// The task that has asked for this message.
    pub task_id: Option<&'a str>,
}

/// Where a peer's card says that it takes requests.
pub struct Endpoint {
    peer: Arc<Peer>,
    url: Url,
    tenant: String,
    pub streams: bool,
}

impl Endpoint {
    pub async fn of(peer: Arc<Peer>) -> Result<Self, Failure> {
        let card = peer.card().await?;
        let interface = card.interface()?;
        let url = (peer.url.join(&interface.url))
            .map_err(|why| Failure::Broken(format!("its card names a bad URL: {why}")))?;
        Ok(Self { url, tenant: interface.tenant.clone(), streams: card.streams(), peer })
    }

    pub async fn send_message(&self, outgoing: Outgoing<'_>) -> Result<Answer, Failure> {
        let mut message = json!({
            "messageId": outgoing.message_id,
            "role": "ROLE_USER",
            "parts": [{"text": outgoing.text}],
            "metadata": {HOPS: outgoing.hops},
        });
        for (name, id) in [("contextId", outgoing.context_id), ("taskId", outgoing.task_id)] {
            if let Some(id) = id {
                message[name] = id.into();
            }
        }
        // A new task can be cancelled only once its id has come. One that is continued has an id, and
        // an immediate answer might still show the question that this message answers.
        let is_new = outgoing.task_id.is_none();
        let configuration = json!({"returnImmediately": is_new, "historyLength": 0});
        let params = json!({"message": message, "configuration": configuration});
        Answer::of_sending(self.call("SendMessage", params).await?)
    }

    pub async fn get_task(&self, id: &str) -> Result<Answer, Failure> {
        let query = self.call("GetTask", json!({"id": id, "historyLength": 0}));
        let task = tokio::time::timeout(QUERY_TIMEOUT, query).await;
        let late = |_| Failure::Lost(format!("no answer within {QUERY_TIMEOUT:?}"));
        Answer::of_task(task.map_err(late)??)
    }

    pub async fn cancel_task(&self, id: &str) -> Result<Answer, Failure> {
        Answer::of_task(self.call("CancelTask", json!({"id": id})).await?)
    }

    /// Completes when a task's stream says that the work is over, or when the stream fails. The
    /// stream only saves polling, and the result always comes from [`Self::get_task`].
    pub async fn watch_task(&self, id: &str) {
        let Ok(response) = self.post("SubscribeToTask", json!({"id": id})).await else { return };
        let mut received = 0;
        let bytes = response.bytes_stream().take_while(move |chunk| {
            received += chunk.as_ref().map_or(0, |chunk| chunk.len());
            ready(received <= MAX_ANSWER_BYTES)
        });
        let mut events = SseStream::from_bytes_stream(bytes.boxed()).boxed();
        while let Some(Ok(event)) = events.next().await {
            let event: Value =
                serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
            let state = |kind: &str| event["result"][kind]["status"]["state"].as_str();
            let state = state("statusUpdate").or(state("task"));
            if !matches!(state, None | Some("TASK_STATE_SUBMITTED" | "TASK_STATE_WORKING")) {
                return;
            }
        }
    }

    async fn post(&self, method: &str, mut params: Value) -> Result<reqwest::Response, Failure> {
        if !self.tenant.is_empty() {
            params["tenant"] = self.tenant.as_str().into();
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.peer.request(&self.url, Some(&request)).await
    }

    async fn call(&self, method: &str, params: Value) -> Result<Value, Failure> {
        let response = self.post(method, params).await?;
        let mut response = self.peer.read_json(response, MAX_ANSWER_BYTES).await?;
        if let Some(error) = rpc_error(&response) {
            return Err(error);
        }
        let result = response.get_mut("result").map(Value::take);
        result.ok_or_else(|| Failure::Broken("it sent neither a result nor an error".into()))
    }
}
