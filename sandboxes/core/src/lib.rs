//! The interface between toolcell's runtime and its sandboxes, and the rules for a run's files.
//!
//! The runtime never names a backend, and a backend never sees a tool. They meet at [`Backend`],
//! which starts a [`Sandbox`], and at [`Bridge`], through which a script calls tools.
//!
//! This crate must never let a path that a script supplies reach a file that the run was not
//! granted. [`Workspace`] enforces that: `workspace/resolve.rs` finds where a path really leads,
//! one name at a time, and the rules are checked against that place.

mod allowance;
mod backend;
mod calls;
mod control;
mod error;
mod execution;
mod exit;
mod exposure_guard;
mod file_systems;
mod files;
mod files_only;
pub mod framing;
mod limits;
mod private_folder;
mod refusal;
mod replay_log;
mod shell;
mod spec;
mod stderr_tail;
pub mod workspace;

pub use allowance::Allowance;
pub use backend::{Backend, PendingChanges, Progress, Sandbox};
pub use calls::{Calls, CallsError, Inline};
pub use control::{Control, Pause, Stop};
pub use error::{BackendError, root_cause};
pub use execution::{Bridge, Execution, Input, Output, OutputStream};
pub use exit::{Ending, Exit, Hint, Usage};
pub use file_systems::is_shared_file_system;
pub use files::{DirEntry, FileError, FileKind, FileResult, Files, Metadata};
pub use files_only::FilesOnly;
pub use limits::{Enforcement, Limit, Limits, Mechanism};
pub use private_folder::{
    PRIVATE_FOLDER_PREFIX, PrivateFolder, private_folder, socket_folder, temporary_folders,
};
pub use replay_log::{ReplayEvent, ReplayLog, ReplayPhase};
pub use shell::{Command, Process, Shell};
pub use spec::{Capabilities, PythonInfo, SandboxSpec};
pub use stderr_tail::StderrTail;
pub use workspace::Workspace;

/// The folder of toolcell's cache in which native sandboxes keep their supervisor. It is named
/// here so that a build without those backends also keeps scripts out of it.
pub const NATIVE_CACHE_FOLDER: &str = "native-v1";
