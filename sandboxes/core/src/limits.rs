//! The limits on what a run may use, and how a backend reports that it enforces them.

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
    /// The limit on wall time, [`Limits::timeout()`].
    Time,
    /// The limit on CPU time, [`Limits::cpu_time()`].
    Cpu,
    /// The limit on memory, [`Limits::memory_bytes()`].
    Memory,
    /// The limit on added disk space, [`Limits::disk_bytes()`].
    Disk,
    /// The limit on processes, [`Limits::max_processes()`].
    Processes,
    /// The limit on tool calls, [`Limits::max_tool_calls()`].
    ToolCalls,
    /// The limit on writes, [`Limits::max_writes()`].
    Writes,
}

impl Limit {
    /// Returns the command-line option that sets this limit.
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
    /// The script cannot pass the limit.
    Enforced,
    /// Each process is held to the limit, and the total of all processes is checked at intervals.
    PerProcess,
    /// The limit is checked at intervals, so a script can pass it briefly before it is stopped.
    Sampled,
    /// Nothing holds the script to the limit.
    NotEnforced,
}

/// What holds a sandbox to one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mechanism {
    /// How strictly the limit is enforced.
    pub enforcement: Enforcement,
    /// A few words that name the mechanism for people, such as "cgroup".
    pub how: String,
}

impl Mechanism {
    pub fn new(enforcement: Enforcement, how: impl Into<String>) -> Self {
        Self { enforcement, how: how.into() }
    }
}

/// What one run may use.
///
/// If you set a limit that the backend only samples or does not enforce, the run is refused. A
/// limit that is left at its default never causes a refusal.
///
/// The defaults are 300 s of wall time, 60 s of CPU time, 512 MiB of memory, 1 GiB of disk,
/// 256 processes, 10,000 tool calls, 1,000 writes and 50,000 bytes of output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The wall time that a run may take. The default is 300 s.
    pub timeout: Duration,
    /// The CPU time that a run may use. The default is 60 s.
    pub cpu_time: Duration,
    /// The memory that a run may use. The default is 512 MiB.
    pub memory_bytes: u64,
    /// The disk space that a run may add. The default is 1 GiB.
    pub disk_bytes: u64,
    /// How many processes a run may have at once. The default is 256.
    pub max_processes: u64,
    /// How many tool calls a run may make. The default is 10,000.
    pub max_tool_calls: u64,
    /// How many tool calls with side effects a run may make. The default is 1,000. If you set this
    /// limit, each file that the run changes counts as a write too.
    pub max_writes: u64,
    /// How much of stdout the result keeps. The default is 50,000 bytes. Streamed output is not
    /// cut.
    pub max_output_bytes: usize,
    /// The limits that were set through a method, even if to their default values.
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
    /// Sets the wall time that a run may take. The default is 300 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }.choose(Limit::Time)
    }

    /// Sets the CPU time that a run may use. The default is 60 s.
    pub fn cpu_time(self, cpu_time: Duration) -> Self {
        Self { cpu_time, ..self }.choose(Limit::Cpu)
    }

    /// Sets the memory that a run may use. The default is 512 MiB.
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }.choose(Limit::Memory)
    }

    /// Sets the disk space that a run may add. The default is 1 GiB.
    pub fn disk_bytes(self, disk_bytes: u64) -> Self {
        Self { disk_bytes, ..self }.choose(Limit::Disk)
    }

    /// Sets how many processes a run may have at once. The default is 256.
    pub fn max_processes(self, max_processes: u64) -> Self {
        Self { max_processes, ..self }.choose(Limit::Processes)
    }

    /// Sets how many tool calls a run may make. The default is 10,000.
    pub fn max_tool_calls(self, max_tool_calls: u64) -> Self {
        Self { max_tool_calls, ..self }.choose(Limit::ToolCalls)
    }

    /// Sets how many writes a run may make. The default is 1,000 tool calls with side effects. Once
    /// this is set, each file that the run changes counts as a write too.
    pub fn max_writes(self, max_writes: u64) -> Self {
        Self { max_writes, ..self }.choose(Limit::Writes)
    }

    /// Sets how much of stdout the result keeps. The default is 50,000 bytes.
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

    /// Describes a limit with its value, such as "memory limit of 512.0 MiB".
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
