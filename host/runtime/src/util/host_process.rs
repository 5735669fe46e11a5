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

/// The variables that a program inherits from the host. Most programs cannot even start without
/// them, and they hold no credential.
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "HOME"];

/// Builds a command whose environment holds only `PATH`, `HOME` and `env`.
pub fn host_command(program: &str, env: &BTreeMap<String, String>, cwd: Option<&Path>) -> Command {
    // The program is looked up here. Given only a name, the standard library forks, which is slow
    // in a host with many sandboxes.
    let path = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let found = which::which_in(program, path, ".").ok().filter(|_| !program.contains('/'));
    let mut command = Command::new(found.unwrap_or(program.into()));
    command
        .env_clear()
        .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(env).current_dir(cwd.unwrap_or(".".as_ref()));
    command
}

/// Returns the words of a command line that name existing files, such as programs and scripts.
pub fn named_files<'a>(
    words: impl IntoIterator<Item = &'a String>,
    cwd: Option<&Path>,
) -> Vec<PathBuf> {
    let paths = words.into_iter().map(|word| cwd.unwrap_or("".as_ref()).join(word));
    paths.filter(|path| path.is_file()).collect()
}

/// A running program. Dropping this kills its process group, which includes what it started.
pub struct HostProcess {
    child: Child,
    stderr_tail: StderrTail,
    stderr_reader: AbortOnDropHandle<io::Result<u64>>,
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
        let mut tail_writer = stderr_tail.clone();
        let stderr_reader =
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tail_writer).await });
        Ok((
            Self { child, stderr_tail, stderr_reader: AbortOnDropHandle::new(stderr_reader) },
            stdin,
            stdout,
        ))
    }

    /// Waits for the program to exit, and returns its status and the end of its stderr. Call this
    /// only once.
    pub async fn wait(&mut self) -> io::Result<(ExitStatus, StderrTail)> {
        let status = self.child.wait().await?;
        // The wait is short, because a daemon that the program started may hold stderr open.
        tokio::time::timeout(Duration::from_millis(200), &mut self.stderr_reader).await.ok();
        Ok((status, self.stderr_tail.clone()))
    }

    pub fn stderr_tail(&self) -> &StderrTail {
        &self.stderr_tail
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so no other process can have reused the id.
        if let Some(id) = self.child.id() {
            killpg(Pid::from_raw(id as i32), Signal::SIGKILL).ok();
        }
    }
}
