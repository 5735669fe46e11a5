//! Starts a child process whose stdin and stdout lead to a sandbox.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use toolcell_core::{BackendError, StderrTail};
use toolcell_native::{ExitReport, Transport};

/// How long the child may take to clean up after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

/// Starts `command`. If that fails, `remedy` tells the user what to do. `kept` is dropped only when
/// the child has ended.
pub fn spawn(
    mut command: Command,
    remedy: &str,
    kept: impl Send + 'static,
) -> Result<Transport, BackendError> {
    // The child gets its own process group, so that Ctrl-C reaches only the host, which then ends
    // the run cleanly.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let program = command.as_std().get_program().display().to_string();
    let mut child = (command.spawn()).map_err(|error| {
        BackendError::Refused(format!("cannot run {program}: {error}; {remedy}"))
    })?;
    let (Some(writer), Some(reader), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };
    let stderr_tail = StderrTail::default();
    let mut listener = stderr_tail.clone();
    let listening = tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut listener).await });

    let teardown = async move {
        end(&mut child).await;
        // A daemon that the child started, such as ssh's ControlPersist, may hold stderr open.
        timeout(Duration::from_millis(200), listening).await.ok();
        drop(kept);
        let ending =
            match child.try_wait().ok().flatten().map(|status| (status.code(), status.signal())) {
                Some((Some(code @ 1..), _)) => format!("{program} exited with code {code}"),
                Some((_, Some(signal))) => format!("{program} was ended by signal {signal}"),
                _ => String::new(),
            };
        ExitReport { stderr_tail: stderr_tail.or(ending), ..ExitReport::default() }
    };
    Ok(Transport {
        reader: Box::pin(reader),
        writer: Box::pin(writer),
        rpc: Box::new(|| None),
        teardown: Box::pin(teardown),
    })
}

async fn end(child: &mut Child) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        if timeout(GRACE, child.wait()).await.is_ok() {
            return;
        }
        // The child has not been reaped, so its id cannot have been reused.
        if let Some(id) = child.id() {
            killpg(Pid::from_raw(id as i32), signal).ok();
        }
    }
    timeout(GRACE, child.wait()).await.ok();
}
