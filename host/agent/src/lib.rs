//! The host agent: a model in a loop with the runtime's tools.
//!
//! The [`Service`] owns the conversations. Every entrance hands it an [`Input`], which it stores as
//! a task and then works on: it asks the model, makes the calls in its reply, and stores each step.
//!
//! The one thing that this crate must never allow is that the model changes its own memory or
//! skills past the user's gate. Its tools only stage a proposal, which takes effect when it is
//! [approved](home::Home::approve).
//!
//! | Module | Job |
//! |---|---|
//! | `model` | providers, their protocols, retries and fallbacks |
//! | `home` | memory and skills |
//! | `events` | what happens on the way to an answer, and the tokens that it takes |
//! | `input` | what a user or a peer sends, and the guard that it passes |
//! | `context` | what the model is shown of a conversation |
//! | `recall` | searching earlier conversations |
//! | `learning` | the tools that propose memory and skills |
//! | `plan` | the `todo` tree |
//! | `work` | the loop that works on one task |
//! | `service` | conversations by id, the order of their tasks, and child agents |

mod agent;
mod ask_model;
mod attachments;
pub mod context;
mod error;
pub mod events;
mod history;
pub mod home;
pub mod input;
mod late;
pub mod learning;
mod message;
pub mod model;
mod offered_tools;
mod options;
mod origin;
mod outcome;
pub mod plan;
mod prompt;
pub mod recall;
mod run_scope;
pub mod service;
mod session_search;
pub mod settings;
mod text;
mod view;
mod work;

pub use crate::agent::Agent;
pub use crate::attachments::attachments;
pub use crate::error::{AgentError, blocking};
pub use crate::events::{Event, Stage, TraceEvent};
pub use crate::input::Input;
pub use crate::message::{Image, Message, OriginalReply, ToolCall};
pub use crate::model::tokens;
pub use crate::options::ConversationOptions;
pub use crate::origin::TaskOrigin;
pub use crate::outcome::{Ending, Outcome, Usage};
pub use crate::service::{Conversation, Outbox, OutboxEntry, Receipt, Service, ServiceBuilder};
pub use crate::settings::{Mode, Settings};
pub use crate::text::{cause_of_failure, timestamp};
pub use crate::view::View;
