use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use toolcell_runtime::{Dispatcher, RunResult, RunState, word};

type ByLabel<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    runs: ByLabel<Counter>,
    limits: ByLabel<Counter>,
    seconds: Histogram,
    calls: Counter,
    tool_bytes: Counter,
    pub refused: Counter,
    running: Gauge,
    queued: Gauge,
    sessions: Gauge,
}

fn label(key: &'static str, value: impl serde::Serialize) -> [(&'static str, String); 1] {
    [(key, word(value))]
}

impl Metrics {
    pub fn new() -> Self {
        let (runs, limits, calls, tool_bytes, refused, running, queued, sessions) =
            Default::default();
        let (registry, seconds) = (
            Registry::with_prefix("toolcell"),
            Histogram::new(exponential_buckets(0.001, 4.0, 10)),
        );
        let mut it = Self {
            registry,
            runs,
            limits,
            seconds,
            calls,
            tool_bytes,
            refused,
            running,
            queued,
            sessions,
        };
        it.registry.register("runs", "Runs that ended, by status", it.runs.clone());
        it.registry.register("limits_reached", "Runs that a limit ended", it.limits.clone());
        it.registry.register(
            "run_seconds",
            "How long runs took, without their time in the queue",
            it.seconds.clone(),
        );
        it.registry.register("tool_calls", "Calls that reached a tool", it.calls.clone());
        it.registry.register(
            "tool_bytes",
            "Tool results kept out of models' context",
            it.tool_bytes.clone(),
        );
        it.registry.register("refused", "Requests that found the queue full", it.refused.clone());
        it.registry.register("running", "Runs under way", it.running.clone());
        it.registry.register("queued", "Runs that wait", it.queued.clone());
        it.registry.register("sessions", "Live sessions", it.sessions.clone());
        it
    }

    pub fn count(&self, result: &RunResult) {
        self.runs.get_or_create(&label("status", result.status)).inc();
        result
            .limit
            .iter()
            .for_each(|limit| _ = self.limits.get_or_create(&label("limit", limit)).inc());
        self.seconds.observe(result.duration_seconds);
        self.calls.inc_by(result.tool_calls_made);
        self.tool_bytes.inc_by(result.receipt.tool_bytes);
    }

    pub fn text(&self, dispatcher: &Dispatcher) -> String {
        let runs = dispatcher.runs();
        for (gauge, state) in [(&self.running, RunState::Running), (&self.queued, RunState::Queued)]
        {
            gauge.set(runs.iter().filter(|run| run.state == state).count() as i64);
        }
        self.sessions.set(dispatcher.executor.sessions.list().len() as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string has room");
        text
    }
}
