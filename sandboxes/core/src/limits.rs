use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// A limit that can end a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    Time,
    Cpu,
    Memory,
    Disk,
    Processes,
    ToolCalls,
    Writes,
}

impl Limit {
    /// The command-line option that sets it.
    #[doc(hidden)]
    pub fn option(self) -> &'static str {
        match self {
            Self::Time => "--timeout",
            Self::Cpu => "--cpu-time",
            Self::Memory => "--memory",
            Self::Disk => "--disk",
            Self::Processes => "--max-processes",
            Self::ToolCalls => "--max-tool-calls",
            Self::Writes => "--max-writes",
        }
    }
}

/// How a backend holds a script to a limit, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Enforcement {
    Enforced,
    /// Each process is held to it, and their total is sampled.
    PerProcess,
    /// Checked at intervals, so a script can pass the limit briefly before it is stopped.
    Sampled,
    NotEnforced,
}

/// What holds a sandbox to one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mechanism {
    pub enforcement: Enforcement,
    /// A few words for people, such as "cgroup".
    pub how: String,
}

impl Mechanism {
    pub fn new(enforcement: Enforcement, how: impl Into<String>) -> Self {
        Self { enforcement, how: how.into() }
    }
}

/// What one run may use. A limit that was set here is enforced, or the run is refused.
///
/// The defaults are 300 s of wall time, 60 s of CPU time, 512 MiB of memory, 1 GiB of disk,
/// 256 processes, 10,000 tool calls, 1,000 writes and 50,000 bytes of output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    pub timeout: Duration,
    pub cpu_time: Duration,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub max_processes: u64,
    pub max_tool_calls: u64,
    /// Tool calls that have side effects.
    pub max_writes: u64,
    /// Stdout kept in the result. Streamed output is not cut.
    pub max_output_bytes: usize,
    chosen: BTreeSet<Limit>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            cpu_time: Duration::from_secs(60),
            memory_bytes: 512 << 20,
            disk_bytes: 1 << 30,
            max_processes: 256,
            max_tool_calls: 10_000,
            max_writes: 1_000,
            max_output_bytes: 50_000,
            chosen: BTreeSet::new(),
        }
    }
}

impl Limits {
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }.choose(Limit::Time)
    }

    pub fn cpu_time(self, cpu_time: Duration) -> Self {
        Self { cpu_time, ..self }.choose(Limit::Cpu)
    }

    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }.choose(Limit::Memory)
    }

    pub fn disk_bytes(self, disk_bytes: u64) -> Self {
        Self { disk_bytes, ..self }.choose(Limit::Disk)
    }

    pub fn max_processes(self, max_processes: u64) -> Self {
        Self { max_processes, ..self }.choose(Limit::Processes)
    }

    pub fn max_tool_calls(self, max_tool_calls: u64) -> Self {
        Self { max_tool_calls, ..self }.choose(Limit::ToolCalls)
    }

    pub fn max_writes(self, max_writes: u64) -> Self {
        Self { max_writes, ..self }.choose(Limit::Writes)
    }

    pub fn max_output_bytes(self, max_output_bytes: usize) -> Self {
        Self { max_output_bytes, ..self }
    }

    fn choose(mut self, limit: Limit) -> Self {
        self.chosen.insert(limit);
        self
    }

    /// Whether the user set this limit, rather than leaving it at its default.
    pub fn is_chosen(&self, limit: Limit) -> bool {
        self.chosen.contains(&limit) || self.describe(limit) != Self::default().describe(limit)
    }

    /// A limit with its value, such as "memory limit of 512.0 MiB".
    pub fn describe(&self, limit: Limit) -> String {
        let named = |name: &str, value: &dyn fmt::Display| format!("{name} limit of {value}");
        match limit {
            Limit::Time => named("time", &format!("{:?}", self.timeout)),
            Limit::Cpu => named("CPU time", &format!("{:?}", self.cpu_time)),
            Limit::Memory => named("memory", &ByteSize(self.memory_bytes)),
            Limit::Disk => named("disk", &ByteSize(self.disk_bytes)),
            Limit::Processes => named("process", &self.max_processes),
            Limit::ToolCalls => named("tool call", &self.max_tool_calls),
            Limit::Writes => named("write", &self.max_writes),
        }
    }
}
