//! Multiplexes many pipes over the one stream to the supervisor.
//!
//! A frame is a length, a channel and its bytes. An empty frame ends a channel, and channel 0
//! carries instructions and events as JSON. Nothing that arrives is trusted: each channel has a
//! window, and a frame that breaks the protocol ends the stream.

mod channel_reader;
mod protocol;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolcell_core::workspace::Watch;
use toolcell_core::{Control, Limit, Stop};

pub use self::channel_reader::ChannelReader;
use self::channel_reader::Inbox;
use self::protocol::Event;
pub use self::protocol::{Instruction, Role, Settled};
use crate::messages::Writer;
use crate::workspace::watch::{FolderWatch, MaskCoverage};

/// How many unacknowledged bytes a channel may carry. It must match `WINDOW_BYTES` in
/// `channels.py`.
const WINDOW_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// The most chunks that may wait to be written, whatever the sandbox claims to have received.
const MAX_BACKLOG: usize = 16;
/// The time between heartbeats. The supervisor ends the sandbox after half a minute without one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Stream {
    outgoing: mpsc::UnboundedSender<(Vec<u8>, Option<OwnedSemaphorePermit>)>,
    backlog: Arc<Semaphore>,
    state: Mutex<State>,
    ended: CancellationToken,
    cause: OnceLock<String>,
    /// The watch on the workspace, if that is a mounted folder of the host.
    watch: OnceLock<Arc<FolderWatch>>,
    /// Says which credential became readable in the sandbox, once one has.
    exposure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    last_id: u32,
    /// The window of each channel to the sandbox.
    input_windows: HashMap<u32, Arc<Semaphore>>,
    inboxes: HashMap<u32, Arc<Mutex<Inbox>>>,
    children: HashMap<u32, oneshot::Sender<i32>>,
    settled: Option<oneshot::Sender<Settled>>,
    control: Option<Control>,
    limit: Option<Limit>,
    /// Checks the supervisor's reports about a workspace that is used in place on its machine.
    coverage: Option<MaskCoverage>,
}

impl State {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}

pub struct Child {
    pub id: u32,
    /// Receives the exit code, or the negated number of the signal that ended the process.
    pub exited: oneshot::Receiver<i32>,
    pub inputs: Vec<DuplexStream>,
    pub outputs: Vec<ChannelReader>,
}

/// Converts an exit status to the code that a shell would report. A negative status is a signal.
pub fn exit_code(code: i32) -> u8 {
    if code < 0 { 128u8.wrapping_sub(code as u8) } else { code as u8 }
}

impl Stream {
    /// Returns the stream and the future that drives it. The future completes once the stream has
    /// ended and `writer` is closed.
    pub fn start(
        reader: impl AsyncRead + Send + Unpin + 'static,
        mut writer: Writer,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (outgoing, mut frames) = mpsc::unbounded_channel();
        let backlog = Arc::new(Semaphore::new(MAX_BACKLOG));
        let stream = Arc::new(Self {
            outgoing,
            backlog,
            state: Mutex::default(),
            ended: CancellationToken::new(),
            cause: OnceLock::new(),
            watch: OnceLock::new(),
            exposure: OnceLock::new(),
        });
        let this = stream.clone();
        let run = async move {
            let write = async {
                let mut writer = BufWriter::new(&mut writer);
                while let Some((frame, _permit)) = frames.recv().await {
                    writer.write_all(&frame).await?;
                    if frames.is_empty() {
                        writer.flush().await?;
                    }
                }
                Ok(())
            };
            let outcome = tokio::select! {
                read = this.read(reader) => read,
                written = write => written,
                () = this.send_heartbeats() => Ok(()),
                () = this.ended.cancelled() => Ok(()),
            };
            this.end(
                outcome.map_or_else(|error| error.to_string(), |()| "the connection ended".into()),
            );
            tokio::time::timeout(Duration::from_secs(1), writer.shutdown()).await.ok();
        };
        (stream, run)
    }

    pub fn end(&self, cause: String) {
        self.cause.get_or_init(|| cause);
        let mut state = self.state.lock();
        self.ended.cancel();
        for (_, window) in state.input_windows.drain() {
            window.close();
        }
        for (_, inbox) in state.inboxes.drain() {
            inbox.lock().end();
        }
        state.children.clear();
        state.settled = None;
    }

    /// Makes the stream end as soon as `watch` finds a credential that the sandbox can read.
    pub fn end_on_local_exposure(self: &Arc<Self>, watch: Arc<FolderWatch>) {
        self.watch.get_or_init(|| watch.clone());
        let stream = self.clone();
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            if let Err(error) = watch.follow().await {
                stream.end(format!("the workspace could not be watched: {error}"));
            }
            stream.exposure();
        }));
    }

    /// Makes the stream end as soon as the supervisor reports a credential that no mask covers.
    pub fn end_on_remote_exposure(&self, coverage: MaskCoverage) {
        self.state.lock().coverage = Some(coverage);
    }

    /// Checks whether a credential has become readable in the sandbox. If so, it ends the stream
    /// and returns the reason. Call it after bytes from the sandbox have arrived, and before they
    /// are used.
    pub fn exposure(&self) -> Option<String> {
        if let Some(exposure) = self.watch.get().and_then(|watch| watch.exposure()) {
            self.end(self.exposure.get_or_init(|| exposure).clone());
        }
        self.exposure.get().cloned()
    }

    /// Stops watching the workspace. Call it once no process of the script is left.
    pub fn close_watch(&self, host_will_exit: bool) {
        if let Some(watch) = self.watch.get() {
            if host_will_exit {
                watch.outlive_host();
            }
            watch.close();
        }
    }

    pub fn end_on_drop(&self) -> DropGuard {
        self.ended.clone().drop_guard()
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) -> String {
        self.ended.cancelled().await;
        self.cause.get().cloned().unwrap_or_default()
    }

    pub fn send_instruction(&self, instruction: &Instruction) {
        self.send(0, &serde_json::to_vec(instruction).expect("an order is plain data"), None);
    }

    /// Gives a new execution its CPU allowance. A limit that the supervisor reports stops
    /// `control`.
    pub fn begin(&self, control: &Control) {
        let mut state = self.state.lock();
        if let Some(limit) = state.limit {
            control.stop(Stop::Limit(limit));
        }
        state.control = Some(control.clone());
        self.send_instruction(&Instruction::Begin { reports_waits: control.discounts_load() });
    }

    /// Asks the supervisor to check the limits once more and report the usage. With `kill`, it also
    /// ends every process. Returns `None` if the stream ends first.
    pub async fn settle(&self, kill: bool) -> Option<Settled> {
        let (sender, settled) = oneshot::channel();
        self.state.lock().settled = Some(sender);
        self.send_instruction(&Instruction::Settle { kill });
        self.ended.run_until_cancelled(settled).await?.ok()
    }

    pub fn spawn(self: &Arc<Self>, role: Role, inputs: usize, outputs: usize) -> Child {
        let (sender, exited) = oneshot::channel();
        let id = {
            let mut state = self.state.lock();
            let id = state.new_id();
            if !self.has_ended() {
                state.children.insert(id, sender);
            }
            id
        };
        let instruction = |inputs, outputs| Instruction::Spawn { child: id, role, inputs, outputs };
        let (inputs, outputs) = self.open(inputs, outputs, instruction);
        Child { id, exited, inputs, outputs }
    }

    /// Opens channels to and from the sandbox, and sends the instruction that names them.
    pub fn open(
        self: &Arc<Self>,
        inputs: usize,
        outputs: usize,
        instruction: impl FnOnce(Vec<u32>, Vec<u32>) -> Instruction,
    ) -> (Vec<DuplexStream>, Vec<ChannelReader>) {
        let mut state = self.state.lock();
        let inputs = Vec::from_iter((0..inputs).map(|_| state.new_id()));
        let outputs = Vec::from_iter((0..outputs).map(|_| state.new_id()));
        self.send_instruction(&instruction(inputs.clone(), outputs.clone()));
        let writers = inputs.into_iter().map(|channel| {
            let window = Arc::new(Semaphore::new(WINDOW_BYTES));
            let (theirs, ours) = tokio::io::duplex(CHUNK_BYTES);
            state.input_windows.insert(channel, window.clone());
            let pump = self.clone().pump(channel, ours, window);
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(pump));
            theirs
        });
        let writers = writers.collect();
        let readers = outputs.into_iter().map(|channel| {
            let inbox = Arc::new(Mutex::new(Inbox::default()));
            state.inboxes.insert(channel, inbox.clone());
            if self.has_ended() {
                inbox.lock().end();
            }
            ChannelReader::new(self.clone(), channel, inbox)
        });
        (writers, readers.collect())
    }

    /// Sends what is written to `source` over a channel, as fast as the channel's window allows.
    async fn pump(self: Arc<Self>, channel: u32, mut source: DuplexStream, window: Arc<Semaphore>) {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while source.read_buf(&mut chunk).await.is_ok_and(|size| size > 0)
            && let Ok(room) = window.acquire_many(chunk.len() as u32).await
        {
            room.forget();
            self.send(channel, &chunk, self.backlog.clone().acquire_owned().await.ok());
            chunk.clear();
        }
        self.state.lock().input_windows.remove(&channel);
        self.send(channel, &[], None);
    }

    fn send(&self, channel: u32, data: &[u8], permit: Option<OwnedSemaphorePermit>) {
        let frame = [&(data.len() as u32).to_be_bytes(), &channel.to_be_bytes(), data].concat();
        self.outgoing.send((frame, permit)).ok();
    }

    async fn send_heartbeats(&self) {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            self.send_instruction(&Instruction::Heartbeat);
        }
    }

    async fn read(&self, reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut frames = LengthDelimitedCodec::builder();
        let mut frames =
            frames.length_adjustment(4).max_frame_length(WINDOW_BYTES).new_read(reader);
        while let Some(frame) = frames.next().await {
            let frame = frame?;
            if let Some(exposure) = self.exposure() {
                return Err(io::Error::other(exposure));
            }
            let (channel, data) = frame.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
            match u32::from_be_bytes(*channel) {
                0 => self.handle_event(serde_json::from_slice(data)?)?,
                channel => self.deliver(channel, data)?,
            }
            // A flood that is already buffered must not keep the timers from running.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn deliver(&self, channel: u32, data: &[u8]) -> io::Result<()> {
        let inboxes = &mut self.state.lock().inboxes;
        if data.is_empty() {
            if let Some(inbox) = inboxes.remove(&channel) {
                inbox.lock().end();
            }
            return Ok(());
        }
        // Frames may still be in transit on a channel that nobody reads any more. They are dropped.
        inboxes.get(&channel).map_or(Ok(()), |inbox| inbox.lock().push(data))
    }

    fn handle_event(&self, event: Event) -> io::Result<()> {
        let mut state = self.state.lock();
        match event {
            Event::Taken(channel, bytes) => match state.input_windows.get(&channel) {
                Some(window)
                    if bytes > WINDOW_BYTES - window.available_permits().min(WINDOW_BYTES) =>
                {
                    return Err(io::Error::other("it acknowledged more than was sent"));
                }
                Some(window) => window.add_permits(bytes),
                None => {}
            },
            Event::Closed(channel) => {
                if let Some(window) = state.input_windows.remove(&channel) {
                    window.close();
                }
            }
            Event::Exited(child, code) => {
                if let Some(sender) = state.children.remove(&child) {
                    sender.send(code).ok();
                }
            }
            Event::Settled(settled) => {
                if let Some(sender) = state.settled.take() {
                    sender.send(settled).ok();
                }
            }
            Event::Worked => {
                if let Some(control) = &state.control {
                    control.note_work();
                }
            }
            Event::Waited(nanoseconds) => {
                if let Some(control) = &state.control {
                    control.refund(Duration::from_nanos(nanoseconds));
                }
            }
            Event::Appeared(change) => {
                if let Some(exposure) =
                    state.coverage.as_mut().and_then(|coverage| coverage.check_change(change))
                {
                    return Err(io::Error::other(self.exposure.get_or_init(|| exposure).clone()));
                }
            }
            Event::Limit(limit) => {
                state.limit = Some(limit);
                if let Some(control) = &state.control {
                    control.stop(Stop::Limit(limit));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(channel: u32, data: &[u8]) -> Vec<u8> {
        [&(data.len() as u32).to_be_bytes(), &channel.to_be_bytes(), data].concat()
    }

    #[tokio::test]
    async fn a_frame_that_breaks_the_protocol_ends_the_stream() {
        // The child is number 1, its input 2 and its output 3.
        for (bytes, cause) in [
            (vec![0xFF; 8], "too big"),
            (frame(0, b"{"), "EOF"),
            (frame(0, br#"{"Taken":[2,18446744073709551615]}"#), "more than was sent"),
            (frame(3, &vec![0; WINDOW_BYTES]).repeat(4), "window"),
        ] {
            let (stream, run) = Stream::start(io::Cursor::new(bytes), Box::pin(tokio::io::sink()));
            let child = stream.spawn(Role::Files, 1, 1);
            run.await;
            let ended = stream.ended().await;
            assert!(ended.contains(cause), "{ended}");
            assert!(child.exited.await.is_err());
        }
    }
}
