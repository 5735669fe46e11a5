//! A [`toolcell_process::Launcher`] for the sandboxes of Daytona, Modal, Vercel and E2B.
//!
//! Each maker publishes an SDK for Python, so the work is done by the adapter in `python/`, which
//! runs on the host as one process for each sandbox. A sandbox costs money, and must never outlive
//! its run. The adapter destroys it when its stdin closes, which happens however the host ends. So
//! the host never kills an adapter, and cleans up after one that something else has killed.

mod account;
mod launcher;
mod makers;

pub use account::{Account, ListedSandbox, set_own_python};
pub use launcher::{Hosted, HostedOptions};
pub use makers::Maker;
