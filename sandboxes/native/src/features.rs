//! What a launcher can do, which decides the plan for its sandboxes.

use serde::Serialize;

/// What the place where sandboxes run can do.
#[derive(Clone, Debug)]
pub struct LauncherFeatures {
    pub isolation: Isolation,
    /// It can mount folders of this machine. Otherwise a workspace is copied.
    pub mounts: bool,
    /// It may be able to put an overlay on such a folder.
    pub layers: bool,
    /// Its private folders can be a file system of a fixed size. Otherwise they are the host's.
    pub has_tmpfs: bool,
    /// The launcher puts the supervisor and the script in a cgroup with the plan's limits.
    pub has_cgroup: bool,
    /// The launcher passes a socket, as descriptor 3 or by a mount, so that calls skip the supervisor.
    pub direct_rpc: bool,
    /// The container has a user of its own, a network that the supervisor must cut, and a stdout
    /// that is kept as a log.
    pub is_pod: bool,
}

impl LauncherFeatures {
    /// One that shares nothing with this machine.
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
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The supervisor confines itself, or refuses.
    Kernel,
    /// The launcher makes the supervisor the first process of a container.
    Container,
    /// The user passed `--unconfined`.
    None,
}
