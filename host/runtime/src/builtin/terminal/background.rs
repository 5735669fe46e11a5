//! The `process` tool, which manages the commands that `terminal` started in the background.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{default_timeout, seconds};
use crate::tools::terminal::{Job, OutputRange};
use crate::tools::{CallContext, ToolError};
use crate::util::clip;

pub const DESCRIPTION: &str = "Manage a command started with terminal(..., background=True).\n\
    `output` is what it printed since the last poll, wait or kill; \"log\" returns all that is \
    kept, which is at least its last MiB.";

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// "write" sends `data` to its stdin, and "close" ends that.
    action: Action,
    /// From `terminal`. Not needed for "list".
    session_id: Option<String>,
    #[serde(default)]
    data: String,
    /// The most seconds that "wait" and "write" take.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 0))]
    timeout: f64,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Poll,
    Log,
    Wait,
    Kill,
    Write,
    Close,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ProcessResult {
    One(Status),
    All { processes: Vec<Status> },
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    session_id: String,
    command: String,
    running: bool,
    exit_code: Option<u8>,
    output: String,
    /// Older output had to be dropped.
    truncated: bool,
}

/// Describes a job, with as much of its output as `action` asks for.
fn status(job: &Job, action: Action) -> Result<Status, ToolError> {
    let snapshot = job.snapshot(match action {
        Action::Log => OutputRange::All,
        Action::Poll | Action::Wait | Action::Kill => OutputRange::Unseen,
        Action::List | Action::Write | Action::Close => OutputRange::Nothing,
    });
    let exit_code = snapshot.ending.transpose().map_err(ToolError::new)?;
    Ok(Status {
        session_id: job.id.clone(),
        command: job.command.clone(),
        running: exit_code.is_none(),
        exit_code,
        output: snapshot.output,
        truncated: snapshot.is_truncated,
    })
}

pub async fn process(
    arguments: Arguments,
    context: CallContext,
) -> Result<ProcessResult, ToolError> {
    let Arguments { action, session_id, data, timeout } = arguments;
    let jobs = context.terminal()?.jobs();
    if action == Action::List {
        let processes = jobs.iter().map(|job| status(job, action)).collect::<Result<_, _>>()?;
        return Ok(ProcessResult::All { processes });
    }
    let id = session_id.ok_or_else(|| ToolError::invalid_arguments("session_id is missing"))?;
    let unknown = || ToolError::not_found(format!("there is no process {}", clip(&id, 100)));
    let job = jobs.iter().find(|job| job.id == id).ok_or_else(unknown)?;
    match action {
        Action::Wait => drop(tokio::time::timeout(seconds(timeout), job.ended()).await),
        Action::Kill => {
            (job.kill)();
            job.ended().await;
        }
        Action::Write => tokio::time::timeout(seconds(timeout), job.write(&data))
            .await
            .map_err(|_| ToolError::new("it did not read all of the data in time"))??,
        Action::Close => job.close_stdin().await,
        Action::List | Action::Poll | Action::Log => {}
    }
    Ok(ProcessResult::One(status(job, action)?))
}
