//! A sandbox's shell, with the commands that run in its background. Those last as long as the
//! sandbox, and so across the runs of a session.

use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{Command, Process, Shell};

use crate::tools::ToolError;
use crate::util::clip;

const MAX_TRACKED: usize = 64;
const KEPT_BYTES: usize = 1 << 20;

pub struct Terminal {
    pub shell: Arc<dyn Shell>,
    background: Mutex<Background>,
}

impl Terminal {
    pub fn new(shell: Arc<dyn Shell>) -> Self {
        Self { shell, background: Mutex::default() }
    }

    /// Returns the folder in which the next command starts, or `None` if that is still the
    /// workspace.
    pub fn directory(&self) -> Option<String> {
        self.shell.directory()
    }

    /// Starts a command that outlives its call, and returns the id of its job.
    pub fn start_in_background(&self, command: Command) -> Result<String, ToolError> {
        self.background.lock().start(&*self.shell, command)
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.background.lock().jobs.clone()
    }
}

/// Reads `output` to its end, and passes it to `take` in pieces. Bytes that are not UTF-8 become
/// U+FFFD.
pub async fn read_text(mut output: impl AsyncRead + Unpin, mut take: impl FnMut(&str)) {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut bytes = vec![0; 32 << 10];
    let mut text = String::with_capacity(4 * bytes.len());
    loop {
        let size = output.read(&mut bytes).await.unwrap_or(0);
        text.clear();
        let _fits = decoder.decode_to_string(&bytes[..size], &mut text, size == 0);
        take(&text);
        if size == 0 {
            return;
        }
    }
}

#[derive(Default)]
struct Background {
    jobs: Vec<Arc<Job>>,
    started: u64,
}

/// A command that runs in the background.
pub struct Job {
    pub id: String,
    pub command: String,
    stdin: tokio::sync::Mutex<Option<Pin<Box<dyn AsyncWrite + Send>>>>,
    pub kill: Arc<dyn Fn() + Send + Sync>,
    log: watch::Sender<Log>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Log {
    text: String,
    /// How many bytes have been dropped from the start of the output.
    dropped: usize,
    /// How many bytes from the start of the output [`OutputRange::Unseen`] has covered.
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
    fn start(&mut self, shell: &dyn Shell, command: Command) -> Result<String, ToolError> {
        if self.jobs.len() >= MAX_TRACKED {
            let ended = self.jobs.iter().position(|job| job.log.borrow().ending.is_some());
            let full = || {
                ToolError::new(format!("{MAX_TRACKED} background commands are running")).not_made()
            };
            self.jobs.remove(ended.ok_or_else(full)?);
        }
        self.started += 1;
        let id = format!("proc_{}", self.started);
        let shown = clip(&command.line, 1000).into_owned();
        let Process { stdin, output, exit_code, kill, .. } = shell.start(command);
        let log = watch::Sender::new(Log::default());
        let shared = log.clone();
        let reader = tokio::spawn(async move {
            let read = read_text(output, |more| shared.send_modify(|log| log.push(more)));
            let (ending, ()) = tokio::join!(exit_code, read);
            shared.send_modify(|log| log.ending = Some(ending.map_err(|error| error.to_string())));
        });
        let stdin = tokio::sync::Mutex::new(Some(stdin));
        let _reader = AbortOnDropHandle::new(reader);
        self.jobs.push(Arc::new(Job { id: id.clone(), command: shown, stdin, kill, log, _reader }));
        Ok(id)
    }
}

impl Job {
    pub async fn ended(&self) {
        self.log.subscribe().wait_for(|log| log.ending.is_some()).await.ok();
    }

    pub async fn write(&self, data: &str) -> Result<(), ToolError> {
        let mut stdin = self.stdin.lock().await;
        let stdin =
            stdin.as_mut().ok_or_else(|| ToolError::new("its stdin was closed").not_made())?;
        Ok(stdin.write_all(data.as_bytes()).await?)
    }

    pub async fn close_stdin(&self) {
        *self.stdin.lock().await = None;
    }

    pub fn snapshot(&self, range: OutputRange) -> JobSnapshot {
        let mut snapshot = JobSnapshot::default();
        self.log.send_modify(|log| {
            let end = log.dropped + log.text.len();
            let from = match range {
                OutputRange::All => 0,
                OutputRange::Unseen => std::mem::replace(&mut log.seen, end),
                OutputRange::Nothing => end,
            };
            snapshot.output = log.text[from.saturating_sub(log.dropped)..].to_owned();
            snapshot.is_truncated = from < log.dropped;
            snapshot.ending = log.ending.clone();
        });
        snapshot
    }
}

/// Which part of a job's output a snapshot has.
pub enum OutputRange {
    All,
    /// The output that no earlier snapshot of this kind has returned.
    Unseen,
    Nothing,
}

#[derive(Default)]
pub struct JobSnapshot {
    pub output: String,
    /// Whether some of the output that was asked for had already been dropped.
    pub is_truncated: bool,
    /// The exit code, or why there is none, once the job has ended.
    pub ending: Option<Result<u8, String>>,
}
