//! Where an agent's events are kept: the archive, and any sinks that the user has added.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use toolcell_runtime::clip;
use toolcell_store::archive::EventRow;

use super::{Event, TraceEvent};
use crate::error::blocking;
use crate::home::Home;

/// An event waits this long for another write of the archive, before one is made for its sake.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// When this many events wait, they are written at once.
const FLUSH_COUNT: usize = 256;
/// A kept event has this much of each text. The conversation's messages have the whole.
const MAX_TEXT_BYTES: usize = 2000;

/// Takes every event that is stored, such as for a file or a tracer.
pub trait EventSink: Send + Sync {
    /// Takes one event. It must not block.
    fn send(&self, event: &TraceEvent);
    /// Blocks until the events so far have gone out. It is called when the agent is closed.
    fn flush(&self) {}
}

pub struct EventLog {
    home: Arc<Home>,
    sinks: Vec<Arc<dyn EventSink>>,
}

fn shorten(text: &mut String) {
    if text.len() > MAX_TEXT_BYTES {
        *text = clip(text, MAX_TEXT_BYTES).into_owned();
    }
}

fn shortened(mut event: TraceEvent) -> TraceEvent {
    match &mut event.event {
        Event::TaskStarted { text, .. } | Event::Result { text, .. } => shorten(text),
        Event::Call { arguments: Value::Object(fields), .. } => {
            for value in fields.values_mut() {
                let mut text = toolcell_runtime::as_text(value).to_string();
                if text.len() > MAX_TEXT_BYTES {
                    shorten(&mut text);
                    *value = text.into();
                }
            }
        }
        _ => {}
    }
    event
}

impl EventLog {
    pub(crate) fn new(home: Arc<Home>, sinks: Vec<Arc<dyn EventSink>>) -> Arc<Self> {
        Arc::new(Self { home, sinks })
    }

    /// Keeps an event, without waiting for the disk.
    pub(super) fn record(&self, event: TraceEvent) {
        let event = shortened(event);
        for sink in &self.sinks {
            sink.send(&event);
        }
        let waiting = self.home.archive.note_event(EventRow {
            at: event.time,
            event_type: event.event.name(),
            event: serde_json::to_string(&event).expect("an event is plain data"),
            conversation: event.conversation_id,
            node: event.node_id,
        });
        let delay = match waiting {
            1 => FLUSH_DELAY,
            _ if waiting.is_multiple_of(FLUSH_COUNT) => Duration::ZERO,
            _ => return,
        };
        let home = self.home.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            // After a failure the events stay in memory, and the next write tries them again.
            blocking(move || home.archive.flush_events()).await.ok();
        });
    }

    /// Waits until the archive and the sinks have every event so far.
    pub async fn flush(self: &Arc<Self>) {
        let log = self.clone();
        let flushed = blocking(move || {
            log.sinks.iter().for_each(|sink| sink.flush());
            log.home.archive.flush_events()
        });
        if let Err(error) = flushed.await {
            tracing::warn!("some events were not stored: {error}");
        }
    }
}
