//! Writes tokens, cost and time, and one-line excerpts, for `toolcell conversations`.

use toolcell_agent::Usage;
use toolcell_agent::events::report::{Breakdown, Totals};
use toolcell_runtime::{plain_text, word};

const MAX_EXCERPT_CHARS: usize = 60;

/// Returns the start of a text on one line, so that it cannot pass for a line of toolcell's own.
pub fn excerpt(text: &str) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let mut chars = words.skip(1);
    let start = String::from_iter(chars.by_ref().take(MAX_EXCERPT_CHARS));
    plain_text(&start) + if chars.next().is_some() { "..." } else { "" }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.2} s")
}

pub fn tokens(usage: &Usage) -> String {
    let about = if usage.is_estimate { "about " } else { "" };
    format!("{about}{} tokens in, {} out", usage.input_tokens, usage.output_tokens)
}

/// Writes an amount with enough digits that a small one does not look free.
pub fn amount(amount: f64) -> String {
    let digits = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 10.0) } else { 2.0 };
    format!("{amount:.*}", digits as usize)
}

/// Returns nothing if no model has a price, and marks a cost that leaves some models out.
pub fn cost(totals: &Totals) -> Option<String> {
    match totals.cost {
        _ if totals.usage.total() == 0 => None,
        Some(cost) => Some(amount(cost)),
        None if totals.priced_cost > 0.0 => Some(format!("over {}", amount(totals.priced_cost))),
        None => None,
    }
}

/// Aligns the first column to the left, and the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(0)),
            _ => format!("  {cell:>0$}", width(column)),
        });
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn row(name: String, totals: &Totals) -> Vec<String> {
    let with_failed = |all: u64, failed: u64| match failed {
        0 => all.to_string(),
        _ => format!("{all} ({failed} failed)"),
    };
    let usage = totals.usage;
    let about = if usage.is_estimate { "~" } else { "" };
    vec![
        name,
        with_failed(totals.requests, totals.failed_requests),
        format!("{about}{}", usage.input_tokens),
        usage.cache_read_tokens.to_string(),
        format!("{about}{}", usage.output_tokens),
        cost(totals).unwrap_or("-".into()),
        seconds(totals.model_seconds),
        with_failed(totals.calls, totals.failed_calls),
        seconds(totals.call_seconds),
    ]
}

/// Returns the totals by stage, then by model, and names the models that have no price.
pub fn breakdown(breakdown: &Breakdown) -> String {
    const COLUMNS: [&str; 9] =
        ["", "requests", "in", "cached", "out", "cost", "model time", "calls", "call time"];
    // A model makes requests, and the columns after these are for calls.
    const MODEL_COLUMNS: usize = 7;
    let heading = |first: &str, columns: usize| {
        Vec::from_iter([first].iter().chain(&COLUMNS[1..columns]).map(|name| name.to_string()))
    };
    let mut rows = vec![heading("Stage", COLUMNS.len())];
    rows.extend(breakdown.stages.iter().map(|(stage, totals)| row(word(stage), totals)));
    rows.extend([row("total".into(), &breakdown.total), Vec::new()]);
    rows.push(heading("Model", MODEL_COLUMNS));
    let mut notes = String::new();
    for (model, totals) in &breakdown.models {
        rows.push(row(excerpt(model), totals)[..MODEL_COLUMNS].to_vec());
        if totals.cost.is_none() {
            notes += &format!("\n{} was used without a price; see [prices].", excerpt(model));
        }
    }
    table(&rows) + &notes + if notes.is_empty() { "" } else { "\n" }
}
