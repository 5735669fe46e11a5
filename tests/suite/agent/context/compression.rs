//! Tests when a conversation is compressed, and what the model is then shown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use toolcell::Tool;
use toolcell::agent::{Ending, Mode};

use super::super::provider::{Provider, Step, calls, say};
use super::{ask, builder, filler, start};
use crate::support::{TestFolder, assert_has, cell};

#[tokio::test]
async fn ninety_five_thousand_tokens_become_under_forty_five() {
    let turn = AtomicUsize::new(0);
    let provider = Provider::answering(move |request| match request.is_for_a_summary() {
        true => say(&filler("summary", 1500)),
        false => say(&filler(&format!("answer{}", turn.fetch_add(1, SeqCst)), 1500)),
    });
    let folder = TestFolder::new();
    let conversation = start(builder(&provider), &folder).await;
    let mut asked = 0;
    while !ask(&conversation, filler(&format!("question{asked}"), 1500))
        .await
        .1
        .contains("compressed")
    {
        asked += 1;
        assert!(asked < 40);
    }
    let view = conversation.view().await.unwrap().compressions.remove(0);
    println!("{} tokens became {}", view.tokens_before, view.tokens_after);
    assert!(view.tokens_before > 95_000 && view.tokens_after < 45_000);
    let shown = provider.last().shown();
    let latest = (asked - 10..asked)
        .flat_map(|turn| [format!("<answer{turn}>"), format!("<question{}>", turn + 1)]);
    for name in
        latest.chain(["<question0>", "<answer0>", "<question1>", "<summary>"].map(String::from))
    {
        assert_has(&shown, &name);
    }
    assert!(!shown.contains("<answer5>"));
}

#[tokio::test]
async fn the_reported_usage_decides_and_not_our_own_count() {
    // The messages have about 7,000 tokens by our count, and the window has 8,000 or 128,000.
    for (window, reported, is_compressed) in
        [(128_000, 110_000, true), (8000, 4000, false), (128_000, 9_000_000, false)]
    {
        let (folder, provider) = (
            TestFolder::new(),
            Provider::answering(move |request| {
                let is_late = request.shown().contains("<5>") && !request.is_for_a_summary();
                Step::Reporting(if is_late { reported } else { 4000 }, say("Yes.").into())
            }),
        );
        let conversation = start(builder(&provider).context_tokens(window), &folder).await;
        for number in 0..7 {
            conversation.ask(filler(&number.to_string(), 1000)).await;
        }
        let compressions = conversation.view().await.unwrap().compressions;
        assert_eq!(compressions.len(), usize::from(is_compressed), "{reported}");
    }
}

#[tokio::test]
async fn a_failed_summary_drops_nothing_and_ends_only_a_task_that_does_not_fit() {
    for failure in [Step::Refuse(400, "", "No summaries"), Step::OutOfTokens] {
        let is_down = Arc::new(AtomicBool::new(true));
        let is_still_down = is_down.clone();
        let provider = Provider::answering(move |request| match request.is_for_a_summary() {
            true if is_still_down.load(SeqCst) => failure.clone(),
            _ => say("Yes."),
        });
        let folder = TestFolder::new();
        let conversation = start(builder(&provider).context_tokens(10_000), &folder).await;
        let mut warnings = 0;
        for asked in 0.. {
            let (outcome, notices) = ask(&conversation, filler(&asked.to_string(), 900)).await;
            if outcome.ending == Ending::Failed {
                assert_has(&outcome.error.unwrap(), "does not fit the window");
                break;
            }
            warnings += notices.matches("was not compressed").count();
            let shown = provider.last().shown();
            assert!(asked < 12 && (0..=asked).all(|number| shown.contains(&format!("<{number}>"))));
        }
        assert!(warnings >= 2 && conversation.view().await.unwrap().compressions.is_empty());
        is_down.store(false, SeqCst);
        assert_eq!(conversation.ask("And now?").await.answer, "Yes.");
    }
}

#[tokio::test]
async fn old_output_that_bears_on_the_request_is_kept_longest() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Page {
        number: usize,
    }
    let page = Tool::new("page", "Reads a page.", async |Page { number }| {
        let finding =
            if [3, 5].contains(&number) { "the invoice total is 4711" } else { "nothing" };
        Ok(format!("{}\n{finding}\n{}", filler(&format!("page{number}"), 350), filler("end", 350)))
    });
    let pages = (0..18).map(|number| calls(&[("page", json!({"number": number}))]));
    let (folder, provider) = (TestFolder::new(), Provider::playing(pages.chain([say("4711")])));
    let builder = builder(&provider).context_tokens(16_000).mode(Mode::Direct);
    let agent =
        builder.build(cell().home(folder.path("home")).tool(page).only_tools(["page"])).unwrap();
    agent.start().await.unwrap().ask("What is the invoice total?").await;
    let request = provider.last();
    let results = request.results();
    assert_has(results[4], "were cleared");
    assert!(!results[5].contains("were cleared"), "{}", results[5]);
    assert_has(results[3], "the invoice total is 4711");
}

#[tokio::test]
async fn after_a_compression_the_plan_is_shown_and_memory_is_read_afresh() {
    let todos = json!({"todos": [
        {"id": "a", "content": "Shear the sheep"},
        {"id": "b", "content": "Feed the goats", "status": "completed"},
    ]});
    let (folder, provider) =
        (TestFolder::new(), Provider::playing([calls(&[("todo", todos)]), say("Yes.")]));
    folder.write("home/MEMORY.md", "- The sky is green.\n");
    let conversation = start(builder(&provider).system("Be kind."), &folder).await;
    for number in 0..8 {
        conversation.ask(filler(&number.to_string(), 500)).await;
        folder.write("home/MEMORY.md", "- The sky is blue.\n");
    }
    assert_has(&provider.last().shown(), "The sky is green.");
    assert!(conversation.compress().await.unwrap().is_some());
    conversation.ask("Go on.").await;

    let request = provider.last();
    let system = request.messages()[0]["content"].as_str().unwrap();
    assert!(system.contains("Be kind.") && system.ends_with("The sky is blue."), "{system}");
    assert!(
        !system.contains("green")
            && !system.contains("Shear")
            && system.matches("began on").count() == 1
    );
    assert_has(request.last_text(), "steps of your plan are open");
    assert!(
        request.last_text().contains("Shear the sheep") && !request.last_text().contains("goats")
    );
}

#[tokio::test]
async fn a_stop_during_a_compression_leaves_a_conversation_that_goes_on() {
    let (began, mut summaries) = tokio::sync::watch::channel(0);
    let provider = Provider::answering(move |request| {
        began.send_if_modified(|count| {
            *count += usize::from(request.is_for_a_summary());
            request.is_for_a_summary()
        });
        if request.is_for_a_summary() && *began.borrow() == 1 { Step::Stall } else { say("Yes.") }
    });
    let folder = TestFolder::new();
    let conversation = start(builder(&provider).context_tokens(6000), &folder).await;
    let mut endings = Vec::new();
    for number in 0..12 {
        // Each task is stopped once its summary is asked for, which is before or after it is stored.
        summaries.mark_unchanged();
        let stop = async { summaries.changed().await.unwrap() };
        endings.push(
            conversation.ask_with(filler(&number.to_string(), 700), |_| {}, stop).await.ending,
        );
    }
    assert!(
        endings.contains(&Ending::Interrupted) && !endings.contains(&Ending::Failed),
        "{endings:?}"
    );
    assert_eq!(conversation.ask("And now?").await.answer, "Yes.");
    assert_has(&provider.last().shown(), "A summary of the messages");
}

#[tokio::test]
async fn two_compressions_at_once_are_both_stored() {
    let both = std::sync::Barrier::new(2);
    let summaries = AtomicUsize::new(0);
    let provider = Provider::answering(move |request| {
        if request.is_for_a_summary() && summaries.fetch_add(1, SeqCst) < 2 {
            both.wait();
        }
        say("Yes.")
    });
    let folder = TestFolder::new();
    let conversation = start(builder(&provider), &folder).await;
    for number in 0..8 {
        conversation.ask(filler(&number.to_string(), 500)).await;
    }
    let (one, other) = tokio::join!(conversation.compress(), conversation.compress());
    assert!(one.unwrap().is_some() && other.unwrap().is_some());
    assert_eq!(conversation.ask("And now?").await.answer, "Yes.");
}
