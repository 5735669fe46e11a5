//! Has a model sum up messages, in parts that fit its window.

use std::borrow::Cow;
use std::collections::VecDeque;

use toolcell_runtime::clip;

use crate::Message;
use crate::input::parts;
use crate::message::as_data;
use crate::model::{FallbackChain, ModelError, Remedy, Request, Stop, tokens};
use crate::view::without_middle;

const INSTRUCTIONS: &str = include_str!("../../prompts/summary.md");
/// Of a tool's output, the start and the end are quoted. All else is quoted whole.
const MAX_QUOTED_OUTPUT_BYTES: usize = 6000;
const MAX_PURPOSE_BYTES: usize = 2000;
/// A summary is not tried in parts that are smaller than about this many tokens.
const MIN_PART_TOKENS: usize = 250;

fn quote(message: &Message) -> String {
    let text = match message {
        Message::Tool { text, .. } if !parts::is_part(message) => {
            without_middle(text, MAX_QUOTED_OUTPUT_BYTES)
        }
        _ => message.transcript(),
    };
    let images = if message.images().is_empty() { "" } else { " (with images)" };
    format!("\n\n{}{images}: {text}", message.role())
}

/// Returns the quotes' first `budget` tokens, and the quotes that then remain.
fn next_part(quotes: &VecDeque<String>, mut budget: usize) -> (String, VecDeque<String>) {
    let (mut part, mut rest) = (String::new(), quotes.clone());
    while let Some(quote) = rest.pop_front_if(|quote| tokens::rough(quote) <= budget) {
        budget -= tokens::rough(&quote);
        part += &quote;
    }
    if let Some(long) = rest.front_mut().filter(|_| part.is_empty()) {
        part = tokens::rough_start(long, budget).into();
        *long = format!("\n\n(continued) {}", &long[part.len()..]);
    }
    (part, rest)
}

/// Returns the start and the end of the latest request, which tell the model what is worth keeping.
fn purpose(request: &str, max_bytes: usize) -> String {
    let mut request = Cow::from(request);
    if request.len() > max_bytes {
        let end = &request[request.ceil_char_boundary(request.len() - max_bytes / 2)..];
        request = format!("{}{end}", clip(&request, max_bytes / 2)).into();
    }
    as_data("the request that the agent now works on", &request)
}

/// Adds `messages` to `summary`. Each request builds on the summary so far. `usual_window` holds for
/// a model that has no window of its own.
pub async fn summarise(
    messages: &[&Message],
    mut summary: String,
    request: &str,
    usual_window: usize,
    chain: &mut FallbackChain<'_>,
) -> Result<String, ModelError> {
    let system = [INSTRUCTIONS.to_owned()];
    let mut quotes = VecDeque::from_iter(messages.iter().copied().map(quote));
    // This is lowered when the model's window turns out to be smaller than was thought.
    let mut max_part = usize::MAX;
    while !quotes.is_empty() {
        let window = chain.model().context_tokens().unwrap_or(usual_window);
        let beside_summary = (window / 4 * 3).saturating_sub(tokens::rough(&summary));
        let budget = max_part.min(window / 2).min(beside_summary).max(MIN_PART_TOKENS);
        let (part, rest) = next_part(&quotes, budget);
        let earlier = if summary.is_empty() { "" } else { "\n\nThe earlier summary:\n" };
        let purpose = purpose(request, MAX_PURPOSE_BYTES.min(budget / 2));
        let text = format!("{purpose}{earlier}{summary}{part}");
        let request = Request { system: &system, tools: &[], messages: &[Message::user(text)] };
        let error = match chain.reply(&request, &|_| {}).await {
            Ok(reply)
                if reply.stop == Stop::Complete && !reply.message.text().trim().is_empty() =>
            {
                summary = under_fixed_headings(reply.message.text());
                quotes = rest;
                continue;
            }
            // Half a summary would silently lose what the agent has done.
            Ok(_) => {
                let why = format!("{}: its summary was cut off or refused", chain.model().name());
                ModelError::new(Remedy::None, why)
            }
            Err(error) if error.remedy != Remedy::ShorterRequest => return Err(error),
            Err(_) if budget.min(tokens::rough(&part)) > MIN_PART_TOKENS => {
                max_part = tokens::rough(&part) / 2;
                continue;
            }
            Err(error) => error,
        };
        if !chain.pass_over(&error.message) {
            return Err(error);
        }
        max_part = usize::MAX;
    }
    Ok(summary)
}

/// Sorts a summary under the headings that the instructions ask for, however the model has
/// formatted them. Text before the first heading counts as progress.
fn under_fixed_headings(written: &str) -> String {
    let mut sections = Vec::from_iter(
        INSTRUCTIONS.lines().filter_map(|line| Some((line.strip_prefix("## ")?, String::new()))),
    );
    let section_of = |sections: &[(&str, String)], line: &str| {
        sections.iter().position(|(name, _)| {
            name.eq_ignore_ascii_case(line.trim_matches(['#', '*', ':', ' ']))
        })
    };
    let mut current = section_of(&sections, "Progress").unwrap_or_default();
    for line in written.lines() {
        match section_of(&sections, line) {
            Some(section) => current = section,
            None => sections[current].1 += &format!("{line}\n"),
        }
    }
    let section = |(name, text): &(&str, String)| {
        format!(
            "## {name}\n{}\n",
            Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("None.")
        )
    };
    sections.iter().map(section).collect()
}
