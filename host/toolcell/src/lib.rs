//! Runs a script that a model wrote in a sandbox, and lets it call your tools.
//!
//! A [`Cell`] holds what scripts are granted: tools, a workspace and limits. Each
//! [`run`](Cell::run) gets a fresh sandbox with that and nothing else. A script must never reach
//! a file, variable, host or tool that its cell did not grant.
//!
//! ```no_run
//! # async fn example() -> Result<(), toolcell::Error> {
//! let cell = toolcell::Cell::builder().workspace("data").build()?;
//! let result = cell.run("import os; print(os.listdir())").await?;
//! println!("{}", result.for_model());
//! # Ok(()) }
//! ```
//!
//! [`Config`] makes a cell from the command's config file and variables instead, and
//! [`Cell::batch`] runs many scripts side by side.
//!
//! # Features
//!
//! All are on by default. Without any, there are the `wasi` backend, your tools, the file tools,
//! rules and approvals, the journal, configs and batches.
//!
//! | Feature | Adds |
//! |---|---|
//! | `native` | the backends `local`, `ssh`, `apptainer` and `command`, and launchers of your own |
//! | `docker` | the `docker` backend |
//! | `kubernetes` | the `kubernetes` backend |
//! | `hosted` | the backends `daytona`, `modal`, `vercel` and `e2b` |
//! | `web` | the tools `web_extract`, `web_search` and `http_request` |
//! | `browser` | the tools `browser_navigate` and so on, which drive Chromium |
//! | `mcp` | mounting MCP servers, and `toolcell mcp` |
//! | `openapi` | mounting HTTP APIs from their OpenAPI documents |
//! | `agent` | the `agent` module, and the agent's commands |
//! | `otel` | OpenTelemetry export of the agent's events |
//! | `postgres` | keeping the state in PostgreSQL |
//! | `cli` | the `toolcell` command |
//! | `server` | `toolcell serve` |
//! | `a2a` | `toolcell serve --a2a`, and the tools that call other agents |
//! | `acp` | `toolcell acp`, for editors |
//! | `jobs` | `toolcell jobs`, the `cronjob` tool, and the scheduler |
//! | `bots` | `toolcell bots` |
//! | `gateway` | `toolcell gateway` |
//! | `bench` | `toolcell bench` |

// Some of the crate's own items serve only a part that a feature adds. A full build finds the rest.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

#[cfg(feature = "a2a")]
mod a2a_server;
#[cfg(feature = "agent")]
pub mod agent;
mod backends;
mod batch;
#[cfg(feature = "bench")]
mod bench;
#[cfg(feature = "bots")]
mod bots;
mod builder;
mod cell;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod database;
mod error;
mod folders;
#[cfg(feature = "jobs")]
mod jobs;
#[cfg(all(feature = "cli", feature = "mcp"))]
mod own_program;
mod runs;
mod session;
mod source;
mod with;

pub use backends::BackendChoice;
pub use batch::{Batch, BatchProgress, Job, JobResult};
#[doc(hidden)]
pub use batch::{JobPool, PoolSettings};
pub use builder::CellBuilder;
pub use cell::Cell;
pub use config::Config;
pub use error::Error;
pub use session::Session;

pub use toolcell_core::{Backend, Enforcement, Limit, Limits, Mechanism};
#[cfg(feature = "hosted")]
#[doc(hidden)]
pub use toolcell_hosted::set_own_python;
#[cfg(feature = "mcp")]
pub use toolcell_mcp::McpServer;
#[cfg(feature = "openapi")]
pub use toolcell_openapi::OpenApi;
pub use toolcell_runtime::{
    Answer, ApplyReport, Call, Case, CheckReport, Effect, Effects, Finding, Image, Language,
    OutputFile, Preview, Problem, Question, Receipt, Rule, RunResult, Script, SessionState,
    SkippedWrite, Status, Tool, ToolError, ToolInfo, UndoReport, Verdict,
};

/// What it takes to implement a [`Backend`] of your own, or only a `Launcher` that starts a shell.
pub mod backend {
    pub use async_trait::async_trait;
    pub use toolcell_core::workspace::Refusal;
    pub use toolcell_core::{
        Backend, BackendError, Bridge, Capabilities, Command, Control, DirEntry, Ending, Execution,
        Exit, FileError, FileKind, FileResult, Files, Input, Metadata, Output, OutputStream,
        Process, Sandbox, SandboxSpec, Shell, Stop, Usage,
    };
    #[cfg(feature = "native")]
    pub use toolcell_process::{LaunchSpec, Launcher, RemoteShell};
    pub use toolcell_protocol::{CallError, CallErrorKind, Completion, Exception, Program};
}
