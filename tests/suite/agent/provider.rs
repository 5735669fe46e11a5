//! A mock provider on loopback speaks Messages, Chat Completions and Responses, and answers each
//! request with the next step that a test has given it.

#[path = "streams.rs"]
pub mod streams;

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
    /// The provider plays this step, and reports about this many input tokens for its request.
    Reporting(u64, Box<Step>),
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

    pub fn messages(&self) -> &Value {
        self.body.get("input").unwrap_or(&self.body["messages"])
    }

    fn blocks(&self) -> impl Iterator<Item = &Value> {
        let messages = self.messages().as_array().unwrap().iter();
        messages.flat_map(|message| {
            [&message["content"], &message["tool_calls"]]
                .into_iter()
                .filter_map(Value::as_array)
                .flatten()
                .chain([message])
        })
    }

    fn result_blocks(&self) -> impl Iterator<Item = &Value> {
        self.blocks().filter(|block| {
            block["role"] == "tool"
                || block["type"] == "tool_result"
                || block["type"] == "function_call_output"
        })
    }

    /// Returns the text of each result. One that has images has its text in a list with them.
    pub fn results(&self) -> Vec<&str> {
        let contents =
            self.result_blocks().map(|result| result.get("output").unwrap_or(&result["content"]));
        let texts = contents.map(|content| {
            content.as_array().map_or(content, |parts| &parts[parts.len() - 1]["text"])
        });
        texts.map(|text| text.as_str().unwrap()).collect()
    }

    /// Panics on a request that the real providers would answer with a 400.
    fn assert_is_valid(&self) {
        let calls = self.blocks().filter(|block| {
            ["tool_use", "function", "function_call"].iter().any(|kind| block["type"] == *kind)
        });
        let calls = Vec::from_iter(calls.map(|call| first_field(call, &["call_id", "id"])));
        let results = Vec::from_iter(
            self.result_blocks()
                .map(|result| first_field(result, &["tool_call_id", "tool_use_id", "call_id"])),
        );
        assert_eq!(calls, results, "{:#}", self.body);
        assert_eq!(HashSet::<_>::from_iter(&calls).len(), calls.len());
        assert!(self.tools().iter().all(|name| name.len() <= 64
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))));
        assert!(self.body.to_string().matches("cache_control").count() <= 4);
        assert_eq!(self.body["stream"], true);
    }
}

fn first_field<'a>(block: &'a Value, names: &[&str]) -> &'a str {
    names.iter().find_map(|name| block[name].as_str()).unwrap()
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
            for (turn, mut stream) in listener.incoming().flatten().enumerate() {
                let request = read(&stream);
                let step = match steps.len() {
                    _ if request.tools().is_empty() => {
                        say("## Goal\nCount sheep.\n**Files:**\nsheep.txt")
                    }
                    1 => steps[0].clone(),
                    _ => steps.pop_front().unwrap(),
                };
                let path = request.head.split(' ').nth(1).unwrap();
                let response = response(&step, path.strip_prefix("/v1/").unwrap(), turn);
                seen.lock().unwrap().push(request);
                // The response is sent in small pieces, so that events and characters are split.
                for piece in response.as_bytes().chunks(61) {
                    stream.write_all(piece).ok();
                }
                if matches!(step, Step::Stall) {
                    stream.read_to_end(&mut Vec::new()).ok();
                }
            }
        });
        provider
    }

    /// Starts a provider that serves requests at once, and asks `answer` for the step of each.
    pub fn answering(answer: impl Fn(&Seen) -> Step + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let provider = Self { url, seen: Arc::default() };
        let shared = Arc::new((provider.seen.clone(), answer));
        std::thread::spawn(move || {
            for (turn, mut stream) in listener.incoming().flatten().enumerate() {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let request = read(&stream);
                    let step = shared.1(&request);
                    let path = request.head.split(' ').nth(1).unwrap();
                    let response = response(&step, path.strip_prefix("/v1/").unwrap(), turn);
                    shared.0.lock().unwrap().push(request);
                    stream.write_all(response.as_bytes()).ok();
                    if matches!(step, Step::Stall) {
                        stream.read_to_end(&mut Vec::new()).ok();
                    }
                });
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
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    let body = serde_json::from_slice(&body).unwrap();
    Seen { head: lines.join("\n"), body, at: Instant::now() }
}

fn response(step: &Step, endpoint: &str, turn: usize) -> String {
    if let Step::Reporting(tokens, step) = step {
        let response = response(step, endpoint, turn);
        let usual = [r#""input_tokens":10,"#, r#""input_tokens":100,"#, r#""prompt_tokens":100,"#];
        return usual.iter().fold(response, |response, field| {
            response.replace(field, &format!("{}:{tokens},", field.split(':').next().unwrap()))
        });
    }
    if let Step::Refuse(status, header, message) = step {
        let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
        return format!(
            "HTTP/1.1 {status} No\r\n{header}connection: close\r\ncontent-type: application/json\r\n\r\n{body}"
        );
    }
    let events = streams::stream(step, endpoint, turn);
    format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n{events}"
    )
}
