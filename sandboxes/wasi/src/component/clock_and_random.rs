//! A component's clocks and randomness. They come from the replay log, so that a run can be played
//! again.

use std::sync::Arc;
use std::time::Duration;

use toolcell_core::ReplayLog;
use wasmtime::ensure;
use wasmtime_wasi::p2::bindings::random;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock};

use super::ComponentState;

const MAX_RANDOM_BYTES: u64 = 64 << 20;

pub struct Clock(pub Arc<ReplayLog>);

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        self.0.wall_clock()
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.monotonic_nanoseconds()
    }
}

impl random::random::Host for ComponentState {
    fn get_random_bytes(&mut self, length: u64) -> wasmtime::Result<Vec<u8>> {
        ensure!(length <= MAX_RANDOM_BYTES, "more than 64 MiB of random bytes were asked for");
        let mut bytes = vec![0; length as usize];
        self.files.replay_log.fill_random(&mut bytes);
        Ok(bytes)
    }

    fn get_random_u64(&mut self) -> wasmtime::Result<u64> {
        let mut bytes = [0; 8];
        self.files.replay_log.fill_random(&mut bytes);
        Ok(u64::from_le_bytes(bytes))
    }
}

impl random::insecure::Host for ComponentState {
    fn get_insecure_random_bytes(&mut self, length: u64) -> wasmtime::Result<Vec<u8>> {
        random::random::Host::get_random_bytes(self, length)
    }

    fn get_insecure_random_u64(&mut self) -> wasmtime::Result<u64> {
        random::random::Host::get_random_u64(self)
    }
}

impl random::insecure_seed::Host for ComponentState {
    fn insecure_seed(&mut self) -> wasmtime::Result<(u64, u64)> {
        use random::random::Host;
        Ok((self.get_random_u64()?, self.get_random_u64()?))
    }
}
