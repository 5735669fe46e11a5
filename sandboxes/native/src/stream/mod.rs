//! Many pipes over the one stream to the supervisor.
//!
//! A frame is a length, a channel and its bytes. An empty frame ends a channel, and channel 0
//! carries orders and events as JSON. Nothing that arrives is trusted: each channel has a window,
//! and a frame that breaks the protocol ends the stream.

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
pub use self::protocol::{Order, Role, Settled};
use crate::messages::Writer;
use crate::workspace::watch::{Cover, FolderWatch};

/// How far one side may run ahead on a channel. The supervisor has the same.
const WINDOW_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// Chunks that wait to be written, whatever the other side claims to have taken.
const MAX_BACKLOG: usize = 16;
/// The supervisor ends the sandbox after half a minute without one.
const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Stream {
    outgoing: mpsc::UnboundedSender<(Vec<u8>, Option<OwnedSemaphorePermit>)>,
    backlog: Arc<Semaphore>,
    state: Mutex<State>,
    ended: CancellationToken,
    cause: OnceLock<String>,
    /// For a workspace of this machine that is mounted.
    watch: OnceLock<Arc<FolderWatch>>,
    exposure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    last_id: u32,
    /// The window of each channel to the sandbox.
    inlets: HashMap<u32, Arc<Semaphore>>,
    outlets: HashMap<u32, Arc<Mutex<Inbox>>>,
    children: HashMap<u32, oneshot::Sender<i32>>,
    settled: Option<oneshot::Sender<Settled>>,
    control: Option<Control>,
    limit: Option<Limit>,
    /// For a workspace that is used in place, which the supervisor watches.
    cover: Option<Cover>,
}

impl State {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}

pub struct Child {
    pub id: u32,
    /// The exit code, or minus the signal.
    pub exited: oneshot::Receiver<i32>,
    pub inputs: Vec<DuplexStream>,
    pub outputs: Vec<ChannelReader>,
}

/// As a shell reports it. A negative code is a signal.
pub fn exit_code(code: i32) -> u8 {
    if code < 0 { 128u8.wrapping_sub(code as u8) } else { code as u8 }
}

impl Stream {
    /// The future completes once the stream has ended and `writer` is closed.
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
        let own = stream.clone();
        let run = async move {
            let write = async {
                let mut writer = BufWriter::new(&mut writer);
                while let Some((frame, _place)) = frames.recv().await {
                    writer.write_all(&frame).await?;
                    if frames.is_empty() {
                        writer.flush().await?;
                    }
                }
                Ok(())
            };
            let outcome = tokio::select! {
                read = own.read(reader) => read,
                written = write => written,
                () = own.beat() => Ok(()),
                () = own.ended.cancelled() => Ok(()),
            };
            own.end(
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
        state.inlets.drain().for_each(|(_, window)| window.close());
        state.outlets.drain().for_each(|(_, inbox)| inbox.lock().end());
        state.children.clear();
        state.settled = None;
    }

    /// From now on, the stream ends as soon as a credential comes into the sandbox's view.
    pub fn obey_watch(self: &Arc<Self>, watch: Arc<FolderWatch>) {
        self.watch.get_or_init(|| watch.clone());
        let stream = self.clone();
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            if let Err(error) = watch.follow().await {
                stream.end(format!("the workspace could not be watched: {error}"));
            }
            stream.exposure();
        }));
    }

    pub fn obey_reports(&self, cover: Cover) {
        self.state.lock().cover = Some(cover);
    }

    /// Ends the stream if there is one. Call it after bytes from the sandbox have arrived, and
    /// before they are used.
    pub fn exposure(&self) -> Option<String> {
        if let Some(exposure) = self.watch.get().and_then(|watch| watch.exposure()) {
            self.end(self.exposure.get_or_init(|| exposure).clone());
        }
        self.exposure.get().cloned()
    }

    /// Call once no process of the script is left.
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

    pub fn order(&self, order: &Order) {
        self.send(0, &serde_json::to_vec(order).expect("an order is plain data"), None);
    }

    /// Starts an execution's allowance. A limit that the supervisor reports stops `control`.
    pub fn begin(&self, control: &Control) {
        let mut state = self.state.lock();
        state.limit.iter().for_each(|limit| control.stop(Stop::Limit(*limit)));
        state.control = Some(control.clone());
        self.order(&Order::Begin);
    }

    /// Has the limits checked once more, and with `kill` every process ended.
    pub async fn settle(&self, kill: bool) -> Option<Settled> {
        let (sender, settled) = oneshot::channel();
        self.state.lock().settled = Some(sender);
        self.order(&Order::Settle { kill });
        self.ended.run_until_cancelled(settled).await?.ok()
    }

    pub fn spawn(self: &Arc<Self>, role: Role, inputs: usize, outputs: usize) -> Child {
        let (sender, exited) = oneshot::channel();
        let id = {
            let mut state = self.state.lock();
            let id = state.new_id();
            state.children.extend((!self.has_ended()).then_some((id, sender)));
            id
        };
        let order = |inputs, outputs| Order::Spawn { child: id, role, inputs, outputs };
        let (inputs, outputs) = self.open(inputs, outputs, order);
        Child { id, exited, inputs, outputs }
    }

    /// Makes channels to and from the sandbox, and sends the order that names them.
    pub fn open(
        self: &Arc<Self>,
        inputs: usize,
        outputs: usize,
        order: impl FnOnce(Vec<u32>, Vec<u32>) -> Order,
    ) -> (Vec<DuplexStream>, Vec<ChannelReader>) {
        let mut state = self.state.lock();
        let [inputs, outputs] =
            [inputs, outputs].map(|count| Vec::from_iter((0..count).map(|_| state.new_id())));
        self.order(&order(inputs.clone(), outputs.clone()));
        let inlets = inputs.into_iter().map(|channel| {
            let (window, (theirs, ours)) =
                (Arc::new(Semaphore::new(WINDOW_BYTES)), tokio::io::duplex(CHUNK_BYTES));
            state.inlets.insert(channel, window.clone());
            let pump = self.clone().pump(channel, ours, window);
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(pump));
            theirs
        });
        let inlets = inlets.collect();
        let outlets = outputs.into_iter().map(|channel| {
            let inbox = Arc::new(Mutex::new(Inbox::default()));
            state.outlets.insert(channel, inbox.clone());
            if self.has_ended() {
                inbox.lock().end();
            }
            ChannelReader::new(self.clone(), channel, inbox)
        });
        (inlets, outlets.collect())
    }

    async fn pump(self: Arc<Self>, channel: u32, mut source: DuplexStream, window: Arc<Semaphore>) {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while source.read_buf(&mut chunk).await.is_ok_and(|size| size > 0)
            && let Ok(room) = window.acquire_many(chunk.len() as u32).await
        {
            room.forget();
            self.send(channel, &chunk, self.backlog.clone().acquire_owned().await.ok());
            chunk.clear();
        }
        self.state.lock().inlets.remove(&channel);
        self.send(channel, &[], None);
    }

    fn send(&self, channel: u32, data: &[u8], place: Option<OwnedSemaphorePermit>) {
        let frame = [&(data.len() as u32).to_be_bytes(), &channel.to_be_bytes(), data].concat();
        self.outgoing.send((frame, place)).ok();
    }

    async fn beat(&self) {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            self.order(&Order::Heartbeat);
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
                0 => self.note(serde_json::from_slice(data)?)?,
                channel => self.deliver(channel, data)?,
            }
            // A flood that is already buffered must not keep the timers from running.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn deliver(&self, channel: u32, data: &[u8]) -> io::Result<()> {
        let outlets = &mut self.state.lock().outlets;
        if data.is_empty() {
            outlets.remove(&channel).iter().for_each(|inbox| inbox.lock().end());
            return Ok(());
        }
        // A channel that nobody reads any more may still have had frames under way.
        outlets.get(&channel).map_or(Ok(()), |inbox| inbox.lock().push(data))
    }

    fn note(&self, event: Event) -> io::Result<()> {
        let mut state = self.state.lock();
        match event {
            Event::Taken(channel, bytes) => match state.inlets.get(&channel) {
                Some(window)
                    if bytes > WINDOW_BYTES - window.available_permits().min(WINDOW_BYTES) =>
                {
                    return Err(io::Error::other("it acknowledged more than was sent"));
                }
                Some(window) => window.add_permits(bytes),
                None => {}
            },
            Event::Closed(channel) => {
                state.inlets.remove(&channel).iter().for_each(|it| it.close())
            }
            Event::Exited(child, code) => _ = state.children.remove(&child).map(|it| it.send(code)),
            Event::Settled(settled) => drop(state.settled.take().map(|it| it.send(settled))),
            Event::Worked => state.control.iter().for_each(Control::note_work),
            Event::Appeared(appearance) => {
                if let Some(exposure) =
                    state.cover.as_mut().and_then(|cover| cover.judge(appearance))
                {
                    return Err(io::Error::other(self.exposure.get_or_init(|| exposure).clone()));
                }
            }
            Event::Limit(limit) => {
                state.limit = Some(limit);
                state.control.iter().for_each(|control| control.stop(Stop::Limit(limit)));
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
