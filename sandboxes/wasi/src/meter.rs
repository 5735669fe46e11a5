//! Measures and bounds the CPU time and memory of one guest.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use wasmtime::ResourceLimiter;

/// The most elements that one of a guest's tables may have.
pub const MAX_TABLE_ELEMENTS: usize = 50_000;

/// Measures a guest's CPU time. A guest moves between threads, so its time is the sum over all the
/// polls of its future.
#[derive(Default)]
pub struct CpuMeter(Mutex<PollTimes>);

#[derive(Default)]
struct PollTimes {
    finished: Duration,
    current_began: Option<Duration>,
}

impl CpuMeter {
    pub fn measure<T>(&self, poll: impl FnOnce() -> T) -> T {
        let began = thread_cpu_time();
        self.0.lock().current_began = Some(began);
        let result = poll();
        let mut times = self.0.lock();
        times.current_began = None;
        times.finished += thread_cpu_time().saturating_sub(began);
        result
    }

    pub fn used(&self) -> Duration {
        let times = self.0.lock();
        let current = times.current_began.map(|began| thread_cpu_time().saturating_sub(began));
        times.finished + current.unwrap_or_default()
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("every Unix has this clock").into()
}

/// The guest is ended after this many refused allocations. With no memory left at all, CPython can
/// retry for ever without raising `MemoryError`.
const MAX_REFUSALS: u32 = 100_000;

pub struct MemoryMeter {
    limit_bytes: u64,
    pub peak_bytes: u64,
    pub refusals: u32,
}

impl MemoryMeter {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, peak_bytes: 0, refusals: 0 }
    }
}

impl ResourceLimiter for MemoryMeter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // Linear memory never shrinks, so the peak is also the total.
        let total = self.peak_bytes.saturating_add(desired.saturating_sub(current) as u64);
        let fits = total <= self.limit_bytes && maximum.is_none_or(|maximum| desired <= maximum);
        if fits {
            self.peak_bytes = total;
        } else {
            self.refusals += 1;
            wasmtime::ensure!(self.refusals < MAX_REFUSALS, "out of memory");
        }
        Ok(fits)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // Tables count as memory too, since a compiled program may have thousands of them.
        Ok(desired <= MAX_TABLE_ELEMENTS
            && self.memory_growing(
                current * size_of::<usize>(),
                desired * size_of::<usize>(),
                None,
            )?)
    }
}
