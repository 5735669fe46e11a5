//! The timer behind `signal.alarm`. It rings by setting bits that the interpreter looks at.

use std::time::{Duration, Instant};

use toolcell_core::ReplayEvent;
use wasmtime_wasi::p2::FsResult;

use super::PythonState;
use super::memory::GuestMemory;

pub struct Alarm {
    pub due: Instant,
    /// The addresses of the words in which `bits` are set when the alarm rings.
    pub words: [u32; 2],
    pub bits: u32,
}

impl Alarm {
    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }
}

pub fn ring(state: &mut PythonState, memory: &mut GuestMemory<'_>) -> FsResult<()> {
    let Some(Alarm { words, bits, .. }) = state.interface.alarm.take() else { return Ok(()) };
    for address in words {
        let word = u32::from_le_bytes(memory.read(address)?);
        memory.write(address, &(word | bits).to_le_bytes())?;
    }
    Ok(())
}

/// Shortens the timeout of a wait, so that the wait ends when the alarm is due.
pub fn cut_short(state: &PythonState, timeout: Option<Duration>) -> Option<Duration> {
    let alarm = state.interface.alarm.as_ref();
    let time_left = alarm.map(|alarm| alarm.due.saturating_duration_since(Instant::now()));
    time_left.into_iter().chain(timeout).min()
}

/// Rings the alarm if a wait has reached it, and returns whether it did. That goes through the
/// replay log, since a replay does not wait for tools.
pub fn ring_after_wait(state: &mut PythonState, memory: &mut GuestMemory<'_>) -> FsResult<bool> {
    let Some(alarm) = &state.interface.alarm else { return Ok(false) };
    let rings = state.files.replay_log.number(ReplayEvent::Alarm, alarm.is_due().into()) == 1;
    if rings {
        ring(state, memory)?;
    }
    Ok(rings)
}
