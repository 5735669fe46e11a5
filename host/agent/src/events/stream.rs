//! Hands one task's events to whoever waits for it. The task never waits for that reader.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Event, TraceEvent};

/// A reader that falls further behind loses the oldest events, and is told so.
const MAX_WAITING_EVENTS: usize = 1000;

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<TraceEvent>,
    lost: usize,
    is_closed: bool,
}

/// The events of one task and of its children, as they happen.
pub struct EventStream(Arc<Shared>);

#[derive(Clone, Default)]
pub struct EventSender(Weak<Shared>);

pub fn channel() -> (EventSender, EventStream) {
    let shared = Arc::default();
    (EventSender(Arc::downgrade(&shared)), EventStream(shared))
}

/// Adds the text of `next` to `last` if it only continues that. Returns whether it did.
fn join(last: &mut TraceEvent, next: &TraceEvent) -> bool {
    match (&mut last.event, &next.event) {
        _ if last.node_id != next.node_id => return false,
        (Event::Text(text), Event::Text(more)) | (Event::Thought(text), Event::Thought(more)) => {
            text.push_str(more)
        }
        (Event::Output { text, is_stderr }, Event::Output { text: more, is_stderr: also })
            if is_stderr == also =>
        {
            text.push_str(more)
        }
        _ => return false,
    }
    true
}

impl EventSender {
    pub fn has_reader(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn send(&self, event: &TraceEvent) {
        let Some(shared) = self.0.upgrade() else { return };
        let mut queue = shared.queue.lock();
        if queue.is_closed || queue.events.back_mut().is_some_and(|last| join(last, event)) {
            return;
        }
        if queue.events.len() == MAX_WAITING_EVENTS {
            queue.events.pop_front();
            queue.lost += 1;
        }
        queue.events.push_back(event.clone());
        shared.changed.notify_one();
    }

    pub fn close(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.queue.lock().is_closed = true;
            shared.changed.notify_one();
        }
    }
}

impl EventStream {
    /// Returns the next event, or `None` after the last. No event is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<TraceEvent> {
        loop {
            {
                let mut queue = self.0.queue.lock();
                if let lost @ 1.. = std::mem::take(&mut queue.lost) {
                    let notice = format!("{lost} events were read too late; the trace has them");
                    let next = queue.events.front()?.clone();
                    return Some(TraceEvent { event: Event::Notice(notice), ..next });
                } else if !queue.events.is_empty() || queue.is_closed {
                    return queue.events.pop_front();
                }
            }
            self.0.changed.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn read_after(events: impl Iterator<Item = Event>) -> Vec<Event> {
        let (sender, mut stream) = channel();
        for event in events {
            let node_id = "a".into();
            sender.send(&TraceEvent {
                time: 0,
                node_id,
                parent_id: None,
                conversation_id: None,
                event,
            });
        }
        sender.close();
        std::iter::from_fn(|| stream.next().now_or_never().unwrap())
            .map(|next| next.event)
            .collect()
    }

    #[test]
    fn a_slow_reader_loses_no_text() {
        let read = read_after((0..5000).map(|_| Event::Text("ab".into())));
        assert!(matches!(&read[..], [Event::Text(text)] if *text == "ab".repeat(5000)));
    }

    #[test]
    fn only_the_latest_events_wait_and_the_reader_is_told() {
        let read = read_after((0..1200).map(|number| Event::Notice(number.to_string())));
        assert_eq!(read.len(), 1 + MAX_WAITING_EVENTS);
        assert!(matches!(&read[0], Event::Notice(text) if text.starts_with("200 events")));
        assert!(matches!(&read[1], Event::Notice(text) if text == "200"));
    }
}
