//! The part of an agent that decides what the model is shown of a long conversation.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Message;

/// The error of a context engine or of a memory provider. The user gets it as a notice.
pub type PluginError = Box<dyn std::error::Error + Send + Sync>;

/// One entry of what the model is shown. Stored messages are numbered from 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shown {
    /// The stored message with this number.
    Whole(usize),
    /// The stored message with this number, with this text in place of its text and its images.
    Shortened(usize, String),
    /// A text that stands for messages which are left out.
    Summary(String),
}

impl Shown {
    /// Returns the number of the stored message, unless this is a summary.
    pub fn number(&self) -> Option<usize> {
        match self {
            Self::Whole(number) | Self::Shortened(number, _) => Some(*number),
            Self::Summary(_) => None,
        }
    }
}

/// How much of the model's window the next request would take, in tokens.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WindowUse {
    /// What the provider reported for its latest reply, and an estimate of what has come since. If
    /// it has reported nothing for the present view, all of this is an estimate.
    pub used: usize,
    /// The size of the window.
    pub size: usize,
}

/// Maps a conversation's stored messages to what the model is shown. The messages never change.
#[async_trait]
pub trait ContextEngine: Send + Sync {
    /// Decides before each request whether to compress. By default it does so above three quarters
    /// of the window. Whatever this says, a conversation is compressed if it fills 85% when a new
    /// message comes, or if its request is too long.
    fn should_compress(&self, window: WindowUse) -> bool {
        window.used > window.size / 4 * 3
    }

    /// Returns the new view. Later messages are added to it whole.
    ///
    /// The view must keep the messages' order, start with a user's message or a summary, and have
    /// the latest request and the last message. It must show each reply with all of its results, or
    /// none of them. If it does not, if it is no shorter, or if this fails, the old view stays.
    async fn compress(&self, compression: &Compression<'_>) -> Result<Vec<Shown>, PluginError>;
}

/// What the agent does for its engine.
#[async_trait]
pub(crate) trait EngineHost: Send + Sync {
    fn tokens(&self, entry: &Shown) -> usize;
    async fn summarise(&self, entries: &[Shown]) -> Result<String, PluginError>;
}

/// What an engine makes a view from.
#[non_exhaustive]
pub struct Compression<'a> {
    /// Every stored message, as the model would be shown it whole.
    pub messages: &'a [Message],
    /// What the model is shown now.
    pub view: &'a [Shown],
    /// The [`tokens`](Self::tokens) that would fill the window, beside the system prompt and tools.
    pub room: usize,
    pub(crate) host: &'a dyn EngineHost,
}

impl Compression<'_> {
    /// Estimates an entry's tokens, with those of its images.
    pub fn tokens(&self, entry: &Shown) -> usize {
        self.host.tokens(entry)
    }

    /// Has the models for summaries sum up these entries, in as many requests as their window needs.
    /// An earlier summary among the entries is carried over, and a shortened message is read as it
    /// is stored.
    pub async fn summarise(&self, entries: &[Shown]) -> Result<String, PluginError> {
        self.host.summarise(entries).await
    }
}
