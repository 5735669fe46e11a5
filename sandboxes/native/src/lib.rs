//! What every native backend shares. A [`Launcher`] only has to start Python somewhere and connect
//! its stdin and stdout; the supervisor in `guest-sdk/python/src/toolcell_native` does the rest.
//!
//! The modules form layers. Each imports only from its own layer and those listed before it.
//!
//! 1. `messages`, `cipher` and `bundle` define the bytes that go to and from a sandbox.
//! 2. `workspace` lists, masks, copies and watches a workspace.
//! 3. `features`, `plan`, `binds`, `advice` and `launcher` decide how a sandbox is set up.
//! 4. `stream` and `rpc` carry a running sandbox's pipes and tool calls.
//! 5. `connection` sets a sandbox up, and `files` and `shell` give the host access to it.
//! 6. `changes` tracks what the script wrote, and syncs it back to the real workspace.
//! 7. `sandbox` and `backend` implement the traits of `toolcell_core` with all of the above.

mod advice;
mod backend;
mod binds;
mod bundle;
mod changes;
mod cipher;
mod connection;
mod features;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod launcher;
mod messages;
#[cfg(test)]
#[path = "../../../tests/fuzz/mutations.rs"]
mod mutations;
mod plan;
mod rpc;
mod sandbox;
mod shell;
mod stream;
mod workspace;

pub use backend::NativeBackend;
pub use binds::{Bind, Binds};
pub use bundle::{CACHE_FOLDER, python_arguments};
pub use features::{Isolation, LauncherFeatures};
pub use launcher::{ExitReport, Launcher, Link};
pub use plan::Plan;
