//! JSON-RPC over HTTP. A request's token, rate and size are checked before anything of it is read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, JsonRpcId, JsonRpcResponse, SVC_PARAM_VERSION, StreamResponse, error_code};
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Value, json};
use toolcell_runtime::clip;

use super::Server;
use super::methods::{Reply, Stream};
use super::peers::Peer;
use super::wire::REFUSED;

const MAX_REQUEST_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// The official client gives up on a stream that is silent for five seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// Each event of a stream repeats the request's id.
const MAX_ID_BYTES: usize = 1000;

/// Marks a request whose token the HTTP server has checked itself. It is one of the peer `default`.
#[derive(Clone)]
pub struct Vouched {
    /// The name of the token's holder.
    pub holder: String,
}

pub async fn post(
    State(server): State<Arc<Server>>,
    RawQuery(query): RawQuery,
    vouched: Option<Extension<Vouched>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let holder = vouched.as_ref().map(|vouched| vouched.holder.as_str());
    let peer =
        holder.map_or_else(|| server.peers.identify(&headers), |_| server.peers.default_peer());
    let Some(peer) = peer else {
        let why = "send a peer's token as Authorization: Bearer TOKEN";
        let refusal = server.refuse(None, StatusCode::UNAUTHORIZED, why.into());
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    };
    if let Err(wait) = peer.admit_request() {
        discard(body);
        let limit = server.settings.requests_per_minute;
        let why = format!(
            "you are over the rate limit of {limit} requests a minute (requests_per_minute)"
        );
        let refusal = server.refuse(Some(&peer), StatusCode::TOO_MANY_REQUESTS, why);
        return ([(header::RETRY_AFTER, HeaderValue::from(wait.as_secs() + 1))], refusal)
            .into_response();
    }
    let body = match read_body(&peer, body).await {
        Ok(body) => body,
        Err((status, why)) => return server.refuse(Some(&peer), status, why),
    };
    let mut request = check_content_type(&headers).and_then(|()| parse(&body));
    drop(body);
    let id = request.as_ref().ok().and_then(id_of).unwrap_or(JsonRpcId::Null);
    let text_at = |path| Some(request.as_ref().ok()?.pointer(path)?.as_str()?.to_owned());
    let method = text_at("/method");
    let task = text_at("/params/taskId").or(text_at("/params/id"));
    let checked = request.as_mut().map_err(|error| error.clone()).and_then(take_params);
    let reply = async {
        let params = checked?;
        check_version(&headers, query.as_deref())?;
        server.call(&peer, method.as_deref().unwrap_or_default(), params).await
    };
    let reply =
        reply.await.map_err(|error| A2AError { message: server.mask(&error.message), ..error });
    let error = reply.as_ref().err().map(|error| &*error.message);
    let fields = [
        ("method", method.as_deref()),
        ("task", task.as_deref()),
        ("error", error),
        ("holder", holder),
    ];
    server.audit("request", Some(&peer.name), &fields);
    match reply {
        Ok(Reply::Result(result)) => Json(response(id, Ok(result))).into_response(),
        Ok(Reply::Stream(stream)) => event_stream(id, stream),
        Err(error) => Json(response(id, Err(error))).into_response(),
    }
}

impl Server {
    fn refuse(&self, peer: Option<&Peer>, status: StatusCode, why: String) -> Response {
        self.audit("refusal", peer.map(|peer| &*peer.name), &[("error", Some(&why))]);
        let code = match status {
            StatusCode::PAYLOAD_TOO_LARGE => error_code::INVALID_REQUEST,
            _ => REFUSED,
        };
        (status, Json(response(JsonRpcId::Null, Err(A2AError::new(code, why))))).into_response()
    }
}

fn response(id: JsonRpcId, result: Result<Value, A2AError>) -> JsonRpcResponse {
    match result {
        Ok(result) => JsonRpcResponse::success(id, result),
        // The library would describe this server's own code as an internal error.
        Err(A2AError { code: REFUSED, message, .. }) => {
            JsonRpcResponse::error(id, a2a::JsonRpcError { code: REFUSED, message, data: None })
        }
        Err(error) => JsonRpcResponse::error(id, error.into()),
    }
}

/// Reads a refused body for a while. A client that is still sending would otherwise see its
/// connection break, and not the refusal.
fn discard(mut body: Body) {
    let read = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(BODY_TIMEOUT, read));
}

async fn read_body(peer: &Peer, mut body: Body) -> Result<Bytes, (StatusCode, String)> {
    if body.size_hint().lower() <= MAX_REQUEST_BYTES as u64 {
        let read = async {
            let _turn = peer.uploads.acquire().await;
            Limited::new(&mut body, MAX_REQUEST_BYTES).collect().await
        };
        match tokio::time::timeout(BODY_TIMEOUT, read).await {
            Ok(Ok(whole)) => return Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {}
            _ => {
                let why = format!("the body did not arrive within {} s", BODY_TIMEOUT.as_secs());
                return Err((StatusCode::REQUEST_TIMEOUT, why));
            }
        }
    }
    discard(body);
    let why = format!("the request is over the limit of {MAX_REQUEST_BYTES} bytes");
    Err((StatusCode::PAYLOAD_TOO_LARGE, why))
}

fn check_content_type(headers: &HeaderMap) -> Result<(), A2AError> {
    let is_json = |given: &HeaderValue| {
        given.to_str().is_ok_and(|given| given.to_ascii_lowercase().contains("json"))
    };
    if headers.get(header::CONTENT_TYPE).is_none_or(is_json) {
        return Ok(());
    }
    let why = "send the header Content-Type: application/json";
    Err(A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, why))
}

fn parse(body: &[u8]) -> Result<Value, A2AError> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| A2AError::parse_error(format!("the body is not JSON: {error}")))
}

fn id_of(request: &Value) -> Option<JsonRpcId> {
    let id = request.get("id").filter(|id| id.to_string().len() <= MAX_ID_BYTES)?;
    serde_json::from_value(id.clone()).ok()
}

/// Every method has a result, so a notification is refused like a batch.
fn take_params(request: &mut Value) -> Result<Value, A2AError> {
    if request["jsonrpc"] != "2.0" || !request["method"].is_string() || id_of(request).is_none() {
        return Err(A2AError::invalid_request(format!(
            "a request is one object with \"jsonrpc\": \"2.0\", a method, and an id that is a whole \
             number or a string of under {MAX_ID_BYTES} bytes"
        )));
    }
    match request["params"].take() {
        Value::Null => Ok(json!({})),
        params @ Value::Object(_) => Ok(params),
        _ => Err(A2AError::invalid_params("params must be an object")),
    }
}

/// The version may also be in the query. Its third number does not count, and none at all means
/// 0.3.
fn check_version(headers: &HeaderMap, query: Option<&str>) -> Result<(), A2AError> {
    let in_header =
        headers.get(SVC_PARAM_VERSION).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let in_query = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes())
        .find_map(|(name, value)| name.eq_ignore_ascii_case(SVC_PARAM_VERSION).then_some(value));
    let given = in_header.or(in_query).filter(|given| !given.is_empty()).unwrap_or("0.3".into());
    if given.trim().split('.').take(2).eq(a2a::VERSION.split('.')) {
        return Ok(());
    }
    let why = format!(
        "version {} is not supported; send the header {SVC_PARAM_VERSION}: {}",
        clip(&given, 20),
        a2a::VERSION
    );
    Err(A2AError::new(error_code::VERSION_NOT_SUPPORTED, why))
}

fn event_stream(id: JsonRpcId, stream: Box<Stream>) -> Response {
    let first = stream::iter([Ok(StreamResponse::Task(stream.first.clone()))]);
    let updates = stream::try_unfold(stream, |mut stream| async move {
        Ok(stream.follower.next().await?.map(|update| (update, stream)))
    });
    let events = first.chain(updates).map(move |update: Result<_, A2AError>| {
        let response = response(id.clone(), update.map(|update| json!(update)));
        Ok::<_, Infallible>(Event::default().data(json!(response).to_string()))
    });
    Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)).into_response()
}
