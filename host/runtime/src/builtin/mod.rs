//! The tools that toolcell ships. They see a run only through their `CallContext`.

mod command_tool;
mod cut_outputs;
pub mod file_tools;
mod terminal;
#[cfg(feature = "web")]
mod web;
mod web_settings;

pub use self::command_tool::CommandTool;
pub use self::cut_outputs::{CutOutputs, OutputStore, WholeOutput};
pub use self::file_tools::file_tools;
pub use self::terminal::terminal_tools;
#[cfg(feature = "web")]
pub use self::web::{AllowedHosts, web_tools};
#[cfg(not(feature = "web"))]
pub use self::web_settings::refuse_web_settings as web_tools;
pub use self::web_settings::{SearchProvider, WebSettings};
use crate::tools::Tool;

/// Returns the terminal and web tools. Only some runs have them, but one config may hold rules for
/// all its runs, so a rule that fits one of these is no mistake.
pub fn occasional_tools() -> Vec<Tool> {
    let any_host = WebSettings { allowed_hosts: vec!["*".into()], ..WebSettings::default() };
    terminal_tools().into_iter().chain(web_tools(any_host).unwrap_or_default()).collect()
}
