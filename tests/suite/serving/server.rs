//! Starts a `toolcell serve` for one test, and gives it a client that can misbehave at any byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::TestFolder;

/// Only a server that is stuck takes this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
pub const TOKEN: &str = "Authorization: Bearer test-token-1234\r\n";
pub const APPROVAL_TOKEN: &str = "Authorization: Bearer approval-token-5678\r\n";
pub const MCP_HEADERS: &str = "Authorization: Bearer test-token-1234\r\n\
    Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";

pub struct Server {
    pub folder: TestFolder,
    /// The command that starts the server, which is kept for a restart.
    command: Command,
    process: Child,
    address: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

#[track_caller]
pub fn eventually<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "it did not happen");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn request(route: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "{route} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    )
}

/// Returns the server's process, and the address that it has printed to its log.
fn spawn_until_listening(command: &mut Command, folder: &TestFolder) -> (Child, String) {
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let process = command.stderr(log).spawn().unwrap();
    let address = eventually(|| {
        let log = folder.read("log");
        Some(log.split_once("http://")?.1.split_once('\n')?.0.to_owned())
    });
    (process, address)
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_with_descriptors(1024, flags)
    }

    pub fn start_with_descriptors(limit: u32, flags: &[&str]) -> Self {
        Self::launch(TestFolder::bank(), limit, flags)
    }

    /// Starts a server in a folder that the test has already filled.
    pub fn start_in(folder: TestFolder, flags: &[&str]) -> Self {
        Self::launch(folder, 1024, flags)
    }

    fn launch(folder: TestFolder, limit: u32, flags: &[&str]) -> Self {
        let toolcell = folder.toolcell(&["serve", "--listen", "127.0.0.1:0"]);
        let variables = toolcell.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"])
            .arg(toolcell.get_program())
            .args(toolcell.get_args())
            .args(flags)
            .current_dir(folder.path(""))
            .env_clear()
            .envs(variables)
            .env("TOOLCELL_TOKEN", "test-token-1234")
            .env("TOOLCELL_APPROVAL_TOKEN", "approval-token-5678");
        let (process, address) = spawn_until_listening(&mut command, &folder);
        Self { folder, command, process, address }
    }

    /// Kills the server without warning, and starts another with the same flags and journal.
    pub fn kill_and_restart(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        (self.process, self.address) = spawn_until_listening(&mut self.command, &self.folder);
    }

    /// Sends the server SIGTERM, which asks it to finish its work and exit.
    pub fn terminate(&self) {
        let command = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    /// Opens a connection and sends `text`, which need not be a whole request.
    pub fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    pub fn ask(&self, route: &str, headers: &str, body: &str) -> Reply {
        Reply::read(&self.send(&request(route, headers, body)))
    }

    pub fn begin(&self, arguments: Value) -> TcpStream {
        self.send(&request("POST /v1/execute", TOKEN, &arguments.to_string()))
    }

    #[track_caller]
    pub fn assert_runs_a_script(&self) {
        assert_eq!(Reply::read(&self.begin(json!({"code": "print(7)"}))).json()["output"], "7\n");
    }

    /// Returns the ids of the runs in `state`.
    pub fn runs(&self, state: &str) -> Vec<String> {
        let listing = self.ask("GET /v1/runs", TOKEN, "").json();
        let runs = listing["runs"].as_array().unwrap().iter().filter(|run| run["state"] == state);
        runs.map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
    }

    pub fn wait_for_runs(&self, state: &str, count: usize) -> Vec<String> {
        eventually(|| Some(self.runs(state)).filter(|runs| runs.len() == count))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Reply {
    /// Reads one whole response, and leaves the connection open.
    pub fn read(stream: &TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(reader.read_line(&mut head).unwrap(), 0, "the connection was closed");
        }
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let mut reply = Self { status, head, body: String::new() };
        if let Some(length) = reply.header("content-length") {
            reader.take(length.parse().unwrap()).read_to_string(&mut reply.body).unwrap();
            return reply;
        }
        loop {
            let mut line = String::new();
            reader.read_line(&mut line).unwrap();
            let size = u64::from_str_radix(line.trim(), 16).unwrap();
            reader.by_ref().take(size).read_to_string(&mut reply.body).unwrap();
            reader.read_line(&mut line).unwrap();
            if size == 0 {
                return reply;
            }
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{}{}", self.head, self.body))
    }

    /// Returns the data of each event in a streamed response.
    pub fn events(&self) -> Vec<Value> {
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.map(|json| serde_json::from_str(json).unwrap()).collect()
    }
}

/// Returns what the server still sent before it closed the connection.
#[track_caller]
pub fn wait_until_closed(mut stream: &TcpStream) -> String {
    let mut rest = Vec::new();
    if let Err(error) = stream.read_to_end(&mut rest) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "it is still open");
    }
    String::from_utf8_lossy(&rest).into_owned()
}
