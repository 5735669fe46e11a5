//! Tests the system prompt's layers, and a caller's own context engine and memory provider.

use serde_json::json;
use toolcell::agent::{
    Compression, ContextEngine, ConversationOptions, Event, MemoryProvider, MemoryQuery,
    PluginError, Shown, StandardEngine, WindowUse, async_trait,
};

use super::super::provider::{Provider, calls, say, script};
use super::{ask, ask_for_events, builder, filler, start};
use crate::support::{TestFolder, assert_has, cell};

/// Compresses before every request, to whatever its function makes of the view.
struct Eager(fn(&[Shown]) -> Result<Vec<Shown>, PluginError>);

#[async_trait]
impl ContextEngine for Eager {
    fn should_compress(&self, _: WindowUse) -> bool {
        true
    }

    async fn compress(&self, job: &Compression<'_>) -> Result<Vec<Shown>, PluginError> {
        self.0(job.view)
    }
}

#[tokio::test]
async fn an_engine_of_your_own_decides_what_is_shown() {
    let only_the_last = Eager(|view| Ok(view[view.len() - 1..].to_vec()));
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    let conversation = start(builder(&provider).context_engine(only_the_last), &folder).await;
    conversation.ask("first").await;
    conversation.ask("second").await;
    assert_eq!(
        provider.last().messages().as_array().unwrap()[1..],
        [json!({"role": "user", "content": "second"})]
    );
    assert_eq!(conversation.view().await.unwrap().messages.len(), 4);
}

#[tokio::test]
async fn the_old_view_stays_if_an_engine_fails_or_parts_a_call_from_its_result() {
    for (engine, why) in [
        (Eager(|view| Ok(view.iter().step_by(2).cloned().collect())), "a result, from its call"),
        (Eager(|_| Ok(vec![Shown::Whole(99)])), "does not end with the last message"),
        (Eager(|_| Err("no luck".into())), "no luck"),
        (Eager(|_| panic!("on purpose")), "panicked"),
    ] {
        let (folder, provider) =
            (TestFolder::new(), Provider::playing([script("print(7)"), say("Seven.")]));
        let conversation = start(builder(&provider).context_engine(engine), &folder).await;
        let (outcome, notices) = ask(&conversation, "Count.").await;
        assert_eq!((&*outcome.answer, provider.last().results()), ("Seven.", vec!["7\n"]));
        assert_has(&notices, why);
    }
}

struct Reluctant;

#[async_trait]
impl ContextEngine for Reluctant {
    fn should_compress(&self, _: WindowUse) -> bool {
        false
    }

    async fn compress(&self, job: &Compression<'_>) -> Result<Vec<Shown>, PluginError> {
        StandardEngine.compress(job).await
    }
}

#[tokio::test]
async fn an_overgrown_conversation_is_compressed_whatever_its_engine_says() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    let builder = builder(&provider).context_tokens(10_000).context_engine(Reluctant);
    let conversation = start(builder, &folder).await;
    for number in 0..17 {
        conversation.ask(filler(&number.to_string(), 500)).await;
    }
    let before = conversation.view().await.unwrap().compressions[0].tokens_before;
    assert!((7200..8600).contains(&before), "{before}");
}

struct Notebook;

#[async_trait]
impl MemoryProvider for Notebook {
    async fn recall(&self, query: &MemoryQuery<'_>) -> Result<Vec<String>, PluginError> {
        let asked = query.request.map_or("nothing", |request| &request[..3]);
        Ok(vec!["Sheep are white.".into(), format!("You were asked {asked}")])
    }
}

#[tokio::test]
async fn a_memory_provider_joins_the_last_layer_but_not_a_childs() {
    let delegate = calls(&[("delegate_task", json!({"goal": "Help."}))]);
    let (folder, provider) = (TestFolder::new(), Provider::playing([delegate, say("Yes.")]));
    let conversation =
        start(builder(&provider).context_tokens(6000).memory_provider(Notebook), &folder).await;
    let mut retrievals = Vec::new();
    for number in 0..6 {
        for event in ask_for_events(&conversation, filler(&number.to_string(), 800)).await.1 {
            if let Event::MemoryRetrieved { hits, .. } = event {
                retrievals.push(hits);
            }
        }
    }
    let systems =
        Vec::from_iter(provider.requests().iter().map(|request| request.messages()[0].to_string()));
    assert_has(&systems[0], "Sheep are white.\\nYou were asked nothing\"");
    assert!(!systems[1].contains("Sheep"), "{}", systems[1]);
    assert!(
        systems.last().unwrap().contains("You were asked <")
            && !systems.last().unwrap().contains("asked nothing")
    );
    assert_eq!(retrievals.first(), Some(&2));
}

struct Broken;

#[async_trait]
impl MemoryProvider for Broken {
    async fn recall(&self, _: &MemoryQuery<'_>) -> Result<Vec<String>, PluginError> {
        Err("the database is down".into())
    }
}

#[tokio::test]
async fn a_memory_provider_that_fails_is_a_notice() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    let (outcome, notices) =
        ask(&start(builder(&provider).memory_provider(Broken), &folder).await, "hi").await;
    assert_eq!(
        (&*outcome.answer, &*notices),
        ("Yes.", "the memory provider failed: the database is down\n")
    );
}

#[tokio::test]
async fn the_middle_layer_has_the_project_file_and_then_the_callers_texts() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Yes.")]));
    folder.write("work/.hermes.md", "Use tabs.");
    folder.write("work/AGENTS.md", "Use spaces.");
    let cell = cell().home(folder.path("home")).workspace(folder.path("work"));
    let agent = builder(&provider).system("Be kind.").build(cell).unwrap();
    let conversation =
        agent.start_with(ConversationOptions::default().system("Be brief.")).await.unwrap();
    conversation.ask("hi").await;
    let layers = conversation.view().await.unwrap().system;
    assert!(layers[1].ends_with(".hermes.md:\n\nUse tabs.\n\nBe kind.\n\nBe brief."), "{layers:?}");

    folder.ask(&provider, &["hi", "--system", "Speak Dutch."]).exits(0);
    assert_has(&provider.last().shown(), "Speak Dutch.");
}
