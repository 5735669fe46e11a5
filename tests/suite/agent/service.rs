//! Tests the service through Rust: the order of messages, options, entrances and approvals.

use std::time::Duration;

use serde_json::json;
use toolcell::agent::{
    Agent, AgentBuilder, AgentError, Approver, ConversationOptions, Ending, Event, Input, Receipt,
    TaskState,
};
use toolcell::{Answer, Config};

use super::provider::{Provider, Step, calls, say, script};
use crate::support::{TestFolder, assert_has, cache};

fn builder(provider: &Provider) -> AgentBuilder {
    Agent::builder(toolcell::agent::Provider::openai_chat("m").base_url(&provider.url))
}

/// Builds an agent with a tool `pay`, which needs approval from 100 cents.
fn agent(folder: &TestFolder, builder: AgentBuilder) -> Agent {
    let paid = folder.path("paid");
    let config: Config = serde_json::from_value(json!({
        "tool": {"pay": {
            "command": ["sh", "-c", "cat >>$0; echo >>$0; echo sent", paid],
            "input_schema": {"type": "object", "properties": {"cents": {"type": "integer"}}},
        }},
        "rule": [{"action": "ask", "tool": "pay", "when": {"cents": {"minimum": 100}}}],
    }))
    .unwrap();
    builder.build(config.builder().unwrap().home(folder.path("home")).cache(cache())).unwrap()
}

fn payments(folder: &TestFolder) -> usize {
    let paid = std::fs::read_to_string(folder.path("paid")).unwrap_or_default();
    paid.matches("cents").count()
}

fn pay_twice() -> Step {
    script("from host_tools import pay\npay(1)\nprint(pay(500))")
}

async fn until_text(receipt: &mut Receipt) {
    while !matches!(receipt.next_event().await.unwrap().event, Event::Text(_)) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_are_answered_one_at_a_time_in_order_from_any_agent() {
    let folder = TestFolder::new();
    let provider = Provider::playing((0..6).map(|number| say(&format!("answer {number}"))));
    let first = agent(&folder, builder(&provider)).start().await.unwrap();
    first.store().await.unwrap();
    let second = agent(&folder, builder(&provider)).resume(first.id()).await.unwrap();
    let mut receipts = Vec::new();
    for (number, door) in [&first, &second].repeat(3).into_iter().enumerate() {
        receipts.push(door.send(format!("question {number}")).await.unwrap());
    }
    for (number, receipt) in receipts.into_iter().enumerate() {
        assert_eq!(receipt.outcome().await.answer, format!("answer {number}"));
    }
    let texts =
        Vec::from_iter(first.view().await.unwrap().messages.iter().map(|it| it.transcript()));
    let expected =
        (0..6).flat_map(|number| [format!("question {number}"), format!("answer {number}")]);
    assert_eq!(texts, Vec::from_iter(expected));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_delivered_twice_is_answered_once() {
    let (folder, provider) =
        (TestFolder::new(), Provider::playing([say("First."), say("Second.")]));
    let conversation = agent(&folder, builder(&provider)).start().await.unwrap();
    let ask = || conversation.ask(Input::new("hi").key("mail 7"));
    let (one, other) = tokio::join!(ask(), ask());
    assert_eq!([one.answer, other.answer, ask().await.answer], ["First."; 3]);
    assert_eq!(provider.requests().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_inbox_refuses_and_a_cancel_ends_every_message_in_a_recorded_state() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([Step::Stall]));
    let conversation = agent(&folder, builder(&provider)).start().await.unwrap();
    until_text(&mut conversation.send("message 0").await.unwrap()).await;
    for number in 1..100 {
        conversation.send(format!("message {number}")).await.unwrap();
    }
    assert!(matches!(conversation.send("one more").await, Err(AgentError::Busy(_))));
    assert_eq!(conversation.cancel().await.unwrap().len(), 100);
    let view = conversation.view().await.unwrap();
    assert_eq!((view.state, view.messages.len(), view.tasks.len()), (TaskState::Done, 1, 100));
    assert!(
        view.tasks.iter().all(|task| task.outcome.as_ref().unwrap().ending == Ending::Interrupted)
    );
    assert_eq!(view.tasks[99].text.as_deref(), Some("message 99"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conversation_goes_on_after_an_approval_or_a_denial_and_repeats_nothing() {
    for (answer, paid, told) in [(Answer::Once, 2, "sent"), (Answer::Deny, 1, "denied by Kim")] {
        let (folder, provider) =
            (TestFolder::new(), Provider::playing([pay_twice(), say("Done.")]));
        let pending = agent(&folder, builder(&provider)).start().await.unwrap().ask("pay").await;
        assert_eq!((pending.ending, payments(&folder)), (Ending::PendingApproval, 1));

        let conversation = agent(&folder, builder(&provider)).resume("last").await.unwrap();
        let wrong = conversation.answer(answer, Some("another digest"), "Kim").await;
        assert!(matches!(wrong, Err(AgentError::Conflict(_))));
        let outcome = conversation.answer(answer, None, "Kim").await.unwrap().outcome().await;
        assert_eq!((&*outcome.answer, outcome.turns, outcome.scripts), ("Done.", 2, 1));
        assert_eq!((payments(&folder), outcome.side_effects.len()), (paid, paid));
        assert_has(provider.last().results()[0], told);
        assert!(conversation.go_on().await.unwrap().is_none());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_conversation_has_its_own_approver_and_a_cancel_denies() {
    let folder = TestFolder::new();
    let provider = Provider::playing([pay_twice(), say("Done."), pay_twice()]);
    let agent = agent(&folder, builder(&provider));
    let (trusting, other) = (agent.start().await.unwrap(), agent.start().await.unwrap());
    trusting.set_approver(Approver::new("Kim", |_| async { Answer::Once }));
    assert_eq!(trusting.ask("pay").await.ending, Ending::Answered);
    let question = other.ask("pay").await.approval.unwrap();
    assert_eq!(other.cancel().await.unwrap()[0].side_effects.len(), 1);
    assert!(agent.cell().answer(&question, Answer::Once).await.is_err());
    assert_eq!(payments(&folder), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn options_and_entrances_only_narrow_whatever_the_model_asks_for() {
    let folder = TestFolder::new();
    let code = "import host_tools; host_tools.pay(1)";
    let attempts = calls(&[
        ("execute_code", json!({"code": code})),
        ("execute_code", json!({"code": code, "tools": ["pay"]})),
    ]);
    let provider = Provider::playing([attempts.clone(), say("No."), attempts, say("No.")]);
    let settings = builder(&provider).toolset("reading", ["read_file", "todo"]);
    let agent = agent(&folder, settings.entrance("chat", ["reading"]));
    let reading = ConversationOptions::default().tools(["reading"]);
    for conversation in [agent.entrance("chat").start().await, agent.start_with(reading).await] {
        assert_eq!(conversation.unwrap().ask("pay").await.ending, Ending::Answered);
        assert_eq!(provider.last().tools(), ["execute_code", "todo"]);
        assert!(!provider.last().body["tools"].to_string().contains("pay"));
    }
    assert_eq!(payments(&folder), 0);

    for (options, problem) in [
        (json!({"max_turns": 31}), "max_turns is 30"),
        (json!({"timeout": "1h"}), "can only tighten"),
        (json!({"tools": ["red_file"]}), "red_file"),
        (json!({"model": "other"}), "no model \"other\""),
        (json!({"max_turn": 3}), "max_turn"),
    ] {
        let refusal = match ConversationOptions::from_json(serde_json::from_value(options).unwrap())
        {
            Ok(options) => agent.start_with(options).await.err().unwrap().to_string(),
            Err(error) => error.to_string(),
        };
        assert_has(&refusal, problem);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_leaves_messages_to_the_next_agent_of_the_same_setup() {
    let folder = TestFolder::new();
    let provider = Provider::playing([Step::Stall, say("One."), say("Two.")]);
    let first = agent(&folder, builder(&provider));
    let conversation = first.start().await.unwrap();
    until_text(&mut conversation.send("one").await.unwrap()).await;
    conversation.send("two").await.unwrap();
    first.cell().close().await;
    assert!(matches!(conversation.send("three").await, Err(AgentError::Closed(_))));

    let elsewhere = toolcell::agent::Provider::openai_chat("other").base_url(&provider.url);
    assert!(agent(&folder, Agent::builder(elsewhere)).recover().await.unwrap().is_empty());
    let second = agent(&folder, builder(&provider));
    assert!(second.entrance("http").recover().await.unwrap().is_empty());
    let mut answers = Vec::new();
    for receipt in second.recover().await.unwrap() {
        answers.push(receipt.outcome_to_deliver().await.answer);
    }
    assert_eq!(answers, ["One.", "Two."]);

    let undelivered = second.undelivered(10).await.unwrap();
    assert_eq!(Vec::from_iter(undelivered.iter().map(|(_, it)| &*it.answer)), answers);
    second.acknowledge(undelivered[0].0).await.unwrap();
    assert_eq!(second.undelivered(10).await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn agents_that_pass_a_message_round_are_stopped() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Hello.")]));
    let conversation = agent(&folder, builder(&provider)).start().await.unwrap();
    let from_peer = |hops| Input::new("hello").source("the agent next door").hops(hops);
    assert_eq!(conversation.ask(from_peer(8)).await.ending, Ending::Answered);
    assert_eq!(conversation.ask(from_peer(9)).await.ending, Ending::Loop);
    assert_eq!(provider.requests().len(), 1);
}

/// A trigger stands in for a full disk, which would otherwise need a file system of its own.
#[tokio::test(flavor = "multi_thread")]
async fn while_nothing_can_be_stored_work_stops_and_later_goes_on_without_a_repeat() {
    let folder = TestFolder::new();
    let provider =
        Provider::playing([script("import host_tools; host_tools.pay(1)"), say("Paid.")]);
    let conversation = agent(&folder, builder(&provider)).start().await.unwrap();
    conversation.store().await.unwrap();
    let archive = rusqlite::Connection::open(folder.path("home/state/agent.db")).unwrap();
    let fail = "BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END";
    let triggers = format!(
        "CREATE TRIGGER a BEFORE INSERT ON messages WHEN new.number = 2 {fail};
         CREATE TRIGGER b BEFORE INSERT ON outbox {fail}"
    );
    archive.execute_batch(&triggers).unwrap();
    let failed = conversation.ask("pay").await;
    assert_eq!((failed.ending, failed.side_effects.len()), (Ending::Failed, 1));
    assert_has(&failed.error.unwrap(), "disk is full");

    archive.execute_batch("DROP TRIGGER a; DROP TRIGGER b").unwrap();
    while conversation.view().await.unwrap().state != TaskState::Suspended {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let outcome = conversation.go_on().await.unwrap().unwrap().outcome().await;
    assert_eq!((&*outcome.answer, payments(&folder)), ("Paid.", 1));
}
