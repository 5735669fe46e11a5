//! Shows the events of an answer as they happen. Only the model's own text goes to stdout.

use std::collections::HashMap;

use serde_json::Value;
use toolcell_agent::cause_of_failure;
use toolcell_runtime::{clip, word};

use crate::agent::{Ending, Event, TraceEvent};
use crate::cli::console::screen::{self, Place};
use crate::cli::printing::tell;

const MAX_LINE_BYTES: usize = 160;
/// A script, and its output, are each shown up to these many lines and bytes.
const MAX_SHOWN: (usize, usize) = (200, 16_000);
const INDENT: &str = "  ";
const CODE_MARGIN: &str = "    ";
const OUTPUT_MARGIN: &str = "  | ";
const ERROR_MARGIN: &str = "  ! ";

pub struct Progress {
    conversation: String,
    /// With `--json`, only notices are shown.
    is_quiet: bool,
    /// The number of each child, by the id of its conversation.
    children: HashMap<String, usize>,
    /// The lines and bytes that may still be shown of the running script. It is `None` once the user
    /// has been told that more is left out.
    room: Option<(usize, usize)>,
}

/// Returns the start of a text as one short line.
fn one_line(text: &str) -> String {
    clip(text.trim(), MAX_LINE_BYTES).replace('\n', "; ").replace('\r', "")
}

fn describe_call(tool: &str, arguments: &Value) -> String {
    let shown = arguments["code"].as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    one_line(&format!("{tool}: {shown}"))
}

fn describe_failure(tool: &str, text: &str) -> String {
    format!("{} failed: {}", one_line(tool), one_line(cause_of_failure(text)))
}

impl Progress {
    pub fn new(conversation: &str, is_quiet: bool) -> Self {
        Self { conversation: conversation.into(), is_quiet, children: HashMap::new(), room: None }
    }

    pub fn show(&mut self, TraceEvent { conversation_id, event, .. }: TraceEvent) {
        match conversation_id.filter(|id| *id != self.conversation) {
            Some(_) if self.is_quiet => {}
            Some(child) => self.show_child(child, event),
            None => self.show_own(event),
        }
    }

    fn show_own(&mut self, event: Event) {
        match event {
            Event::Notice(notice) => tell(&notice),
            _ if self.is_quiet => {}
            Event::Text(text) => screen::stream(Place::Stdout, &text),
            Event::Call { tool, arguments, .. } => match (&*tool, arguments["code"].as_str()) {
                ("execute_code", Some(code)) => {
                    screen::note(INDENT, "execute_code:");
                    self.room = Some(MAX_SHOWN);
                    self.show_within_room(CODE_MARGIN, code.trim_matches(['\r', '\n']));
                    self.room = Some(MAX_SHOWN);
                }
                // The steps that it changes are shown instead.
                ("todo", _) => {}
                _ => screen::note(INDENT, &describe_call(&tool, &arguments)),
            },
            Event::Output { text, is_stderr, .. } => {
                self.show_within_room(if is_stderr { ERROR_MARGIN } else { OUTPUT_MARGIN }, &text)
            }
            Event::Result { tool, text, has_failed: true, .. } => {
                screen::note(INDENT, &describe_failure(&tool, &text))
            }
            Event::StepPlanned { id, content, status, reason, .. } => {
                let reason = reason.map(|why| format!("; {why}")).unwrap_or_default();
                screen::note(INDENT, &one_line(&format!("plan {id} ({status}): {content}{reason}")))
            }
            _ => {}
        }
    }

    fn show_within_room(&mut self, margin: &'static str, text: &str) {
        let Some((lines, bytes)) = self.room else { return };
        let whole_lines: usize = text.split_inclusive('\n').take(lines).map(str::len).sum();
        let shown = &text[..text.floor_char_boundary(whole_lines.min(bytes))];
        screen::stream(Place::Stderr { margin }, shown);
        self.room = Some((lines - shown.matches('\n').count(), bytes - shown.len()));
        if shown.len() < text.len() {
            screen::note(INDENT, "[the rest is not shown here]");
            self.room = None;
        }
    }

    fn show_child(&mut self, child: String, event: Event) {
        let line = match event {
            Event::TaskStarted { text, .. } => format!("began: {}", one_line(&text)),
            Event::Call { tool, arguments, .. } => describe_call(&tool, &arguments),
            Event::Result { tool, text, has_failed: true, .. } => describe_failure(&tool, &text),
            Event::Notice(notice) => one_line(&notice),
            Event::TaskCompleted(outcome) if outcome.ending == Ending::Answered => {
                format!("answered: {}", one_line(&outcome.answer))
            }
            Event::TaskCompleted(outcome) => {
                let why = one_line(outcome.error.as_deref().unwrap_or_default());
                format!("ended as {}: {why}", word(outcome.ending))
            }
            _ => return,
        };
        let next = self.children.len() + 1;
        let number = self.children.entry(child).or_insert(next);
        screen::note(INDENT, &format!("[child {number}] {line}"));
    }
}
