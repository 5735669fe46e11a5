//! The part of WASI preview 1 that the Python guest's C library uses.
//!
//! wasmtime has an implementation too, but only on top of its own files. Each function here has the
//! name and the parameters that the specification gives it, and a parameter that ends in `_out` is
//! the address at which a result is stored.

mod files;
mod paths;
mod process;

use wasmtime::{Caller, Linker};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use self::files::*;
pub(super) use self::paths::writable_path;
use self::paths::*;
use self::process::*;
use super::PythonState;

const MODULE: &str = "wasi_snapshot_preview1";

/// Defines an import that calls the function of the same name with the guest's state and memory,
/// and returns an error number.
macro_rules! import {
    ($linker:ident, $module:expr, $name:ident($($argument:ident),*)) => {
        $linker.func_wrap(
            $module,
            stringify!($name),
            |mut guest: wasmtime::Caller<'_, PythonState>, $($argument),*| {
                let (mut memory, state) = $crate::python::memory::split(&mut guest)?;
                $crate::python::preview1::error_number($name(state, &mut memory, $($argument),*))
            },
        )?
    };
    ($linker:ident, $module:expr, async $name:ident($($argument:ident),*)) => {
        $linker.func_wrap_async($module, stringify!($name), |mut guest, ($($argument,)*)| {
            Box::new(async move {
                let (mut memory, state) = $crate::python::memory::split(&mut guest)?;
                let outcome = $name(state, &mut memory, $($argument),*).await;
                $crate::python::preview1::error_number(outcome)
            })
        })?
    };
}
pub(super) use import;

pub(super) fn add_to_linker(linker: &mut Linker<PythonState>) -> wasmtime::Result<()> {
    import!(linker, MODULE, clock_res_get(clock, out));
    import!(linker, MODULE, clock_time_get(clock, precision, out));
    import!(linker, MODULE, environ_get(addresses_out, text_out));
    import!(linker, MODULE, environ_sizes_get(count_out, bytes_out));
    import!(linker, MODULE, async poll_oneoff(subscriptions, events_out, count, count_out));
    import!(linker, MODULE, random_get(buffer, length));

    import!(linker, MODULE, fd_close(fd));
    import!(linker, MODULE, async fd_datasync(fd));
    import!(linker, MODULE, fd_fdstat_get(fd, out));
    import!(linker, MODULE, fd_fdstat_set_flags(fd, flags));
    import!(linker, MODULE, fd_filestat_get(fd, out));
    import!(linker, MODULE, async fd_filestat_set_size(fd, size));
    import!(linker, MODULE, async fd_filestat_set_times(fd, accessed, modified, flags));
    import!(linker, MODULE, async fd_pread(fd, buffers, count, offset, out));
    import!(linker, MODULE, fd_prestat_dir_name(fd, out, length));
    import!(linker, MODULE, fd_prestat_get(fd, out));
    import!(linker, MODULE, async fd_pwrite(fd, buffers, count, offset, out));
    import!(linker, MODULE, async fd_read(fd, buffers, count, out));
    import!(linker, MODULE, fd_seek(fd, offset, whence, out));
    import!(linker, MODULE, async fd_sync(fd));
    import!(linker, MODULE, fd_tell(fd, out));
    import!(linker, MODULE, async fd_write(fd, buffers, count, out));

    import!(linker, MODULE, fd_readdir(fd, buffer, length, cookie, out));
    import!(linker, MODULE, async path_create_directory(fd, path, length));
    import!(linker, MODULE, path_filestat_get(fd, lookup, path, length, out));
    import!(linker, MODULE, async path_filestat_set_times(fd, lookup, path, length, accessed, modified, flags));
    import!(linker, MODULE, async path_link(fd, lookup, path, length, new_fd, new_path, new_length));
    import!(linker, MODULE, async path_open(fd, lookup, path, length, how, rights, inherited, flags, out));
    import!(linker, MODULE, path_readlink(fd, path, length, buffer, capacity, out));
    import!(linker, MODULE, async path_remove_directory(fd, path, length));
    import!(linker, MODULE, async path_rename(fd, path, length, new_fd, new_path, new_length));
    import!(linker, MODULE, async path_symlink(target, target_length, fd, path, length));
    import!(linker, MODULE, async path_unlink_file(fd, path, length));

    let exit =
        |_: Caller<'_, PythonState>, code: i32| Err::<(), wasmtime::Error>(I32Exit(code).into());
    linker.func_wrap(MODULE, "proc_exit", exit)?;
    // The host needs no advice, and interrupts the guest by itself.
    linker.func_wrap(MODULE, "fd_advise", |_: u32, _: u64, _: u64, _: u32| 0)?;
    linker.func_wrap(MODULE, "sched_yield", || 0)?;
    Ok(())
}

/// Converts an outcome for the guest. An error that it may not handle stays one, and ends the run.
pub(super) fn error_number(outcome: FsResult<()>) -> wasmtime::Result<u32> {
    let Err(error) = outcome else { return Ok(0) };
    Ok(match error.downcast()? {
        ErrorCode::Access => 2,
        ErrorCode::WouldBlock => 6,
        ErrorCode::Already => 7,
        ErrorCode::BadDescriptor => 8,
        ErrorCode::Busy => 10,
        ErrorCode::Deadlock => 16,
        ErrorCode::Exist => 20,
        ErrorCode::FileTooLarge => 22,
        ErrorCode::IllegalByteSequence => 25,
        ErrorCode::InProgress => 26,
        ErrorCode::Interrupted => 27,
        ErrorCode::Invalid => 28,
        ErrorCode::Io => 29,
        ErrorCode::IsDirectory => 31,
        ErrorCode::Loop => 32,
        // This is EMFILE, since the only quota that a script can meet is that of open files.
        ErrorCode::Quota => 33,
        ErrorCode::TooManyLinks => 34,
        ErrorCode::MessageSize => 35,
        ErrorCode::NameTooLong => 37,
        ErrorCode::NoDevice => 43,
        ErrorCode::NoEntry => 44,
        ErrorCode::NoLock => 46,
        ErrorCode::InsufficientMemory => 48,
        ErrorCode::InsufficientSpace => 51,
        ErrorCode::NotDirectory => 54,
        ErrorCode::NotEmpty => 55,
        ErrorCode::NotRecoverable => 56,
        ErrorCode::Unsupported => 58,
        ErrorCode::NoTty => 59,
        ErrorCode::NoSuchDevice => 60,
        ErrorCode::Overflow => 61,
        ErrorCode::NotPermitted => 63,
        ErrorCode::Pipe => 64,
        ErrorCode::ReadOnly => 69,
        ErrorCode::InvalidSeek => 70,
        ErrorCode::TextFileBusy => 74,
        ErrorCode::CrossDevice => 75,
    })
}
