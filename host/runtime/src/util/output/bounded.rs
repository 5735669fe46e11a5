//! Keeps the head and tail of a text of any length, in fixed memory.

use std::collections::VecDeque;

pub struct Bounded {
    head: String,
    tail: VecDeque<u8>,
    max_bytes: usize,
    total_bytes: u64,
}

/// What remains of a text after it was cut to a limit.
#[derive(Clone, Debug, Default)]
pub struct BoundedText {
    /// The head and the tail, with a marker between them if anything was left out.
    pub text: String,
    pub total_bytes: u64,
    pub omitted_bytes: u64,
}

impl Bounded {
    pub fn new(max_bytes: usize) -> Self {
        Self { head: String::new(), tail: VecDeque::new(), max_bytes, total_bytes: 0 }
    }

    pub fn push(&mut self, mut text: &str) {
        let is_in_head = self.total_bytes == self.head.len() as u64;
        self.total_bytes += text.len() as u64;
        if is_in_head {
            // The end of an output usually holds its conclusion, so it gets the larger share.
            let fits = text.floor_char_boundary(self.max_bytes / 5 * 2 - self.head.len());
            self.head.push_str(&text[..fits]);
            text = &text[fits..];
        }
        let room = self.max_bytes - self.head.len();
        let newest = &text.as_bytes()[text.len().saturating_sub(room)..];
        self.tail.drain(..(self.tail.len() + newest.len()).saturating_sub(room));
        self.tail.extend(newest);
    }

    pub fn finish(&mut self) -> BoundedText {
        let is_continuation = |byte: &u8| byte & 0xC0 == 0x80;
        let tail: Vec<u8> = self.tail.drain(..).skip_while(is_continuation).collect();
        let mut text = std::mem::take(&mut self.head);
        let omitted_bytes = self.total_bytes - (text.len() + tail.len()) as u64;
        if omitted_bytes > 0 {
            text += &format!(
                "\n\n... [OUTPUT TRUNCATED - {} bytes omitted out of {} total] ...\n\n",
                with_commas(omitted_bytes),
                with_commas(self.total_bytes),
            );
        }
        text += &String::from_utf8_lossy(&tail);
        BoundedText { text, total_bytes: self.total_bytes, omitted_bytes }
    }
}

pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn keeps_a_true_head_and_tail_within_the_bound(
            writes in prop::collection::vec("[aé日🙂]{0,9}", 0..12),
            max_bytes in 0..60_usize,
        ) {
            let whole = writes.concat();
            let mut bounded = Bounded::new(max_bytes);
            for write in &writes { bounded.push(write); }
            let kept = bounded.finish();
            if whole.len() <= max_bytes {
                prop_assert_eq!(kept.text, whole);
            } else {
                let parts: Vec<_> = kept.text.split("\n\n").collect();
                let (head, tail) = (parts[0], parts[2]);
                prop_assert!(whole.starts_with(head) && whole.ends_with(tail));
                let kept_bytes = head.len() + tail.len();
                prop_assert!((max_bytes.saturating_sub(3)..=max_bytes).contains(&kept_bytes));
                prop_assert_eq!(kept.omitted_bytes as usize, whole.len() - head.len() - tail.len());
            }
        }
    }
}
