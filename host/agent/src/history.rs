//! A conversation's messages and compressions, in memory and in the archive.

use std::ops::Deref;
use std::sync::Arc;

use serde::de::IgnoredAny;
use toolcell_store::archive::{NewMessages, StoredConversation};

use crate::error::blocking;
use crate::home::Home;
use crate::{AgentError, Message, ToolCall, View, recall};

/// A conversation as the archive has it. An addition shows here only once it is stored.
pub struct History {
    home: Arc<Home>,
    stored: StoredConversation<Message, View>,
    /// The size of the request when a compression last failed or gained nothing.
    pub(crate) uncompressed_at: Option<usize>,
}

impl History {
    pub async fn load(home: &Arc<Home>, id: &str) -> Result<Self, AgentError> {
        let (home, id) = (home.clone(), id.to_owned());
        blocking(move || {
            home.archive.conversation(&id).map(|stored| Self {
                home,
                stored,
                uncompressed_at: None,
            })
        })
        .await
    }

    /// Returns `messages` in the form in which they are stored after the present ones.
    pub fn continued_by(&self, messages: Vec<Message>) -> NewMessages<Message> {
        let with_text = |message| {
            let text = recall::searchable_text(&message);
            (message, text)
        };
        NewMessages {
            conversation: self.header.id.clone(),
            known: self.messages.len(),
            messages: messages.into_iter().map(with_text).collect(),
        }
    }

    /// Adds the input of a task, and records that work on that task has begun.
    pub async fn begin(&mut self, task: i64, input: Message) -> Result<(), AgentError> {
        let new = self.continued_by(vec![input]);
        let home = self.home.clone();
        let new = blocking(move || home.archive.begin(task, &new).map(|()| new)).await?;
        self.extend(new);
        Ok(())
    }

    pub async fn append(&mut self, messages: Vec<Message>) -> Result<(), AgentError> {
        // The journal keeps a write through a power cut. If the call were lost, it would be made again.
        let syncs = messages.iter().any(|message| !message.calls().is_empty());
        let new = self.continued_by(messages);
        let home = self.home.clone();
        let new = blocking(move || home.archive.append(&new, syncs).map(|()| new)).await?;
        self.extend(new);
        Ok(())
    }

    fn extend(&mut self, new: NewMessages<Message>) {
        self.stored.messages.extend(new.messages.into_iter().map(|(message, _)| message));
    }

    /// Adds a compression, after which `system` is the conversation's system prompt.
    ///
    /// If this future is dropped, the compression may still be stored. No message depends on that,
    /// and the next compression counts those that the archive has.
    pub async fn add_compression(
        &mut self,
        mut view: View,
        system: Vec<String>,
    ) -> Result<(), AgentError> {
        let home = self.home.clone();
        let id = self.header.id.clone();
        let (mut known, mut earlier) = (self.compressions.len(), None);
        let store = move || {
            view.parent = known.checked_sub(1);
            if home.archive.add_compression(&id, known, &view, &system).is_err() {
                let stored = home.archive.conversation::<IgnoredAny, View>(&id)?.compressions;
                known = earlier.insert(stored).len();
                home.archive.add_compression(&id, known, &view, &system)?;
            }
            Ok::<_, AgentError>((earlier, view, system))
        };
        let (earlier, view, system) = blocking(store).await?;
        if let Some(earlier) = earlier {
            self.stored.compressions = earlier;
        }
        self.stored.compressions.push(view);
        self.stored.header.system = system;
        Ok(())
    }

    /// Returns the calls of the model's last reply that have no result yet. Results are stored in
    /// the order of their calls.
    pub fn unanswered(&self) -> &[ToolCall] {
        let mut newest_first = self.messages.iter().rev();
        let results = newest_first.clone().take_while(|message| message.role() == "tool").count();
        let calls = newest_first.nth(results).map(Message::calls).unwrap_or_default();
        calls.get(results..).unwrap_or_default()
    }
}

impl Deref for History {
    type Target = StoredConversation<Message, View>;

    fn deref(&self) -> &Self::Target {
        &self.stored
    }
}
