//! Talks to the nodes of a server. Every request can safely be repeated, so one that fails for a
//! passing reason is sent again, to the next node if several are known.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use toolcell_runtime::{cause, client_builder, clip, is_loopback, plain_text};

use crate::Error;

const TOKEN_VARIABLE: &str = "TOOLCELL_TOKEN";
/// The client gives up on a server that has failed for this long.
const PATIENCE: Duration = Duration::from_secs(300);
/// A server that has never answered is more likely a wrong address than one that restarts.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(300);
/// A node that says nothing for this long counts as gone.
const SILENCE: Duration = Duration::from_secs(15);
/// A request gets more time for its body, at the slowest pace that the server accepts.
const MIN_BYTES_PER_SECOND: u64 = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the server has refused: {1}")]
    Refused(StatusCode, String),
    #[error("{0}")]
    Unreachable(String),
}

impl ClientError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(StatusCode::NOT_FOUND, _))
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(StatusCode::UNAUTHORIZED, _) => {
                Self::invalid(format!("{error}; check {TOKEN_VARIABLE}"))
            }
            ClientError::Refused(..) => Self::invalid(error),
            ClientError::Unreachable(_) => Self::failed(error),
        }
    }
}

pub struct Client {
    http: reqwest::Client,
    nodes: Vec<Url>,
    failures: AtomicUsize,
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(addresses: &[String]) -> Result<Self, Error> {
        let parse = |address: &String| {
            let url = Url::parse(address).ok().filter(|url| {
                ["http", "https"].contains(&url.scheme()) && url.authority().find('@').is_none()
            });
            url.ok_or_else(|| {
                Error::invalid("--server takes a URL such as http://127.0.0.1:8722, with no user")
            })
        };
        let nodes = addresses.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.trim().is_empty());
        let header =
            token.and_then(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())).ok());
        let mut header = header.ok_or_else(|| {
            Error::invalid(format!("--server needs that server's token in {TOKEN_VARIABLE}"))
        })?;
        header.set_sensitive(true);
        let mut http = client_builder().default_headers(HeaderMap::from_iter([
            (AUTHORIZATION, header),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        ]));
        if nodes.iter().all(is_loopback) {
            http = http.no_proxy();
        }
        let http = http.connect_timeout(FIRST_PATIENCE).build();
        let http = http.map_err(|error| Error::failed(cause(&error)))?;
        Ok(Self {
            http,
            nodes,
            failures: AtomicUsize::new(0),
            has_answered: AtomicBool::new(false),
        })
    }

    /// Sends a request to `/v1/batches` followed by `path`, and reads the answer as JSON.
    pub async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &str,
    ) -> Result<T, ClientError> {
        serde_json::from_slice(&self.bytes(method, path, body).await?).map_err(|error| {
            ClientError::Unreachable(format!("the server's answer is not toolcell's: {error}"))
        })
    }

    pub async fn bytes(
        &self,
        method: Method,
        path: &str,
        body: &str,
    ) -> Result<Vec<u8>, ClientError> {
        let started = Instant::now();
        for attempt in 1.. {
            let node = &self.nodes[self.failures.load(Relaxed) % self.nodes.len()];
            let url = format!("{}/v1/batches{path}", node.as_str().trim_end_matches('/'));
            let why = match self.send_once(method.clone(), &url, body).await {
                Ok((status, answer)) => {
                    self.has_answered.store(true, Relaxed);
                    match status.as_u16() {
                        200..300 => return Ok(answer),
                        408 | 429 | 500 | 502..=504 => reason(status, &answer),
                        _ => return Err(ClientError::Refused(status, reason(status, &answer))),
                    }
                }
                Err(why) => why,
            };
            self.failures.fetch_add(1, Relaxed);
            let has_answered = self.has_answered.load(Relaxed);
            let patience = if has_answered { PATIENCE } else { FIRST_PATIENCE };
            if started.elapsed() > patience && attempt >= self.nodes.len() {
                return Err(ClientError::Unreachable(format!("{node} cannot be used: {why}")));
            }
            if attempt == 1 && has_answered {
                tracing::warn!("{node} has failed, so the request is tried again: {why}");
            }
            sleep(PAUSE).await;
        }
        unreachable!("the attempts never run out")
    }

    async fn send_once(
        &self,
        method: Method,
        url: &str,
        body: &str,
    ) -> Result<(StatusCode, Vec<u8>), String> {
        let silent = |_| "it does not answer".to_owned();
        let failed = |error: reqwest::Error| cause(&error.without_url());
        let sending_time = Duration::from_secs(body.len() as u64 / MIN_BYTES_PER_SECOND);
        let sent = self.http.request(method, url).body(body.to_owned()).send();
        let mut response =
            timeout(SILENCE + sending_time, sent).await.map_err(silent)?.map_err(failed)?;
        let mut answer = Vec::new();
        while let Some(chunk) =
            timeout(SILENCE, response.chunk()).await.map_err(silent)?.map_err(failed)?
        {
            answer.extend_from_slice(&chunk);
        }
        Ok((response.status(), answer))
    }
}

fn reason(status: StatusCode, answer: &[u8]) -> String {
    let answer = serde_json::from_slice::<Value>(answer).unwrap_or_default();
    answer["error"].as_str().map_or(status.to_string(), |why| plain_text(&clip(why, 1000)))
}
