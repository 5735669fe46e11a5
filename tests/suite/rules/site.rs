//! A mock web server logs each request, and misbehaves on demand.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// `/302?TARGET` answers with that status and location, and `/drop` hangs up without an answer.
/// `/cut` hangs up half-way through its body. Requests must have no body.
pub struct Site {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = site.requests.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| answer(stream, &requests));
        });
        site
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host())
    }

    /// Returns the method and target of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn answer(mut stream: TcpStream, requests: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some((request, _version)) = head.first().and_then(|line| line.rsplit_once(' ')) else {
        return;
    };
    requests.lock().unwrap().push(request.to_owned());
    let target = request.split_once(' ').unwrap().1;
    let start = match target[1..].split_once('?') {
        _ if target == "/drop" => return,
        _ if target == "/cut" => "200 OK\r\ncontent-length: 9".to_owned(),
        Some((status, location)) if status.starts_with("30") => {
            format!("{status} Moved\r\nlocation: {location}")
        }
        _ => "200 OK".to_owned(),
    };
    write!(stream, "HTTP/1.1 {start}\r\nconnection: close\r\n\r\n").ok();
}
