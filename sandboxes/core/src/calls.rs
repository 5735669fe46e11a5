//! The requests that a guest has started and not yet collected.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::{BoxFuture, MaybeDone, maybe_done};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use toolcell_protocol::{CallError, CallErrorKind, HostResponse, MAX_REQUESTS_IN_FLIGHT};
use tracing::Instrument;

use crate::{Bridge, Control, Limit, Stop};

/// A failure in handling a guest's requests. Each of these ends the run.
#[derive(Debug, thiserror::Error)]
pub enum CallsError {
    #[error("too many requests in flight")]
    TooMany,
    #[error("a request id was used twice")]
    RepeatedId,
    #[error("serving a request panicked")]
    Panicked,
}

/// The requests of one execution. Dropping it cancels those that are still running.
pub struct Calls {
    bridge: Arc<dyn Bridge>,
    memory: Arc<MessageMemory>,
    /// The task of each request, by id. A request that was answered at once, or that runs inline,
    /// has no task.
    in_flight: HashMap<u32, Option<AbortHandle>>,
    answered: VecDeque<Reply>,
    running: JoinSet<Reply>,
    inline: Option<Inline>,
}

/// One request that goes on in the guest's own task. Most scripts make one call at a time, and a
/// task for each would cost two more switches between threads, which makes a call of a Python
/// function nearly twice as slow.
#[derive(Clone, Default)]
pub struct Inline(Arc<Mutex<Option<(u32, InlineReply)>>>);

type InlineReply = MaybeDone<BoxFuture<'static, Result<Reply, CallsError>>>;

impl Inline {
    /// Polls the inline request, and returns whether its reply has just arrived. Call it before and
    /// after each poll of the guest.
    pub fn drive(&self, context: &mut Context<'_>) -> bool {
        match &mut *self.0.lock() {
            Some((_, reply @ MaybeDone::Future(_))) => reply.poll_unpin(context).is_ready(),
            _ => false,
        }
    }

    fn take_reply(&self) -> Option<Result<Reply, CallsError>> {
        let (_, mut reply) =
            self.0.lock().take_if(|(_, reply)| matches!(reply, MaybeDone::Done(_)))?;
        Pin::new(&mut reply).take_output()
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        if let Some(inline) = &self.inline {
            *inline.0.lock() = None;
        }
    }
}

struct Reply {
    id: u32,
    json: String,
    _reservation: Reservation,
}

/// Counts the messages that the host holds for a guest, since they count as the guest's memory.
struct MessageMemory {
    bytes: AtomicU64,
    limit_bytes: u64,
    control: Control,
}

/// The bytes of one message, which stay counted until this is dropped.
struct Reservation {
    memory: Arc<MessageMemory>,
    bytes: u64,
}

impl MessageMemory {
    /// Counts a message, and stops the run if the total passes the memory limit.
    fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        let bytes = bytes as u64;
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > self.limit_bytes {
            self.control.stop(Stop::Limit(Limit::Memory));
        }
        Reservation { memory: self.clone(), bytes }
    }

    fn reply(self: &Arc<Self>, id: u32, response: &HostResponse) -> Reply {
        let json = serde_json::to_string(response).expect("a response has only string keys");
        Reply { id, _reservation: self.reserve(json.len()), json }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Calls {
    pub fn new(bridge: Arc<dyn Bridge>, control: Control, limit_bytes: u64) -> Self {
        Self {
            bridge,
            memory: Arc::new(MessageMemory { bytes: AtomicU64::new(0), limit_bytes, control }),
            in_flight: HashMap::new(),
            answered: VecDeque::new(),
            running: JoinSet::new(),
            inline: None,
        }
    }

    /// Lets one request at a time run without a task of its own. The caller must then call
    /// [`Inline::drive`], since nothing else polls that request.
    pub fn inline(&mut self) -> Inline {
        self.inline.get_or_insert_default().clone()
    }

    /// Starts to serve a request, which is given as JSON. JSON that is not a valid request gets an
    /// error as its reply.
    pub fn start(&mut self, id: u32, request: &[u8]) -> Result<(), CallsError> {
        if self.in_flight.len() >= MAX_REQUESTS_IN_FLIGHT {
            return Err(CallsError::TooMany);
        }
        if self.in_flight.contains_key(&id) {
            return Err(CallsError::RepeatedId);
        }
        self.memory.control.note_work();
        let request_bytes = request.len();
        let mut response = match serde_json::from_slice(request) {
            Ok(request) => self.bridge.clone().serve(request),
            Err(error) => {
                let error = CallError::new(CallErrorKind::InvalidArguments, format!("{error}"));
                std::future::ready(HostResponse::Call(Err(error))).boxed()
            }
        };
        // Polling here fixes the order of calls, and a quick one never needs a task.
        let task = match response.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(response) => {
                self.answered.push_back(self.memory.reply(id, &response));
                None
            }
            Poll::Pending => {
                let memory = self.memory.clone();
                let reservation = self.memory.reserve(request_bytes);
                let reply = response.map(move |response| {
                    drop(reservation);
                    memory.reply(id, &response)
                });
                let slot = self.inline.as_ref().map(|inline| inline.0.lock());
                match slot.filter(|slot| slot.is_none()) {
                    Some(mut slot) => {
                        let reply = AssertUnwindSafe(reply)
                            .catch_unwind()
                            .map_err(|_| CallsError::Panicked);
                        *slot = Some((id, maybe_done(reply.boxed())));
                        None
                    }
                    None => Some(self.running.spawn(reply.in_current_span())),
                }
            }
        };
        self.in_flight.insert(id, task);
        Ok(())
    }

    /// Returns the id and JSON of the next reply, or `None` if `timeout` passes first.
    pub async fn next(
        &mut self,
        timeout: Option<Duration>,
    ) -> Result<Option<(u32, String)>, CallsError> {
        let reply = match (self.answered.pop_front(), timeout) {
            (Some(reply), _) => Some(reply),
            (None, None) => Some(self.next_finished().await?),
            // A zero timeout uses no timer, since even an expired one waits for a tick of the
            // runtime's clock.
            (None, Some(Duration::ZERO)) => self.next_finished().now_or_never().transpose()?,
            (None, Some(timeout)) => {
                tokio::time::timeout(timeout, self.next_finished()).await.ok().transpose()?
            }
        };
        Ok(reply.map(|reply| {
            self.in_flight.remove(&reply.id);
            (reply.id, reply.json)
        }))
    }

    /// Waits for the reply to the request `id`, and keeps other replies that come first for later.
    pub async fn reply_to(&mut self, id: u32) -> Result<String, CallsError> {
        loop {
            let found = self.answered.iter().position(|reply| reply.id == id);
            if let Some(reply) = found.and_then(|index| self.answered.remove(index)) {
                self.in_flight.remove(&id);
                return Ok(reply.json);
            }
            let other = self.next_finished().await?;
            self.answered.push_back(other);
        }
    }

    async fn next_finished(&mut self) -> Result<Reply, CallsError> {
        std::future::poll_fn(|context| {
            while let Poll::Ready(Some(finished)) = self.running.poll_join_next(context) {
                match finished {
                    Ok(reply) if self.in_flight.contains_key(&reply.id) => {
                        return Poll::Ready(Ok(reply));
                    }
                    Err(error) if error.is_panic() => {
                        return Poll::Ready(Err(CallsError::Panicked));
                    }
                    _cancelled => {}
                }
            }
            self.inline.as_ref().and_then(Inline::take_reply).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub fn cancel(&mut self, id: u32) {
        if let Some(Some(task)) = self.in_flight.remove(&id) {
            task.abort();
        }
        if let Some(inline) = &self.inline {
            inline.0.lock().take_if(|(inline_id, _)| *inline_id == id);
        }
        // A guest that only starts and cancels must not pile up finished tasks.
        while let Some(finished) = self.running.try_join_next() {
            self.answered.extend(finished);
        }
        self.answered.retain(|reply| self.in_flight.contains_key(&reply.id));
    }
}
