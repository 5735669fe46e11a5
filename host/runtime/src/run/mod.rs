//! One run, from its request to its result. `Executor::take_steps` has the steps in their order.

mod admission;
pub mod conclude_files;
mod description;
mod direct;
mod dispatcher;
mod executor;
pub mod held_changes;
pub mod hints;
mod live_sandbox;
mod model_request;
mod paired;
mod recording;
mod report;
mod run_output;
mod sessions;
mod settings;

pub use self::direct::DirectCall;
pub use self::dispatcher::{Dispatcher, QueuePlace, RefusalLog, Run, Ticket};
pub use self::executor::Executor;
pub(crate) use self::live_sandbox::LiveSandbox;
pub use self::paired::Paired;
pub(crate) use self::recording::RunRecording;
pub use self::sessions::Sessions;
pub use self::settings::Settings;
