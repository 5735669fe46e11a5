//! Says which model to ask and where, and makes a client for it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use std::time::Duration;

use serde_json::{Map, Value};
use url::Url;

use super::client::{HttpModel, Learned};
use super::dialect::Dialect;
use super::window::MIN_WINDOW;
use super::{Model, Protocol};
use crate::AgentError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A local model may take minutes over a long prompt before it says anything.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
/// Responses has no counterpart of these fields of Chat Completions.
const CHAT_ONLY_FIELDS: [&str; 8] = [
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "n",
    "presence_penalty",
    "response_format",
    "seed",
    "stop",
];

/// A model, and where to reach it.
#[derive(Clone)]
#[must_use]
pub struct Provider {
    /// Without a protocol, the address decides between the two of OpenAI.
    protocol: Option<Protocol>,
    model: String,
    base_url: String,
    api_key: String,
    fields: Map<String, Value>,
    context_tokens: Option<usize>,
}

impl Provider {
    /// Uses Anthropic's Messages API.
    pub fn anthropic(model: impl Into<String>) -> Self {
        let base_url = "https://api.anthropic.com/v1/".into();
        Self { protocol: Some(Protocol::Messages), base_url, ..Self::openai(model) }
    }

    /// Uses the Responses API at OpenAI, and Chat Completions at any other address, such as that of
    /// Gemini, DeepSeek, OpenRouter, Ollama, vLLM or llama.cpp. If a server there answers that the
    /// model needs Responses, it gets that.
    pub fn openai(model: impl Into<String>) -> Self {
        Self {
            protocol: None,
            model: model.into(),
            base_url: "https://api.openai.com/v1/".into(),
            api_key: String::new(),
            fields: Map::new(),
            context_tokens: None,
        }
    }

    /// Uses OpenAI's Chat Completions API at any address.
    pub fn openai_chat(model: impl Into<String>) -> Self {
        Self { protocol: Some(Protocol::ChatCompletions), ..Self::openai(model) }
    }

    /// Uses OpenAI's Responses API at any address.
    pub fn openai_responses(model: impl Into<String>) -> Self {
        Self { protocol: Some(Protocol::Responses), ..Self::openai(model) }
    }

    /// Sets the address of the API, such as `http://localhost:11434/v1`.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: url.into(), ..self }
    }

    /// Sets the API key. The key is masked wherever it turns up, and is never given to a sandbox.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: key.into().trim().into(), ..self }
    }

    /// Sets a field of each request's body, such as `temperature` or `max_tokens`. The limit on
    /// output is sent under the name that the protocol has for it.
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Sets the size of this model's context window. The default is the agent's `context_tokens`.
    pub fn context_tokens(self, tokens: usize) -> Self {
        Self { context_tokens: Some(tokens), ..self }
    }

    /// Returns the URL that the paths of the endpoints are relative to, and the protocol to start
    /// with.
    fn endpoint(&self) -> Result<(Url, Protocol), AgentError> {
        let url = Url::parse(self.base_url.trim())
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or_else(|| {
            AgentError::invalid("the base URL must start with http:// or https://")
        })?;
        let given = url.path().trim_end_matches('/');
        let is_openai =
            format!(".{}", url.host_str().unwrap_or_default()).ends_with(".api.openai.com");
        let needs_chat = CHAT_ONLY_FIELDS.iter().any(|name| self.fields.contains_key(*name));
        let protocol = self.protocol.unwrap_or(
            if given.ends_with("/responses") || (is_openai && !needs_chat) {
                Protocol::Responses
            } else {
                Protocol::ChatCompletions
            },
        );
        let path = given
            .trim_end_matches("/chat/completions")
            .trim_end_matches("/responses")
            .trim_end_matches("/messages");
        // Anthropic's own clients take the address without the version, and OpenAI's with it.
        let lacks_version =
            path.is_empty() || (protocol == Protocol::Messages && !path.ends_with("/v1"));
        url.set_path(&format!("{path}{}/", if lacks_version { "/v1" } else { "" }));
        Ok((url, protocol))
    }
}

/// Returns the provider's API key. Like [`connect`], this is a function instead of a method, so
/// that `toolcell` can export [`Provider`] without it.
pub fn key_of(provider: &Provider) -> &str {
    &provider.api_key
}

/// Returns a provider's model, and whose API it is asked by: `anthropic` or `openai`.
pub fn model_and_api_of(provider: &Provider) -> (String, &'static str) {
    let is_anthropic = provider.protocol == Some(Protocol::Messages);
    (provider.model.clone(), if is_anthropic { "anthropic" } else { "openai" })
}

/// Makes a client for the provider, without sending anything yet. A bad base URL or key is
/// [`AgentError::Invalid`].
pub fn connect(provider: Provider) -> Result<Arc<dyn Model>, AgentError> {
    let (url, protocol) = provider.endpoint()?;
    if provider.fields.get("n").is_some_and(|choices| choices != 1) {
        return Err(AgentError::invalid("the request's n must be 1, since one reply is used"));
    }
    if provider.context_tokens.is_some_and(|tokens| tokens < MIN_WINDOW) {
        let why = format!("context_tokens of {} must be at least {MIN_WINDOW}", provider.model);
        return Err(AgentError::Invalid(why));
    }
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
    let dialect = Dialect::new(protocol, provider.protocol.is_none(), &provider.model);
    let Provider { model, api_key, fields, context_tokens, .. } = provider;
    let learned = Mutex::new(Learned::new(dialect));
    Ok(Arc::new(HttpModel { http, base_url: url, model, api_key, fields, context_tokens, learned }))
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Provider").field("model", &self.model).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openai_itself_gets_responses_and_other_servers_chat_completions() {
        let at = |url: &str| Provider::openai("m").base_url(url);
        for (provider, expected) in [
            (Provider::openai("m"), "https://api.openai.com/v1/responses"),
            (at("https://eu.api.openai.com"), "https://eu.api.openai.com/v1/responses"),
            (Provider::openai_chat("m"), "https://api.openai.com/v1/chat/completions"),
            (Provider::openai("m").field("seed", 1), "https://api.openai.com/v1/chat/completions"),
            (Provider::anthropic("m"), "https://api.anthropic.com/v1/messages"),
            (at("http://localhost:11434"), "http://localhost:11434/v1/chat/completions"),
            (at("https://a.test/v1beta/openai/"), "https://a.test/v1beta/openai/chat/completions"),
            (at("https://a.test/v1/responses"), "https://a.test/v1/responses"),
        ] {
            let (url, protocol) = provider.endpoint().unwrap();
            assert_eq!(format!("{url}{}", protocol.path()), expected);
        }
    }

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
