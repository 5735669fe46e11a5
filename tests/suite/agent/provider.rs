//! A mock provider on loopback speaks Anthropic's and OpenAI's documented formats, and answers each
//! request with the next step that a test has given it.

use std::collections::{HashSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Clone)]
pub enum Step {
    Say(String),
    /// The model calls these tools. Each name comes with its arguments as the model writes them.
    Calls(Vec<(String, String)>),
    /// The provider refuses the request with this status, header line and message.
    Refuse(u16, &'static str, &'static str),
    /// The provider sends some text, and then an error event.
    Overloaded,
    /// The provider sends some text, and then closes the connection.
    BreakOff,
    /// The provider sends some text, and then goes silent.
    Stall,
    OutOfTokens,
}

pub fn say(text: &str) -> Step {
    Step::Say(text.into())
}

pub fn calls(calls: &[(&str, Value)]) -> Step {
    Step::Calls(
        calls.iter().map(|(tool, arguments)| (tool.to_string(), arguments.to_string())).collect(),
    )
}

pub fn script(code: &str) -> Step {
    calls(&[("execute_code", json!({"code": code}))])
}

#[derive(Clone)]
pub struct Seen {
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

impl Seen {
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools
            .map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str()).unwrap())
            .collect()
    }

    fn blocks(&self) -> impl Iterator<Item = &Value> {
        let messages = self.body["messages"].as_array().unwrap().iter();
        messages.flat_map(|message| {
            [&message["content"], &message["tool_calls"]]
                .into_iter()
                .filter_map(Value::as_array)
                .flatten()
                .chain([message])
        })
    }

    pub fn results(&self) -> Vec<&str> {
        let results =
            self.blocks().filter(|block| block["role"] == "tool" || block["type"] == "tool_result");
        results.map(|result| result["content"].as_str().unwrap()).collect()
    }

    /// Panics on a request that both real providers would answer with a 400.
    fn assert_is_valid(&self) {
        let calls = Vec::from_iter(self.blocks().filter_map(|block| block["id"].as_str()));
        let results =
            Vec::from_iter(self.blocks().filter_map(|block| {
                block["tool_call_id"].as_str().or(block["tool_use_id"].as_str())
            }));
        assert_eq!(calls, results, "{:#}", self.body);
        assert_eq!(HashSet::<_>::from_iter(&calls).len(), calls.len());
        assert!(self.tools().iter().all(|name| name.len() <= 64
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))));
        assert!(self.body.to_string().matches("cache_control").count() <= 4);
        assert_eq!(self.body["stream"], true);
    }
}

pub struct Provider {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Provider {
    /// Starts a provider that plays `steps` in order, and then repeats the last one. A request for
    /// a summary takes no step.
    pub fn playing(steps: impl IntoIterator<Item = Step>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let (seen, mut steps) = (provider.seen.clone(), VecDeque::from_iter(steps));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read(&stream);
                let step = match steps.len() {
                    _ if request.tools().is_empty() => {
                        say("## Goal\nCount sheep.\n**Files:**\nsheep.txt")
                    }
                    1 => steps[0].clone(),
                    _ => steps.pop_front().unwrap(),
                };
                let is_anthropic = request.head.starts_with("POST /v1/messages ");
                assert!(is_anthropic || request.head.starts_with("POST /v1/chat/completions "));
                seen.lock().unwrap().push(request);
                // The response is sent in small pieces, so that events and characters are split.
                for piece in response(&step, is_anthropic).as_bytes().chunks(61) {
                    stream.write_all(piece).ok();
                }
                if matches!(step, Step::Stall) {
                    stream.read_to_end(&mut Vec::new()).ok();
                }
            }
        });
        provider
    }

    pub fn requests(&self) -> Vec<Seen> {
        let seen = self.seen.lock().unwrap().clone();
        seen.iter().for_each(Seen::assert_is_valid);
        seen
    }

    pub fn last(&self) -> Seen {
        self.requests().pop().unwrap()
    }
}

fn read(stream: &TcpStream) -> Seen {
    stream.set_nodelay(true).unwrap();
    let mut reader = BufReader::new(stream);
    let lines = Vec::from_iter(
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
    );
    let length = lines.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let body = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
    Seen { head: lines.join("\n"), body, at: Instant::now() }
}

fn pieces(text: &str) -> Vec<String> {
    Vec::from_iter(text.chars()).chunks(7).map(String::from_iter).collect()
}

fn response(step: &Step, is_anthropic: bool) -> String {
    let (text, calls) = match step {
        Step::Refuse(status, header, message) => {
            let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
            return format!(
                "HTTP/1.1 {status} No\r\n{header}connection: close\r\ncontent-type: application/json\r\n\r\n{body}"
            );
        }
        Step::Say(text) => (&**text, &[][..]),
        Step::Calls(calls) => ("", &calls[..]),
        _ => ("Half a thought", &[][..]),
    };
    let events =
        if is_anthropic { anthropic(step, text, calls) } else { openai(step, text, calls) };
    format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n{events}"
    )
}

fn anthropic(step: &Step, text: &str, calls: &[(String, String)]) -> String {
    let usage = json!({"input_tokens": 10, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 1});
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": [], "model": "m", "stop_reason": null, "usage": usage});
    let mut events =
        vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    let mut block = |index: usize, start: Value, deltas: Vec<Value>| {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    };
    if calls.is_empty() {
        block(
            0,
            json!({"type": "text", "text": ""}),
            pieces(text).iter().map(|piece| json!({"type": "text_delta", "text": piece})).collect(),
        );
    }
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let start = json!({"type": "tool_use", "id": format!("toolu_{}", rand::random::<u64>()), "name": name, "input": {}});
        block(
            index,
            start,
            pieces(arguments)
                .iter()
                .map(|piece| json!({"type": "input_json_delta", "partial_json": piece}))
                .collect(),
        );
    }
    let end = |reason| {
        [
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}),
            json!({"type": "message_stop"}),
        ]
    };
    match step {
        Step::Overloaded => events.push(json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})),
        Step::Say(_) => events.extend(end("end_turn")),
        Step::Calls(_) => events.extend(end("tool_use")),
        Step::OutOfTokens => events.extend(end("max_tokens")),
        _ => {}
    }
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}

fn openai(step: &Step, text: &str, calls: &[(String, String)]) -> String {
    let chunk = |delta: Value, reason: Option<&str>| {
        json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}], "usage": null}).to_string()
    };
    let mut events = vec![chunk(json!({"role": "assistant", "content": ""}), None)];
    events.extend(pieces(text).iter().map(|piece| chunk(json!({"content": piece}), None)));
    for (index, (name, arguments)) in calls.iter().enumerate() {
        // The calls have the same ids in every turn, as they do with some local servers.
        let start = json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": {"name": name, "arguments": ""}});
        let more = pieces(arguments)
            .into_iter()
            .map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        events.extend(
            [start].into_iter().chain(more).map(|call| chunk(json!({"tool_calls": [call]}), None)),
        );
    }
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107, "prompt_tokens_details": {"cached_tokens": 60}});
    let end = |reason| {
        [
            chunk(json!({}), Some(reason)),
            json!({"choices": [], "usage": usage}).to_string(),
            "[DONE]".into(),
        ]
    };
    match step {
        Step::Overloaded => events
            .push(json!({"error": {"type": "server_error", "message": "Overloaded"}}).to_string()),
        Step::Say(_) => events.extend(end("stop")),
        Step::Calls(_) => events.extend(end("tool_calls")),
        Step::OutOfTokens => events.extend(end("length")),
        _ => {}
    }
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}
