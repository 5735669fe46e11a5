//! A stand-in for `/v1/embeddings` on loopback. Its vectors have one dimension for each topic.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

const TOPICS: [&[&str]; 3] = [&["dog", "puppy"], &["car", "vehicle"], &["rain", "weather"]];

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Works,
    /// Another model answers, with as many dimensions.
    Swapped,
    /// The endpoint refuses every request, and quotes its headers.
    Refuses,
    Hangs,
    /// The endpoint answers with this body.
    Sends(&'static str),
}

/// The head of a request, and its texts.
type Request = (String, Vec<String>);

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Endpoint {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            behaviour: Arc::new(Mutex::new(Behaviour::Works)),
            requests: Arc::default(),
        };
        let server = endpoint.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.answer(stream));
            }
        });
        endpoint
    }

    pub fn set(&self, behaviour: Behaviour) {
        *self.behaviour.lock().unwrap() = behaviour;
    }

    pub fn heads(&self) -> String {
        self.requests.lock().unwrap().iter().map(|(head, _)| head.clone()).collect()
    }

    /// Counts the texts so far that have this part.
    pub fn count(&self, part: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().flat_map(|(_, texts)| texts).filter(|text| text.contains(part)).count()
    }

    fn answer(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?;
        let body: Value = serde_json::from_reader(reader.take(length.parse().ok()?)).ok()?;
        let texts: Vec<String> = serde_json::from_value(body["input"].clone()).ok()?;
        let head = head.join(" ");
        self.requests.lock().unwrap().push((head.clone(), texts.clone()));

        let behaviour = *self.behaviour.lock().unwrap();
        let (status, body) = match behaviour {
            _ if !head.starts_with("POST /v1/embeddings ") => (404, String::new()),
            Behaviour::Hangs => return stream.read_to_end(&mut Vec::new()).ok().map(drop),
            Behaviour::Refuses => (401, head),
            Behaviour::Sends(body) => (200, body.into()),
            _ if texts.iter().any(|text| text.contains("☠")) => (400, "bad input".into()),
            _ => {
                let entry = |(index, text): (usize, &String)| json!({"index": index, "embedding": vector(text, behaviour)});
                // The entries come in any order, and their index says which is which.
                let data = Vec::from_iter(texts.iter().enumerate().rev().map(entry));
                (200, json!({"data": data}).to_string())
            }
        };
        write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}").ok()
    }
}

fn vector(text: &str, behaviour: Behaviour) -> Vec<f32> {
    let has = |words: &[&str]| f32::from(words.iter().any(|word| text.contains(word)));
    let mut vector = [&TOPICS.map(has)[..], &[0.1]].concat();
    vector.rotate_left((behaviour == Behaviour::Swapped).into());
    vector
}
