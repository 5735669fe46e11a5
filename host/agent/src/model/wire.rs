//! Converts our requests to the `genai` crate's types, and its replies and errors to ours.

use std::time::{Duration, SystemTime};

use genai::chat::{
    self, CacheControl, ChatMessage, ChatRequest, ChatRole, ContentPart, MessageContent,
    StopReason, StreamEnd, ToolResponse,
};
use serde_json::{Value, json};

use super::{ModelError, Protocol, Remedy, Reply, Request, tokens};
use crate::message::Reasoning;
use crate::{Message, ToolCall, Usage};

/// How Anthropic, OpenAI, vLLM and llama.cpp say that a request does not fit.
const TOO_LONG_PHRASES: [&str; 5] =
    ["prompt is too long", "context_length", "context length", "context size", "context window"];

pub fn request(request: &Request<'_>, protocol: Protocol, own_model: &str) -> ChatRequest {
    // Some chat templates allow only one system message, and no two of one role in a row.
    let mut turns: Vec<(ChatRole, Vec<ContentPart>)> = Vec::new();
    for message in request.messages {
        let (role, parts) = parts(message, own_model);
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(parts),
            _ => turns.push((role, parts)),
        }
    }
    let mut messages = Vec::from_iter(
        turns
            .into_iter()
            .map(|(role, parts)| ChatMessage::new(role, MessageContent::from_parts(parts))),
    );
    let system = match protocol {
        // OpenAI caches any stable prefix without being asked.
        Protocol::OpenAi => vec![ChatMessage::system(request.system.join("\n\n"))],
        // Each system layer and the last message get a cache breakpoint. That makes at most four,
        // which is Anthropic's limit.
        Protocol::Anthropic => {
            let cached = |message: ChatMessage| message.with_options(CacheControl::Ephemeral);
            let last = messages.pop().map(cached);
            messages.extend(last);
            request.system.iter().map(|layer| cached(ChatMessage::system(layer.as_str()))).collect()
        }
    };
    let tool = |tool: &super::ToolDefinition| {
        chat::Tool::new(tool.name.as_str())
            .with_description(&tool.description)
            .with_schema(tool.schema.clone())
    };
    let tools = (!request.tools.is_empty()).then(|| request.tools.iter().map(tool).collect());
    ChatRequest { tools, ..ChatRequest::new([system, messages].concat()) }
}

fn parts(message: &Message, own_model: &str) -> (ChatRole, Vec<ContentPart>) {
    match message {
        Message::User { text } => (ChatRole::User, vec![ContentPart::from_text(text)]),
        Message::Tool { call_id, text, .. } => {
            (ChatRole::Tool, vec![ContentPart::ToolResponse(ToolResponse::new(call_id, text))])
        }
        Message::Assistant { text, calls, model, thoughts } => {
            let thoughts = thoughts.iter().filter(|_| model == own_model).map(|thought| {
                match thought.clone() {
                    Reasoning::Text(text) => ContentPart::ReasoningContent(text),
                    Reasoning::Signature(signature) => ContentPart::ThoughtSignature(signature),
                    Reasoning::Opaque(block) => ContentPart::from_custom(block, None),
                }
            });
            let calls = calls.iter().map(|ToolCall { id, tool, arguments }| {
                let fn_arguments = if arguments.is_object() {
                    arguments.clone()
                } else {
                    json!({"malformed": arguments})
                };
                ContentPart::ToolCall(chat::ToolCall {
                    call_id: id.clone(),
                    fn_name: tool.clone(),
                    fn_arguments,
                    thought_signatures: None,
                })
            });
            let text = (!text.trim().is_empty()).then(|| ContentPart::from_text(text));
            (ChatRole::Assistant, thoughts.chain(text).chain(calls).collect())
        }
    }
}

pub fn reply(end: StreamEnd, request: &Request<'_>, model: &str) -> Reply {
    let mut text = String::new();
    let mut calls = Vec::new();
    let mut thoughts = Vec::new();
    for part in end.captured_content.map(MessageContent::into_parts).unwrap_or_default() {
        match part {
            ContentPart::Text(more) => text += &more,
            ContentPart::ToolCall(call) => {
                let is_empty = call.fn_arguments.is_null() || call.fn_arguments == "";
                let arguments = if is_empty { json!({}) } else { call.fn_arguments };
                calls.push(ToolCall { id: call.call_id, tool: call.fn_name, arguments });
            }
            ContentPart::ReasoningContent(text) => thoughts.push(Reasoning::Text(text)),
            ContentPart::ThoughtSignature(signature) => {
                thoughts.push(Reasoning::Signature(signature))
            }
            ContentPart::Custom(block) => thoughts.push(Reasoning::Opaque(block.data)),
            _ => {}
        }
    }
    let message = Message::Assistant { text, calls, model: model.into(), thoughts };
    let count = |tokens: Option<i32>| tokens.unwrap_or_default().max(0) as u64;
    let usage = match end.captured_usage.filter(|usage| usage.prompt_tokens.is_some()) {
        Some(usage) => {
            let details = usage.prompt_tokens_details.unwrap_or_default();
            Usage {
                input_tokens: count(usage.prompt_tokens),
                cache_read_tokens: count(details.cached_tokens),
                cache_write_tokens: count(details.cache_creation_tokens),
                output_tokens: count(usage.completion_tokens),
                is_estimate: false,
            }
        }
        None => Usage {
            input_tokens: tokens::of_request(request, tokens::of_text) as u64,
            output_tokens: tokens::of_message(&message, tokens::of_text) as u64,
            is_estimate: true,
            ..Usage::default()
        },
    };
    let is_cut_off = matches!(
        end.captured_stop_reason,
        Some(StopReason::MaxTokens(_) | StopReason::ContentFilter(_))
    );
    Reply { message, usage, is_cut_off }
}

/// Finds the provider's own message in the body of an error, if it has one.
fn explanation(body: &Value) -> Option<&str> {
    [&body["error"]["message"], &body["message"], &body["error"], body]
        .into_iter()
        .find_map(Value::as_str)
}

pub fn error(error: genai::Error) -> ModelError {
    let is_too_long = |text: &str| TOO_LONG_PHRASES.iter().any(|phrase| text.contains(phrase));
    match error {
        genai::Error::WebStream { error, .. } => match error.downcast::<genai::Error>() {
            Ok(inner) => self::error(*inner),
            Err(other) => ModelError {
                remedy: Remedy::Retry(None),
                message: toolcell_runtime::cause(&*other),
            },
        },
        genai::Error::HttpError { status, body, headers, .. } => {
            let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
            let remedy = match status.as_u16() {
                _ if body.contains("insufficient_quota") => Remedy::AnotherProvider,
                408 | 409 | 429 | 500.. => {
                    Remedy::Retry(header("retry-after").and_then(parse_retry_after))
                }
                401..=404 => Remedy::AnotherProvider,
                code if code == 413 || is_too_long(&body) => Remedy::ShorterRequest,
                _ => Remedy::None,
            };
            let parsed = serde_json::from_str(&body).unwrap_or_default();
            ModelError {
                remedy,
                message: format!(
                    "HTTP {}: {}",
                    status.as_u16(),
                    explanation(&parsed).unwrap_or(body.trim())
                ),
            }
        }
        genai::Error::ChatResponse { body, .. } => {
            let message = explanation(&body).map_or_else(|| body.to_string(), str::to_owned);
            ModelError {
                remedy: if is_too_long(&message) {
                    Remedy::ShorterRequest
                } else {
                    Remedy::Retry(None)
                },
                message,
            }
        }
        other => ModelError { remedy: Remedy::AnotherProvider, message: other.to_string() },
    }
}

/// Parses a `Retry-After` header, which is a number of seconds or a date.
fn parse_retry_after(header: &str) -> Option<Duration> {
    let seconds =
        header.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| {
        Some(
            httpdate::parse_http_date(header)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    })
}
