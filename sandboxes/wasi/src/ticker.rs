//! Makes running guests yield at short intervals, so that limits are checked and others get a turn.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);
/// The thread parks after this many ticks without a running guest. A busy host should not pay for a
/// wake-up on each run, nor an idle one for ticks.
const IDLE_TICKS_BEFORE_PARKING: u32 = 100;

pub struct Ticker {
    shared: Arc<Shared>,
    // This field is dropped after `shared`, so that the woken thread finds that gone and ends.
    thread: WakeOnDrop,
}

#[derive(Default)]
struct Shared {
    running: AtomicUsize,
    parked: AtomicBool,
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let weak = Arc::downgrade(&shared);
        let builder = thread::Builder::new().name("toolcell-ticker".into());
        let thread = builder.spawn(move || tick(&engine, &weak))?.thread().clone();
        Ok(Self { shared, thread: WakeOnDrop(thread) })
    }

    /// Keeps the ticks coming for as long as the returned guard lives.
    pub fn guest_is_running(&self) -> impl Drop {
        struct Guard<'a>(&'a Shared);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.running.fetch_sub(1, SeqCst);
            }
        }
        self.shared.running.fetch_add(1, SeqCst);
        if self.shared.parked.swap(false, SeqCst) {
            self.thread.0.unpark();
        }
        Guard(&self.shared)
    }
}

fn tick(engine: &Engine, shared: &Weak<Shared>) {
    let mut idle_ticks = 0;
    loop {
        thread::sleep(TICK);
        engine.increment_epoch();
        let Some(shared) = shared.upgrade() else { return };
        idle_ticks = if shared.running.load(SeqCst) == 0 { idle_ticks + 1 } else { 0 };
        if idle_ticks >= IDLE_TICKS_BEFORE_PARKING {
            idle_ticks = 0;
            // The flag is set before the count is read again, so that a guest that starts in
            // between unparks this thread.
            shared.parked.store(true, SeqCst);
            if shared.running.load(SeqCst) == 0 {
                drop(shared);
                thread::park();
            }
        }
    }
}
