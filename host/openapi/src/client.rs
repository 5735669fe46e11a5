//! Sends a request with the host's values, and follows redirects within its origin.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, LOCATION};
use reqwest::{Method, StatusCode};
use toolcell_runtime::{Secrets, ToolError, bounded_body, cause, client_builder, is_loopback};
use url::Url;

use crate::credentials::HostValues;
use crate::parameter::{Location, encode};
use crate::request::Request;

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Common servers close an idle connection after two to five seconds. A write that is sent at that
/// moment would have an unknown outcome, so connections are given up sooner.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Client {
    /// The credentials that are masked in all that a script gets, since a server may echo them.
    pub secrets: Secrets,
    /// This client obeys the host's proxy variables.
    remote: OnceLock<Result<reqwest::Client, String>>,
    /// This one does not, since a proxy cannot reach the host's loopback and would see credentials.
    loopback: OnceLock<Result<reqwest::Client, String>>,
}

pub struct Sent {
    pub response: reqwest::Response,
    /// Whether the server may have acted on the request before it redirected it. The status is then
    /// not about the request itself.
    pub was_handled_before: bool,
}

impl Client {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, remote: OnceLock::new(), loopback: OnceLock::new() }
    }

    /// Returns the last response, whatever its status. An error says whether a write was not made.
    pub async fn send(
        &self,
        mut request: Request,
        host_values: &HostValues,
    ) -> Result<Sent, ToolError> {
        let mut was_handled_before = false;
        for _ in 0..=MAX_REDIRECTS {
            let refusal = |message: String, was_handled: bool| {
                let (message, _) = self.secrets.mask(&message);
                if was_handled {
                    ToolError::new(message)
                } else {
                    ToolError::new(message).not_made()
                }
            };
            let client =
                self.client_for(&request.url).map_err(|why| refusal(why, was_handled_before))?;
            let response = send_once(client, &request, host_values).await.map_err(|error| {
                let may_have_arrived = !error.is_connect() && !error.is_builder();
                refusal(cause(&error.without_url()), was_handled_before || may_have_arrived)
            })?;
            let status = response.status();
            let location = response.headers().get(LOCATION).filter(|_| is_redirect(status));
            let Some(location) = location else { return Ok(Sent { response, was_handled_before }) };
            // Only 307 and 308 promise that the request has not been acted on.
            let must_repeat =
                matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            was_handled_before |= !must_repeat;
            let next = (request.url.join(&String::from_utf8_lossy(location.as_bytes()))).map_err(
                |why| refusal(format!("the redirect is not valid: {why}"), was_handled_before),
            )?;
            let is_read = matches!(request.method, Method::GET | Method::HEAD);
            let objection = match status {
                _ if next.origin() != request.url.origin() => "it leads to another origin",
                _ if request.has_url_syntax_in_path => "an argument in the path has ?, # or %",
                // A GET in its place could pass for a write that was never made, and a second
                // write could repeat one that was.
                StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND if !is_read => {
                    "it does not say whether the request was carried out"
                }
                _ => {
                    if status == StatusCode::SEE_OTHER && !is_read {
                        (request.method, request.payload) = (Method::GET, None);
                    }
                    request.url = next;
                    continue;
                }
            };
            // The query is left out, since it may hold a credential.
            let place = next.origin().ascii_serialization() + next.path();
            let message =
                format!("the redirect ({status}) to {place} was not followed, since {objection}");
            return Err(refusal(message, was_handled_before).detail("status", status.as_u16()));
        }
        Err(ToolError::new(format!("there were more than {MAX_REDIRECTS} redirects")))
    }

    fn client_for(&self, url: &Url) -> Result<&reqwest::Client, String> {
        let slot = if is_loopback(url) { &self.loopback } else { &self.remote };
        let build = || {
            let builder =
                client_builder().connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
            let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
            builder.build().map_err(|error| cause(&error))
        };
        slot.get_or_init(build).as_ref().map_err(String::clone)
    }
}

fn is_redirect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301..=303 | 307 | 308)
}

async fn send_once(
    client: &reqwest::Client,
    request: &Request,
    host_values: &HostValues,
) -> reqwest::Result<reqwest::Response> {
    let Request { method, url, headers, cookies, payload, .. } = request;
    let mut outgoing = client.request(method.clone(), with_query(url, host_values));
    outgoing = outgoing.headers(headers.clone());
    let own_cookies = host_values.cookies.iter().map(|(name, value)| format!("{name}={value}"));
    let cookies = Vec::from_iter(own_cookies.chain(cookies.iter().cloned())).join("; ");
    if !cookies.is_empty() {
        outgoing = outgoing.header(COOKIE, cookies);
    }
    match payload {
        Some(payload) => outgoing = payload.add_to(outgoing)?,
        // Some servers refuse a POST or PUT that states no length.
        None if matches!(*method, Method::POST | Method::PUT | Method::PATCH) => {
            outgoing = outgoing.header(CONTENT_LENGTH, 0);
        }
        None => {}
    }
    let mut own_headers = host_values.headers.clone();
    // A `Content-Type` in the settings would mislabel a form or a file.
    if payload.is_some() {
        own_headers.remove(CONTENT_TYPE);
    }
    outgoing.headers(own_headers).send().await
}

/// Adds the host's query parameters. A redirect may have repeated them, so those are taken out first.
fn with_query(url: &Url, host_values: &HostValues) -> Url {
    let mut url = url.clone();
    if host_values.query.is_empty() {
        return url;
    }
    let is_hosts = |pair: &str| {
        let mut parsed = url::form_urlencoded::parse(pair.as_bytes());
        parsed.any(|(name, _)| host_values.has(Location::Query, &name))
    };
    let others = url.query().into_iter().flat_map(|query| query.split('&'));
    let own = (host_values.query.iter())
        .map(|(name, value)| format!("{}={}", encode(name.as_bytes()), encode(value.as_bytes())));
    let pairs = Vec::from_iter(others.filter(|pair| !is_hosts(pair)).map(str::to_owned).chain(own));
    url.set_query(Some(&pairs.join("&")));
    url
}

/// Reads a response's body, which is counted after it has been decompressed.
pub async fn read_body(
    response: &mut reqwest::Response,
    max_bytes: usize,
) -> Result<Vec<u8>, String> {
    let body = bounded_body(response, max_bytes).await;
    body.map_err(|error| cause(&error.without_url()))?
        .ok_or_else(|| format!("it has more than {} MiB", max_bytes >> 20))
}
