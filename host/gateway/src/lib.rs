//! Connects the agent to chat platforms and email.
//!
//! The one thing that this crate must never allow is that somebody acts for the owner who is no
//! admin. `intake` turns strangers away, and `handling` asks for the sender's role before it carries
//! out a command, or chooses a conversation that has the owner's memory.
//!
//! A message is stored at each step, and each step can be repeated after a crash without harm:
//!
//! | Module | Job |
//! |---|---|
//! | `platforms`, `listening` | turn a platform's messages into events, and stay connected |
//! | `intake`, `pairing`, `flood` | admit or refuse an event, and store it |
//! | `revocation` | stop the work for those who are no longer admitted |
//! | `handling` | carry out a command, or put the message into the agent's inbox |
//! | `replies`, `questions`, `wording` | turn an outcome from the outbox into queued messages |
//! | `sending`, `split`, `pace` | send the queued messages, within the platform's limits |

mod codes;
mod command;
mod event;
mod flood;
mod gateway;
mod handling;
mod intake;
mod listening;
mod pace;
mod pairing;
mod platform;
pub mod platforms;
mod questions;
mod replies;
mod revocation;
mod sending;
mod settings;
mod split;
mod state;
mod time;
mod wording;
mod workers;

pub use crate::event::{FileContent, IncomingFile, MessageEvent};
pub use crate::gateway::{Gateway, GatewayError, is_running};
pub use crate::pairing::new_pairing_code;
pub use crate::platform::{
    Inbox, Limits, MAX_FILE_BYTES, Part, Platform, PlatformError, Reception,
};
pub use crate::settings::{Account, People, Settings};
