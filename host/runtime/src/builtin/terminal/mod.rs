//! The `terminal` and `process` tools, which use whichever `Shell` the sandbox offers.

mod background;
mod foreground;

use crate::tools::{ArgumentKind, Tool};

pub fn terminal_tools() -> [Tool; 2] {
    [
        Tool::built_in_async("terminal", foreground::DESCRIPTION, foreground::terminal)
            .with_kinds(&[("workdir", ArgumentKind::WorkingDirectory)]),
        Tool::built_in_async("process", background::DESCRIPTION, background::process),
    ]
    .map(Tool::using_shell)
}

fn seconds(timeout: f64) -> std::time::Duration {
    std::time::Duration::try_from_secs_f64(timeout).unwrap_or(std::time::Duration::MAX)
}

fn default_timeout() -> f64 {
    180.0
}
