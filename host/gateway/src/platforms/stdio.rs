//! An adapter that is a program of the user's, with a line of JSON for each message on its stdio.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{FramedRead, LinesCodec};
use toolcell_runtime::{HostProcess, clip, host_command};
use toolcell_store::archive::deliveries::Destination;

use super::json_message::{self, MAX_JSON_BYTES};
use crate::{Inbox, Limits, Part, Platform, PlatformError, Reception};

/// The program's version of the protocol is in its first line. A change that could break a program
/// needs a new number.
const VERSION: u64 = 1;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_LINES_WAITING: usize = 1024;

#[derive(Deserialize)]
pub struct Settings {
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    max_text: Option<usize>,
}

/// What the gateway has of the program while that runs.
struct Link {
    lines: mpsc::Sender<Value>,
    /// The sends that wait for the program's answer, by their key.
    waiting: HashMap<String, oneshot::Sender<Value>>,
}

struct Stdio {
    settings: Settings,
    limits: Limits,
    link: Mutex<Option<Link>>,
}

type Lines = FramedRead<ChildStdout, LinesCodec>;

pub fn connect(settings: Settings) -> Result<Arc<dyn Platform>, String> {
    if settings.command.is_empty() {
        return Err("command must name a program".into());
    }
    let limits = json_message::limits(settings.max_text)?;
    Ok(Arc::new(Stdio { settings, limits, link: Mutex::default() }))
}

fn temporary(why: impl ToString) -> PlatformError {
    PlatformError::Temporary(why.to_string())
}

/// Returns the next object that the program has written, or `None` once it has closed its stdout.
async fn next_object(lines: &mut Lines) -> Result<Option<Value>, PlatformError> {
    while let Some(line) = lines.next().await {
        let unreadable = |error| {
            temporary(format!("a line of up to {MAX_JSON_BYTES} bytes was expected: {error}"))
        };
        let line = line.map_err(unreadable)?;
        match serde_json::from_str(line.trim_start_matches('\u{feff}')) {
            Ok(object @ Value::Object(_)) => return Ok(Some(object)),
            _ if line.trim().is_empty() => {}
            _ => tracing::warn!(
                "an adapter has written a line that is no JSON object; use stderr for other output"
            ),
        }
    }
    Ok(None)
}

async fn why_ended(mut process: HostProcess) -> PlatformError {
    match tokio::time::timeout(EXIT_TIMEOUT, process.wait()).await {
        Ok(Ok((status, stderr))) => temporary(format!(
            "the program has ended ({status}): {}",
            stderr.or("it said nothing".into())
        )),
        _ => temporary("the program has closed its stdio"),
    }
}

async fn write_lines(mut stdin: ChildStdin, mut lines: mpsc::Receiver<Value>) {
    while let Some(line) = lines.recv().await {
        if stdin.write_all(format!("{line}\n").as_bytes()).await.is_err() {
            // The program's last messages are still read, and its end is noticed there.
            return std::future::pending().await;
        }
    }
}

impl Stdio {
    /// Starts the program, and waits for its first line. Also returns the account that it names.
    async fn start(
        &self,
        mode: &str,
    ) -> Result<(HostProcess, ChildStdin, Lines, String), PlatformError> {
        let Settings { command: words, env, cwd, .. } = &self.settings;
        let mut command = host_command(&words[0], env, cwd.as_deref());
        command.args(&words[1..]).env("TOOLCELL_ADAPTER_MODE", mode);
        let cannot_start =
            |error| PlatformError::Unauthorized(format!("cannot start {}: {error}", words[0]));
        let (process, stdin, stdout) = HostProcess::start(command).map_err(cannot_start)?;
        let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_JSON_BYTES));
        let first = tokio::time::timeout(START_TIMEOUT, next_object(&mut lines)).await;
        let silent = |_| {
            temporary(format!(
                "the program has written no line within {START_TIMEOUT:?}; it must flush each"
            ))
        };
        let Some(hello) = first.map_err(silent)?? else { return Err(why_ended(process).await) };
        if let Some(why) = hello["error"].as_str() {
            return Err(PlatformError::Unauthorized(clip(why, 300).into()));
        }
        if hello["type"] != "hello" || hello["version"] != VERSION {
            let expected = json!({"type": "hello", "version": VERSION});
            return Err(PlatformError::Unauthorized(format!(
                "the program's first line must be {expected}"
            )));
        }
        let account = clip(hello["account"].as_str().unwrap_or(&words[0]), 100).into();
        Ok((process, stdin, lines, account))
    }

    async fn read_lines(
        &self,
        mut lines: Lines,
        out: mpsc::Sender<Value>,
        inbox: &dyn Inbox,
    ) -> Result<(), PlatformError> {
        while let Some(line) = next_object(&mut lines).await? {
            if line["type"] == "sent" {
                let key = line["key"].as_str().unwrap_or_default();
                let waiting = self.link.lock().as_mut().and_then(|link| link.waiting.remove(key));
                waiting.map(|send| send.send(line));
                continue;
            }
            let (id, chat) = (line["id"].clone(), line["chat"].clone());
            let event = match line["type"] == "message" {
                true => json_message::read(line),
                false => Err("type must be \"message\" or \"sent\"".into()),
            };
            let reception = match event {
                Ok(event) => inbox.receive(event).await?,
                Err(why) => {
                    tracing::warn!("an adapter's message is refused: {}", clip(&why, 300));
                    Reception::Unusable(why)
                }
            };
            let mut receipt = json_message::receipt(&reception);
            receipt["type"] = "received".into();
            receipt["id"] = id;
            receipt["chat"] = chat;
            out.send(receipt).await.map_err(temporary)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Platform for Stdio {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn check(&self) -> Result<String, PlatformError> {
        let (.., account) = self.start("check").await?;
        Ok(account)
    }

    async fn listen(&self, inbox: &dyn Inbox) -> Result<(), PlatformError> {
        let (process, stdin, lines, account) = self.start("listen").await?;
        let (out, to_write) = mpsc::channel(MAX_LINES_WAITING);
        *self.link.lock() = Some(Link { lines: out.clone(), waiting: HashMap::new() });
        inbox.connected(&account);
        let ended = tokio::select! {
            ended = self.read_lines(lines, out, inbox) => ended,
            () = write_lines(stdin, to_write) => Ok(()),
        };
        self.link.lock().take();
        ended?;
        Err(why_ended(process).await)
    }

    async fn send(&self, to: &Destination, part: &Part) -> Result<(), PlatformError> {
        let not_running = || temporary("the program is not running");
        let (answer, answered) = oneshot::channel();
        let lines = self.link.lock().as_mut().map(|link| {
            link.waiting.insert(part.key.clone(), answer);
            link.lines.clone()
        });
        let line = json_message::write(to, part);
        lines.ok_or_else(not_running)?.send(line).await.map_err(|_| not_running())?;
        let answer = answered.await.map_err(|_| not_running())?;
        let pause = answer["retry_after"]
            .as_f64()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        match (pause, &answer["error"]) {
            (Some(pause), _) => Err(PlatformError::RateLimited(pause)),
            (None, Value::Null) => Ok(()),
            (None, why) => {
                Err(PlatformError::Refused(clip(&toolcell_runtime::as_text(why), 300).into()))
            }
        }
    }
}
