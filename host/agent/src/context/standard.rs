//! The built-in context engine. It keeps the start, the present request and the latest turns word
//! for word. Between them it first condenses tool output, and then has the turns summarised.

use async_trait::async_trait;

use super::images;
use super::relevance::Relevance;
use crate::Message;
use crate::input::parts;
use crate::view::{Compression, ContextEngine, PluginError, Shown, without_middle};

const HEAD_MESSAGES: usize = 3;
const TAIL_MESSAGES: usize = 20;
/// Output of up to this size would gain too little from being condensed or shortened.
const SHORT_OUTPUT_BYTES: usize = 600;
const EXCERPT_LINES: usize = 4;

/// The engine that an agent has by default. Yours can wrap it, to change only when it compresses.
#[derive(Clone, Copy, Debug, Default)]
pub struct StandardEngine;

/// Entries that stay or go together: a reply with its results, or a request with its direct answer.
#[derive(Clone)]
struct Turn {
    entries: Vec<Shown>,
    tokens: usize,
}

impl Turn {
    fn new(job: &Compression<'_>, entries: Vec<Shown>) -> Self {
        Self { tokens: entries.iter().map(|entry| job.tokens(entry)).sum(), entries }
    }

    fn has(&self, number: Option<usize>) -> bool {
        number.is_some() && self.entries.iter().any(|entry| entry.number() == number)
    }

    fn is_summary(&self) -> bool {
        self.entries[0].number().is_none()
    }

    /// Gives each message the text that `shorter` has for it, if it has one.
    fn shorten(
        &mut self,
        job: &Compression<'_>,
        shorter: impl Fn(&Shown, &Message) -> Option<String>,
    ) {
        let entries = Vec::from_iter(self.entries.iter().map(|entry| {
            let text =
                |number| Some(Shown::Shortened(number, shorter(entry, &job.messages[number])?));
            entry.number().and_then(text).unwrap_or_else(|| entry.clone())
        }));
        if entries != self.entries {
            *self = Self::new(job, entries);
        }
    }
}

fn total(turns: &[Turn]) -> usize {
    turns.iter().map(|turn| turn.tokens).sum()
}

fn entries(turns: &[Turn]) -> Vec<Shown> {
    turns.iter().flat_map(|turn| turn.entries.clone()).collect()
}

fn role(job: &Compression<'_>, entry: &Shown) -> &'static str {
    entry.number().map_or("summary", |number| job.messages[number].role())
}

fn turns_of(job: &Compression<'_>) -> Vec<Turn> {
    let belongs_to =
        |one: &Shown, next: &Shown| match next.number().map(|number| &job.messages[number]) {
            Some(Message::Tool { .. }) => true,
            Some(Message::Assistant { calls, .. }) => calls.is_empty() && role(job, one) == "user",
            _ => false,
        };
    job.view.chunk_by(belongs_to).map(|entries| Turn::new(job, entries.to_vec())).collect()
}

/// Returns how many turns hold the first messages, as far as those fit.
fn head_length(turns: &[Turn], room: usize) -> usize {
    let (mut messages, mut spent) = (0, 0);
    let fits = |turn: &&Turn| {
        // The first request gets more room, since it says what all the rest is for.
        let budget = if messages == 0 { room / 4 } else { room / 8 };
        let is_wanted = messages < HEAD_MESSAGES && !turn.is_summary();
        messages += turn.entries.len();
        spent += turn.tokens;
        is_wanted && spent <= budget
    };
    turns[..turns.len() - 1].iter().take_while(fits).count()
}

/// Returns how many of the last turns stay. They have the last 20 messages if those fit in `most`
/// tokens, and otherwise what fits in `usual`. The latest turn always stays.
fn tail_length(turns: &[Turn], usual: usize, most: usize) -> usize {
    let (mut messages, mut spent, mut length) = (0, 0, 1);
    for (turn, count) in turns.iter().rev().take_while(|turn| !turn.is_summary()).zip(1..) {
        let had_too_few = messages < TAIL_MESSAGES;
        messages += turn.entries.len();
        spent += turn.tokens;
        if spent <= usual || (had_too_few && messages >= TAIL_MESSAGES && spent <= most) {
            length = count;
        }
    }
    length
}

#[async_trait]
impl ContextEngine for StandardEngine {
    async fn compress(&self, job: &Compression<'_>) -> Result<Vec<Shown>, PluginError> {
        let room = job.room;
        let request = job.messages.iter().rposition(Message::is_request);
        let mut head = turns_of(job);
        if head.is_empty() {
            return Ok(Vec::new());
        }
        let mut middle = head.split_off(head_length(&head, room));
        let pinned = middle
            .iter()
            .rev()
            .skip(1)
            .find(|turn| turn.has(request))
            .map_or(0, |turn| turn.tokens);
        let spent = total(&head);
        let length = tail_length(
            &middle,
            (room / 5).saturating_sub(spent),
            (room / 2).saturating_sub(spent + pinned),
        );
        let mut tail = middle.split_off(middle.len() - length);

        for turn in head.iter_mut().chain(&mut middle).filter(|turn| !turn.has(request)) {
            turn.shorten(job, |entry, message| {
                let has_images = matches!(entry, Shown::Whole(_)) && !message.images().is_empty();
                has_images.then(|| images::text_without(message))
            });
        }
        let kept = total(&head) + total(&tail);
        let budget = (room / 3).saturating_sub(kept).max(pinned + room / 16);
        let middle = compress_middle(job, middle, request, budget).await?;
        let others = total(&head) + total(&middle);
        // An eighth of the window stays spare, for the reply.
        if others + total(&tail) > room / 8 * 7 {
            shorten_outputs(job, &mut tail, (room / 8 * 5).saturating_sub(others));
        }
        Ok(entries(&[head, middle, tail].concat()))
    }
}

/// Brings the turns between the head and the tail down to about `budget` tokens.
async fn compress_middle(
    job: &Compression<'_>,
    turns: Vec<Turn>,
    request: Option<usize>,
    budget: usize,
) -> Result<Vec<Turn>, PluginError> {
    let text_of = |turn: &Turn| {
        let numbers = turn.entries.iter().filter_map(Shown::number).filter(|_| !turn.has(request));
        numbers.map(|number| job.messages[number].transcript() + "\n").collect()
    };
    let request_text = request.map_or("", |number| job.messages[number].text());
    let relevance = Relevance::new(request_text, turns.iter().map(text_of));
    let mut by_relevance = Vec::from_iter(0..turns.len());
    by_relevance.sort_by(|one, other| relevance.scores[*one].total_cmp(&relevance.scores[*other]));

    // The parts of a long message are the user's own words, so only a summary may stand for them.
    let condense = |entry: &Shown, message: &Message| {
        let text = message.text();
        let size = if let Shown::Shortened(_, shown) = entry { shown.len() } else { text.len() };
        (message.role() == "tool" && size > SHORT_OUTPUT_BYTES && !parts::is_part(message)).then(
            || {
                let excerpt = relevance.excerpt(text, EXCERPT_LINES);
                format!("[{} bytes of old output were cleared, except for:]\n{excerpt}", text.len())
            },
        )
    };
    let mut condensed = turns.clone();
    for &index in &by_relevance {
        if total(&condensed) > budget {
            condensed[index].shorten(job, condense);
        }
    }
    if total(&condensed) <= budget
        || turns.iter().all(|turn| turn.has(request) || turn.is_summary())
    {
        return Ok(condensed);
    }

    let mut stays = Vec::from_iter(turns.iter().map(|turn| turn.has(request)));
    let mut left = job.room / 16;
    for &index in by_relevance.iter().rev().filter(|index| relevance.scores[**index] > 0.0) {
        // Some chat templates refuse two replies in a row, so a turn that ends in one cannot stay.
        let ends_in_result =
            turns[index].entries.last().is_some_and(|last| role(job, last) == "tool");
        if ends_in_result && turns[index].tokens <= left {
            left -= turns[index].tokens;
            stays[index] = true;
        }
    }
    let chosen = |wanted: bool| {
        Vec::from_iter(
            turns
                .iter()
                .zip(&stays)
                .filter(|(_, stays)| **stays == wanted)
                .map(|(turn, _)| turn.clone()),
        )
    };
    if chosen(false).iter().all(Turn::is_summary) {
        return Ok(condensed);
    }
    let summary = job.summarise(&entries(&chosen(false))).await?;
    Ok([vec![Turn::new(job, vec![Shown::Summary(summary)])], chosen(true)].concat())
}

/// Takes the middle out of the longest outputs until the turns fit in `budget`, since the latest
/// output can fill the window alone. Outputs keep a quarter of the room even so.
fn shorten_outputs(job: &Compression<'_>, turns: &mut [Turn], budget: usize) {
    let outputs =
        Vec::from_iter(entries(turns).into_iter().filter(|entry| role(job, entry) == "tool"));
    let others = total(turns) - outputs.iter().map(|entry| job.tokens(entry)).sum::<usize>();
    let size = |entry: &Shown| match entry {
        Shown::Whole(number) => job.messages[*number].text().len(),
        Shown::Shortened(_, text) | Shown::Summary(text) => text.len(),
    };
    let mut max_bytes = outputs.iter().map(size).max().unwrap_or(0);
    while total(turns) > budget.max(others + job.room / 4) && max_bytes > SHORT_OUTPUT_BYTES {
        max_bytes = max_bytes * 2 / 3;
        for turn in turns.iter_mut() {
            turn.shorten(job, |entry, message| {
                (message.role() == "tool" && size(entry) > max_bytes)
                    .then(|| without_middle(&images::text_without(message), max_bytes))
            });
        }
    }
    // Images are given up last, since the model has asked to see them.
    for index in 0..turns.len() {
        if total(turns) > job.room / 8 * 7 {
            turns[index].shorten(job, |entry, message| {
                let has_images = matches!(entry, Shown::Whole(_)) && !message.images().is_empty();
                (has_images && message.role() == "tool").then(|| images::text_without(message))
            });
        }
    }
}
