//! The environment, clocks, waiting and randomness.

use std::time::Duration;

use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use crate::python::memory::GuestMemory;
use crate::python::{PythonState, alarm};

const WALL_CLOCK: u32 = 0;
const MONOTONIC_CLOCK: u32 = 1;
/// This many bytes take a few milliseconds, in which the guest cannot be interrupted.
const MAX_RANDOM_BYTES: u32 = 4 << 20;

const SUBSCRIPTION_BYTES: u32 = 48;
const EVENT_BYTES: usize = 32;
const MAX_SUBSCRIPTIONS: u32 = 4096;
const CLOCK_EVENT: u8 = 0;
const IS_ABSOLUTE: u8 = 1;

pub fn environ_sizes_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    count_out: u32,
    bytes_out: u32,
) -> FsResult<()> {
    let variables = &state.interface.environment;
    memory.write(count_out, &(variables.len() as u32).to_le_bytes())?;
    memory
        .write(bytes_out, &(variables.iter().map(String::len).sum::<usize>() as u32).to_le_bytes())
}

pub fn environ_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    addresses_out: u32,
    text_out: u32,
) -> FsResult<()> {
    let mut addresses = Vec::new();
    let mut next = text_out;
    for variable in &state.interface.environment {
        memory.write(next, variable.as_bytes())?;
        addresses.extend(next.to_le_bytes());
        next = next.wrapping_add(variable.len() as u32);
    }
    memory.write(addresses_out, &addresses)
}

pub fn random_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    buffer: u32,
    length: u32,
) -> FsResult<()> {
    if length > MAX_RANDOM_BYTES {
        return Err(ErrorCode::Invalid.into());
    }
    state.files.replay_log.fill_random(memory.bytes(buffer, length)?);
    Ok(())
}

pub fn clock_res_get(
    _: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    _clock: u32,
    nanoseconds_out: u32,
) -> FsResult<()> {
    memory.write(nanoseconds_out, &1u64.to_le_bytes())
}

pub fn clock_time_get(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    clock: u32,
    _precision: u64,
    nanoseconds_out: u32,
) -> FsResult<()> {
    memory.write(nanoseconds_out, &read_clock(state, clock).to_le_bytes())
}

fn read_clock(state: &mut PythonState, clock: u32) -> u64 {
    match clock {
        WALL_CLOCK => state.files.replay_log.wall_clock().as_nanos() as u64,
        MONOTONIC_CLOCK => state.files.replay_log.monotonic_nanoseconds(),
        _ => state.read_cpu_clock(),
    }
}

/// Sleeps until the earliest of the clocks, unless a descriptor is asked about. Every descriptor
/// counts as ready.
pub async fn poll_oneoff(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    subscriptions: u32,
    events_out: u32,
    count: u32,
    count_out: u32,
) -> FsResult<()> {
    if !(1..=MAX_SUBSCRIPTIONS).contains(&count) {
        return Err(ErrorCode::Invalid.into());
    }
    let subscriptions = memory.bytes(subscriptions, count * SUBSCRIPTION_BYTES)?;
    let mut events = Vec::new();
    for subscription in subscriptions.as_chunks::<{ SUBSCRIPTION_BYTES as usize }>().0 {
        let number = |at: usize| {
            u64::from_le_bytes(*subscription[at..].first_chunk().expect("it is inside"))
        };
        let (kind, clock, time) = (subscription[8], number(16) as u32, number(24));
        let nanoseconds = match (kind, subscription[40]) {
            (CLOCK_EVENT, IS_ABSOLUTE) => time.saturating_sub(read_clock(state, clock)),
            (CLOCK_EVENT, _) => time,
            _ => 0,
        };
        // An event repeats the guest's own eight bytes, and has no error and the same kind.
        let mut event = [0; EVENT_BYTES];
        event[..8].copy_from_slice(&subscription[..8]);
        event[10] = kind;
        events.push((Duration::from_nanos(nanoseconds), event));
    }
    let earliest = events.iter().map(|(delay, _)| *delay).min();
    match alarm::cut_short(state, earliest) {
        Some(delay) if !delay.is_zero() => tokio::time::sleep(delay).await,
        _ => {}
    }
    if alarm::ring_after_wait(state, memory)? {
        return Err(ErrorCode::Interrupted.into());
    }
    events.retain(|(delay, _)| Some(*delay) == earliest);
    memory.write(events_out, &Vec::from_iter(events.iter().flat_map(|(_, event)| *event)))?;
    memory.write(count_out, &(events.len() as u32).to_le_bytes())
}
