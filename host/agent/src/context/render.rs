//! Turns stored messages and a view of them into the messages of a request.

use super::images;
use crate::input::parts;
use crate::message::{DATA_LABEL, as_data};
use crate::view::{RefusedImages, Shown, View};
use crate::{Agent, Message};

pub struct Renderer<'a> {
    pub agent: &'a Agent,
    pub all: &'a [Message],
    pub view: &'a View,
    /// The name of the model that the request goes to.
    pub model: &'a str,
    /// Without `read_input`, a long message can only be sent whole.
    pub can_read_parts: bool,
}

impl Renderer<'_> {
    /// Returns a stored message as the model is shown it when nothing is compressed.
    pub fn whole(&self, number: usize) -> Message {
        let stored = &self.all[number];
        let new_text = match stored.source() {
            _ if self.can_read_parts && parts::is_long(self.agent, stored) => {
                Some(parts::first_part(self.agent, stored, number))
            }
            source => source.map(|source| as_data(source, stored.text())),
        };
        let message = match (new_text, stored) {
            (Some(text), Message::User { images, source, .. }) => {
                Message::User { text, images: images.clone(), source: source.clone() }
            }
            _ => stored.clone(),
        };
        let in_place_of_images = match self.view.refused_images.get(&number) {
            Some(RefusedImages::Described(text)) => {
                as_data("a description of the images here", text)
            }
            Some(RefusedImages::HiddenFrom(model)) if model == self.model => {
                format!("[There are {} image(s) here that you cannot see]", stored.images().len())
            }
            _ => return message,
        };
        message.with_text(format!("{}\n{in_place_of_images}", message.text()).trim_start().into())
    }

    pub fn entry(&self, entry: &Shown) -> Message {
        match entry {
            Shown::Whole(number) => self.whole(*number),
            Shown::Shortened(number, text) => {
                let stored = &self.all[*number];
                // An engine that rewrites data must not turn it into the user's words.
                let unlabelled = stored.source().filter(|_| !text.starts_with(DATA_LABEL));
                stored.with_text(unlabelled.map_or(text.clone(), |source| as_data(source, text)))
            }
            Shown::Summary(text) => Message::user(format!(
                "[A summary of the messages that followed, not a request]\n{text}"
            )),
        }
    }

    /// Returns the request's messages, each with the number of the stored one that it shows.
    pub fn request(&self) -> (Vec<Option<usize>>, Vec<Message>) {
        let shown = self.view.shown(self.all);
        let mut numbers = Vec::from_iter(shown.iter().map(Shown::number));
        let mut messages = Vec::from_iter(shown.iter().map(|entry| self.entry(entry)));
        if let Some(entries) = self.view.entries.as_ref().filter(|_| !self.view.reminder.is_empty())
        {
            // A request that the model has not answered yet stays the last thing that it reads.
            let at = entries.shown.len() - usize::from(self.all[entries.before - 1].is_request());
            numbers.insert(at, None);
            messages.insert(at, Message::note(&self.view.reminder));
        }
        images::keep_newest(&mut messages);
        (numbers, messages)
    }
}
