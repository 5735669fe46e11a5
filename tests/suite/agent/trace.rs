//! Tests events through Rust: a sink of one's own, and the report on stored events.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use toolcell::Cell;
use toolcell::agent::{Agent, EventSink, TraceEvent, TraceReport};

use super::provider::{Provider, Step, say};
use crate::support::{TestFolder, cache};

#[derive(Clone, Default)]
struct Names(Arc<Mutex<Vec<&'static str>>>);

impl EventSink for Names {
    fn send(&self, event: &TraceEvent) {
        self.0.lock().unwrap().push(event.event.name());
    }

    fn flush(&self) {
        self.0.lock().unwrap().push("flush");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_and_a_file_get_every_stored_event_by_the_close() {
    let folder = TestFolder::new();
    let provider = Provider::playing([Step::Refuse(503, "", "busy"), say("Hello.")]);
    let names = Names::default();
    let agent = Agent::builder(toolcell::agent::Provider::openai_chat("m").base_url(&provider.url))
        .event_sink(names.clone())
        .events_file(folder.path("events.jsonl"))
        .build(Cell::builder().home(folder.path("home")).cache(cache()))
        .unwrap();
    let outcome = agent.start().await.unwrap().ask("Hello?").await;
    agent.finish().await;

    let stored = agent.events(&outcome.conversation_id).await.unwrap();
    let expected = stored.iter().map(|event| event.event.name()).chain(["flush"]);
    assert_eq!(*names.0.lock().unwrap(), Vec::from_iter(expected));
    let file = std::fs::read_to_string(folder.path("events.jsonl")).unwrap();
    assert_eq!(file.lines().count(), stored.len());
    let total = TraceReport::of(&stored).breakdown.total;
    assert_eq!((total.requests, total.failed_requests, total.cost), (2, 1, None));
    assert_eq!(total.usage.total(), outcome.usage.total());
}

fn event(second: i64, node: &str, name: &str, metadata: Value) -> TraceEvent {
    let event =
        json!({"time": second * 1_000_000, "node_id": node, "type": name, "metadata": metadata});
    serde_json::from_value(event).unwrap()
}

#[test]
fn the_time_of_a_task_leaves_out_its_waits_and_its_calls_count_once() {
    let start = |second, is_resumed: bool| {
        let metadata = json!({"text": "", "entrance": "", "is_resumed": is_resumed, "input": {}});
        event(second, "t", "TaskStarted", metadata)
    };
    let end = |second, ending: &str| event(second, "t", "TaskCompleted", json!({"ending": ending}));
    let call =
        |second| event(second, "t.r_0", "ToolInvoked", json!({"tool": "a", "arguments": {}}));
    let result = json!({"tool": "a", "text": "", "has_failed": false, "seconds": 1.0});
    let events = [
        start(0, false),
        call(1),
        end(2, "pending_approval"),
        // The process that goes on is killed after its call has begun.
        start(100, true),
        call(103),
        start(200, true),
        call(201),
        event(202, "t.r_0", "ToolFinished", result),
        end(204, "answered"),
    ];
    for (known, seconds, ending, calls) in [
        (3, 2.0, json!("pending_approval"), 0),
        (5, 5.0, Value::Null, 0),
        (9, 9.0, json!("answered"), 1),
    ] {
        let report = json!(TraceReport::of(&events[..known]));
        let task = &report["tree"][0];
        assert_eq!((&task["seconds"], &task["ending"]), (&json!(seconds), &ending));
        assert_eq!(task["children"].as_array().unwrap().len(), 1);
        assert_eq!(report["total"]["calls"], calls);
    }
}
