//! The `terminal` and `process` tools, on whichever [`Shell`] the sandbox offers.

mod background;
mod foreground;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use toolcell_core::Shell;

use self::background::Background;
use crate::Tool;
use crate::prepared_call::ArgumentKind;

pub fn terminal_tools() -> [Tool; 2] {
    [
        Tool::built_in_async("terminal", foreground::DESCRIPTION, foreground::terminal)
            .with_kinds(&[("workdir", ArgumentKind::WorkingDirectory)]),
        Tool::built_in_async("process", background::DESCRIPTION, background::process),
    ]
    .map(Tool::using_shell)
}

pub struct Terminal {
    shell: Arc<dyn Shell>,
    background: Mutex<Background>,
}

impl Terminal {
    pub fn new(shell: Arc<dyn Shell>) -> Self {
        Self { shell, background: Mutex::default() }
    }

    /// Where the next command starts, unless that is still the workspace.
    pub fn directory(&self) -> Option<String> {
        self.shell.directory()
    }
}

/// Bytes that are not UTF-8 become U+FFFD.
async fn read_text(mut output: impl AsyncRead + Unpin, mut take: impl FnMut(&str)) {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut bytes = vec![0; 32 << 10];
    let mut text = String::with_capacity(4 * bytes.len());
    loop {
        let size = output.read(&mut bytes).await.unwrap_or(0);
        text.clear();
        let _fits = decoder.decode_to_string(&bytes[..size], &mut text, size == 0);
        take(&text);
        if size == 0 {
            return;
        }
    }
}

fn seconds(timeout: f64) -> std::time::Duration {
    std::time::Duration::try_from_secs_f64(timeout).unwrap_or(std::time::Duration::MAX)
}

fn default_timeout() -> f64 {
    180.0
}
