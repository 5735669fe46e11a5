//! A minimal MCP client, so that the time that is measured is the server's.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::Error;

pub struct McpClient {
    server: Child,
    replies: BufReader<ChildStdout>,
    last_id: u64,
}

impl McpClient {
    pub fn start(mut command: Command) -> Result<Self, Error> {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(server.stdout.take().expect("it is piped"));
        let mut client = Self { server, replies, last_id: 0 };
        let identity = json!({"name": "toolcell bench", "version": "1"});
        client.request(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity}),
        )?;
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(client)
    }

    fn send(&mut self, message: Value) -> std::io::Result<()> {
        self.server
            .stdin
            .as_mut()
            .expect("it is piped")
            .write_all(format!("{message}\n").as_bytes())
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Value, Error> {
        self.last_id += 1;
        self.send(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        )?;
        loop {
            let mut line = String::new();
            self.replies.read_line(&mut line)?;
            let reply: Value = serde_json::from_str(&line).map_err(Error::failed)?;
            if reply["id"] == self.last_id {
                return Ok(reply);
            }
        }
    }

    pub fn execute(&mut self, code: &str) -> Result<String, Error> {
        let reply = self
            .request("tools/call", json!({"name": "execute_code", "arguments": {"code": code}}))?;
        Ok(reply["result"]["content"][0]["text"]
            .as_str()
            .map_or_else(|| reply.to_string(), String::from))
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        // `wait` first closes the server's stdin, which makes the server exit.
        self.server.wait().ok();
    }
}
