//! The images that a model is shown, and what stands for those that it cannot see.

use toolcell_runtime::{RunResult, clip};

use crate::events::{Stage, Trace};
use crate::message::image::{MAX_IMAGES, MAX_TOTAL_BYTES};
use crate::model::{Request, Stop};
use crate::{Agent, Image, Message};

const INSTRUCTIONS: &str = include_str!("../../prompts/vision.md");
const MAX_CAPTION_BYTES: usize = 1000;
const MAX_DESCRIPTION_BYTES: usize = 16_000;

/// Returns the images of a run that go into its result for the model, and a note to add to the text.
pub fn of_run(_agent: &Agent, result: &RunResult) -> (Vec<Image>, String) {
    let note = format!(
        "\nThe user gets the images with `toolcell runs files {} --out DIR`.",
        result.run_id
    );
    (shown_by(result), if result.images.is_empty() { String::new() } else { note })
}

pub fn shown_by(result: &RunResult) -> Vec<Image> {
    let images = result.images.iter();
    images.map(|image| Image { mime: image.mime.clone(), data: image.data.clone() }).collect()
}

/// Returns a message's text with a note that its images are left out, if it has any.
pub fn text_without(message: &Message) -> String {
    match message.images().len() {
        0 => message.text().into(),
        count => {
            format!("{}\n[{count} image(s) here are no longer shown, to save room]", message.text())
        }
    }
}

/// Leaves the oldest images out of a request that has more than providers take.
pub fn keep_newest(messages: &mut [Message]) {
    let (mut count, mut bytes) = (0, 0);
    for message in messages.iter_mut().rev() {
        let (Message::User { text, images, .. } | Message::Tool { text, images, .. }) = message
        else {
            continue;
        };
        let before = images.len();
        images.retain(|image| {
            count += 1;
            bytes += image.data.len() / 4 * 3;
            // Each file may have been padded by two bytes.
            count <= MAX_IMAGES && bytes <= MAX_TOTAL_BYTES + 2 * MAX_IMAGES
        });
        if images.len() < before {
            *text += &format!(
                "\n[{} image(s) here are not shown, since a request can have no more]",
                before - images.len()
            );
        }
    }
}

/// Has the models for vision describe a message's images. Returns `None` if there are no such
/// models, or if none has given a description, which the user is then told.
pub async fn describe(agent: &Agent, trace: &Trace, message: &Message) -> Option<String> {
    agent.models.auxiliary(Stage::Vision).first()?;
    let text = format!("They came with this text:\n{}", clip(message.text(), MAX_CAPTION_BYTES));
    let messages = [Message::User { text, images: message.images().to_vec(), source: None }];
    let request =
        Request { system: &[INSTRUCTIONS.trim().into()], tools: &[], messages: &messages };
    let why = match agent.chain(Stage::Vision, trace).reply(&request, &|_| {}).await {
        Ok(reply)
            if matches!(reply.stop, Stop::Complete | Stop::Length)
                && !reply.message.text().trim().is_empty() =>
        {
            let mut text = agent.executor.settings.secrets.mask(reply.message.text().trim()).0;
            text += if reply.stop == Stop::Length { " [cut off]" } else { "" };
            return Some(clip(&text, MAX_DESCRIPTION_BYTES).into());
        }
        Ok(_) => "the model gave no description".into(),
        Err(error) => error.message,
    };
    trace.notice(format!("the images were not described: {why}"));
    None
}
