//! What the runtime and every backend share. The runtime never names a backend, and a backend
//! never sees a tool: they meet at [`Backend`], [`Sandbox`] and [`Bridge`].

mod backend;
mod calls;
mod control;
mod files;
mod last_words;
mod limits;
mod private_folder;
mod shell;
mod tape;
pub mod workspace;

pub use backend::{
    Backend, BackendError, Bridge, Capabilities, Ending, Execution, Exit, Input, Output,
    OutputStream, PendingChanges, Progress, Sandbox, SandboxSpec, Usage, root_cause,
};
pub use calls::{Calls, CallsError, Inline};
pub use control::{Control, Pause, Stop};
pub use files::{DirEntry, FileError, FileKind, FileResult, Files, Metadata};
pub use last_words::LastWords;
pub use limits::{Enforcement, Limit, Limits, Mechanism};
pub use private_folder::{PRIVATE_FOLDER_PREFIX, PrivateFolder, private_folder};
pub use shell::{Command, Process, Shell};
pub use tape::{Mark, Phase, Tape};
pub use workspace::Workspace;
