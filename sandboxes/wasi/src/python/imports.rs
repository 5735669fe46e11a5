//! The functions that the Python guest imports besides those of WASI.
//! `guest-sdk/python/interpreter/host.h` declares them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use toolcell_core::Files;
use toolcell_protocol::MAX_MESSAGE_BYTES;
use wasmtime::{AsContextMut, Caller, Linker, ensure, format_err};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::alarm::{self, Alarm};
use super::memory::{GuestMemory, split};
use super::preview1::{import, writable_path};
use super::{PythonState, bundles};
use crate::advice::MissingFeature;

const MODULE: &str = "toolcell";
/// A longer alarm rings after this time, which no run lasts.
const MAX_ALARM: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

type Guest<'a> = Caller<'a, PythonState>;

pub fn add_to_linker(linker: &mut Linker<PythonState>) -> wasmtime::Result<()> {
    linker.func_wrap(MODULE, "take_message", take_message)?;
    linker.func_wrap(MODULE, "finish", finish)?;
    linker.func_wrap(MODULE, "start_call", start_call)?;
    linker.func_wrap_async(MODULE, "wait_any", |guest, (timeout, id)| {
        Box::new(wait_any(guest, timeout, id))
    })?;
    linker.func_wrap(MODULE, "cancel", |mut guest: Guest<'_>, id| {
        guest.data_mut().cancel_request(id)
    })?;
    linker.func_wrap(MODULE, "set_creation_modes", set_creation_modes)?;
    linker.func_wrap(MODULE, "is_writable", is_writable)?;
    linker.func_wrap_async(MODULE, "load_bundle", |guest, (name, length)| {
        Box::new(load_bundle(guest, name, length))
    })?;
    linker.func_wrap(MODULE, "set_alarm", set_alarm)?;
    linker.func_wrap(MODULE, "unsupported", unsupported)?;
    import!(linker, MODULE, duplicate(descriptor, wanted, copy));
    import!(linker, MODULE, async change_mode(descriptor, path, length, mode));
    Ok(())
}

/// Copies the message whose length the guest has just been told into its buffer.
fn take_message(mut guest: Guest<'_>, buffer: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = split(&mut guest)?;
    Ok(memory.write(buffer, std::mem::take(&mut state.interface.message).as_bytes())?)
}

fn message<'a>(
    memory: &'a mut GuestMemory<'_>,
    address: u32,
    length: u32,
) -> wasmtime::Result<&'a [u8]> {
    ensure!(length as usize <= MAX_MESSAGE_BYTES, "a message is larger than the limit");
    Ok(memory.bytes(address, length)?)
}

/// Keeps the JSON of the program's `Completion`.
fn finish(mut guest: Guest<'_>, completion: u32, length: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = split(&mut guest)?;
    state.interface.completion = Some(message(&mut memory, completion, length)?.to_vec());
    Ok(())
}

/// Starts a request without waiting. `id` must differ from those of the requests in flight.
fn start_call(mut guest: Guest<'_>, id: u32, request: u32, length: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = split(&mut guest)?;
    state.start_request(id, message(&mut memory, request, length)?)
}

/// Waits for the next reply, stores its id and returns its length. It returns -1 once the timeout
/// has passed or the alarm has rung. A negative timeout never passes.
async fn wait_any(
    mut guest: Guest<'_>,
    nanoseconds: i64,
    id_address: u32,
) -> wasmtime::Result<i32> {
    let (mut memory, state) = split(&mut guest)?;
    let timeout = alarm::cut_short(state, nanoseconds.try_into().ok().map(Duration::from_nanos));
    let Some((id, reply)) = state.next_reply(timeout).await? else {
        alarm::ring_after_wait(state, &mut memory)?;
        return Ok(-1);
    };
    memory.write(id_address, &id.to_le_bytes())?;
    state.interface.message = reply;
    Ok(state.interface.message.len().try_into()?)
}

/// Sets the modes of the files and folders that are made from now on, since WASI passes none.
fn set_creation_modes(mut guest: Guest<'_>, file: u32, folder: u32) {
    guest.data_mut().interface.creation_modes = (file, folder);
}

/// Returns whether the workspace's rules let a file be changed, which WASI has no way to ask.
fn is_writable(mut guest: Guest<'_>, path: u32, length: u32) -> wasmtime::Result<u32> {
    let (mut memory, state) = split(&mut guest)?;
    Ok(state.files.workspace.check_write(memory.name(path, length)?).is_ok().into())
}

/// Adds the code of a bundle to the sandbox.
async fn load_bundle(mut guest: Guest<'_>, name: u32, length: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = split(&mut guest)?;
    let bundle = bundles::find(memory.name(name, length)?)
        .ok_or_else(|| format_err!("there is no such bundle"))?;
    {
        // Compiling happens once for each machine, so the script's time does not run meanwhile.
        let _pause = state.execution.as_ref().map(|(_, control)| control.pause());
        state.is_waiting.store(true, Relaxed);
        state.interface.python.bundle(bundle).await?;
        state.is_waiting.store(false, Relaxed);
    }
    bundles::instantiate(guest.as_context_mut(), bundle).await.map(drop)
}

/// Has `bits` set in two words of the guest's memory after a delay. A delay of zero cancels that.
fn set_alarm(mut guest: Guest<'_>, nanoseconds: u64, first: u32, second: u32, bits: u32) {
    let due = Instant::now() + Duration::from_nanos(nanoseconds).min(MAX_ALARM);
    guest.data_mut().interface.alarm =
        (nanoseconds > 0).then_some(Alarm { due, words: [first, second], bits });
}

/// Notes that the script reached for something that WASI lacks, so that the result can advise.
fn unsupported(mut guest: Guest<'_>, feature: u32, length: u32) -> wasmtime::Result<()> {
    let (mut memory, state) = split(&mut guest)?;
    state.missing_features.extend(MissingFeature::named(memory.name(feature, length)?));
    Ok(())
}

/// Works like `dup2`, or like `dup` if `wanted` is negative.
fn duplicate(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    descriptor: u32,
    wanted: i32,
    copy_address: u32,
) -> FsResult<()> {
    let descriptors = &mut state.interface.descriptors;
    let description = descriptors.get(descriptor)?;
    let copy = match u32::try_from(wanted) {
        Ok(wanted) => descriptors.put(wanted, description).map(|()| wanted)?,
        Err(_) => descriptors.add(description)?,
    };
    memory.write(copy_address, &copy.to_le_bytes())
}

/// Changes the mode of a path below a descriptor, or with an empty path that of the descriptor.
async fn change_mode(
    state: &mut PythonState,
    memory: &mut GuestMemory<'_>,
    descriptor: u32,
    path: u32,
    length: u32,
    mode: u32,
) -> FsResult<()> {
    if mode > 0o777 {
        return Err(ErrorCode::Invalid.into());
    }
    if length == 0 {
        let description = state.interface.descriptors.get(descriptor)?;
        return state.files.set_mode(description.handle()?, mode).await;
    }
    let path = writable_path(state, descriptor, memory.name(path, length)?)?;
    state.files.set_mode_at(path, mode).await
}
