//! `toolcell conversations trace`, which shows the events of a conversation or a run as a tree.

use serde::Serialize;
use serde_json::Value;
use toolcell_agent::events::report::{NodeKind, TraceNode, TraceReport, stored_events};
use toolcell_agent::home::Home;
use toolcell_agent::{Stage, TraceEvent, timestamp};
use toolcell_runtime::word;

use super::figures::{self, counted, excerpt};
use crate::Error;
use crate::cli::printing::Printer;

#[derive(clap::Args)]
pub struct Arguments {
    /// A conversation's or run's id, its start or end, or `last`
    id: String,
    /// Give each of a script's many requests a line of its own
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct Printed {
    id: String,
    #[serde(flatten)]
    report: TraceReport,
    events: Vec<TraceEvent>,
}

pub fn print(arguments: Arguments, home: &Home, printer: Printer) -> Result<u8, Error> {
    let (id, events) = stored_events(home, &arguments.id)?;
    let report = TraceReport::of(&events);
    let report = if arguments.all { report } else { report.folded() };
    let printed = Printed { id, report, events };
    printer.print(&printed, || {
        if printed.events.is_empty() {
            return format!("{} has no events.\n", printed.id);
        }
        let mut text = String::new();
        for node in &printed.report.tree {
            text += &format!("{}  {}\n", timestamp(node.time), line(node));
            add_children(&mut text, node, "");
            text += "\n";
        }
        text + &figures::breakdown(&printed.report.breakdown)
    })
}

fn add_children(text: &mut String, node: &TraceNode, indent: &str) {
    for (index, child) in node.children.iter().enumerate() {
        let is_last = index + 1 == node.children.len();
        let (branch, below) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        *text += &format!("{indent}{branch}{}\n", line(child));
        add_children(text, child, &format!("{indent}{below}"));
    }
}

/// Returns the end of an id, which the commands take for the whole. The ids of runs and
/// conversations that were made at about the same time start alike.
fn short_id(id: &str) -> &str {
    id.rsplit('-').next().unwrap_or(id)
}

/// Returns what a node is, how it went, and an excerpt of its text.
fn describe(node: &TraceNode) -> (String, Option<String>, Option<String>) {
    match &node.kind {
        NodeKind::Task { conversation_id, stage, text, ending, error, resumptions, .. } => {
            let name = match (stage, conversation_id) {
                (Stage::Answer, _) | (_, None) => "task".into(),
                (_, Some(id)) => format!("{} {}", word(stage), short_id(id)),
            };
            let mut state = ending.map_or("not ended".into(), word);
            state.extend(error.as_ref().map(|why| format!(" ({})", excerpt(why))));
            if *resumptions > 0 {
                state += &format!(", resumed {}", counted((*resumptions).into(), "time"));
            }
            (name, Some(state), Some(excerpt(text)))
        }
        NodeKind::Run { run_id, .. } => (format!("run {run_id}"), None, None),
        NodeKind::Request { stage, model, error, .. } => {
            let (count, failed) = (node.totals.requests, node.totals.failed_requests);
            let (name, state) = match count {
                1 => ("request".into(), "failed".into()),
                _ => (counted(count, "request"), format!("{failed} failed")),
            };
            let name = format!("{name} to {} for {}", excerpt(model), word(stage));
            (name, (failed > 0).then_some(state), error.as_deref().map(excerpt))
        }
        NodeKind::Call { tool, arguments, run_id, result, has_failed, .. } => {
            let run = run_id.as_deref().map(|id| format!(" in run {}", short_id(id)));
            let state = match result {
                None => Some("not ended".into()),
                Some(result) if *has_failed => {
                    let cause = toolcell_agent::cause_of_failure(result);
                    Some(format!("failed ({})", excerpt(cause)))
                }
                Some(_) => None,
            };
            let given = match (arguments, arguments["code"].as_str()) {
                (_, Some(code)) => Some(excerpt(code)),
                (Value::Null, _) => None,
                _ => Some(excerpt(&arguments.to_string())),
            };
            (format!("call {}{}", excerpt(tool), run.unwrap_or_default()), state, given)
        }
        NodeKind::Step { id, content, status, reason, .. } => {
            let reason = reason.as_deref().map(|why| format!(" ({})", excerpt(why)));
            let state = format!("{status}{}", reason.unwrap_or_default());
            (format!("step {}", excerpt(id)), Some(state), Some(excerpt(content)))
        }
        NodeKind::Memory { source, hits, .. } => {
            (format!("recall from {}", excerpt(source)), Some(counted(*hits as u64, "hit")), None)
        }
        NodeKind::Approval { text, .. } => ("approval asked".into(), None, Some(excerpt(text))),
        NodeKind::Notice { text, count: 1, .. } => ("notice".into(), None, Some(excerpt(text))),
        NodeKind::Notice { text, count, .. } => {
            (counted(*count, "notice"), None, Some(excerpt(text)))
        }
        _ => ("event".into(), None, None),
    }
}

fn line(node: &TraceNode) -> String {
    let (name, state, text) = describe(node);
    let usage = &node.totals.usage;
    let parts = [
        Some(name),
        state,
        node.seconds.map(figures::seconds),
        (usage.total() > 0).then(|| figures::tokens(usage)),
        figures::cost(&node.totals).map(|cost| format!("cost {cost}")),
    ];
    let text = text.filter(|text| !text.is_empty()).map(|text| format!(": {text}"));
    Vec::from_iter(parts.into_iter().flatten()).join(", ") + &text.unwrap_or_default()
}
