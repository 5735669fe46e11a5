//! Gives a sandbox's memory back to the engine without making its run wait.
//!
//! The engine finds the pages that a script has dirtied and restores them, which takes a seventh of
//! a short run. It reuses the memory only after that, whichever thread does the work.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::Store;

use super::{Interpreter, PythonState};
use crate::state::EMPTY_SPEC;

/// A larger memory is freed at once, so that it never adds to that of the next sandbox.
const MAX_DEFERRED_BYTES: u64 = 64 << 20;

pub fn tear_down(mut store: Store<PythonState>, slot: Option<OwnedSemaphorePermit>) {
    // A runtime without threads of its own would hold the memory until it next runs.
    let has_workers = |runtime: &Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    let is_small = store.data().memory.peak_bytes <= MAX_DEFERRED_BYTES;
    let Some(runtime) =
        Handle::try_current().ok().filter(|runtime| is_small && has_workers(runtime))
    else {
        drop(store);
        return;
    };
    // The guest's files are closed and removed now, since the process may exit before the task runs.
    let python = store.data().interface.python.clone();
    *store.data_mut() = PythonState::new(&EMPTY_SPEC, Interpreter::new(python, &EMPTY_SPEC));
    runtime.spawn(async move { drop((store, slot)) });
}
