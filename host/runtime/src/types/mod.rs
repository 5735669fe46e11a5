//! A run's request, grant and result. Every entry point passes these to and from the runtime.

mod confinement;
mod error;
mod files;
mod grading;
mod grant;
mod internals;
mod job_line;
mod request;
mod restrictions;
mod result;
mod scores;
mod script;
mod slot;
mod slots;
mod turns;

pub use self::confinement::{Confinement, Placement};
pub use self::error::{JournalError, RunError};
pub use self::files::{FileText, Image, InputFiles, MAX_FILES, MAX_INPUT_BYTES, OutputFile};
pub use self::grading::{Case, Grading, Verdict};
pub use self::grant::RunGrant;
pub use self::internals::{ResultInternals, ScriptInternals};
pub use self::job_line::{JobLabels, JobRequest, MAX_JOB_BYTES, parse_job};
pub use self::request::script_of;
pub use self::restrictions::Restrictions;
pub use self::result::{
    ChildEffects, DirectAnswer, Preview, Receipt, RunResult, RunState, SessionState, SkippedWrite,
    Status,
};
pub use self::scores::Scores;
pub use self::script::{Interrupt, MAX_SCRIPT_BYTES, MAX_WASM_BYTES, RunContext, Script, Stdin};
pub(crate) use self::slot::{Parked, Slot};
pub use self::slots::Slots;
pub use self::turns::{TurnTaker, Turns};
