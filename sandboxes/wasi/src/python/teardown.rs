//! Gives a sandbox's memory back to the engine without making its run wait.
//!
//! The engine finds the pages that a script has dirtied and restores them, which takes a seventh of
//! a short run. It reuses the memory only after that, whichever thread does the work.

use std::sync::{Arc, LazyLock};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::OwnedSemaphorePermit;
use toolcell_core::workspace::Grant;
use toolcell_core::{Limits, SandboxSpec, Workspace};
use wasmtime::Store;

use super::{Interpreter, PythonState};

/// A larger memory is freed at once, so that it never adds to that of the next sandbox.
const MAX_DEFERRED_BYTES: u64 = 64 << 20;

/// The settings of a guest that has no files.
static VACANT: LazyLock<SandboxSpec> = LazyLock::new(|| {
    SandboxSpec::new(Limits::default(), Arc::new(Workspace::new(Grant::default(), 0)))
});

pub fn tear_down(mut store: Store<PythonState>, slot: Option<OwnedSemaphorePermit>) {
    // A runtime without threads of its own would hold the memory until it next runs.
    let has_workers = |runtime: &Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    let is_small = store.data().memory.peak_bytes <= MAX_DEFERRED_BYTES;
    let Some(runtime) = Handle::try_current().ok().filter(|it| is_small && has_workers(it)) else {
        drop(store);
        return;
    };
    // The guest's files are closed and removed now, since the process may exit before the task runs.
    let python = store.data().interface.python.clone();
    *store.data_mut() = PythonState::new(&VACANT, Interpreter::new(python, &VACANT));
    runtime.spawn(async move { drop((store, slot)) });
}
