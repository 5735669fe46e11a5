//! Asks an endpoint like OpenAI's `/v1/embeddings` for vectors.

use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde_json::json;
use toolcell_runtime::{bounded_body, cause};
use toolcell_store::archive::recall::Vector;
use url::Url;

use crate::AgentError;
use crate::settings::recall::Embeddings;

const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Endpoint {
    http: Client,
    url: Url,
    api_key: String,
    pub model: String,
}

pub struct Failure {
    /// The message is not masked, and may quote the endpoint.
    pub message: String,
    /// The status of the reply, if that was an error.
    pub status: Option<StatusCode>,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Endpoint {
    pub fn new(embeddings: &Embeddings) -> Result<Self, AgentError> {
        let Embeddings { model, base_url, api_key } = embeddings.clone();
        let invalid = |why| AgentError::Invalid(format!("the embedding model's {why}"));
        let url = Url::parse(base_url.trim()).ok();
        let mut url = url
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| invalid("base URL must start with http:// or https://"))?;
        if model.trim().is_empty() {
            return Err(invalid("name is empty"));
        }
        if !api_key.chars().all(|c| c.is_ascii_graphic()) {
            return Err(invalid("key has a space or a character that no key has"));
        }
        let path = url.path().trim_end_matches('/').trim_end_matches("/embeddings");
        url.set_path(&format!("{}/embeddings", if path.is_empty() { "/v1" } else { path }));
        let mut http = toolcell_runtime::client_builder();
        if ["localhost", "127.0.0.1", "[::1]"].contains(&url.host_str().unwrap_or_default()) {
            http = http.no_proxy();
        }
        let http = http.build().map_err(|error| AgentError::Invalid(cause(&error)))?;
        Ok(Self { http, url, api_key, model })
    }

    /// Returns one vector for each text, in the same order.
    pub async fn embed(&self, texts: &[&str], timeout: Duration) -> Result<Vec<Vector>, Failure> {
        let body = self.post(texts, timeout).await?;
        let reply: Reply = serde_json::from_slice(&body)
            .map_err(|_| self.failure("sent something else than a list of embeddings"))?;
        let mut entries = reply.data;
        entries.sort_by_key(|entry| entry.index);
        let dimensions = entries.first().map(|entry| entry.embedding.len());
        let alike = entries.iter().filter(|entry| Some(entry.embedding.len()) == dimensions);
        let vectors = Vec::from_iter(alike.filter_map(|entry| Vector::new(&entry.embedding)));
        if vectors.len() != texts.len() || entries.len() != texts.len() {
            let why = format!("sent {} usable vectors for {} texts", vectors.len(), texts.len());
            return Err(self.failure(&why));
        }
        Ok(vectors)
    }

    async fn post(&self, texts: &[&str], timeout: Duration) -> Result<Vec<u8>, Failure> {
        let mut request = self.http.post(self.url.clone()).timeout(timeout);
        if !self.api_key.is_empty() {
            request = request.bearer_auth(&self.api_key);
        }
        let broken = |error: reqwest::Error| match error.is_timeout() {
            true => self.failure(&format!("did not answer within {timeout:?}")),
            false => self.failure(&format!("cannot be reached: {}", cause(&error.without_url()))),
        };
        let request = request.json(&json!({"model": self.model, "input": texts}));
        let mut response = request.send().await.map_err(broken)?;
        let body = bounded_body(&mut response, MAX_REPLY_BYTES).await.map_err(broken)?;
        let body = body.ok_or_else(|| self.failure("sent more than 16 MiB"))?;
        let status = response.status();
        if !status.is_success() {
            let why = format!("answered {status}: {}", String::from_utf8_lossy(&body).trim());
            return Err(Failure { status: Some(status), ..self.failure(&why) });
        }
        Ok(body)
    }

    fn failure(&self, what: &str) -> Failure {
        // The whole URL is left out, since a key may be in its query.
        let origin = self.url.origin().ascii_serialization();
        Failure { message: format!("the embedding model at {origin} {what}"), status: None }
    }
}

impl Failure {
    /// Whether the endpoint has said that it will never take these texts.
    pub fn blames_the_input(&self) -> bool {
        self.status.is_some_and(|status| [400, 413, 422].contains(&status.as_u16()))
    }

    /// Whether fewer or shorter texts may pass. llama.cpp answers a long one with a 500.
    pub fn may_be_about_size(&self) -> bool {
        self.blames_the_input() || self.status == Some(StatusCode::INTERNAL_SERVER_ERROR)
    }
}
