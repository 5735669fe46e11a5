//! Launchers for [`toolcell_native::NativeBackend`] that reach Python through a child process.

mod apptainer;
mod child;
mod local;
mod remote;
mod ssh;

pub use apptainer::Apptainer;
pub use local::Local;
pub use remote::{AnyCommand, RemotePython};
pub use ssh::Ssh;
