//! Notices a credential that comes into a mounted workspace after its masks were made.
//!
//! A running sandbox cannot be given new masks, and a save by rename takes an old one off. So each
//! folder is watched from before it is listed, and the kernel's queue of events is emptied before
//! any byte from the sandbox is believed. Once a credential is in view, the sandbox is ended.

mod cover;
#[cfg(target_os = "linux")]
mod inotify;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod inotify;
mod local;

pub use self::cover::{Appearance, Cover};
pub use self::inotify::is_shared_file_system;
pub use self::local::{FolderWatch, Watcher};
