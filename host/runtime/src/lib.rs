//! `execute_code`: runs a script in a sandbox, and passes its tool calls through one gate.

mod arguments;
mod bridge;
mod catalog;
mod description;
mod executor;
mod file_tools;
mod gate;
mod hints;
mod mask;
mod output;
mod paired;
mod registry;
mod report;
mod result;
mod script;
mod stubs;
mod terminal;
mod tool;

pub use catalog::{Catalog, ToolInfo};
pub use executor::{Executor, RunError, Settings};
pub use file_tools::file_tools;
pub use mask::{Secrets, looks_secret};
pub use paired::Paired;
pub use registry::{Registry, RegistryError};
pub use result::{Receipt, RunResult, Status};
pub use script::{MAX_SCRIPT_BYTES, Script};
pub use terminal::terminal_tools;
pub use tool::{Effect, Tool, ToolError};
