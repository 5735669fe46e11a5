//! What the adapters that speak HTTP share.

use std::time::Duration;

use reqwest::{Client, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use toolcell_runtime::{bounded_body, cause, client_builder, clip, is_loopback, plain_text};
use url::Url;

use crate::PlatformError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A long poll must be shorter than this.
const READ_TIMEOUT: Duration = Duration::from_secs(70);
const MAX_JSON_BYTES: u64 = 32 << 20;
const USUAL_PAUSE: Duration = Duration::from_secs(1);

/// Returns a client that follows no redirects, which would carry a token elsewhere.
pub fn client() -> Result<Client, String> {
    let builder = client_builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT);
    builder.build().map_err(|error| cause(&error))
}

/// Parses the URL of the setting `key`. Only this machine may be reached without encryption.
pub fn secure_url(key: &str, text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).map_err(|error| format!("{key} is no URL: {error}"))?;
    match url.scheme() {
        "https" | "wss" => Ok(url),
        "http" | "ws" if is_loopback(&url) => Ok(url),
        _ => Err(format!("{key} must be encrypted, with https or wss, unless it is this machine")),
    }
}

/// Parses an address that a platform has given. It must be in one of `domains`, or on the host of
/// `configured`, so that no message can make the gateway call another host.
pub fn own_url(address: &str, configured: &Url, domains: &[&str]) -> Result<Url, PlatformError> {
    let is_own = |url: &Url| {
        let host = format!(".{}", url.host_str().unwrap_or_default());
        url.authority() == configured.authority()
            || domains.iter().any(|domain| host.ends_with(&format!(".{domain}")))
    };
    secure_url("the address", address).ok().filter(is_own).ok_or_else(|| {
        PlatformError::Refused("the platform has named an address that is not its own".into())
    })
}

/// Returns a credential without the blanks that pasting adds. `key` is the name of its setting.
pub fn credential(key: &str, text: &str) -> Result<String, String> {
    let text = text.trim();
    match !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic()) {
        true => Ok(text.into()),
        false => Err(format!("{key} is empty, or has a space or a character that is not ASCII")),
    }
}

/// Reads a body, and refuses it as soon as it has more than `max_bytes`.
pub async fn body(mut response: Response, max_bytes: u64) -> Result<Vec<u8>, PlatformError> {
    let body = bounded_body(&mut response, max_bytes.try_into().unwrap_or(usize::MAX)).await?;
    body.ok_or_else(|| PlatformError::Refused(format!("it has more than {max_bytes} bytes")))
}

pub async fn json<T: DeserializeOwned>(response: Response) -> Result<T, PlatformError> {
    let status = response.status();
    serde_json::from_slice(&body(response, MAX_JSON_BYTES).await?).map_err(|error| {
        PlatformError::Temporary(format!(
            "the answer, with status {status}, is not as expected: {error}"
        ))
    })
}

/// Returns the pause that a response's `Retry-After` header asks for.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let seconds =
        response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// Returns the usual meaning of a status that is no success. `why` is what the platform has said.
pub fn failure(status: StatusCode, pause: Option<Duration>, why: &str) -> PlatformError {
    let why = format!("{status}: {}", plain_text(&clip(why.trim(), 300)));
    let why = why.trim_end_matches([':', ' ']).to_owned();
    match status {
        StatusCode::TOO_MANY_REQUESTS => PlatformError::RateLimited(pause.unwrap_or(USUAL_PAUSE)),
        StatusCode::UNAUTHORIZED => PlatformError::Unauthorized(why),
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT => PlatformError::Temporary(why),
        _ if status.is_server_error() => PlatformError::Temporary(why),
        _ => PlatformError::Refused(why),
    }
}
