//! A model behind Anthropic's API or an OpenAI-compatible one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatStreamEvent};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget};
use serde_json::{Map, Value};
use url::Url;

use super::{Model, ModelError, Remedy, Reply, Request, wire};
use crate::AgentError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A local model may take minutes over a long prompt before it says anything.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// This limit is far more than any model writes at once, so it only stops an endless stream.
const MAX_REPLY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Anthropic,
    OpenAi,
}

/// A model, and where to reach it.
#[derive(Clone)]
#[must_use]
pub struct Provider {
    protocol: Protocol,
    model: String,
    base_url: String,
    api_key: String,
    fields: Map<String, Value>,
}

impl Provider {
    /// Uses Anthropic's Messages API.
    pub fn anthropic(model: impl Into<String>) -> Self {
        let base_url = "https://api.anthropic.com/v1/".into();
        Self { protocol: Protocol::Anthropic, base_url, ..Self::openai(model) }
    }

    /// Uses OpenAI's Chat Completions API, which Ollama, llama.cpp and vLLM also serve.
    pub fn openai(model: impl Into<String>) -> Self {
        Self {
            protocol: Protocol::OpenAi,
            model: model.into(),
            base_url: "https://api.openai.com/v1/".into(),
            api_key: String::new(),
            fields: Map::new(),
        }
    }

    /// Sets the address of the API, such as `http://localhost:11434/v1`.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: url.into(), ..self }
    }

    /// Sets the API key. The key is masked wherever it turns up, and is never given to a sandbox.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: key.into().trim().into(), ..self }
    }

    /// Sets a field of each request's body, such as `temperature` or `max_tokens`.
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }
}

/// Returns the provider's API key. Like [`connect`], this is a function instead of a method, so
/// that `toolcell` can export [`Provider`] without it.
pub fn key_of(provider: &Provider) -> &str {
    &provider.api_key
}

/// Makes a client for the provider, without sending anything yet. A bad base URL or key is
/// [`AgentError::Invalid`].
pub fn connect(provider: Provider) -> Result<Arc<dyn Model>, AgentError> {
    let url = Url::parse(provider.base_url.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url =
        url.ok_or_else(|| AgentError::invalid("the base URL must start with http:// or https://"))?;
    let path = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions")
        .trim_end_matches("/messages");
    // Anthropic's own clients take the address without the version, and OpenAI's with it.
    let lacks_version =
        path.is_empty() || (provider.protocol == Protocol::Anthropic && !path.ends_with("/v1"));
    url.set_path(&format!("{path}{}/", if lacks_version { "/v1" } else { "" }));
    if !provider.api_key.chars().all(|c| c.is_ascii_graphic()) {
        return Err(AgentError::Invalid(format!(
            "the key for {} has a space or a character that no key has",
            provider.model
        )));
    }
    let mut http = toolcell_runtime::client_builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT);
    if ["localhost", "127.0.0.1", "[::1]"].contains(&url.host_str().unwrap_or_default()) {
        http = http.no_proxy();
    }
    let http =
        http.build().map_err(|error| AgentError::Invalid(toolcell_runtime::cause(&error)))?;
    let client = Client::builder()
        .with_reqwest(http)
        .build()
        .map_err(|error| AgentError::Invalid(error.to_string()))?;
    Ok(Arc::new(HttpModel { provider: provider.base_url(url), client }))
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Provider").field("model", &self.model).finish_non_exhaustive()
    }
}

struct HttpModel {
    provider: Provider,
    client: Client,
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.provider.model
    }

    async fn reply(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        let Provider { protocol, model, base_url, api_key, fields } = &self.provider;
        let adapter = match protocol {
            Protocol::Anthropic => AdapterKind::Anthropic,
            Protocol::OpenAi => AdapterKind::OpenAI,
        };
        let target = ServiceTarget {
            endpoint: Endpoint::from_owned(base_url.as_str()),
            // A local server needs no key, but some refuse an empty header.
            auth: AuthData::from_single(if api_key.is_empty() { "none" } else { api_key }),
            model: ModelIden::new(adapter, model.as_str()),
        };
        let options = ChatOptions::default()
            .with_capture_usage(true)
            .with_capture_content(true)
            .with_capture_tool_calls(true)
            .with_capture_reasoning_content(true)
            .with_extra_body(fields.clone().into());
        let sent = self.client.exec_chat_stream(
            target,
            wire::request(request, *protocol, model),
            Some(&options),
        );
        let mut events = sent.await.map_err(wire::error)?.stream;
        let mut bytes = 0;
        while let Some(event) = events.next().await {
            match event.map_err(wire::error)? {
                ChatStreamEvent::Chunk(chunk) => {
                    bytes += chunk.content.len();
                    on_text(&chunk.content);
                }
                ChatStreamEvent::End(end) => return Ok(wire::reply(end, request, model)),
                _ => bytes += 8,
            }
            if bytes > MAX_REPLY_BYTES {
                return Err(ModelError {
                    remedy: Remedy::AnotherProvider,
                    message: "its reply has no end".into(),
                });
            }
        }
        Err(ModelError {
            remedy: Remedy::Retry(None),
            message: "its reply broke off, or was no event stream".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_invalid() {
        let provider = Provider::openai("small");
        assert_eq!(
            connect(provider.clone().base_url("example.test/v1")).err(),
            Some(AgentError::invalid("the base URL must start with http:// or https://"))
        );
        assert_eq!(
            connect(provider.api_key("two words")).err(),
            Some(AgentError::invalid(
                "the key for small has a space or a character that no key has"
            ))
        );
    }
}
