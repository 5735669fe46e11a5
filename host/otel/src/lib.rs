//! Exports the agent's events as OpenTelemetry traces, over OTLP.
//!
//! The one thing that this crate must never allow is that what a user, a model or a tool wrote
//! leaves the machine without the user's opt-in. Such text gets into a span only through
//! `Spans::content`.
//!
//! | Module | Job |
//! |---|---|
//! | `settings` | reads the `OTEL_*` variables |
//! | `spans` | turns events into spans, by the GenAI semantic conventions |
//! | `exporter` | sends batches of spans, and counts them |
//! | `http` | posts them, unless gRPC is used |

mod exporter;
mod http;
mod settings;
mod spans;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry::trace::SpanKind;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanProcessor,
};
use parking_lot::Mutex;
use toolcell_agent::TraceEvent;
use toolcell_agent::events::EventSink;

use self::exporter::{Counts, Exporter};
use self::settings::Settings;
use self::spans::Spans;

/// A collector that is slow or silent delays the agent's close by this much at most.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Makes spans of an agent's events, and sends them in the background.
pub struct OtelSink {
    spans: Mutex<Spans>,
    sampler: Box<dyn ShouldSample>,
    processor: Arc<BatchSpanProcessor>,
    counts: Arc<Counts>,
}

impl OtelSink {
    /// Returns a sink if the `OTEL_*` variables ask for traces. `providers` has the value of
    /// `gen_ai.provider.name` for each model.
    ///
    /// The variables are often set for other programs, so a bad one gives a warning and no sink.
    pub fn from_environment(providers: HashMap<String, &'static str>) -> Option<Self> {
        let sink = Settings::read(&|name| std::env::var(name).ok()).and_then(|settings| {
            settings.map(|settings| Self::new(&settings, providers)).transpose()
        });
        sink.inspect_err(|why| tracing::warn!("no traces are exported: {why}")).ok()?
    }

    fn new(settings: &Settings, providers: HashMap<String, &'static str>) -> Result<Self, String> {
        let counts = Arc::<Counts>::default();
        let mut processor =
            BatchSpanProcessor::builder(Exporter::new(settings, counts.clone())?).build();
        processor.set_resource(&settings::resource());
        Ok(Self {
            spans: Mutex::new(Spans::new(providers, settings.captures_content)),
            sampler: Config::default().sampler,
            processor: Arc::new(processor),
            counts,
        })
    }

    /// Has the waiting spans sent. The channel gets a message when that has ended.
    fn start_flush(&self) -> std::sync::mpsc::Receiver<()> {
        let (done, ended) = std::sync::mpsc::channel();
        let processor = self.processor.clone();
        let flush = move || {
            processor.force_flush().ok();
            done.send(()).ok();
        };
        std::thread::Builder::new().spawn(flush).ok();
        ended
    }
}

impl EventSink for OtelSink {
    fn send(&self, event: &TraceEvent) {
        // Every sampler that the variables can choose decides by the trace's id alone, so a trace
        // is kept or dropped whole.
        let trace = spans::trace_id(&event.node_id);
        let sampled = self.sampler.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]);
        if sampled.decision != SamplingDecision::RecordAndSample {
            return;
        }
        let ended = self.spans.lock().add(event);
        for span in ended {
            self.counts.made.fetch_add(1, Relaxed);
            self.processor.on_end(span);
        }
    }

    fn flush(&self) {
        let Counts { made, exported, settled } = &*self.counts;
        if made.load(Relaxed) == settled.swap(made.load(Relaxed), Relaxed) {
            return;
        }
        self.start_flush().recv_timeout(FLUSH_TIMEOUT).ok();
        let made = made.load(Relaxed);
        if let missing @ 1.. = made.saturating_sub(exported.load(Relaxed)) {
            tracing::warn!("{missing} of {made} spans have not reached the trace collector");
        }
    }
}

/// A program that drops its agent without closing it, and runs on, still gets its last spans sent.
impl Drop for OtelSink {
    fn drop(&mut self) {
        if self.counts.made.load(Relaxed) > self.counts.settled.load(Relaxed) {
            self.start_flush();
        }
    }
}
