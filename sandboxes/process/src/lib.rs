//! Launchers for [`toolcell_native::NativeBackend`] that reach Python through a child process, or
//! through any shell that a [`Launcher`] starts.
//!
//! A launcher must never pass the host's credentials on to a script. Each therefore starts Python
//! with an almost empty environment, and `ssh` is told to forward nothing.

mod apptainer;
mod child;
mod command;
mod installed;
mod launcher;
mod local;
mod remote;
mod ssh;

pub use apptainer::Apptainer;
pub use command::AnyCommand;
pub use installed::InstalledPython;
pub use launcher::{LaunchSpec, Launcher, RemoteShell, ThroughShell};
pub use local::Local;
pub use remote::RemotePython;
pub use ssh::Ssh;
