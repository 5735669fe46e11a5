use std::pin::Pin;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{Command, Process, Shell};

use super::{default_timeout, read_text, seconds};
use crate::ToolError;
use crate::clip;
use crate::gate::CallContext;

pub const DESCRIPTION: &str = "Manage a command started with terminal(..., background=True).\n\
    `output` is what it printed since the last poll, wait or kill; \"log\" returns all that is \
    kept, which is at least its last MiB.";

const MAX_TRACKED: usize = 64;
const KEPT_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// "write" sends `data` to its stdin, and "close" ends that.
    action: Action,
    /// From `terminal`. Not needed for "list".
    session_id: Option<String>,
    #[serde(default)]
    data: String,
    /// The most seconds that "wait" and "write" take.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 0))]
    timeout: f64,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Poll,
    Log,
    Wait,
    Kill,
    Write,
    Close,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Answer {
    One(Status),
    All { processes: Vec<Status> },
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    session_id: String,
    command: String,
    running: bool,
    exit_code: Option<u8>,
    output: String,
    /// Older output had to be dropped.
    truncated: bool,
}

#[derive(Default)]
pub struct Background {
    jobs: Vec<Arc<Job>>,
    started: u64,
}

struct Job {
    id: String,
    command: String,
    stdin: Mutex<Option<Pin<Box<dyn AsyncWrite + Send>>>>,
    kill: Arc<dyn Fn() + Send + Sync>,
    log: watch::Sender<Log>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Log {
    text: String,
    /// Both count bytes from the start of the output.
    dropped: usize,
    seen: usize,
    ending: Option<Result<u8, String>>,
}

impl Log {
    fn push(&mut self, more: &str) {
        self.text.push_str(more);
        if self.text.len() > 2 * KEPT_BYTES {
            let cut = self.text.floor_char_boundary(self.text.len() - KEPT_BYTES);
            self.text.drain(..cut);
            self.dropped += cut;
        }
    }
}

impl Background {
    pub fn start(&mut self, shell: &dyn Shell, command: Command) -> Result<String, ToolError> {
        if self.jobs.len() >= MAX_TRACKED {
            let ended = self.jobs.iter().position(|job| job.log.borrow().ending.is_some());
            let full = || {
                ToolError::new(format!("{MAX_TRACKED} background commands are running")).not_made()
            };
            self.jobs.remove(ended.ok_or_else(full)?);
        }
        self.started += 1;
        let (id, shown) =
            (format!("proc_{}", self.started), clip(&command.line, 1000).into_owned());
        let Process { stdin, output, exit_code, kill, .. } = shell.start(command);
        let log = watch::Sender::new(Log::default());
        let shared = log.clone();
        let reader = tokio::spawn(async move {
            let read = read_text(output, |more| shared.send_modify(|log| log.push(more)));
            let (ending, ()) = tokio::join!(exit_code, read);
            shared.send_modify(|log| log.ending = Some(ending.map_err(|error| error.to_string())));
        });
        let (stdin, _reader) = (Mutex::new(Some(stdin)), AbortOnDropHandle::new(reader));
        self.jobs.push(Arc::new(Job { id: id.clone(), command: shown, stdin, kill, log, _reader }));
        Ok(id)
    }
}

impl Job {
    async fn ended(&self) {
        self.log.subscribe().wait_for(|log| log.ending.is_some()).await.ok();
    }

    async fn write(&self, data: &str) -> Result<(), ToolError> {
        let mut stdin = self.stdin.lock().await;
        let stdin =
            stdin.as_mut().ok_or_else(|| ToolError::new("its stdin was closed").not_made())?;
        Ok(stdin.write_all(data.as_bytes()).await?)
    }

    fn status(&self, action: Action) -> Result<Status, ToolError> {
        let (mut output, mut truncated, mut ending) = Default::default();
        self.log.send_modify(|log| {
            let end = log.dropped + log.text.len();
            let from = match action {
                Action::Log => 0,
                Action::Poll | Action::Wait | Action::Kill => std::mem::replace(&mut log.seen, end),
                Action::List | Action::Write | Action::Close => end,
            };
            output = log.text[from.saturating_sub(log.dropped)..].to_owned();
            (truncated, ending) = (from < log.dropped, log.ending.clone());
        });
        let exit_code = Option::transpose(ending).map_err(ToolError::new)?;
        let (session_id, command) = (self.id.clone(), self.command.clone());
        Ok(Status {
            session_id,
            command,
            running: exit_code.is_none(),
            exit_code,
            output,
            truncated,
        })
    }
}

pub async fn process(arguments: Arguments, context: CallContext) -> Result<Answer, ToolError> {
    let Arguments { action, session_id, data, timeout } = arguments;
    let jobs = context.terminal()?.background.lock().jobs.clone();
    if action == Action::List {
        let processes = jobs.iter().map(|job| job.status(action)).collect::<Result<_, _>>()?;
        return Ok(Answer::All { processes });
    }
    let id = session_id.ok_or_else(|| ToolError::invalid_arguments("session_id is missing"))?;
    let unknown = || ToolError::not_found(format!("there is no process {}", clip(&id, 100)));
    let job = jobs.iter().find(|job| job.id == id).ok_or_else(unknown)?;
    match action {
        Action::Wait => drop(tokio::time::timeout(seconds(timeout), job.ended()).await),
        Action::Kill => {
            (job.kill)();
            job.ended().await;
        }
        Action::Write => tokio::time::timeout(seconds(timeout), job.write(&data))
            .await
            .map_err(|_| ToolError::new("it did not read all of the data in time"))??,
        Action::Close => *job.stdin.lock().await = None,
        Action::List | Action::Poll | Action::Log => {}
    }
    Ok(Answer::One(job.status(action)?))
}
