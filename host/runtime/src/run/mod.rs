//! One run, from its request to its result. `Executor::take_steps` has the steps in their order.

mod admission;
mod check;
pub mod conclude_files;
mod data_folder;
mod description;
mod direct;
mod dispatcher;
mod executor;
mod grading;
pub mod held_changes;
pub mod hints;
mod last_value;
mod live_sandbox;
mod model_request;
mod packages;
mod paired;
pub mod proposals;
mod recording;
mod report;
mod rewind;
mod run_output;
mod sessions;
mod settings;
mod source;
mod tool_listing;
mod warnings;

pub use self::check::{CheckReport, Problem};
pub use self::direct::DirectCall;
pub(crate) use self::direct::recorded_answers;
pub use self::dispatcher::{Dispatcher, QueuePlace, RefusalLog, Run, Ticket};
pub use self::executor::Executor;
pub(crate) use self::live_sandbox::LiveSandbox;
pub use self::paired::Paired;
pub(crate) use self::recording::RunRecording;
pub use self::sessions::{
    Locking, NewState, SessionInfo, SessionLock, SessionPlace, SessionRecord, SessionStorage,
    SessionStore, SessionUpdate, Sessions, header_of,
};
pub use self::settings::Settings;
pub use self::source::check_input_names;
