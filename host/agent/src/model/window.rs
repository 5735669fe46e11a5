//! What is known of a model's context window, and whether a server has cut a request to fit it.
//!
//! Most servers reject a request that is too long. Ollama drops its oldest messages instead, the
//! user's question first, and does not say so. It also drops the start of the prompt when the reply
//! fills the window. Such a reply must not be used.

use super::{Request, tokens};
use crate::{Message, Usage};

/// No server is taken to have a smaller window than this.
pub const MIN_WINDOW: usize = 1000;
/// A count of tokens is suspect if it is below this share of our lowest estimate. Tokenizers differ
/// by less.
const SUSPECT_PERCENT: usize = 70;
/// The system prompt and tools may count for as little as this share of our estimate, since some
/// servers write a tool's schema far more briefly than JSON does.
const PREFIX_PERCENT: usize = 40;
/// A prompt that fills this much of Ollama's window may have lost a short message to fit.
const FULL_PERCENT: usize = 95;
/// A count that has grown by this many tokens less than its request is no rounding error.
const MIN_SHORTFALL: usize = 200;

/// A request that the server has read whole.
#[derive(Clone, Copy, Default)]
struct ReadWhole {
    messages: usize,
    /// The size tells this request from one of another conversation, or of a compressed history.
    bytes: usize,
    /// The server's count of its tokens.
    count: usize,
}

#[derive(Clone, Default)]
pub struct Window {
    /// The window that Ollama says the model is running with.
    pub ollama_size: Option<usize>,
    /// The window that a rejection has named, or that a cut request suggests.
    inferred_size: Option<usize>,
    latest: ReadWhole,
    /// The server's count of the largest request that it has read whole.
    largest_count: usize,
}

impl Window {
    /// Returns the window in our own tokens, for text like that of `request`.
    pub fn size_for(&self, request: &Request<'_>) -> Option<usize> {
        let size = self.ollama_size.or(self.inferred_size)?;
        Some(
            size.saturating_mul(tokens::of_request(request, tokens::of_text))
                / high_estimate(request),
        )
    }

    pub fn learn_size(&mut self, size: Option<usize>) {
        self.inferred_size = size.filter(|size| *size >= MIN_WINDOW).or(self.inferred_size);
    }

    /// Whether the server has counted clearly fewer tokens than the request has.
    pub fn is_suspect(&self, request: &Request<'_>, usage: &Usage) -> bool {
        // Some gateways leave the cached tokens out of their count.
        let counted = (usage.input_tokens + usage.cache_read_tokens) as usize;
        let is_too_low = |estimate: &dyn Fn(&Request<'_>) -> usize| {
            let whole = estimate(request);
            let prefix = estimate(&Request { messages: &[], ..*request });
            // A server that cuts a prompt to its window reports the size of that, a power of two.
            let percent = if counted.is_power_of_two() { 100 } else { SUSPECT_PERCENT };
            counted * 100 < prefix * PREFIX_PERCENT + (whole - prefix) * percent
                || (counted < whole && self.has_stalled(request, counted, estimate))
        };
        let prefix = tokens::of_prefix(request.system, request.tools, str::len) / 4;
        // A server that cuts a request keeps its system prompt and tools. A figure below their
        // size, or one that never changes, is no count of the prompt and proves nothing.
        let is_a_count = !usage.is_estimate
            && counted >= MIN_WINDOW / 2
            && counted * 100 >= prefix * SUSPECT_PERCENT
            && usage.input_tokens as usize != self.latest.count;
        // The test by bytes comes first, so that most replies never load the tokenizer.
        is_a_count
            && is_too_low(&|request| tokens::of_request(request, str::len) / 4)
            && is_too_low(&|request| tokens::of_request(request, tokens::of_text))
    }

    /// Whether the request is the latest one with calls and results added, and the server's count
    /// has grown by under half of those. This shows a cut that is small beside the whole request.
    fn has_stalled(
        &self,
        request: &Request<'_>,
        counted: usize,
        estimate: &dyn Fn(&Request<'_>) -> usize,
    ) -> bool {
        let Some((messages, added)) = request.messages.split_at_checked(self.latest.messages)
        else {
            return false;
        };
        let earlier = Request { messages, ..*request };
        // A new question may lower the count, since it ends the reasoning that the server keeps.
        if tokens::of_request(&earlier, str::len) != self.latest.bytes
            || added.iter().any(|message| matches!(message, Message::User { .. }))
        {
            return false;
        }
        let expected_growth = estimate(request) - estimate(&earlier);
        counted + MIN_SHORTFALL.max(expected_growth / 2) < self.latest.count + expected_growth
    }

    /// Takes note of a reply's usage. Fails with an explanation if the server may not have read the
    /// whole request.
    pub fn check(&mut self, request: &Request<'_>, usage: &Usage) -> Result<(), String> {
        let counted = usage.input_tokens as usize;
        if let Some(size) = self.ollama_size {
            if counted * 100 >= size * FULL_PERCENT
                || counted + usage.output_tokens as usize >= size
                || high_estimate(request) > size
            {
                return Err(format!(
                    "the request and its reply may not fit the window of {size} tokens that Ollama \
                     runs the model with, and Ollama drops what does not fit; start it with a \
                     larger OLLAMA_CONTEXT_LENGTH"
                ));
            }
        } else if self.is_suspect(request, usage) {
            self.learn_size(Some(counted.max(self.largest_count).max(2 * MIN_WINDOW)));
            return Err(format!(
                "the server read only {counted} of the request's about {} tokens, so it has \
                 dropped some; give it a larger context window",
                tokens::of_request(request, tokens::of_text)
            ));
        }
        let bytes = tokens::of_request(request, str::len);
        self.latest = ReadWhole { messages: request.messages.len(), bytes, count: counted };
        self.largest_count = self.largest_count.max(counted);
        Ok(())
    }
}

/// Estimates a request from above. The tokenizers of open models take more tokens than ours, most
/// of all for digits and for text that is not English, and they count reasoning that is sent back.
fn high_estimate(request: &Request<'_>) -> usize {
    fn of_text(text: &str) -> usize {
        let costly = text.chars().filter(|c| c.is_ascii_digit() || !c.is_ascii()).count();
        tokens::of_text(text) * 11 / 10 + costly * 3 / 4
    }
    // Chat templates leave out the reasoning from before the latest question.
    let current = request.messages.iter().rev().take_while(|m| !matches!(m, Message::User { .. }));
    let reasoning = current.filter_map(|message| match message {
        Message::Assistant { original, .. } => original.as_ref()?.content["reasoning"].as_str(),
        _ => None,
    });
    tokens::of_request(request, of_text) + reasoning.map(of_text).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns which of a server's counts pass, for requests with these numbers of one-token words.
    fn accepted(requests: &[(usize, u64)]) -> Vec<bool> {
        let mut window = Window::default();
        let check = |(words, input_tokens): &(usize, u64)| {
            let messages = [Message::user("word ".repeat(*words))];
            let request = Request { system: &[], tools: &[], messages: &messages };
            window
                .check(&request, &Usage { input_tokens: *input_tokens, ..Usage::default() })
                .is_ok()
        };
        requests.iter().map(check).collect()
    }

    #[test]
    fn a_count_that_shows_a_cut_is_refused_each_time() {
        assert_eq!(accepted(&[(900, 950), (6000, 3000), (6000, 3000)]), [true, false, false]);
        assert_eq!(accepted(&[(4400, 4096)]), [false]);
    }

    #[test]
    fn a_count_that_grows_far_less_than_its_request_shows_a_small_cut() {
        let output = |words| Message::Tool {
            has_failed: false,
            images: Vec::new(),
            call_id: "a".into(),
            tool: "t".into(),
            text: "word ".repeat(words),
        };
        let messages = [output(3500), output(1000)];
        let is_accepted = |second_count| {
            let mut window = Window::default();
            [(1, 3500), (2, second_count)].into_iter().all(|(length, input_tokens)| {
                let request = Request { system: &[], tools: &[], messages: &messages[..length] };
                window.check(&request, &Usage { input_tokens, ..Usage::default() }).is_ok()
            })
        };
        assert_eq!([4500, 4250, 3700].map(is_accepted), [true, true, false]);
    }

    #[test]
    fn a_reply_that_overflows_ollamas_window_is_refused() {
        let mut window = Window { ollama_size: Some(4096), ..Window::default() };
        let request = Request { system: &[], tools: &[], messages: &[] };
        let usage = |output_tokens| Usage { input_tokens: 2000, output_tokens, ..Usage::default() };
        assert!(window.check(&request, &usage(2000)).is_ok());
        assert!(window.check(&request, &usage(2200)).is_err());
    }

    #[test]
    fn a_server_that_counts_the_tools_low_shows_no_cut() {
        let system = ["word ".repeat(10_000)];
        for words in [500, 1500, 2192, 5000] {
            let messages = [Message::user("word ".repeat(words))];
            let request = Request { system: &system, tools: &[], messages: &messages };
            let usage = Usage { input_tokens: 6000 + words as u64, ..Usage::default() };
            assert_eq!(Window::default().check(&request, &usage), Ok(()));
        }
    }

    #[test]
    fn a_thrifty_tokenizer_or_a_made_up_count_shows_no_cut() {
        assert_eq!(accepted(&[(6000, 4800), (6000, 9)]), [true, true]);
        assert_eq!(accepted(&[(900, 1000), (6000, 1000)]), [true, true]);
    }
}
