//! An error that a provider has sent, and what may help against it.
//!
//! Providers use the same status for different faults, so much has to be read from their words.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{ModelError, Remedy};

/// How providers say that the account or the model cannot serve any request, even with a status
/// that blames this one or suggests waiting.
const UNUSABLE_PHRASES: [&str; 13] = [
    "insufficient_quota",
    "insufficient balance",
    "insufficient credit",
    "credit balance",
    "usage limits",
    "spend limit",
    "billing_",
    "budget has been exceeded",
    "api key not valid",
    "api_key_invalid",
    "incorrect api key",
    "organization has been disabled",
    "does not support tools",
];
const TOO_LONG_PHRASES: [&str; 12] = [
    "prompt is too long",
    "input is too long",
    "context_length",
    "context length",
    "context size",
    "context window",
    "context limit",
    "input token count",
    "model token limit",
    "maximum prompt length",
    "maximum model length",
    "reduce the length",
];
/// The size of the window follows these words at Anthropic, llama.cpp, and OpenAI or vLLM.
const WINDOW_PHRASES: [&str; 3] = ["tokens > ", "context size (", "context length is "];
const NO_SUCH_MODEL_PHRASES: [&str; 13] = [
    "model_not_found",
    "not found",
    "not exist",
    "not a valid model",
    "invalid model",
    "unknown model",
    "decommissioned",
    "retired",
    "has been deprecated",
    "no longer available",
    "no longer supported",
    "end of life",
    "supported api model names",
];
/// How servers say, even with a status that blames themselves, that the model takes no images.
const IMAGE_PHRASES: [&str; 4] = ["image", "multimodal", "multi-modal", "mmproj"];

pub struct Rejection {
    /// The HTTP status, or the one that an error in a stream stands for.
    status: u16,
    /// All that the provider sent, in lower case.
    pub text: String,
    message: String,
    retry_after: Option<Duration>,
}

impl Rejection {
    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its error in a list.
        let parsed = parsed.get(0).unwrap_or(&parsed);
        let explanation = match header("location") {
            Some(address) => format!("the API has moved to {address}"),
            None => explanation(parsed).unwrap_or(body.trim().into()),
        };
        let details = parsed["error"]["details"].as_array().into_iter().flatten();
        let delay = details.filter_map(|detail| detail["retryDelay"].as_str()).next();
        let retry_after =
            (header("retry-after-ms").and_then(parse_seconds).map(|wait| wait / 1000))
                .or_else(|| header("retry-after").and_then(parse_retry_after))
                .or_else(|| parse_seconds(delay?.trim_end_matches('s')));
        let message = format!("HTTP {status}: {explanation}");
        Self { status, text: body.to_lowercase(), message, retry_after }
    }

    /// Returns the error that an event of a stream reports, if it reports one.
    pub fn from_event(event: &Value) -> Option<Self> {
        let is_error = event["type"] == "error" || event["object"] == "error";
        let error = [&event["error"], &event["response"]["error"], &event["choices"][0]["error"]]
            .into_iter()
            .find(|error| error.as_object().is_some_and(|fields| !fields.is_empty()))
            .or(event.get("error").filter(|error| error.as_str().is_some_and(|e| !e.is_empty())))
            .or(is_error.then_some(event))?;
        let kinds = [&error["type"], &error["code"]].map(|kind| kind.as_str().unwrap_or_default());
        let status = match error["code"].as_u64() {
            Some(code @ 400..600) => code as u16,
            _ if kinds
                .iter()
                .any(|kind| kind.starts_with("invalid_") || kind.contains("policy")) =>
            {
                400
            }
            _ => 500,
        };
        let text = error.to_string();
        let message = explanation(error).unwrap_or(text.clone());
        Some(Self { status, text: text.to_lowercase(), message, retry_after: None })
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }

    /// Whether a request in another form might be accepted.
    pub fn is_about_the_request(&self) -> bool {
        [400, 404, 422].contains(&self.status)
    }

    /// Whether the provider says that it cannot use the request's images.
    pub fn is_about_images(&self) -> bool {
        [400, 404, 413, 415, 422, 500, 501].contains(&self.status)
            && self.says(&IMAGE_PHRASES)
            && !self.says(&TOO_LONG_PHRASES)
    }

    pub fn mentions_a_model(&self) -> bool {
        self.says(&["model"])
    }

    /// Whether the provider may not know the model. A 404 can also mean a wrong base URL.
    pub fn may_be_about_the_model(&self) -> bool {
        match self.status {
            // Responses answers 404 to a history that refers to an item which it has not stored.
            404 => !self.says(&["item with id"]),
            410 => true,
            400 | 403 | 422 => self.mentions_a_model() && self.says(&NO_SUCH_MODEL_PHRASES),
            _ => false,
        }
    }

    /// Returns the size of the model's window, if the provider has named it.
    pub fn window(&self) -> Option<usize> {
        let (_, rest) = WINDOW_PHRASES.iter().find_map(|phrase| self.text.split_once(phrase))?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    pub fn remedy(&self) -> Remedy {
        match self.status {
            _ if self.says(&UNUSABLE_PHRASES) => Remedy::AnotherProvider,
            408 | 409 | 429 => Remedy::Retry(self.retry_after),
            status if status == 413 || self.says(&TOO_LONG_PHRASES) => Remedy::ShorterRequest,
            500.. => Remedy::Retry(self.retry_after),
            _ if self.may_be_about_the_model() => Remedy::AnotherProvider,
            ..=399 | 401..=403 | 405 | 407 => Remedy::AnotherProvider,
            _ => Remedy::None,
        }
    }
}

impl From<Rejection> for ModelError {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.remedy(), rejection.message)
    }
}

/// Finds the provider's own message in an error, if it has one.
fn explanation(body: &Value) -> Option<String> {
    let error = body.get("error").unwrap_or(body);
    let message = [&error["message"], &body["message"], &error["detail"], error]
        .into_iter()
        .find_map(Value::as_str)?;
    // OpenRouter only says that the provider failed, and adds what that provider said.
    Some(match error["metadata"]["raw"].as_str() {
        Some(raw) => format!("{message}: {raw}"),
        None => message.into(),
    })
}

fn parse_seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}

/// Parses a `Retry-After` header, which is a number of seconds or a date.
fn parse_retry_after(header: &str) -> Option<Duration> {
    parse_seconds(header).or_else(|| {
        let date = httpdate::parse_http_date(header).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rejection(status: u16, message: &str) -> Rejection {
        let body = json!({"error": {"message": message}}).to_string();
        Rejection::from_response(status, &HeaderMap::new(), &body)
    }

    #[test]
    fn the_words_decide_where_the_status_misleads() {
        for (status, message, remedy) in [
            (400, "Your credit balance is too low", Remedy::AnotherProvider),
            (400, "You have reached your specified API usage limits", Remedy::AnotherProvider),
            (429, "insufficient_quota", Remedy::AnotherProvider),
            (402, "Insufficient Balance", Remedy::AnotherProvider),
            (400, "API key not valid", Remedy::AnotherProvider),
            (400, "Model Not Exist", Remedy::AnotherProvider),
            (429, "Check your plan and billing details", Remedy::Retry(None)),
            (429, "Too many tokens per minute; reduce the length", Remedy::Retry(None)),
            (500, "Context size has been exceeded", Remedy::ShorterRequest),
            (400, "The input token count (9) exceeds the maximum", Remedy::ShorterRequest),
            (400, "`temperature` is deprecated for this model", Remedy::None),
            (404, "Item with id 'rs_1' not found", Remedy::None),
        ] {
            assert_eq!(rejection(status, message).remedy(), remedy, "{message}");
        }
    }

    #[test]
    fn a_window_and_a_delay_are_read_from_the_body() {
        let too_long = "request (9000 tokens) exceeds the available context size (4096 tokens)";
        assert_eq!(rejection(400, too_long).window(), Some(4096));
        let body = json!([{"error": {"message": "Later", "details": [{}, {"retryDelay": "7s"}]}}]);
        let error =
            ModelError::from(Rejection::from_response(429, &HeaderMap::new(), &body.to_string()));
        assert_eq!(error.message, "HTTP 429: Later");
        assert_eq!(error.remedy, Remedy::Retry(Some(Duration::from_secs(7))));
    }
}
