//! Searching earlier conversations, by keywords and, with an embedding model, by meaning.
//!
//! What comes back is always stored text. Only masked text is sent to the embedding model, and
//! whatever goes wrong with that model, the keywords still answer.

mod endpoint;
mod indexer;
mod passages;
mod request;
mod search;
mod shown;

use std::sync::Arc;

use toolcell_runtime::Secrets;
use toolcell_store::archive::ConversationKind;

use self::indexer::Indexer;
pub use self::request::{Method, Request, Sort};
pub use self::shown::{Found, Recalled, RecentConversation, SearchHit};
use crate::error::blocking;
use crate::home::Home;
use crate::settings::recall::RecallSettings;
use crate::text::timestamp;
use crate::{AgentError, Message};

/// Of a longer conversation, only the start and the end are read at once.
const FIRST_MESSAGES: u32 = 20;
const LAST_MESSAGES: u32 = 10;

/// Returns the text under which a message is indexed. A search must not find earlier searches, so
/// those and their results have none.
pub(crate) fn searchable_text(message: &Message) -> String {
    let is_search = matches!(message, Message::Tool { tool, .. } if tool == "session_search")
        || message.calls().iter().any(|call| call.tool == "session_search");
    if is_search || message.is_note() { String::new() } else { message.transcript() }
}

pub struct Recall {
    home: Arc<Home>,
    secrets: Arc<Secrets>,
    indexer: Option<Arc<Indexer>>,
}

impl Recall {
    /// Searches by keywords alone, and masks nothing that is stored.
    pub fn by_keywords(home: Arc<Home>) -> Arc<Self> {
        Arc::new(Self { home, secrets: Arc::default(), indexer: None })
    }

    /// Sends nothing yet. A bad address or key of the embedding model is [`AgentError::Invalid`].
    pub fn with_settings(
        home: Arc<Home>,
        settings: &RecallSettings,
        secrets: Arc<Secrets>,
    ) -> Result<Arc<Self>, AgentError> {
        let indexer = |embeddings| Indexer::new(embeddings, home.clone(), secrets.clone());
        let indexer = settings.embeddings.as_ref().map(indexer).transpose()?;
        Ok(Arc::new(Self { home, secrets, indexer }))
    }

    /// Searches, scrolls, reads or lists, according to the fields that `request` has.
    pub async fn answer(self: &Arc<Self>, mut request: Request) -> Result<Recalled, AgentError> {
        request.check()?;
        if let Some(id) = request.conversation.take() {
            let home = self.home.clone();
            let header = blocking(move || home.archive.header(&id)).await?;
            if header.kind != ConversationKind::User {
                return Err(AgentError::invalid("that conversation is a child's or a reviewer's"));
            }
            request.conversation = Some(header.id);
        }
        let recall = self.clone();
        match (request.conversation.clone(), request.around) {
            (None, Some(_)) => Err(AgentError::invalid(
                "a message's number needs its conversation: pass a hit's `conversation` too",
            )),
            (_, None) if request.query.is_some() => self.search(request).await,
            (Some(id), _) => blocking(move || recall.read(&id, &request)).await,
            (None, None) => blocking(move || recall.list(&request)).await,
        }
    }

    fn read(&self, id: &str, request: &Request) -> Result<Recalled, AgentError> {
        let count = self.home.archive.message_count(id)?;
        let end_of_first = count.min(FIRST_MESSAGES);
        let start_of_last = count.saturating_sub(LAST_MESSAGES).max(end_of_first);
        let mut notes = Vec::new();
        let ranges = match request.around {
            Some(number) if number >= count => {
                let why = format!("the conversation has {count} messages, numbered from 0");
                return Err(AgentError::Invalid(why));
            }
            Some(number) => {
                let window = request.window();
                [number.saturating_sub(window)..number, number..number + window + 1]
            }
            None => [0..end_of_first, start_of_last..count],
        };
        if request.around.is_none() && end_of_first < start_of_last {
            let last = start_of_last - 1;
            notes.push(format!("messages {end_of_first} to {last} are left out; scroll to them"));
        }
        let mut hits = Vec::new();
        for numbers in ranges {
            let messages = self.home.archive.messages_numbered::<Message>(id, numbers)?;
            let wanted = messages.into_iter().filter(|found| request.admits(found.message.role()));
            hits.extend(wanted.map(|found| {
                let is_centre = Some(found.number) == request.around;
                SearchHit::from_start(found, &self.secrets, is_centre)
            }));
        }
        Ok(Recalled { found: Found::Messages(hits), notes })
    }

    fn list(&self, request: &Request) -> Result<Recalled, AgentError> {
        let mut all = self.home.archive.conversations(request.limit + 1)?;
        all.retain(|conversation| Some(&conversation.id) != request.asker.as_ref());
        let each = all.into_iter().take(request.limit as usize).map(|listed| RecentConversation {
            conversation: listed.id,
            updated_at: timestamp(listed.updated_at),
            messages: listed.messages,
            title: listed.title,
        });
        Ok(Recalled { found: Found::Conversations(each.collect()), notes: Vec::new() })
    }

    /// Embeds every passage that has no vector yet, and returns their number. With `rebuilds`, all
    /// vectors are deleted first, once the endpoint has answered.
    pub async fn index(&self, rebuilds: bool) -> Result<usize, AgentError> {
        let indexer = self.indexer()?;
        if rebuilds {
            indexer.forget().await?;
        }
        indexer.catch_up().await
    }

    fn indexer(&self) -> Result<&Arc<Indexer>, AgentError> {
        let why = "there is no embedding model; name one in the config's [embeddings] table";
        self.indexer.as_ref().ok_or_else(|| AgentError::invalid(why))
    }

    /// Starts to embed, in the background, whatever has been stored and has no vector yet.
    pub(crate) fn note_new_messages(&self) {
        if let Some(indexer) = &self.indexer {
            indexer.start();
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(indexer) = &self.indexer {
            indexer.close().await;
        }
    }
}
