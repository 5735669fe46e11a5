//! A program that runs on the host on a tool's behalf.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::StderrTail;

/// Without these most programs cannot even start. They hold no credential.
const INHERITED: [&str; 2] = ["PATH", "HOME"];

pub fn host_command(program: &str, env: &BTreeMap<String, String>, cwd: Option<&Path>) -> Command {
    // Given only a name, the standard library forks, which takes long in a host with many sandboxes.
    let path = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let found = which::which_in(program, path, ".").ok().filter(|_| !program.contains('/'));
    let mut command = Command::new(found.unwrap_or(program.into()));
    command
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(env).current_dir(cwd.unwrap_or(".".as_ref()));
    command
}

/// The programs and scripts that a command line names.
pub fn named_files<'a>(
    words: impl IntoIterator<Item = &'a String>,
    cwd: Option<&Path>,
) -> Vec<PathBuf> {
    let paths = words.into_iter().map(|word| cwd.unwrap_or("".as_ref()).join(word));
    paths.filter(|path| path.is_file()).collect()
}

/// Dropping it kills the program and what that started.
pub struct HostProcess {
    child: Child,
    stderr_tail: StderrTail,
    listening: AbortOnDropHandle<io::Result<u64>>,
}

impl HostProcess {
    pub fn start(mut command: Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let stderr_tail = StderrTail::default();
        let mut listener = stderr_tail.clone();
        let listening =
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut listener).await });
        Ok((
            Self { child, stderr_tail, listening: AbortOnDropHandle::new(listening) },
            stdin,
            stdout,
        ))
    }

    /// Also returns the end of its stderr. Call it once.
    pub async fn wait(&mut self) -> io::Result<(ExitStatus, StderrTail)> {
        let status = self.child.wait().await?;
        // A daemon that it started may hold stderr open.
        tokio::time::timeout(Duration::from_millis(200), &mut self.listening).await.ok();
        Ok((status, self.stderr_tail.clone()))
    }

    pub fn stderr_tail(&self) -> &StderrTail {
        &self.stderr_tail
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        // There is an id only until it is reaped, so the number is still its own.
        if let Some(id) = self.child.id() {
            killpg(Pid::from_raw(id as i32), Signal::SIGKILL).ok();
        }
    }
}
