//! What has happened in the browser since the last call, and what its pages have logged. A page
//! decides how much of that there is, so each list and each text has a limit.

use schemars::JsonSchema;
use serde::Serialize;
use toolcell_runtime::clip;

const MAX_ITEMS: usize = 20;
const MAX_TEXT_BYTES: usize = 500;
const MAX_CONSOLE_ENTRIES: usize = 500;
const MAX_CONSOLE_BYTES: usize = 4000;

pub fn shortened(text: &str) -> String {
    clip(text, MAX_TEXT_BYTES).into()
}

#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct Refusal {
    pub url: String,
    pub reason: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Dialog {
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    pub accepted: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Notes {
    /// The first of the page's requests that were not allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dialogs: Vec<Dialog>,
    /// What was cut, cancelled or left unfinished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub dialog_count: usize,
}

impl Notes {
    pub fn refuse(&mut self, url: &str, reason: &str) {
        let refusal = Refusal { url: shortened(url), reason: shortened(reason) };
        if self.refused.len() < MAX_ITEMS && !self.refused.contains(&refusal) {
            self.refused.push(refusal);
        }
    }

    pub fn add_dialog(&mut self, kind: &str, message: &str, accepted: bool) {
        self.dialog_count += 1;
        if self.dialogs.len() < MAX_ITEMS {
            self.dialogs.push(Dialog {
                kind: shortened(kind),
                message: shortened(message),
                accepted,
            });
        }
    }

    pub fn warn(&mut self, warning: impl AsRef<str>) {
        let warning = shortened(warning.as_ref());
        if self.warnings.len() < MAX_ITEMS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ConsoleMessage {
    #[serde(rename = "type")]
    kind: String,
    text: String,
    source: &'static str,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ScriptError {
    message: String,
    source: &'static str,
}

/// The latest messages and uncaught errors of the pages. The totals count those that were dropped.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Console {
    console_messages: Vec<ConsoleMessage>,
    js_errors: Vec<ScriptError>,
    total_messages: u64,
    total_errors: u64,
}

impl Console {
    pub fn log(&mut self, kind: &str, text: &str) {
        self.total_messages += 1;
        let (kind, text) = (shortened(kind), clip(text, MAX_CONSOLE_BYTES).into());
        keep_latest(&mut self.console_messages, ConsoleMessage { kind, text, source: "console" });
    }

    pub fn log_error(&mut self, message: &str) {
        self.total_errors += 1;
        let message = clip(message, MAX_CONSOLE_BYTES).into();
        keep_latest(&mut self.js_errors, ScriptError { message, source: "exception" });
    }
}

fn keep_latest<T>(entries: &mut Vec<T>, entry: T) {
    if entries.len() == MAX_CONSOLE_ENTRIES {
        entries.remove(0);
    }
    entries.push(entry);
}
