//! Asks a model over HTTP, and decides whether what came back is a whole reply.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, SERVER};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Map, Value};
use toolcell_runtime::{cause, parse_bounded, tags};
use url::Url;

use super::dialect::Dialect;
use super::events::{self, Failure};
use super::protocols::{Finish, Received};
use super::rejection::Rejection;
use super::replay::{Originals, replay};
use super::tool_schema::with_schema_as_text;
use super::window::Window;
use super::{Model, ModelError, Protocol, Remedy, Reply, Request, Stop, text_calls, tokens};
use crate::message::OriginalReply;
use crate::{Message, Usage};

const ANTHROPIC_VERSION: &str = "2023-06-01";
const OLLAMA_PORT: u16 = 11434;
const MAX_ERROR_BYTES: usize = 1 << 20;
const MAX_LIST_BYTES: usize = 16 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MODELS_NAMED: usize = 30;
const MAX_NAME_BYTES: usize = 200;
/// No request and reply have this many tokens. A server that reports more is not believed.
const MAX_REPORTED_TOKENS: u64 = 100_000_000;

pub struct HttpModel {
    pub http: Client,
    /// The path of this URL ends in a slash.
    pub base_url: Url,
    pub model: String,
    pub api_key: String,
    pub fields: Map<String, Value>,
    pub context_tokens: Option<usize>,
    pub learned: Mutex<Learned>,
}

/// What the replies so far have shown of the server.
pub struct Learned {
    dialect: Dialect,
    window: Window,
    is_llama_cpp: bool,
    has_sent_finish_reason: bool,
    has_omitted_finish_reason: bool,
}

impl Learned {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            window: Window::default(),
            is_llama_cpp: false,
            has_sent_finish_reason: false,
            has_omitted_finish_reason: false,
        }
    }
}

/// A request as it is sent.
struct Prepared {
    dialect: Dialect,
    originals: Originals,
    body: Value,
    prefix: String,
}

impl HttpModel {
    /// Starts a request to a path that is relative to the base URL.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base_url.join(path).expect("the path is one of our own");
        url.set_query(self.base_url.query());
        let request = self.http.request(method, url);
        // A local server needs no key, but some refuse an empty header.
        let key = if self.api_key.is_empty() { "none" } else { &self.api_key };
        match self.learned.lock().dialect.protocol {
            Protocol::Messages => {
                request.header("x-api-key", key).header("anthropic-version", ANTHROPIC_VERSION)
            }
            _ => request.bearer_auth(key),
        }
    }

    async fn get_json(&self, path: &str) -> Option<Value> {
        let response = self.request(Method::GET, path).timeout(LIST_TIMEOUT).send().await.ok()?;
        parse_bounded(&events::text_of(response.error_for_status().ok()?, MAX_LIST_BYTES).await)
            .ok()
    }

    fn prepare(&self, request: &Request<'_>, dialect: Dialect, originals: Originals) -> Prepared {
        let as_text = (dialect.needs_schemas_as_text)
            .then(|| Vec::from_iter(request.tools.iter().map(with_schema_as_text)));
        let request = &Request { tools: as_text.as_deref().unwrap_or(request.tools), ..*request };
        let replay = replay(request, &self.model, &dialect, originals);
        let mut body = Map::from_iter([("model".into(), self.model.as_str().into())]);
        let request = Request { messages: &replay.messages, ..*request };
        if let Value::Object(fields) = dialect.protocol.body(&request, &dialect) {
            body.extend(fields);
        }
        dialect.add_fields(&mut body, &self.fields);
        Prepared { dialect, originals, body: body.into(), prefix: replay.prefix }
    }

    async fn send(
        &self,
        prepared: &Prepared,
        listener: events::Listener<'_>,
    ) -> Result<Received, Failure> {
        let protocol = prepared.dialect.protocol;
        let request = self.request(Method::POST, protocol.path());
        let sent = request
            .header(CONTENT_TYPE, "application/json")
            .body(tags::exact_json(&prepared.body))
            .send();
        let response = sent.await.map_err(|error| {
            // The whole URL is left out, since a key may be in its query.
            let origin = self.base_url.origin().ascii_serialization();
            ModelError::retry(format!("{origin}: {}", cause(&error.without_url())))
        })?;
        self.learned.lock().is_llama_cpp =
            response.headers().get(SERVER).is_some_and(|name| name == "llama.cpp");
        if response.status().is_success() {
            return events::read_reply(response, protocol, listener).await;
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = events::text_of(response, MAX_ERROR_BYTES).await;
        Err(Failure::Rejected(Rejection::from_response(status, &headers, &body)))
    }

    /// Returns the request in a form that may get past a rejection, if there is such a form.
    fn amend(&self, request: &Request<'_>, sent: &Prepared, why: &Rejection) -> Option<Prepared> {
        let adapted = sent.dialect.adapted_to(&why.text, &self.fields);
        if let Some(dialect) = adapted {
            let next = self.prepare(request, dialect.clone(), sent.originals);
            if next.body != sent.body {
                self.learned.lock().dialect = dialect;
                return Some(next);
            }
        }
        // Providers have many ways to say that they cannot use a signature or reasoning of theirs.
        let plain = (why.remedy() == Remedy::None)
            .then(|| self.prepare(request, sent.dialect.clone(), Originals::Withhold));
        plain.filter(|plain| plain.body != sent.body)
    }

    async fn explain(&self, rejection: Rejection) -> ModelError {
        if rejection.remedy() == Remedy::ShorterRequest {
            self.learned.lock().window.learn_size(rejection.window());
        }
        let advice = self.advice_on(&rejection).await;
        let mut error = ModelError::from(rejection);
        error.message.extend(advice);
        error
    }

    /// Says what to change after a rejection that may be about the model's name or the address.
    async fn advice_on(&self, rejection: &Rejection) -> Option<String> {
        if !rejection.may_be_about_the_model() {
            return None;
        }
        let mut names = self.models_on_offer().await.unwrap_or_default();
        if !rejection.mentions_a_model() && (names.is_empty() || names.contains(&self.model)) {
            return Some("; check the base URL and the provider".into());
        }
        // Some providers go on listing a model that they have retired.
        names.retain(|name| *name != self.model);
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let nearest =
            similar::get_close_matches(self.model.as_str(), &names, MAX_MODELS_NAMED, 0.0);
        let advice = format!("; the models on offer are {}", nearest.join(", "));
        match names.len() - nearest.len() {
            _ if nearest.is_empty() => None,
            0 => Some(advice),
            more => Some(format!("{advice} and {more} more")),
        }
    }

    /// Lists the provider's models, without those that are retired or are about to be.
    async fn models_on_offer(&self) -> Option<Vec<String>> {
        let list = self.get_json("models").await?;
        let models = list["data"].as_array().or(list.as_array())?.iter();
        let current = models.filter(|model| {
            !matches!(model["lifecycle"].as_str(), Some("retired" | "deprecated"))
                && model["shutdown_date"].is_null()
        });
        // Gemini lists each name with this prefix, and takes it without.
        let names = current.filter_map(|model| model["id"].as_str());
        let names = names.map(|name| name.trim_start_matches("models/"));
        Some(names.filter(|name| name.len() <= MAX_NAME_BYTES).map(String::from).collect())
    }

    /// Asks Ollama for the window that it has loaded the model with.
    async fn ollama_window(&self) -> Option<usize> {
        let running = self.get_json("../api/ps").await?;
        let names = [self.model.clone(), format!("{}:latest", self.model)];
        let model = running["models"].as_array()?.iter().find(|model| {
            let name = model["name"].as_str().or(model["model"].as_str()).unwrap_or_default();
            names.iter().any(|ours| ours.eq_ignore_ascii_case(name))
        })?;
        let size = u32::try_from(model["context_length"].as_u64()?).ok()?;
        (size > 0).then_some(size as usize)
    }

    /// Fails if the server may have answered without reading the whole request.
    async fn check_window(
        &self,
        request: &Request<'_>,
        usage: &Usage,
        is_ollama: bool,
    ) -> Result<(), ModelError> {
        let window = self.learned.lock().window.clone();
        if (is_ollama
            || self.base_url.port() == Some(OLLAMA_PORT)
            || window.ollama_size.is_some()
            || window.is_suspect(request, usage))
            && let Some(size) = self.ollama_window().await
        {
            self.learned.lock().window.ollama_size = Some(size);
        }
        let checked = self.learned.lock().window.check(request, usage);
        checked.map_err(|why| ModelError::new(Remedy::ShorterRequest, why))
    }

    /// Decides how a reply has stopped. Fails if it may lack its end.
    fn stop_of(&self, received: &Received) -> Result<Stop, ModelError> {
        let mut learned = self.learned.lock();
        learned.has_sent_finish_reason |= received.finish != Finish::Missing;
        Ok(match &received.finish {
            Finish::Stopped(stop) => stop.clone(),
            Finish::Aborted(reason) => {
                return Err(ModelError::retry(format!("its reply ended with {reason}")));
            }
            // A gateway closes a stream in good order even when its source has broken off, but a
            // few servers never send a reason. A second reply without one shows such a server.
            Finish::Missing => {
                let has_whole_call = (received.calls.last())
                    .and_then(|call| call.arguments.as_object())
                    .is_some_and(|arguments| !arguments.is_empty());
                let is_usual = std::mem::replace(&mut learned.has_omitted_finish_reason, true);
                if learned.has_sent_finish_reason || !(is_usual || has_whole_call) {
                    return Err(ModelError::retry("its reply ended without a finish reason"));
                }
                Stop::Complete
            }
        })
    }

    /// Whether a reply has run into a limit that its server has not reported. On Responses,
    /// llama.cpp and Ollama call every reply completed.
    async fn has_reached_a_limit(&self, sent: &Prepared, usage: &Usage) -> bool {
        if sent.dialect.protocol != Protocol::Responses || usage.is_estimate {
            return false;
        }
        let has_used_up = |limit: &Value, used| limit.as_u64().is_some_and(|limit| used >= limit);
        if has_used_up(&sent.body["max_output_tokens"], usage.output_tokens) {
            return true;
        }
        let is_llama_cpp = self.learned.lock().is_llama_cpp;
        is_llama_cpp
            && self.get_json("../props").await.is_some_and(|properties| {
                let window = &properties["default_generation_settings"]["n_ctx"];
                has_used_up(window, usage.input_tokens + usage.output_tokens)
            })
    }
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.model
    }

    fn context_tokens(&self) -> Option<usize> {
        self.context_tokens
    }

    fn window(&self, request: &Request<'_>) -> Option<usize> {
        let window = self.learned.lock().window.clone();
        window.size_for(request)
    }

    async fn reply(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        self.reply_with_thoughts(request, on_text, &|_| {}).await
    }

    async fn reply_with_thoughts(
        &self,
        request: &Request<'_>,
        on_text: &(dyn for<'t> Fn(&'t str) + Sync),
        on_thought: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        let has_streamed = AtomicBool::new(false);
        let held_back = Mutex::new(String::new());
        let stream_text = |piece: &str| {
            if piece.is_empty() {
                return;
            } else if has_streamed.load(Relaxed) {
                return on_text(piece);
            }
            let mut start = held_back.lock();
            start.push_str(piece);
            if !text_calls::may_begin(&start) {
                has_streamed.store(true, Relaxed);
                on_text(&start);
            }
        };
        let listener = events::Listener { on_text: &stream_text, on_thought };
        let has_images = tokens::of_images(request.messages) > 0;
        let dialect = self.learned.lock().dialect.clone();
        let mut sent = self.prepare(request, dialect, Originals::Send);
        let received = loop {
            held_back.lock().clear();
            let rejection = match self.send(&sent, listener).await {
                Ok(received) => break received,
                Err(Failure::Broken(error)) => return Err(error),
                Err(Failure::Rejected(rejection)) => rejection,
            };
            let blames_images = has_images && rejection.is_about_images();
            let may_amend =
                rejection.is_about_the_request() && !blames_images && !has_streamed.load(Relaxed);
            match may_amend.then(|| self.amend(request, &sent, &rejection)).flatten() {
                Some(amended) => sent = amended,
                // A server that knows only text may just say that it expected a string.
                None if blames_images || (has_images && rejection.remedy() == Remedy::None) => {
                    return Err(ModelError { remedy: Remedy::WithoutImages, ..rejection.into() });
                }
                None => return Err(self.explain(rejection).await),
            }
        };

        let reported = received.usage.filter(|usage| {
            usage.total().max(usage.cache_read_tokens + usage.cache_write_tokens)
                < MAX_REPORTED_TOKENS
        });
        let usage = reported.unwrap_or_else(|| estimated_usage(request, &received));
        let charged = |error| ModelError { usage, ..error };
        self.check_window(request, &usage, received.is_ollama).await.map_err(charged)?;
        let mut stop = self.stop_of(&received).map_err(charged)?;
        if stop == Stop::Complete && self.has_reached_a_limit(&sent, &usage).await {
            stop = Stop::Length;
        }
        let Received { text, calls, content, .. } = received;
        if let Some(written) = text_calls::parse(&text, request.tools) {
            // A server that has found the calls may still leave their text in the reply.
            let calls = if calls.is_empty() { written } else { calls };
            let message = Message::assistant(&self.model, String::new(), calls, None);
            return Ok(Reply { message, usage, stop });
        }
        if !has_streamed.load(Relaxed) && !text.is_empty() {
            on_text(&text);
        }
        let original = OriginalReply {
            protocol: sent.dialect.protocol,
            prefix: sent.prefix,
            follows_refused_history: sent.originals == Originals::Withhold,
            content,
        };
        let message = Message::assistant(&self.model, text, calls, Some(original));
        Ok(Reply { message, usage, stop })
    }
}

fn estimated_usage(request: &Request<'_>, received: &Received) -> Usage {
    let message = Message::assistant("", received.text.clone(), received.calls.clone(), None);
    Usage {
        input_tokens: (tokens::of_request(request, tokens::of_text)
            + tokens::of_images(request.messages)) as u64,
        output_tokens: tokens::of_message(&message, tokens::of_text) as u64,
        is_estimate: true,
        ..Usage::default()
    }
}
