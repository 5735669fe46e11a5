//! How full the model's window is. The provider's own figure decides, since only the provider knows
//! its tokenizer and what its images and reasoning take.

use crate::Message;
use crate::model::{Request, tokens};
use crate::view::WindowUse;

/// No tokenizer averages more bytes than this for a token, so a lower report is not a count.
const MAX_BYTES_PER_TOKEN: usize = 12;
/// A report of more than this many windows is not a count either.
const MAX_WINDOWS: usize = 4;

/// Counts a request's text and images by ourselves.
pub fn own_count(request: &Request<'_>, count: fn(&str) -> usize) -> usize {
    tokens::of_request(request, count) + tokens::of_images(request.messages)
}

/// Measures a request against a window of `size`. Only the usage of the replies from the position
/// `first_current` on was reported for this view.
pub fn window_use(request: &Request<'_>, first_current: usize, size: usize) -> WindowUse {
    let latest = request
        .messages
        .iter()
        .enumerate()
        .skip(first_current)
        .rfind(|(_, message)| message.role() == "assistant");
    let reported = latest.and_then(|(at, reply)| {
        let Message::Assistant { usage: Some(usage), .. } = reply else { return None };
        let (earlier, since) = request.messages.split_at(at + 1);
        let bytes = tokens::of_request(&Request { messages: earlier, ..*request }, str::len);
        let believable = bytes / MAX_BYTES_PER_TOKEN..=size.saturating_mul(MAX_WINDOWS);
        let total = usize::try_from(usage.total()).ok()?;
        (!usage.is_estimate && believable.contains(&total)).then_some((total, since))
    });
    let used = |count| match reported {
        Some((total, since)) => {
            total + own_count(&Request { system: &[], tools: &[], messages: since }, count)
        }
        None => own_count(request, count),
    };
    // A token has at least a byte, so most conversations never load the tokenizer.
    let is_roomy = used(str::len) <= size / 4 * 3;
    WindowUse { used: used(if is_roomy { tokens::rough } else { tokens::of_text }), size }
}
