//! Starts Chromium in a folder of its own, and sees to it that neither outlives the host.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::StderrTail;
use toolcell_runtime::host_command;

const FLAGS: &str = include_str!("../flags.txt");
const PREFERENCES: &str = include_str!("../preferences.json");
const GUARD: &str = include_str!("../guard.sh");
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
/// Chromium hands links such as `mailto:` to these programs, which must not start the user's own.
const OPENERS: [&str; 2] = ["xdg-open", "xdg-email"];
const STDERR_WAIT: Duration = Duration::from_millis(200);

/// A running Chromium. Dropping this ends it and removes its folder.
pub struct Process {
    /// The child is not reaped until the guard is done, so that its id stays its own.
    child: Child,
    guard: Child,
    guard_input: PipeWriter,
    stderr: StderrTail,
    stderr_reader: AbortOnDropHandle<io::Result<u64>>,
}

impl Process {
    /// Returns the process, and the pipes for its commands and its answers.
    pub fn start(
        program: &Path,
        is_sandboxed: bool,
        proxy_servers: &str,
    ) -> io::Result<(Self, pipe::Sender, pipe::Receiver)> {
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("toolcell-browser-").permissions(Permissions::from_mode(0o700));
        let folder = folder.tempdir()?;
        let (guard, mut guard_input) = start_guard(folder.path())?;
        let folder = folder.keep();
        prepare(&folder)?;

        let env = BTreeMap::from([
            ("PATH".into(), format!("{}:{SYSTEM_PATH}", folder.join("bin").display())),
            ("HOME".into(), folder.display().to_string()),
            // Chromium puts a socket there, whose path may have only about 100 bytes.
            ("TMPDIR".into(), ".".into()),
            // Without this, a library looks for the user's session bus, or starts one.
            ("DBUS_SESSION_BUS_ADDRESS".into(), "disabled:".into()),
        ]);
        let program = std::path::absolute(program)?;
        let mut command = host_command(&program.to_string_lossy(), &env, Some(&folder));
        command.args(flags()).args((!is_sandboxed).then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", folder.join("profile").display()));
        command.arg(format!("--proxy-server={proxy_servers}"));
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let ((its_commands, commands), (answers, its_answers)) = (io::pipe()?, io::pipe()?);
        let mappings = [(3, OwnedFd::from(its_commands)), (4, its_answers.into())];
        let mappings = mappings.map(|(child_fd, parent_fd)| FdMapping { parent_fd, child_fd });
        command.fd_mappings(mappings.into()).map_err(io::Error::other)?;
        let mut child = command.spawn()?;
        writeln!(guard_input, "{}", child.id().expect("it has not been waited for"))?;

        let stderr = StderrTail::default();
        let (mut source, mut tail) = (child.stderr.take().expect("it is piped"), stderr.clone());
        let reader = tokio::spawn(async move { tokio::io::copy(&mut source, &mut tail).await });
        let stderr_reader = AbortOnDropHandle::new(reader);
        Ok((
            Self { child, guard, guard_input, stderr, stderr_reader },
            pipe::Sender::from_owned_fd(commands.into())?,
            pipe::Receiver::from_owned_fd(answers.into())?,
        ))
    }

    /// Returns the end of what Chromium has written to stderr, once it has exited by itself.
    pub async fn last_words(&mut self) -> String {
        tokio::time::timeout(STDERR_WAIT, &mut self.stderr_reader).await.ok();
        self.stderr.last_line_first().unwrap_or_else(|| "it gave no reason".into())
    }

    /// Ends Chromium, and waits until it and its folder are gone.
    pub async fn end(mut self) {
        self.tell_guard();
        self.guard.wait().await.ok();
        // This matters only if somebody has killed the guard.
        self.child.kill().await.ok();
    }

    /// Closing the pipe would do, unless the host has forked and the copy holds it open.
    fn tell_guard(&mut self) {
        writeln!(self.guard_input).ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.guard.id().is_some() {
            self.tell_guard();
        }
    }
}

/// Starts the guard in a process group of its own, so that it survives a signal to the host's.
fn start_guard(folder: &Path) -> io::Result<(Child, PipeWriter)> {
    let (its_input, input) = io::pipe()?;
    let env = BTreeMap::from([("PATH".into(), SYSTEM_PATH.into())]);
    let mut command = host_command("/bin/sh", &env, Some("/".as_ref()));
    command.args(["-c", GUARD, "toolcell-browser-guard"]).arg(folder).process_group(0);
    command.stdin(its_input).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command.spawn()?, input))
}

fn prepare(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join("profile/Default"))?;
    fs::write(folder.join("profile/Default/Preferences"), PREFERENCES)?;
    fs::create_dir(folder.join("bin"))?;
    OPENERS.iter().try_for_each(|name| symlink("/bin/false", folder.join("bin").join(name)))
}

fn flags() -> Vec<String> {
    let lines = FLAGS.lines().filter(|line| line.starts_with('-'));
    let (flags, features): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("--"));
    let features = Vec::from_iter(features.iter().map(|line| &line[1..])).join(",");
    flags.into_iter().map(String::from).chain([format!("--disable-features={features}")]).collect()
}
