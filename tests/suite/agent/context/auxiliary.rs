//! Tests the models for auxiliary work, windows that differ between models, and `max_concurrency`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use toolcell::agent::{Conversation, Stage};

use super::super::KEY;
use super::super::provider::{Provider, Seen, Step, say};
use super::{ask, builder, filler, model, start};
use crate::support::{TestFolder, assert_has, cell, finish};

async fn fill(conversation: &Conversation) {
    for number in 0..8 {
        conversation.ask(filler(&number.to_string(), 700)).await;
    }
}

fn summaries(provider: &Provider) -> Vec<Seen> {
    provider.requests().into_iter().filter(Seen::is_for_a_summary).collect()
}

#[tokio::test]
async fn a_chain_from_the_config_moves_on_and_ends_in_the_main_model() {
    let (folder, main) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    fill(&start(builder(&main), &folder).await).await;
    let refusing = [429, 503, 401, 400].map(|status| {
        Provider::answering(move |_| Step::Refuse(status, "retry-after: 0\r\n", "Not now"))
    });
    let table = |provider: &Provider| {
        format!("[[auxiliary.summary]]\nmodel = 'small'\nbase_url = '{}'\n", provider.url)
    };
    let config = String::from_iter(refusing.iter().map(table)) + "api_key_env = 'OTHER'\n";
    folder.write("home/config.toml", config);
    let mut command = folder.agent(&main, &["more", "--resume=last", "--context-tokens=8000"]);
    assert_has(
        &finish(command.env("OTHER", "other-key-1234")).exits(0).stderr,
        "compressed the history",
    );
    assert_eq!(refusing.each_ref().map(|provider| provider.requests().len()), [2, 2, 1, 1]);
    assert!(!summaries(&main).is_empty() && !refusing[0].last().head.contains(KEY));
    assert_has(&refusing[3].last().head, "other-key-1234");
}

#[test]
fn a_mistake_in_an_auxiliary_table_is_named() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    for (config, why) in [
        ("[auxiliary.summery]\nmodel = 'a'", "they are summary, review, vision"),
        ("[auxiliary.vision]\nmodle = 'a'", "[auxiliary.vision]: unknown field `modle`"),
        ("[auxiliary.review]\ncontext_tokens = 5", "must be at least 1000"),
    ] {
        folder.write("home/config.toml", config);
        assert_has(&folder.ask(&provider, &["hi"]).exits(2).stderr, why);
    }
}

#[tokio::test]
async fn a_summary_model_with_a_small_window_gets_all_of_the_middle_in_smaller_parts() {
    for is_window_set in [true, false] {
        let small = Provider::answering(|request| match request.shown().len() {
            ..4000 => say("Cats."),
            _ => Step::Refuse(400, "", "Please reduce the length"),
        });
        let (folder, main) = (TestFolder::new(), Provider::playing([say("Yes.")]));
        let summariser = model("small", &small);
        let summariser = if is_window_set { summariser.context_tokens(1000) } else { summariser };
        let conversation =
            start(builder(&main).auxiliary(Stage::Summary, summariser), &folder).await;
        fill(&conversation).await;
        assert!(conversation.compress().await.unwrap().is_some());
        conversation.ask("Go on.").await;

        let (read, refused): (Vec<_>, Vec<_>) =
            small.requests().iter().map(Seen::shown).partition(|shown| shown.len() < 4000);
        assert_eq!((refused.is_empty(), summaries(&main).len()), (is_window_set, 0));
        let kept = read.concat() + &main.last().shown();
        assert!(kept.matches("cat").count() >= 8 * 700 - read.len());
    }
}

#[tokio::test]
async fn a_summary_model_that_can_take_no_part_is_passed_over() {
    let tiny = Provider::answering(|_| Step::Refuse(400, "", "Please reduce the length"));
    let (folder, main) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    let conversation =
        start(builder(&main).auxiliary(Stage::Summary, model("tiny", &tiny)), &folder).await;
    fill(&conversation).await;
    assert!(conversation.compress().await.unwrap().is_some());
    assert_eq!(summaries(&main).len(), 1);
}

#[tokio::test]
async fn a_fallback_whose_window_cannot_hold_the_request_is_passed_over() {
    let down = Provider::playing([Step::Refuse(401, "", "No key")]);
    let (small, large) = (Provider::playing([say("Small.")]), Provider::playing([say("Large.")]));
    let builder = builder(&down).system(filler("rules", 1500));
    let builder = builder
        .fallback(model("small", &small).context_tokens(2000))
        .fallback(model("large", &large));
    let folder = TestFolder::new();
    let (outcome, notices) = ask(&start(builder, &folder).await, "hi").await;
    assert_eq!((&*outcome.answer, small.requests().len()), ("Large.", 0));
    assert_has(&notices, "does not fit its window of 2000 tokens; going on with large");
}

#[tokio::test]
async fn max_concurrency_bounds_the_requests_of_all_conversations() {
    let most = Arc::new(AtomicUsize::new(0));
    let (in_flight, highest) = (AtomicUsize::new(0), most.clone());
    let provider = Provider::answering(move |_| {
        highest.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        // The first requests wait for each other, and then a while for one that is too many.
        for _ in (0..1000).take_while(|_| highest.load(SeqCst) < 3) {
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_millis(150));
        in_flight.fetch_sub(1, SeqCst);
        say("Yes.")
    });
    let folder = TestFolder::new();
    let agent =
        builder(&provider).max_concurrency(3).build(cell().home(folder.path("home"))).unwrap();
    let mut receipts = Vec::new();
    for _ in 0..9 {
        receipts.push(agent.start().await.unwrap().send("hi").await.unwrap());
    }
    for receipt in receipts {
        assert_eq!(receipt.outcome().await.answer, "Yes.");
    }
    assert_eq!(most.load(SeqCst), 3);
}
