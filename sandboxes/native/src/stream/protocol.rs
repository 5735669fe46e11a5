//! The control messages that travel on channel 0.

use serde::{Deserialize, Serialize};
use toolcell_core::Limit;

use crate::workspace::watch::PathChange;

/// A message from the host to the supervisor.
#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Instruction {
    Heartbeat,
    /// Starts an execution. With `reports_waits`, the supervisor sends [`Event::Waited`].
    Begin {
        reports_waits: bool,
    },
    Spawn {
        child: u32,
        role: Role,
        inputs: Vec<u32>,
        outputs: Vec<u32>,
    },
    /// Gives the script new standard streams.
    Connect {
        inputs: Vec<u32>,
        outputs: Vec<u32>,
    },
    /// Acknowledges bytes that the host has read, which makes room in the channel's window.
    Taken {
        channel: u32,
        bytes: usize,
    },
    /// Makes the supervisor send what the pipe holds now, and then end the channel.
    Finish {
        channel: u32,
    },
    Kill {
        child: u32,
    },
    /// Asks for an [`Event::Settled`], after killing every process if `kill` is set.
    Settle {
        kill: bool,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Script,
    Command,
    Files,
    Refresh,
}

/// A message from the supervisor to the host.
#[derive(Deserialize)]
pub enum Event {
    /// Acknowledges this many bytes of a channel.
    Taken(u32, usize),
    /// Nobody reads the channel any more.
    Closed(u32),
    Exited(u32, i32),
    Limit(Limit),
    Settled(Settled),
    /// The sandbox's processes have lately been using the CPU.
    Worked,
    /// The script has waited this many more nanoseconds for a processor.
    Waited(u64),
    /// A path has changed in a workspace that is used in place.
    Appeared(PathChange),
}

/// The supervisor's report at the end of an execution.
#[derive(Deserialize)]
pub struct Settled {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// Whether the workspace holds anything.
    pub has_files: bool,
    /// Whether `/mnt/data` holds anything.
    pub has_data: bool,
}
