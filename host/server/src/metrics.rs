//! Counts runs, tool calls, tasks and tokens, and writes them as OpenMetrics text for `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use toolcell_agent::events::EventSink;
use toolcell_agent::{Event, TraceEvent};
use toolcell_runtime::{Dispatcher, RunResult, RunState, word};

type ByLabel<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    runs: ByLabel<Counter>,
    limits_reached: ByLabel<Counter>,
    run_seconds: Histogram,
    tool_calls: Counter,
    tool_bytes: Counter,
    pub refused: Counter,
    running: Gauge,
    queued: Gauge,
    sessions: Gauge,
}

/// Counts the agent's tasks and tokens. The agent is built with it, before there is a server.
#[derive(Default)]
pub struct AgentMetrics {
    tasks: ByLabel<Counter>,
    input_tokens: ByLabel<Counter>,
    output_tokens: ByLabel<Counter>,
}

impl EventSink for AgentMetrics {
    fn send(&self, event: &TraceEvent) {
        match &event.event {
            Event::TaskCompleted(outcome) => {
                self.tasks.get_or_create(&label("ending", outcome.ending)).inc();
            }
            Event::ModelGenerated { stage, usage, .. } => {
                let stage = label("stage", stage);
                self.input_tokens.get_or_create(&stage).inc_by(usage.input_tokens);
                self.output_tokens.get_or_create(&stage).inc_by(usage.output_tokens);
            }
            _ => {}
        }
    }
}

fn label(key: &'static str, value: impl serde::Serialize) -> [(&'static str, String); 1] {
    [(key, word(value))]
}

/// Registers a metric, and returns the handle through which it is updated.
fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(agent: &AgentMetrics) -> Self {
        let mut registry = Registry::with_prefix("toolcell");
        for (name, help, counters) in [
            ("agent_tasks", "Work on messages that ended, by its ending", &agent.tasks),
            ("agent_input_tokens", "Tokens sent to models, by stage", &agent.input_tokens),
            ("agent_output_tokens", "Tokens that models wrote, by stage", &agent.output_tokens),
        ] {
            registry.register(name, help, counters.clone());
        }
        Self {
            runs: register(&mut registry, "runs", "Runs that ended, by status", Family::default()),
            limits_reached: register(
                &mut registry,
                "limits_reached",
                "Runs that a limit ended",
                Family::default(),
            ),
            run_seconds: register(
                &mut registry,
                "run_seconds",
                "How long runs took, without their time in the queue",
                Histogram::new(exponential_buckets(0.001, 4.0, 10)),
            ),
            tool_calls: register(
                &mut registry,
                "tool_calls",
                "Calls that reached a tool",
                Counter::default(),
            ),
            tool_bytes: register(
                &mut registry,
                "tool_bytes",
                "Tool results kept out of models' context",
                Counter::default(),
            ),
            refused: register(
                &mut registry,
                "refused",
                "Requests that found the queue full",
                Counter::default(),
            ),
            running: register(&mut registry, "running", "Runs under way", Gauge::default()),
            queued: register(&mut registry, "queued", "Runs that wait", Gauge::default()),
            sessions: register(&mut registry, "sessions", "Live sessions", Gauge::default()),
            registry,
        }
    }

    /// Adds a run that has ended to the totals.
    pub fn count(&self, result: &RunResult) {
        self.runs.get_or_create(&label("status", result.status)).inc();
        if let Some(limit) = &result.limit {
            self.limits_reached.get_or_create(&label("limit", limit)).inc();
        }
        self.run_seconds.observe(result.duration_seconds);
        self.tool_calls.inc_by(result.tool_calls_made);
        self.tool_bytes.inc_by(result.receipt.tool_bytes);
    }

    /// Sets the gauges from the dispatcher's present state, and encodes all the metrics.
    pub fn text(&self, dispatcher: &Dispatcher) -> String {
        let runs = dispatcher.runs();
        let count_in = |state| runs.iter().filter(|run| run.state == state).count() as i64;
        self.running.set(count_in(RunState::Running));
        self.queued.set(count_in(RunState::Queued));
        self.sessions.set(dispatcher.executor.sessions.count() as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string has room");
        text
    }
}
