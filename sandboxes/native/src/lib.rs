//! What every native backend shares. A [`Launcher`] only has to start Python somewhere and connect
//! its stdin and stdout; the supervisor in `guest-sdk/python/src/toolcell_native` does the rest.

mod advice;
mod backend;
mod bundle;
mod cipher;
mod connection;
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
pub use bundle::{CACHE_FOLDER, python_arguments};
pub use launcher::{ExitReport, Isolation, Launcher, LauncherFeatures, Link};
pub use plan::Plan;
pub use workspace::binds::{Bind, Binds};
