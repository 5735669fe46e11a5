//! Scheduled jobs: scripts and prompts that run at set times, and whose results go to a chat.
//!
//! The one thing that this crate must never allow is a due time that runs twice, or that passes
//! without a record. `claims` makes the one row of each due time in the transaction that moves the
//! job on, and `notices` tells of the row's end in the transaction that stores it.
//!
//! | Module | Job |
//! |---|---|
//! | `cron` | five cron fields, and what is wrong with them |
//! | `schedule` | the forms of a schedule, and their times |
//! | `grants` | what a job was granted when it was made |
//! | `work` | what a job does, and under which settings |
//! | `cells` | the cells that jobs share |
//! | `notices` | what is sent and logged, and how often |
//! | `claims` | which process gets which run |
//! | `execution` | one run, from its start or from where it was cut off |
//! | `jobs` | a home folder's jobs: making, changing, running and showing them |
//! | `scheduler` | the loop that starts what is due |
//! | `tool` | `cronjob`, the model's way to all this |

mod cells;
mod claims;
mod cron;
mod execution;
mod grants;
mod jobs;
mod notices;
mod schedule;
mod scheduler;
mod tool;
mod work;

pub use toolcell_store::archive::jobs::{JobRunState, Unsent};

pub use crate::cells::{CellSource, JobCell};
pub use crate::execution::{Attendant, Ended};
pub use crate::jobs::{
    ChatCheck, JobDetails, JobFields, JobView, Jobs, NO_SCHEDULER, Removed, RunView,
};
pub use crate::scheduler::SchedulerSettings;
pub use crate::work::{Body, CellSettings, ScriptFacts, Work};

/// The entrance of a job's conversations.
const ENTRANCE: &str = "job";
const TOOL_NAME: &str = "cronjob";
