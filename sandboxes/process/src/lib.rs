//! Launchers for [`toolcell_native::NativeBackend`] that reach Python through a child process.
//!
//! A launcher must never pass the host's credentials on to a script. Each therefore starts Python
//! with an almost empty environment, and `ssh` is told to forward nothing.

mod apptainer;
mod child;
mod local;
mod remote;
mod ssh;

pub use apptainer::Apptainer;
pub use local::Local;
pub use remote::{AnyCommand, RemotePython};
pub use ssh::Ssh;
