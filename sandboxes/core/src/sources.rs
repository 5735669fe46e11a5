use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Where a sandbox's time and randomness come from, so that a host can record and replay them.
pub trait Sources: Send + Sync {
    /// Time since the Unix epoch.
    fn wall_clock(&self) -> Duration;
    fn monotonic_clock(&self) -> Duration;
    fn fill_random(&self, bytes: &mut [u8]);
}

#[derive(Debug)]
pub struct SystemSources;

impl Sources for SystemSources {
    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn monotonic_clock(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::fill(bytes);
    }
}
