//! What a launcher can do, which decides the plan for its sandboxes.

use serde::Serialize;

/// What a launcher supports on the machine where its sandboxes run.
#[derive(Clone, Debug)]
pub struct LauncherFeatures {
    pub isolation: Isolation,
    /// Whether the launcher can mount the host's folders. If not, the workspace is copied.
    pub mounts: bool,
    /// Whether an overlay on a mounted folder is worth trying. The mount may still fail.
    pub layers: bool,
    /// Whether the sandbox's private folders can be a file system of a fixed size. If not, they are
    /// folders of the host.
    pub has_tmpfs: bool,
    /// The launcher puts the supervisor and the script in a cgroup with the plan's limits.
    pub has_cgroup: bool,
    /// The launcher passes a socket, as descriptor 3 or by a mount, so that tool calls skip the
    /// supervisor.
    pub direct_rpc: bool,
    /// The container has a user of its own, a network that the supervisor must cut, and a stdout
    /// that is kept as a log.
    pub is_pod: bool,
    /// The machine is itself a sandbox, which serves one run or session. If its kernel cannot
    /// confine a script, the machine is therefore boundary enough.
    pub is_disposable: bool,
}

impl LauncherFeatures {
    /// Returns the features of a launcher that shares nothing with the host's machine.
    pub fn remote(isolation: Isolation) -> Self {
        let has_tmpfs = isolation != Isolation::None;
        Self {
            isolation,
            mounts: false,
            layers: false,
            has_tmpfs,
            has_cgroup: false,
            direct_rpc: false,
            is_pod: false,
            is_disposable: false,
        }
    }
}

/// What separates a sandbox from the machine that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The supervisor confines itself with namespaces, and refuses to run if it cannot.
    Kernel,
    /// The launcher makes the supervisor the first process of a container.
    Container,
    /// The user passed `--unconfined`.
    None,
}
