//! What every native backend shares. A [`Launcher`] only has to start Python somewhere and connect
//! its stdin and stdout; the supervisor in `guest-sdk/python/src/toolcell_native` does the rest.

mod advice;
mod backend;
mod bundle;
mod connection;
mod files;
mod launcher;
mod messages;
mod plan;
mod rpc;
mod sandbox;
mod shell;
mod stream;
mod workspace;

pub use backend::NativeBackend;
pub use bundle::{CACHE_FOLDER, python_arguments};
pub use launcher::{Isolation, Launcher, Link, Postmortem, Site};
pub use plan::Plan;
pub use workspace::binds::{Bind, Binds};
