//! Sends requests to a peer. Every URL is checked here, also one that a card or a redirect names, and
//! secrets are masked in whatever comes back.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{ACCEPT, AUTHORIZATION, LOCATION, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::Value;
use toolcell_runtime::{
    Secrets, StreamMask, bounded_body, cause, client_builder, clip, is_loopback, parse_bounded,
};
use url::Url;

use super::failure::Failure;
use super::peer::Peer;

const MAX_REDIRECTS: usize = 5;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// An error quotes this much of a peer's words.
pub const MAX_QUOTED_BYTES: usize = 2000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is the pause after a 429 that names none in seconds.
const USUAL_PAUSE: Duration = Duration::from_secs(1);

fn network_failure(error: reqwest::Error) -> Failure {
    let was_never_sent = error.is_connect() || error.is_builder();
    let why = cause(&error.without_url());
    if was_never_sent { Failure::Unreachable(why) } else { Failure::Lost(why) }
}

impl Peer {
    /// Posts `body`, or without one makes a GET. Any status but success is a failure.
    pub async fn request(&self, url: &Url, body: Option<&Value>) -> Result<Response, Failure> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.prepare(&url, body).await?;
            let request = request
                .header("A2A-Version", "1.0")
                .header(ACCEPT, "application/json, text/event-stream");
            let response = request.send().await.map_err(network_failure)?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            // Only 307 and 308 say that a POST was not handled, and is to be repeated elsewhere.
            let is_moved =
                status.is_redirection() && (body.is_none() || matches!(status.as_u16(), 307 | 308));
            let location = response.headers().get(LOCATION).filter(|_| is_moved);
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Err(self.refusal(response).await),
            }
        }
        Err(Failure::Broken(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    /// Starts a request, which has the token only if it goes to the configured origin.
    async fn prepare(&self, url: &Url, body: Option<&Value>) -> Result<RequestBuilder, Failure> {
        let trusted = self.origin.as_ref().filter(|_| url.origin() == self.url.origin());
        let client = match trusted {
            Some(origin) => {
                let connect = || async {
                    let builder = client_builder().connect_timeout(CONNECT_TIMEOUT);
                    // A proxy would carry an unencrypted token off this machine.
                    if is_loopback(url) { builder.no_proxy() } else { builder }.build()
                };
                origin.client.get_or_try_init(connect).await.map_err(network_failure)?.clone()
            }
            None => self.network.hosts.client_for(url).await.map_err(Failure::NotAllowed)?,
        };
        let request = match body {
            Some(body) => client.post(url.clone()).json(body),
            None => client.get(url.clone()),
        };
        Ok(match trusted.and_then(|origin| origin.authorization.clone()) {
            Some(token) => request.header(AUTHORIZATION, token),
            None => request,
        })
    }

    async fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS {
            let header = response.headers().get(RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.trim().parse().ok());
            return Failure::Busy(seconds.map_or(USUAL_PAUSE, Duration::from_secs));
        }
        let is_same_origin = response.url().origin() == self.url.origin();
        let body = self.read_json(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let detail = match status {
            StatusCode::UNAUTHORIZED if is_same_origin => {
                "; it needs the right token in its [a2a_agents.NAME]".into()
            }
            StatusCode::UNAUTHORIZED => {
                " at another origin than its URL's, where no token is sent".into()
            }
            _ => match rpc_error(&body) {
                Some(error) if !status.is_client_error() || error.is_refusal() => return error,
                Some(Failure::Rpc { message, .. }) => format!(": {message}"),
                _ => String::new(),
            },
        };
        Failure::Http { status, detail }
    }

    pub async fn read_json(&self, mut response: Response, limit: usize) -> Result<Value, Failure> {
        let Some(body) = bounded_body(&mut response, limit).await.map_err(network_failure)? else {
            return Err(Failure::Broken(format!("it sent more than the limit of {limit} bytes")));
        };
        let text = String::from_utf8(body).map_err(|error| error.to_string());
        let mut value = text
            .and_then(|text| parse_bounded(text.trim_start_matches('\u{feff}')))
            .map_err(|why| Failure::Broken(format!("it sent no valid JSON: {why}")))?;
        mask(&mut value, self.secrets(), false);
        Ok(value)
    }
}

/// Returns the error that a JSON-RPC response holds, if it holds one.
pub fn rpc_error(response: &Value) -> Option<Failure> {
    let error = response.get("error")?;
    let message = clip(error["message"].as_str().unwrap_or_default(), MAX_QUOTED_BYTES).into();
    Some(Failure::Rpc { code: error["code"].as_i64()?, message })
}

/// Masks secrets in JSON, since a peer may echo its token. Only the keys within a data part are the
/// peer's own words, and a file's content is in base64.
fn mask(value: &mut Value, secrets: &Arc<Secrets>, is_data: bool) {
    match value {
        Value::String(text) => *text = secrets.mask(text).0,
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secrets, is_data)),
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                let encoded = field.as_str().filter(|_| key == "raw" && !is_data);
                match encoded.and_then(|text| BASE64_STANDARD.decode(text).ok()) {
                    Some(file) => {
                        let masked = StreamMask::new(secrets.clone()).push(&file, true);
                        field = BASE64_STANDARD.encode(masked).into();
                    }
                    None => mask(&mut field, secrets, is_data || key == "data"),
                }
                fields.insert(if is_data { secrets.mask(&key).0 } else { key }, field);
            }
        }
        _ => {}
    }
}
