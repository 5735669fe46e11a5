//! The `terminal` tool, which runs a shell command in the sandbox or starts it in the background.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolcell_core::{Command, Process};

use super::{default_timeout, seconds};
use crate::tools::terminal::read_text;
use crate::tools::{CallContext, ToolError};
use crate::util::clip;
use crate::util::exit_codes::TIMED_OUT;
use crate::util::output::Bounded;

pub const DESCRIPTION: &str = "Run a shell command in the sandbox; `output` is stdout and stderr.\n\
    The directory and exported variables carry over to later commands. A command that fails is \
    no error: check `exit_code`. With background=True it returns a `session_id` for `process`.";

const MAX_COMMAND_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 4 << 20;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// For bash, or sh where there is none. At most 1 MiB.
    command: String,
    /// Seconds until it is killed with all that it started, for exit code 124.
    #[serde(default = "default_timeout")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    timeout: f64,
    /// The directory for this command alone.
    workdir: Option<String>,
    /// Return at once, and let it run until the script ends.
    #[serde(default)]
    background: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct CommandResult {
    output: String,
    exit_code: Option<u8>,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "f64")]
    timed_out_after: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    session_id: Option<String>,
}

/// Kills the command if its call is cancelled.
struct KillOnDrop(Option<Arc<dyn Fn() + Send + Sync>>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(kill) = &self.0 {
            kill();
        }
    }
}

pub async fn terminal(
    arguments: Arguments,
    context: CallContext,
) -> Result<CommandResult, ToolError> {
    let Arguments { command: line, timeout, workdir, background } = arguments;
    if line.len() + workdir.as_ref().map_or(0, String::len) > MAX_COMMAND_BYTES
        || line.contains('\0')
    {
        return Err(ToolError::invalid_arguments("a command has at most 1 MiB, and no NUL"));
    }
    let terminal = context.terminal()?;
    let quoted = clip(&line, 100_000).into_owned();
    let mut command = Command::default();
    command.line = line;
    command.workdir = workdir;
    command.is_background = background;
    if background {
        let session_id = terminal.start_in_background(command)?;
        return Ok(CommandResult { session_id: Some(session_id), ..CommandResult::default() });
    }

    let Process { stdin, output, mut exit_code, kill, .. } = terminal.shell.start(command);
    drop(stdin);
    let mut guard = KillOnDrop(Some(kill.clone()));
    let ended = async {
        if let Ok(code) = tokio::time::timeout(seconds(timeout), &mut exit_code).await {
            return code.map(Some);
        }
        kill();
        exit_code.await.map(|_| None)
    };
    let mut text = Bounded::new(MAX_OUTPUT_BYTES);
    let (ended, ()) = tokio::join!(ended, read_text(output, |more| text.push(more)));
    guard.0 = None;

    let ended = ended?;
    let kept = text.finish();
    if ended.is_none() {
        context.warn(
            "terminal timeout",
            Some(&format!("A command timed out after {timeout}s: {quoted}")),
        );
    }
    if kept.omitted_bytes > 0 {
        context.warn(
            "terminal output",
            Some(&format!("A command's output was cut to 4 MiB: {quoted}")),
        );
    }
    Ok(CommandResult {
        output: kept.text,
        exit_code: ended.or(Some(TIMED_OUT)),
        truncated: kept.omitted_bytes > 0,
        timed_out_after: ended.is_none().then_some(timeout),
        session_id: None,
    })
}
