//! What the model is shown of a long conversation. The stored messages never change.

use serde::{Deserialize, Serialize};
use toolcell_runtime::clip;

use crate::model::{Chain, ModelError, Request};
use crate::{Message, Usage, tokens};

const INSTRUCTIONS: &str = include_str!("../prompts/summary.md");
/// The first request, which says what all the rest is for.
const HEAD: usize = 1;
const SHORT_OUTPUT_BYTES: usize = 200;
const MAX_QUOTED_BYTES: usize = 6000;

/// It is stored, so a change needs a migration. Numbers are those of messages, from 0.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// The compression that this one builds on.
    pub parent: Option<usize>,
    /// Long tool output before this one is left out.
    pub cleared_before: usize,
    /// `summary` stands for the messages between the head and this one.
    pub summarised_before: usize,
    pub summary: String,
    pub tokens_before: usize,
    pub tokens_after: usize,
}

impl View {
    pub(crate) fn of(&self, all: &[Message]) -> Vec<Message> {
        let shown = |(number, message): (usize, &Message)| match message {
            Message::Tool { call_id, tool, text }
                if number < self.cleared_before && text.len() > SHORT_OUTPUT_BYTES =>
            {
                let text = format!("[{} bytes of old output were cleared]", text.len());
                Message::Tool { call_id: call_id.clone(), tool: tool.clone(), text }
            }
            other => other.clone(),
        };
        let mut view = Vec::new();
        if self.summarised_before > HEAD {
            view.extend_from_slice(&all[..HEAD]);
            view.push(Message::User {
                text: format!(
                    "[A summary of the messages that followed, not a request]\n{}",
                    self.summary
                ),
            });
            // The request that is being worked on stays word for word.
            let latest = all.iter().rposition(|it| matches!(it, Message::User { .. }));
            view.extend(
                latest
                    .filter(|it| (HEAD..self.summarised_before).contains(it))
                    .map(|it| all[it].clone()),
            );
        }
        view.extend(all.iter().enumerate().skip(self.summarised_before).map(shown));
        view
    }

    /// A shorter one, if there is any. `room` is the tokens that messages may take.
    pub(crate) async fn compressed(
        &self,
        all: &[Message],
        room: usize,
        chain: &mut Chain<'_>,
        usage: &mut Usage,
    ) -> Result<Option<Self>, ModelError> {
        let size = |view: &Self| {
            view.of(all).iter().map(|it| tokens::of_message(it, tokens::of_text)).sum()
        };
        let tail = tail_start(all, room / 4).max(self.cleared_before);
        let mut view = Self { cleared_before: tail, tokens_before: size(self), ..self.clone() };
        let middle = all.get(self.summarised_before.max(HEAD)..tail).unwrap_or_default();
        if size(&view) > room / 2 && !middle.is_empty() {
            view.summary = summarise(middle, view.summary, room, chain, usage).await?;
            view.summarised_before = tail;
        }
        view.tokens_after = size(&view);
        Ok(Some(view).filter(|view| view.tokens_after < view.tokens_before))
    }
}

/// It has at least the latest turn, and never starts between a call and its result.
fn tail_start(all: &[Message], budget: usize) -> usize {
    let (mut start, mut spent) = (None, 0);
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

/// In as many requests as it takes to fit, each of which builds on the summary so far.
async fn summarise(
    middle: &[Message],
    mut summary: String,
    room: usize,
    chain: &mut Chain<'_>,
    usage: &mut Usage,
) -> Result<String, ModelError> {
    let quote = |it: &Message| {
        format!("\n\n{}: {}", it.role(), clip(&it.transcript(), MAX_QUOTED_BYTES.min(room)))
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
            messages: &[Message::User { text }],
        };
        let reply = chain.reply(&request, &|_| {}).await?;
        *usage += reply.usage;
        let written = reply.message.transcript();
        if written.trim().is_empty() {
            return Err(ModelError {
                remedy: crate::model::Remedy::None,
                message: "the model's summary was empty".into(),
            });
        }
        summary = structured(&written);
    }
    Ok(summary)
}

/// Under the fixed headings, whatever the model made of them. Text before any counts as progress.
fn structured(written: &str) -> String {
    let mut sections = Vec::from_iter(
        INSTRUCTIONS.lines().filter_map(|line| Some((line.strip_prefix("## ")?, String::new()))),
    );
    let named = |sections: &[(&str, String)], line: &str| {
        sections.iter().position(|(name, _)| {
            name.eq_ignore_ascii_case(line.trim_matches(['#', '*', ':', ' ']))
        })
    };
    let mut current = named(&sections, "Progress").unwrap_or_default();
    for line in written.lines() {
        match named(&sections, line) {
            Some(section) => current = section,
            None => sections[current].1 += &format!("{line}\n"),
        }
    }
    let section = |(name, text): &(&str, String)| {
        format!("## {name}\n{}\n", Some(text.trim()).filter(|it| !it.is_empty()).unwrap_or("None."))
    };
    sections.iter().map(section).collect()
}
