//! Hints for a script that tried to use something that WASI lacks.

use toolcell_protocol::Exception;

const NATIVE: &str = "--backend local or --backend docker";

/// A feature that a script tried to use, and that this backend lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingFeature {
    Processes,
    Network,
    Threads,
    TimeZone,
}

impl MissingFeature {
    /// Parses the name by which the guest reports a feature.
    pub fn named(feature: &str) -> Option<Self> {
        Some(match feature {
            "processes" => Self::Processes,
            "network" => Self::Network,
            "threads" => Self::Threads,
            _ => return None,
        })
    }

    pub fn hint(self) -> String {
        match self {
            Self::Processes => format!("The wasi backend cannot start processes; {NATIVE} can."),
            Self::Network => {
                format!("The wasi backend has no sockets. Use a tool, or {NATIVE} with --network.")
            }
            Self::Threads => format!(
                "On the wasi backend a thread runs only once the script waits for it, and then to \
                 its end. ThreadPoolExecutor and asyncio.gather overlap tool calls; {NATIVE} has \
                 real threads."
            ),
            Self::TimeZone => format!(
                "The wasi backend ignores TZ: local time is UTC. Use zoneinfo, or {NATIVE}."
            ),
        }
    }
}

/// Returns a hint if a Python exception is likely to come from a limit of this backend.
pub fn for_exception(exception: &Exception) -> Option<String> {
    let message = exception.message.as_str();
    match exception.kind.as_str() {
        "ModuleNotFoundError" | "ImportError" => {
            let module = message.strip_prefix("No module named ")?.split(';').next()?;
            Some(format!(
                "The wasi backend has Python's standard library (without ssl, ctypes, bz2, lzma \
                 and mmap), yaml and the workspace's modules. For {module}, use {NATIVE} with a \
                 Python that has it."
            ))
        }
        "AttributeError" => {
            let module = message.strip_prefix("module '")?.split('\'').next()?;
            ["os", "signal", "socket", "select", "time", "shutil", "hashlib"]
                .contains(&module)
                .then(|| {
                    format!("The wasi backend lacks parts of `{module}`; {NATIVE} has all of it.")
                })
        }
        "OverflowError" if message.contains("index-sized") || message.contains("C ssize_t") => {
            Some(format!("On the wasi backend sizes and indexes have 32 bits; {NATIVE} has 64."))
        }
        "DatabaseError" if message.contains("not a database") => Some(format!(
            "SQLite on the wasi backend cannot open a database in WAL mode; {NATIVE} can."
        )),
        _ => None,
    }
}
