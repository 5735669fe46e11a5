//! What becomes of a script's stdout and stderr.

mod bounded;
mod capture;
mod live;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use toolcell_core::{Output, OutputStream};

pub use self::bounded::{Bounded, Kept, with_commas};
pub use self::capture::{Capture, Captured};
pub use self::live::{LiveOutput, Writers};
use crate::util::Secrets;

pub const MAX_STDERR_BYTES: usize = 10_000;
/// The most of a run's stdout that is kept for a later script, beside what its result has room for.
const MAX_WHOLE_BYTES: usize = 4 << 20;

pub struct Collector {
    /// For stdout and stderr, until the run is over.
    captures: Mutex<Option<[Capture; 2]>>,
    live: Option<Arc<LiveOutput>>,
}

impl Collector {
    pub fn new(
        max_stdout_bytes: usize,
        keeps_overflow: bool,
        secrets: &Arc<Secrets>,
        live: Option<Arc<LiveOutput>>,
    ) -> Self {
        let mut captures =
            [max_stdout_bytes, MAX_STDERR_BYTES].map(|max| Capture::new(max, secrets.clone()));
        captures[0].whole = keeps_overflow.then(|| Bounded::new(MAX_WHOLE_BYTES));
        Self { captures: Mutex::new(Some(captures)), live }
    }

    pub fn finish(&self) -> [Captured; 2] {
        self.live.iter().for_each(|live| live.close());
        self.captures
            .lock()
            .take()
            .map(|captures| captures.map(Capture::finish))
            .unwrap_or_default()
    }
}

#[async_trait]
impl Output for Collector {
    fn has_room(&self) -> bool {
        self.live.as_ref().is_none_or(|live| live.has_room())
    }

    async fn ready(&self) {
        if let Some(live) = &self.live {
            live.ready().await;
        }
    }

    fn write(&self, stream: OutputStream, bytes: &[u8]) {
        if let Some(captures) = &mut *self.captures.lock() {
            captures[stream as usize].push(bytes);
            self.live.iter().for_each(|live| live.write(stream, bytes));
        }
    }
}
