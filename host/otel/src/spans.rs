//! Turns events into spans. A task is `invoke_agent`, a call is `execute_tool` and a request to a
//! model is `chat`. Attributes that the conventions lack start with `toolcell.`.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{self, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SpanData};
use serde_json::json;
use toolcell_agent::{Ending, Event, Outcome, TraceEvent, Usage};
use toolcell_runtime::{clip, word};

const AGENT_NAME: &str = "toolcell";
/// A span counts any further events as dropped.
const MAX_SPAN_EVENTS: usize = 128;
/// Providers take no longer name for a tool, so a longer one is a model's invention.
const MAX_TOOL_NAME_CHARS: usize = 64;
const MAX_CONTENT_BYTES: usize = 8000;
const MAX_ENDED_TASKS: usize = 1000;

pub struct Spans {
    /// The tasks and calls that have not ended, by the id of their node.
    open: HashMap<String, SpanData>,
    /// The spans of the latest tasks, newest first. A task's review begins after its end.
    ended_tasks: VecDeque<(String, SpanId)>,
    providers: HashMap<String, &'static str>,
    captures_content: bool,
    scope: InstrumentationScope,
}

fn root_of(node: &str) -> &str {
    node.split_once('.').map_or(node, |(root, _)| root)
}

fn parent_of(node: &str) -> Option<&str> {
    Some(node.rsplit_once('.')?.0)
}

/// A trace's id follows from its task or run, so work that goes on in another process stays in it.
pub fn trace_id(node: &str) -> TraceId {
    let hash = blake3::hash(root_of(node).as_bytes());
    TraceId::from_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

fn time_of(event: &TraceEvent) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(event.time.max(0) as u64)
}

fn count(name: &'static str, count: u64) -> KeyValue {
    KeyValue::new(name, i64::try_from(count).unwrap_or(i64::MAX))
}

fn usage_attributes(usage: &Usage) -> [KeyValue; 5] {
    [
        count("gen_ai.usage.input_tokens", usage.input_tokens),
        count("gen_ai.usage.output_tokens", usage.output_tokens),
        count("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
        count("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
        KeyValue::new("toolcell.usage.is_estimate", usage.is_estimate),
    ]
}

impl Spans {
    pub fn new(providers: HashMap<String, &'static str>, captures_content: bool) -> Self {
        let scope = InstrumentationScope::builder(AGENT_NAME);
        let scope = scope.with_version(env!("CARGO_PKG_VERSION")).build();
        Self {
            open: HashMap::new(),
            ended_tasks: VecDeque::new(),
            providers,
            captures_content,
            scope,
        }
    }

    /// Returns text of a user, a model or a tool if the user has opted in. An error's message is
    /// such text too, since it can quote a prompt or a call.
    fn content(&self, text: &str) -> Option<String> {
        self.captures_content.then(|| clip(text, MAX_CONTENT_BYTES).into_owned())
    }

    fn content_attribute(&self, name: &'static str, text: &str) -> Option<KeyValue> {
        Some(KeyValue::new(name, self.content(text)?))
    }

    fn fail(&self, span: &mut SpanData, error_type: String, message: &str) {
        span.status = Status::error(self.content(message).unwrap_or(error_type.clone()));
        span.attributes.push(KeyValue::new("error.type", error_type));
    }

    /// Returns the open span of this node, or else the closest one above it.
    fn closest(&mut self, node: &str) -> Option<&mut SpanData> {
        let mut ancestry = std::iter::successors(Some(node), |node| parent_of(node));
        let open = ancestry.find(|node| self.open.contains_key(*node))?;
        self.open.get_mut(open)
    }

    fn parent_span(&mut self, node: &str) -> Option<SpanId> {
        let parent = parent_of(node)?;
        let open = self.closest(parent).map(|span| span.span_context.span_id());
        open.or_else(|| Some(self.ended_tasks.iter().find(|(task, _)| task == parent)?.1))
    }

    /// Returns a span that begins and ends at the time of the event.
    fn start(&mut self, event: &TraceEvent, operation: &'static str, subject: &str) -> SpanData {
        let node = &event.node_id;
        let parent_span_id = self.parent_span(node).unwrap_or(SpanId::INVALID);
        let mut attributes = vec![KeyValue::new("gen_ai.operation.name", operation)];
        let conversation = event.conversation_id.clone();
        attributes.extend(conversation.map(|id| KeyValue::new("gen_ai.conversation.id", id)));
        // A run outside any conversation has no span. Its id has hyphens, and a task's has none.
        if parent_span_id == SpanId::INVALID && root_of(node).contains('-') {
            attributes.push(KeyValue::new("toolcell.run.id", root_of(node).to_owned()));
        }
        let id = RandomIdGenerator::default().new_span_id();
        let span_context =
            SpanContext::new(trace_id(node), id, TraceFlags::SAMPLED, false, Default::default());
        SpanData {
            span_context,
            parent_span_id,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: format!("{operation} {subject}").into(),
            start_time: time_of(event),
            end_time: time_of(event),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: self.scope.clone(),
        }
    }

    fn start_task(&mut self, event: &TraceEvent) -> SpanData {
        let mut span = self.start(event, "invoke_agent", AGENT_NAME);
        span.attributes.push(KeyValue::new("gen_ai.agent.name", AGENT_NAME));
        span
    }

    fn start_call(&mut self, event: &TraceEvent, tool: &str, run_id: &Option<String>) -> SpanData {
        let tool = String::from_iter(tool.chars().take(MAX_TOOL_NAME_CHARS));
        let mut span = self.start(event, "execute_tool", &tool);
        span.attributes.push(KeyValue::new("gen_ai.tool.name", tool));
        span.attributes.push(KeyValue::new("gen_ai.tool.type", "function"));
        span.attributes.extend(run_id.clone().map(|id| KeyValue::new("toolcell.run.id", id)));
        span
    }

    fn model_attributes(&self, model: &str) -> impl Iterator<Item = KeyValue> {
        let provider = self.providers.get(model);
        (provider.map(|name| KeyValue::new("gen_ai.provider.name", *name)).into_iter())
            .chain([KeyValue::new("gen_ai.request.model", model.to_owned())])
    }

    /// Returns the task's span, and those of the calls that it leaves waiting.
    fn end_task(&mut self, event: &TraceEvent, outcome: &Outcome) -> Vec<SpanData> {
        let mut span = self.open.remove(&event.node_id).unwrap_or_else(|| self.start_task(event));
        // Tokens under the conventions' names would be counted twice by whatever sums up a trace.
        span.attributes.extend([
            KeyValue::new("toolcell.ending", word(outcome.ending)),
            count("toolcell.total.input_tokens", outcome.usage.input_tokens),
            count("toolcell.total.output_tokens", outcome.usage.output_tokens),
            count("toolcell.total.tool_calls", outcome.tool_calls),
        ]);
        if !outcome.model.is_empty() {
            span.attributes.extend(self.model_attributes(&outcome.model));
        }
        if let Some(answer) = self.content(&outcome.answer).filter(|answer| !answer.is_empty()) {
            let reason = if outcome.ending == Ending::CutOff { "length" } else { "stop" };
            let parts = json!([{"type": "text", "content": answer}]);
            let messages = json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]);
            span.attributes.push(KeyValue::new("gen_ai.output.messages", messages.to_string()));
        }
        if !matches!(outcome.ending, Ending::Answered | Ending::PendingApproval) {
            self.fail(&mut span, word(outcome.ending), outcome.error.as_deref().unwrap_or(""));
        }
        self.ended_tasks.push_front((event.node_id.clone(), span.span_context.span_id()));
        self.ended_tasks.truncate(MAX_ENDED_TASKS);
        let waiting = self.open.extract_if(|node, _| parent_of(node) == Some(&event.node_id));
        waiting.map(|(_, call)| call).chain([span]).collect()
    }

    fn note(&mut self, event: &TraceEvent, attributes: impl IntoIterator<Item = Option<KeyValue>>) {
        let Some(SpanData { events, .. }) = self.closest(&event.node_id) else { return };
        if events.len() == MAX_SPAN_EVENTS {
            events.dropped_count = events.dropped_count.saturating_add(1);
            return;
        }
        let attributes = attributes.into_iter().flatten().collect();
        events.events.push(trace::Event::new(event.event.name(), time_of(event), attributes, 0));
    }

    /// Takes one event, and returns the spans that it ends.
    pub fn add(&mut self, event: &TraceEvent) -> Vec<SpanData> {
        let mut ended = Vec::new();
        let text = |name: &'static str, text: &String| Some(KeyValue::new(name, text.clone()));
        match &event.event {
            Event::TaskStarted { text, entrance, is_resumed, .. } => {
                let mut span = self.start_task(event);
                span.attributes.push(KeyValue::new("toolcell.entrance", entrance.clone()));
                span.attributes.push(KeyValue::new("toolcell.is_resumed", *is_resumed));
                if let Some(text) = self.content(text) {
                    let parts = json!([{"type": "text", "content": text}]);
                    let messages = json!([{"role": "user", "parts": parts}]).to_string();
                    span.attributes.push(KeyValue::new("gen_ai.input.messages", messages));
                }
                self.open.insert(event.node_id.clone(), span);
            }
            Event::TaskCompleted(outcome) => ended = self.end_task(event, outcome),
            Event::Call { tool, arguments, run_id, .. } => {
                let mut span = self.start_call(event, tool, run_id);
                let arguments = arguments.to_string();
                span.attributes
                    .extend(self.content_attribute("gen_ai.tool.call.arguments", &arguments));
                self.open.insert(event.node_id.clone(), span);
            }
            Event::Result { tool, text, has_failed, run_id, .. } => {
                let open = self.open.remove(&event.node_id);
                let mut span = open.unwrap_or_else(|| self.start_call(event, tool, run_id));
                if *has_failed {
                    self.fail(&mut span, "tool_error".into(), text);
                } else {
                    span.attributes.extend(self.content_attribute("gen_ai.tool.call.result", text));
                }
                ended.push(span);
            }
            Event::ModelGenerated { stage, model, usage, cost, seconds, error, .. } => {
                let mut span = self.start(event, "chat", model);
                span.span_kind = SpanKind::Client;
                span.start_time -= Duration::try_from_secs_f64(*seconds).unwrap_or_default();
                span.attributes.extend(self.model_attributes(model).chain(usage_attributes(usage)));
                span.attributes.push(KeyValue::new("toolcell.stage", word(stage)));
                span.attributes.extend(cost.map(|cost| KeyValue::new("toolcell.cost", cost)));
                if let Some(message) = error {
                    self.fail(&mut span, "model_error".into(), message);
                }
                ended.push(span);
            }
            Event::StepPlanned { content, status, .. } => {
                let content = self.content_attribute("toolcell.step.content", content);
                self.note(event, [text("toolcell.step.status", status), content]);
            }
            Event::MemoryRetrieved { source, hits, .. } => {
                let hits = Some(count("toolcell.memory.hits", *hits as u64));
                self.note(event, [text("toolcell.memory.source", source), hits]);
            }
            Event::ApprovalRequested(question) => {
                self.note(event, [text("gen_ai.tool.name", &question.tool)]);
            }
            Event::Notice(notice) => {
                self.note(event, [self.content_attribute("toolcell.notice", notice)]);
            }
            _ => {}
        }
        for span in &mut ended {
            span.end_time = time_of(event).max(span.start_time);
        }
        ended
    }
}
