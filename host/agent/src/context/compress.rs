//! What the model is shown of a long conversation. The stored messages never change.

use toolcell_runtime::clip;

use crate::Message;
use crate::model::{FallbackChain, ModelError, Remedy, Request, Stop, tokens};
use crate::view::{Shortened, View};

const INSTRUCTIONS: &str = include_str!("../../prompts/summary.md");
/// The first message is never summarised, because that request says what all the rest is for.
const HEAD_MESSAGES: usize = 1;
const SHORT_OUTPUT_BYTES: usize = 200;
const MAX_QUOTED_BYTES: usize = 6000;
/// A summary is not tried in parts that are smaller than about this many tokens.
const MIN_PART_ROOM: usize = 1000;

fn without_middle(text: &str, max_bytes: usize) -> String {
    let head = &text[..text.floor_char_boundary(max_bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - max_bytes / 2)..];
    let left_out = text.len() - head.len() - tail.len();
    format!("{head}\n[{left_out} bytes do not fit your context window; print less]\n{tail}")
}

impl View {
    /// Returns the messages that the model is shown in place of `all`.
    pub(crate) fn apply_to(&self, all: &[Message]) -> Vec<Message> {
        let shown = |(number, message): (usize, &Message)| match message {
            Message::Tool { call_id, tool, text, has_failed, .. }
                if number < self.cleared_before && text.len() > SHORT_OUTPUT_BYTES =>
            {
                let text = format!("[{} bytes of old output were cleared]", text.len());
                Message::Tool {
                    call_id: call_id.clone(),
                    tool: tool.clone(),
                    text,
                    has_failed: *has_failed,
                    images: Vec::new(),
                }
            }
            Message::Tool { call_id, tool, text, has_failed, .. }
                if let Some(Shortened { before, max_bytes }) = self.shortened
                    && number < before
                    && text.len() > max_bytes =>
            {
                let text = without_middle(text, max_bytes);
                Message::Tool {
                    call_id: call_id.clone(),
                    tool: tool.clone(),
                    text,
                    has_failed: *has_failed,
                    images: Vec::new(),
                }
            }
            other => other.clone(),
        };
        let mut view = Vec::new();
        if self.summarised_before > HEAD_MESSAGES {
            view.extend_from_slice(&all[..HEAD_MESSAGES]);
            view.push(Message::user(format!(
                "[A summary of the messages that followed, not a request]\n{}",
                self.summary
            )));
            // The request that is being worked on stays word for word.
            let latest =
                all.iter().rposition(|message| message.role() == "user" && !message.is_note());
            view.extend(
                latest
                    .filter(|number| (HEAD_MESSAGES..self.summarised_before).contains(number))
                    .map(|number| all[number].clone()),
            );
        }
        view.extend(all.iter().enumerate().skip(self.summarised_before).map(shown));
        view
    }

    /// Returns a view with fewer tokens than this one, or `None` if nothing can be saved. `room` is
    /// the number of tokens that the messages may take.
    pub(crate) async fn compressed(
        &self,
        all: &[Message],
        room: usize,
        chain: &mut FallbackChain<'_>,
    ) -> Result<Option<Self>, ModelError> {
        let size = |view: &Self| -> usize {
            view.apply_to(all)
                .iter()
                .map(|message| tokens::of_message(message, tokens::of_text))
                .sum()
        };
        let tail = tail_start(all, room / 4).max(self.cleared_before);
        let mut view = Self { cleared_before: tail, tokens_before: size(self), ..self.clone() };
        let middle = all.get(self.summarised_before.max(HEAD_MESSAGES)..tail).unwrap_or_default();
        if size(&view) > room / 2 && !middle.is_empty() {
            let mut part_room = room;
            view.summary = loop {
                match summarise(middle, self.summary.clone(), part_room, chain).await {
                    // The model's window is smaller than was thought, so it gets smaller parts.
                    Err(error)
                        if error.remedy == Remedy::ShorterRequest && part_room > MIN_PART_ROOM =>
                    {
                        part_room /= 2
                    }
                    summarised => break summarised?,
                }
            };
            view.summarised_before = tail;
        }
        view.tokens_after = size(&view);
        // The latest output can fill the window alone. It must give way to the user's question.
        if view.tokens_after > room / 8 * 7 {
            view.shorten_outputs(all, room);
            view.tokens_after = size(&view);
        }
        Ok(Some(view).filter(|view| view.tokens_after < view.tokens_before))
    }

    /// Cuts the longest outputs until all of them together take a share of `room`. They keep a
    /// quarter of it even if the other messages are long.
    fn shorten_outputs(&mut self, all: &[Message], room: usize) {
        let is_output = |message: &Message| matches!(message, Message::Tool { .. });
        let size = |messages: &[Message]| -> usize {
            messages.iter().map(|message| tokens::of_message(message, tokens::of_text)).sum()
        };
        let (mut outputs, others): (Vec<_>, Vec<_>) =
            self.apply_to(all).into_iter().partition(is_output);
        let share = (room / 8 * 5).saturating_sub(size(&others)).max(room / 4);
        let mut max_bytes =
            outputs.iter().map(|output| output.transcript().len()).max().unwrap_or(0);
        while size(&outputs) > share && max_bytes > 2 * SHORT_OUTPUT_BYTES {
            max_bytes = max_bytes * 2 / 3;
            self.shortened = Some(Shortened { before: all.len(), max_bytes });
            outputs = self.apply_to(all).into_iter().filter(is_output).collect();
        }
    }
}

/// Returns the number of the first message of the tail, which is kept word for word. The tail fits
/// in `budget` tokens, except that it always has the latest turn. It never starts between a call
/// and its result.
fn tail_start(all: &[Message], budget: usize) -> usize {
    let mut start = None;
    let mut spent = 0;
    for (number, message) in all.iter().enumerate().rev() {
        spent += tokens::of_message(message, tokens::of_text);
        if spent > budget && start.is_some() {
            break;
        } else if !matches!(message, Message::Tool { .. }) {
            start = Some(number);
        }
    }
    start.unwrap_or_default()
}

/// Has the model add `middle` to `summary`. If the messages do not fit in one request, it makes
/// several, each of which builds on the summary so far.
async fn summarise(
    middle: &[Message],
    mut summary: String,
    room: usize,
    chain: &mut FallbackChain<'_>,
) -> Result<String, ModelError> {
    let quote = |message: &Message| {
        format!(
            "\n\n{}: {}",
            message.role(),
            clip(&message.transcript(), MAX_QUOTED_BYTES.min(room))
        )
    };
    let mut quotes = Vec::from_iter(middle.iter().map(quote)).into_iter().peekable();
    while quotes.peek().is_some() {
        let mut text =
            if summary.is_empty() { summary } else { format!("The earlier summary:\n{summary}") };
        let mut spent = 0;
        while let Some(quote) = quotes.next_if(|_| spent <= room / 2) {
            spent += tokens::of_text(&quote);
            text += &quote;
        }
        let request = Request {
            system: &[INSTRUCTIONS.into()],
            tools: &[],
            messages: &[Message::user(text)],
        };
        let reply = chain.reply(&request, &|_| {}).await?;
        // Half a summary would silently lose what the agent has done.
        if reply.stop != Stop::Complete {
            let why =
                "the history is too long, and the model's summary of it was cut off or refused";
            return Err(ModelError::new(Remedy::None, why));
        }
        let written = reply.message.transcript();
        summary = under_fixed_headings(&written);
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
