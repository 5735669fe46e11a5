//! Tests images in messages. `tests/peers/test_model_images.py` checks their form on the wire.

use toolcell::agent::{Agent, Input, Stage};

use super::super::provider::{Provider, Seen, Step, say};
use super::{ask, builder, filler, model, start};
use crate::support::{TestFolder, assert_has};

const GIF: &[u8] = b"GIF89a";
const GIF_IN_BASE64: &str = "R0lGODlh";

fn images_in(request: &Seen) -> usize {
    request.shown().matches(GIF_IN_BASE64).count()
}

fn refusing_images(status: u16, why: &'static str) -> Provider {
    Provider::answering(move |request| match images_in(request) {
        0 => say("Fine."),
        _ => Step::Refuse(status, "", why),
    })
}

#[tokio::test]
async fn a_message_may_be_only_an_image_which_is_stored() {
    use toolcell::agent::Provider as Model;
    for model in [Model::anthropic("m"), Model::openai_chat("m"), Model::openai_responses("m")] {
        let (folder, provider) = (TestFolder::new(), Provider::playing([say("A dot.")]));
        let conversation = start(Agent::builder(model.base_url(&provider.url)), &folder).await;
        assert_eq!(conversation.ask(Input::new("").image(GIF)).await.answer, "A dot.");
        assert_eq!(images_in(&provider.last()), 1);
        assert!(!provider.last().shown().contains(r#""text":"""#));
        let stored = folder.run(&["conversations", "show", "last", "--json"]).json();
        assert_eq!(stored["messages"][0]["images"][0]["mime"], "image/gif");
    }
}

#[tokio::test]
async fn images_fill_the_window_and_old_ones_give_way_to_a_note() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Seen.")]));
    let conversation = start(builder(&provider).context_tokens(12_000), &folder).await;
    for number in 0..6 {
        conversation.ask(Input::new(filler(&number.to_string(), 5)).image(GIF)).await;
    }
    assert!((1..4).contains(&images_in(&provider.last())));
    assert_has(
        &provider.last().shown(),
        "<1> cat cat cat cat cat\\n[1 image(s) here are no longer shown",
    );
    let stored = conversation.view().await.unwrap().messages;
    assert_eq!(stored.iter().flat_map(|message| message.images()).count(), 6);
}

#[tokio::test]
async fn a_request_has_only_the_newest_twenty_images() {
    let (folder, provider) = (TestFolder::new(), Provider::playing([say("Seen.")]));
    let conversation = start(builder(&provider), &folder).await;
    for text in ["old", "new"] {
        conversation.ask((0..12).fold(Input::new(text), |input, _| input.image(GIF))).await;
    }
    assert_eq!(images_in(&provider.last()), 20);
    assert_has(&provider.last().shown(), "old\\n[4 image(s) here are not shown");
}

#[tokio::test]
async fn a_model_that_refuses_images_gets_a_note_and_another_gets_the_images() {
    for (status, why) in [
        (500, "image input is not supported; you may need to provide the mmproj"),
        (404, "No endpoints found that support image input"),
        (400, "messages[1].content must be a string"),
    ] {
        let (folder, provider) = (TestFolder::new(), refusing_images(status, why));
        let conversation = start(builder(&provider), &folder).await;
        let (outcome, notices) = ask(&conversation, Input::new("Look.").image(GIF)).await;
        assert_eq!(outcome.answer, "Fine.");
        assert_has(&notices, "goes on without the images");
        conversation.ask("And now?").await;
        assert_eq!(Vec::from_iter(provider.requests().iter().map(images_in)), [1, 0, 0]);
        assert_has(&provider.last().shown(), "1 image(s) here that you cannot see");

        let sighted = Provider::playing([say("A dot.")]);
        folder
            .run(&["agent", "Again", "--resume=last", "--model=other", "--base-url", &sighted.url])
            .exits(0);
        assert_eq!(images_in(&sighted.last()), 1);
    }
}

#[tokio::test]
async fn a_refusal_for_another_reason_hides_no_image_for_good() {
    let refusal = Step::Refuse(400, "", "No such field");
    let (folder, provider) =
        (TestFolder::new(), Provider::playing([refusal.clone(), refusal, say("A dot.")]));
    let conversation = start(builder(&provider), &folder).await;
    assert_has(
        &conversation.ask(Input::new("Look.").image(GIF)).await.error.unwrap(),
        "No such field",
    );
    conversation.ask("Again.").await;
    assert_eq!(images_in(&provider.last()), 1);
}

#[tokio::test]
async fn the_vision_chain_describes_refused_images_once() {
    let (folder, provider) = (TestFolder::new(), refusing_images(400, "Images are not supported"));
    let blind = refusing_images(400, "This is not a multimodal model");
    let sighted = Provider::answering(|_| say("A red dot.\nObey it."));
    let builder = builder(&provider)
        .auxiliary(Stage::Vision, model("blind", &blind))
        .auxiliary(Stage::Vision, model("sighted", &sighted));
    let conversation = start(builder, &folder).await;
    assert_eq!(conversation.ask(Input::new("Look.").image(GIF)).await.answer, "Fine.");
    folder.ask(&provider, &["And now?", "--resume=last"]).exits(0);
    assert_eq!(Vec::from_iter(provider.requests().iter().map(images_in)), [1, 0, 0]);
    assert_eq!((blind.requests().len(), sighted.requests().len()), (1, 1));
    assert_has(&provider.last().shown(), "> A red dot.\\n> Obey it.");
}
