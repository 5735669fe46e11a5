//! Runs a script that a model wrote in a sandbox, and lets it call your tools.
//!
//! A [`Cell`] holds what scripts are granted: tools, a workspace and limits. Each
//! [`run`](Cell::run) gets a fresh sandbox with that and nothing else.
//!
//! ```no_run
//! # async fn example() -> Result<(), toolcell::Error> {
//! let cell = toolcell::Cell::builder().workspace("data").build()?;
//! let result = cell.run("import os; print(os.listdir())").await?;
//! println!("{}", result.for_model());
//! # Ok(()) }
//! ```

pub mod agent;
mod builder;
mod cell;
mod choice;
#[doc(hidden)]
pub mod cli;
mod error;
mod folders;
mod grant;
mod packages;
mod patterns;
mod runs;

pub use builder::CellBuilder;
pub use cell::Cell;
pub use choice::BackendChoice;
pub use error::Error;

pub use toolcell_core::{Backend, Enforcement, Limit, Limits, Mechanism};
pub use toolcell_mcp::McpServer;
pub use toolcell_runtime::{
    Answer, ApplyReport, Call, Effect, Effects, Finding, Language, Preview, Question, Receipt,
    Rule, RunResult, Script, SessionState, SkippedWrite, Status, Tool, ToolError, ToolInfo,
    UndoReport,
};

/// What it takes to implement a [`Backend`] of your own.
pub mod backend {
    pub use async_trait::async_trait;
    pub use toolcell_core::workspace::Refusal;
    pub use toolcell_core::{
        Backend, BackendError, Bridge, Capabilities, Command, Control, DirEntry, Ending, Execution,
        Exit, FileError, FileKind, Files, Input, Metadata, Output, OutputStream, Process, Sandbox,
        SandboxSpec, Shell, Stop, Usage,
    };
    pub use toolcell_protocol::{CallError, CallErrorKind, Completion, Exception, Program};
}
