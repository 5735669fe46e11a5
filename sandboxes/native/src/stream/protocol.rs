//! What travels on channel 0.

use serde::{Deserialize, Serialize};
use toolcell_core::Limit;

use crate::workspace::watch::Appearance;

#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum Order {
    Heartbeat,
    Begin,
    Spawn {
        child: u32,
        role: Role,
        inputs: Vec<u32>,
        outputs: Vec<u32>,
    },
    /// New standard streams for the script.
    Connect {
        inputs: Vec<u32>,
        outputs: Vec<u32>,
    },
    Taken {
        channel: u32,
        bytes: usize,
    },
    /// Send what the pipe holds now, and end the channel.
    Finish {
        channel: u32,
    },
    Kill {
        child: u32,
    },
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

#[derive(Deserialize)]
pub enum Event {
    Taken(u32, usize),
    /// Nobody reads the channel any more.
    Closed(u32),
    Exited(u32, i32),
    Limit(Limit),
    Settled(Settled),
    /// The sandbox's processes have lately been using the CPU.
    Worked,
    Appeared(Appearance),
}

#[derive(Deserialize)]
pub struct Settled {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// The workspace is not empty.
    pub has_files: bool,
}
