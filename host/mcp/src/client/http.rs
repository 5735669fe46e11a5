//! The HTTP requests to a remote server, with their redirects and access tokens.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode, Url};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use toolcell_runtime::{bounded_body, cause, client_builder};

use super::codec::{Codec, Origin};
use super::events::{Events, events};
use super::lines::{Line, MAX_MESSAGE_BYTES};
use super::refusal::{Rejected, header};
use super::{Failure, redirect};
use crate::McpServer;
use crate::excerpt::excerpt;
use crate::oauth::{Tokens, login_command};

const MAX_REDIRECTS: usize = 10;
/// Uvicorn and Node.js close an idle connection after 5 seconds. A write that was sent on it at that
/// moment would be in doubt, so the connection is given up before.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

type Headers = HashMap<HeaderName, HeaderValue>;
type Error = StreamableHttpError<Failure>;

#[derive(Clone)]
pub struct Http(Arc<Shared>);

struct Shared {
    client: reqwest::Client,
    /// The server's address, which changes if the server says that it has moved within its origin.
    url: Mutex<Url>,
    codec: Codec,
    tokens: Option<Tokens>,
    login_command: Option<String>,
    has_refused_stream: AtomicBool,
}

struct Request {
    method: Method,
    headers: HeaderMap,
    body: Option<String>,
    is_tool_call: bool,
}

/// A response, and the access token that its request had.
struct Reply {
    response: Response,
    token: Option<String>,
}

impl Http {
    pub fn new(
        name: &str,
        url: &str,
        server: &McpServer,
        tokens: Option<Tokens>,
    ) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its url must be an address that starts with http:// or https://")?;
        let mut headers = HeaderMap::new();
        for (name, value) in &server.headers {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, value) =
                header.ok_or_else(|| format!("its header {name:?} is not valid"))?;
            headers.insert(name, value);
        }
        let may_log_in = !headers.contains_key(AUTHORIZATION);
        Ok(Self(Arc::new(Shared {
            client: client_builder()
                .default_headers(headers)
                .pool_idle_timeout(IDLE_TIMEOUT)
                .build()
                .map_err(|error| cause(&error))?,
            url: Mutex::new(url),
            codec: Codec::default(),
            tokens: tokens.filter(|_| may_log_in),
            login_command: may_log_in.then(|| login_command(name)),
            has_refused_stream: AtomicBool::new(false),
        })))
    }

    /// Sends a request, and fails unless its status is one of success. If the server refuses the
    /// access token, the request is sent once more with a new one.
    async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let mut token = match &self.0.tokens {
            Some(tokens) => tokens.access_token().await.map_err(Failure::NotSent)?,
            None => None,
        };
        let mut response = self.follow_redirects(request, token.as_deref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let (Some(tokens), Some(refused)) = (&self.0.tokens, &token)
            && let Some(renewed) = tokens.renew(refused).await.map_err(Failure::NotSent)?
        {
            response = self.follow_redirects(request, Some(&renewed)).await?;
            token = Some(renewed);
        }
        let status = response.status();
        if status.is_success() {
            return Ok(Reply { response, token });
        }
        let (url, headers) = (response.url().clone(), response.headers().clone());
        let body = Reply { response, token }.body().await.map(|body| body.text).unwrap_or_default();
        let login_command = self.0.login_command.as_deref();
        let sent = &request.headers;
        Err(Rejected { url: &url, sent, status, headers: &headers, body: &body, login_command }
            .failure())
    }

    /// Follows redirects within the origin, always with the same method and body.
    async fn follow_redirects(
        &self,
        request: &Request,
        token: Option<&str>,
    ) -> Result<Response, Failure> {
        let mut url = self.0.url.lock().clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self.0.client.request(request.method.clone(), url.clone());
            builder = builder.headers(request.headers.clone());
            if let Some(token) = token {
                builder = builder.bearer_auth(token);
            }
            if let Some(body) = &request.body {
                builder = builder.body(body.clone());
            }
            let response = builder.send().await.map_err(failure_of)?;
            let status = response.status().as_u16();
            let location = header(response.headers(), "location").and_then(|to| url.join(to).ok());
            let Some(location) = location.filter(|_| matches!(status, 301..=303 | 307 | 308))
            else {
                return Ok(response);
            };
            // A server may send 302 or 303 after it has acted, so a call must not be sent again.
            if request.is_tool_call && matches!(status, 302 | 303) {
                let address = redirect::for_message(location);
                return Err(Failure::Lost(format!("it answered with a redirect to {address}")));
            }
            url = redirect::within_origin(&url, &location).ok_or_else(|| {
                let message = format!(
                    "it redirects to {}, which is another origin; if you trust that address, make \
                     it the server's url",
                    redirect::for_message(location)
                );
                Failure::Refused { status, message, retry_after: None, error: None }
            })?;
            if status != 307 {
                self.0.url.lock().clone_from(&url);
            }
        }
        Err(Failure::NotSent(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    fn events(&self, Reply { response, token }: Reply, origin: Origin) -> Events {
        let shared = self.0.clone();
        events(response, move |data| shared.codec.decode(&without(token.as_deref(), data), origin))
    }

    async fn post(
        &self,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let (body, id) = self.0.codec.encode(&message);
        let is_tool_call = matches!(
            &message,
            ClientJsonRpcMessage::Request(sent) if matches!(sent.request, ClientRequest::CallToolRequest(_))
        );
        let mut headers = header_map(headers, session.as_deref());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let sent = self
            .send(&Request { method: Method::POST, headers, body: Some(body), is_tool_call })
            .await;
        // A server that objects to a notification may still serve requests, which report the rest.
        let Some(id) = id else { return Ok(StreamableHttpPostResponse::Accepted) };
        let reply = sent?;
        let headers = reply.response.headers();
        let new_session = header(headers, "mcp-session-id").map(str::to_owned);
        if is_event_stream(headers) {
            let events = self.events(reply, Origin::ReplyTo(id));
            return Ok(StreamableHttpPostResponse::Sse(events, new_session));
        }
        let status = reply.response.status();
        let body = reply.body().await?;
        let answer = self.0.codec.decode(&body, Origin::ReplyTo(id)).into_iter().find(|message| {
            matches!(message, ServerJsonRpcMessage::Response(_) | ServerJsonRpcMessage::Error(_))
        });
        // Some servers answer on the session's own stream. Without one, no answer can come.
        let has_stream = session.is_some() && !self.0.has_refused_stream.load(Relaxed);
        match answer {
            Some(answer) => Ok(StreamableHttpPostResponse::Json(answer, new_session)),
            None if status == StatusCode::ACCEPTED && has_stream => {
                Ok(StreamableHttpPostResponse::Accepted)
            }
            None if body.text.trim().is_empty() => {
                Err(Failure::Unreadable(format!("it answered HTTP {status} without a result")))
            }
            None => {
                Err(Failure::Unreadable(format!("its answer is not MCP: {}", excerpt(&body.text))))
            }
        }
    }
}

impl Reply {
    async fn body(mut self) -> Result<Line, Failure> {
        let body = bounded_body(&mut self.response, MAX_MESSAGE_BYTES).await;
        let Some(body) = body.map_err(|error| Failure::Lost(cause(&error.without_url())))? else {
            let problem =
                format!("its answer is larger than the limit of {MAX_MESSAGE_BYTES} bytes");
            return Err(Failure::Unreadable(problem));
        };
        let text = String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').to_owned();
        Ok(without(self.token.as_deref(), Line { text, is_too_long: false }))
    }
}

/// Takes the access token out of what a server says. A token can be renewed in the middle of a run,
/// so the run's own masking may not know it.
fn without(token: Option<&str>, mut line: Line) -> Line {
    let is_in_line =
        |token: &&str| toolcell_runtime::looks_secret("token", token) && line.text.contains(*token);
    if let Some(token) = token.filter(is_in_line) {
        line.text = line.text.replace(token, "[secret:access_token]");
    }
    line
}

fn failure_of(error: reqwest::Error) -> Failure {
    let was_sent = !error.is_connect() && !error.is_builder();
    let error = error.without_url();
    let mut root: &dyn std::error::Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    match was_sent {
        true => Failure::Lost(format!("the connection broke: {root}")),
        false => Failure::NotSent(format!("cannot connect to it: {}", cause(root))),
    }
}

fn header_map(headers: Headers, session: Option<&str>) -> HeaderMap {
    let mut headers = HeaderMap::from_iter(headers);
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream, application/json"));
    if let Some(Ok(session)) = session.map(HeaderValue::try_from) {
        headers.insert("mcp-session-id", session);
    }
    headers
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    header(headers, "content-type")
        .is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

// rmcp passes the address and the token of its own settings, which this client has no use for.
impl StreamableHttpClient for Http {
    type Error = Failure;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        self.post(message, session, headers).await.map_err(Error::Client)
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        let headers = header_map(headers, Some(&session));
        let request = Request { method: Method::DELETE, headers, body: None, is_tool_call: false };
        self.send(&request).await.map(drop).map_err(Error::Client)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let mut headers = header_map(headers, session.as_deref());
        if let Some(Ok(id)) = last_event_id.map(HeaderValue::try_from) {
            headers.insert("last-event-id", id);
        }
        let request = Request { method: Method::GET, headers, body: None, is_tool_call: false };
        match self.send(&request).await {
            Ok(reply) if is_event_stream(reply.response.headers()) => {
                Ok(self.events(reply, Origin::Stream))
            }
            // rmcp tries again after these.
            Err(failure @ (Failure::NotSent(_) | Failure::Lost(_))) => Err(Error::Client(failure)),
            _ => {
                self.0.has_refused_stream.store(true, Relaxed);
                Err(Error::ServerDoesNotSupportSse)
            }
        }
    }
}
