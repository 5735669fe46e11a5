//! The browser tools, which drive a real Chromium on the host.
//!
//! The one thing that this crate must never allow is a request that the user has not allowed. Two
//! checks stand below the page, and `access.rs` decides for both. Chromium holds each request until
//! `events.rs` has judged its whole URL, and it can reach the network only through `proxy.rs`, which
//! checks the host and its addresses.
//!
//! Each file imports only those above it.
//!
//! | File | Job |
//! |---|---|
//! | `settings` | what the user can set, and finding Chromium |
//! | `cdp` | the DevTools protocol over a pipe |
//! | `notes` | what has happened since the last call, for its result |
//! | `access`, `proxy` | what a page may reach, and its one way out |
//! | `process`, `memory` | starting, measuring and ending Chromium |
//! | `tabs`, `events` | what is open, and the answers to what Chromium reports |
//! | `refs` | the elements that snapshots have named |
//! | `browser` | one Chromium, with all of the above |
//! | `page` | the current tab: its frames, scripts in it, and waiting for it |
//! | `outline`, `snapshot`, `reading`, `navigation`, `keys`, `input` | what the tools do |
//! | `pool` | which run or session has which browser |
//! | `tools` | the tools' names, effects and common results |

mod access;
mod browser;
mod cdp;
mod events;
mod input;
mod keys;
mod memory;
mod navigation;
mod notes;
mod outline;
mod page;
mod pool;
mod process;
mod proxy;
mod reading;
mod refs;
mod settings;
mod snapshot;
mod tabs;
mod tools;

pub use self::browser::probe;
pub use self::settings::{NO_SANDBOX_WARNING, Settings};
pub use self::tools::tools;
