//! `execute_code`: runs a script in a sandbox, and passes its tool calls through one gate.
//!
//! The one thing that this crate must never allow is a tool call that skips the gate. A tool's
//! handler is called only by `Gate::run_handler`, at the end of the steps in `gate/call.rs`.
//!
//! The folders are layers. Each imports only those above it in this list, by their path, as in
//! `crate::tools::Tool`. `tests/suite/layers.rs` holds the crate to that.
//!
//! | Folder | Job |
//! |---|---|
//! | `util` | text, JSON, masking, output, threads and host processes; it knows nothing of runs |
//! | `tools` | what a tool is, and how one is found |
//! | `packages` | Python packages by name, and their cache |
//! | `approval` | rules and questions |
//! | `types` | a run's request, grant and result |
//! | `journal` | what is recorded |
//! | `changes` | a run's changes to files |
//! | `gate` | one call, from admission to record |
//! | `builtin` | the tools that toolcell ships; it imports only `util` and `tools` |
//! | `run` | one run, from request to result |
//! | `recovery` | showing, resuming, undoing and applying a recorded run |

// Parts of a tool's description and context serve only the web tools. A full build finds the rest.
#![cfg_attr(not(feature = "web"), allow(dead_code))]

mod approval;
mod builtin;
mod changes;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
pub mod journal;
#[cfg(test)]
#[path = "../../../tests/fuzz/mutations.rs"]
mod mutations;
pub mod packages;
mod recovery;
mod run;
mod tools;
mod types;
mod util;

pub use approval::{Answer, Approver, Policy, Question, Rule};
#[cfg(feature = "web")]
pub use builtin::AllowedHosts;
pub use builtin::{
    CommandTool, CutOutputs, SearchProvider, WebSettings, file_tools, occasional_tools,
    terminal_tools, web_tools,
};
pub use changes::{FileRules, folder_name};
pub use gate::CallInternals;
pub use recovery::{ApplyReport, Attachment, Attachments, Finding, Recovery, UndoReport, history};
pub use run::{
    CheckReport, DirectCall, Dispatcher, Executor, Paired, Problem, QueuePlace, RefusalLog, Run,
    SessionStorage, Sessions, Settings, Ticket, check_input_names,
};
pub use toolcell_protocol::{Json, Language};

/// What the runtime needs of a store through which several hosts share sessions and cut output.
pub mod sharing {
    pub use crate::builtin::{OutputStore, WholeOutput};
    pub use crate::run::{
        Locking, NewState, SessionInfo, SessionLock, SessionPlace, SessionRecord, SessionStore,
        SessionUpdate, header_of as header_of_session,
    };
}

pub use tools::{
    AGENT_TOOLS, Call, CallContext, CallScope, Catalog, Effect, Effects, ExactValues, KeptState,
    MODEL_TOOLS, Registry, RegistryError, RequestRules, SourceError, Tool, ToolError,
    ToolErrorInternals, ToolInfo, ToolInternals, ToolSource, ToolState, Toolbox, declarations,
};
pub use types::{
    Case, Confinement, DirectAnswer, FileText, Image, InputFiles, JobLabels, JobRequest,
    JournalError, MAX_INPUT_BYTES, MAX_JOB_BYTES, MAX_SCRIPT_BYTES, MAX_WASM_BYTES, OutputFile,
    Placement, Preview, Receipt, Restrictions, ResultInternals, RunContext, RunError, RunGrant,
    RunResult, RunState, Scores, Script, ScriptInternals, SessionState, SkippedWrite, Slots,
    Status, TurnTaker, Turns, Verdict, parse_job, script_of,
};
#[cfg(feature = "http")]
pub use util::http::{bounded_body, cause, client_builder, install_crypto_provider, is_loopback};
pub use util::mask::StreamMask;
pub use util::output::{MAX_RAW_BYTES, RawOutput};
pub use util::{
    HostProcess, Secrets, as_text, check_bounds, clip, exit_codes, host_command, looks_secret,
    named_files, optional_duration, parse_bounded, parse_duration, parse_exact, parse_size,
    parsed_if_json, plain_text, relay, tags, text, word,
};
