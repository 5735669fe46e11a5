//! Collects a script's stdout and stderr for its result, and streams them if that was asked for.

mod bounded;
mod capture;
mod live;
mod raw;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use toolcell_core::{Output, OutputStream};

pub use self::bounded::{Bounded, BoundedText, with_commas};
pub use self::capture::{Capture, Captured};
pub use self::live::{LiveOutput, Writers};
pub use self::raw::{MAX_RAW_BYTES, RawOutput};
use crate::util::Secrets;

pub const MAX_STDERR_BYTES: usize = 10_000;
/// This much of a run's stdout is kept for a later script to read, separately from the part that
/// fits in the run's result.
const MAX_WHOLE_BYTES: usize = 4 << 20;

pub struct Collector {
    /// The captures of stdout and stderr, in that order. This is `None` once the run is over.
    captures: Mutex<Option<[Capture; 2]>>,
    live: Option<Arc<LiveOutput>>,
    pub raw: Option<Arc<RawOutput>>,
}

impl Collector {
    pub fn new(
        max_stdout_bytes: usize,
        keeps_whole_stdout: bool,
        secrets: &Arc<Secrets>,
        live: Option<Arc<LiveOutput>>,
    ) -> Self {
        let mut stdout = Capture::new(max_stdout_bytes, secrets.clone());
        if keeps_whole_stdout {
            stdout.whole = Some(Bounded::new(MAX_WHOLE_BYTES));
        }
        let stderr = Capture::new(MAX_STDERR_BYTES, secrets.clone());
        Self { captures: Mutex::new(Some([stdout, stderr])), live, raw: None }
    }

    /// Stops collecting, and returns stdout and stderr in that order.
    pub fn finish(&self) -> [Captured; 2] {
        if let Some(live) = &self.live {
            live.close();
        }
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
            if let Some(raw) = &self.raw {
                raw.push(stream, bytes);
            }
            if let Some(live) = &self.live {
                live.write(stream, bytes);
            }
        }
    }
}
