//! A conversation's messages and compressions, in memory and in the archive.
//!
//! The archive blocks while another process locks it, so it is only used on blocking threads.

use std::ops::Deref;
use std::sync::Arc;

use tokio::task::{JoinError, JoinHandle, spawn_blocking};
use toolcell_runtime::Catalog;
use toolcell_store::archive::StoredConversation;

use crate::{Agent, AgentError, Message, View, prompt};

/// A conversation as the archive has it. An addition shows here only once it is stored.
pub struct History {
    agent: Arc<Agent>,
    stored: StoredConversation<Message, View>,
    /// A write goes on even if the future that began it is dropped, so it is kept here to be
    /// finished later.
    writing: Option<JoinHandle<Result<Addition, AgentError>>>,
}

enum Addition {
    Messages(Vec<Message>),
    Compression(View),
}

impl History {
    /// Starts a new history, which reaches the archive with its first message. Also returns what is
    /// wrong with the files that its system prompt is made from.
    pub async fn start(
        agent: Arc<Agent>,
        granted: Catalog,
    ) -> Result<(Self, Vec<String>), AgentError> {
        let start = move || {
            let mut notices = Vec::new();
            let stored = StoredConversation {
                id: uuid::Uuid::now_v7().to_string(),
                system: prompt::layers(&agent, &granted, &mut notices)?,
                messages: Vec::new(),
                compressions: Vec::new(),
            };
            Ok((Self { agent, stored, writing: None }, notices))
        };
        spawn_blocking(start).await.map_err(thread_failure)?
    }

    pub async fn load(agent: Arc<Agent>, id: String) -> Result<Self, AgentError> {
        let load = move || {
            let stored = agent.home.archive.conversation(&id)?;
            Ok(Self { agent, stored, writing: None })
        };
        spawn_blocking(load).await.map_err(thread_failure)?
    }

    pub async fn append(&mut self, messages: Vec<Message>) -> Result<(), AgentError> {
        self.finish_writing().await?;
        let home = self.agent.home.clone();
        let id = self.id.clone();
        let system = self.system.clone();
        let known = self.messages.len();
        self.writing = Some(spawn_blocking(move || {
            let indexed = messages.iter().map(|message| (message, searchable_text(message)));
            home.archive.append(&id, &system, known, &Vec::from_iter(indexed))?;
            Ok(Addition::Messages(messages))
        }));
        self.finish_writing().await
    }

    pub async fn add_compression(&mut self, view: View) -> Result<(), AgentError> {
        self.finish_writing().await?;
        let home = self.agent.home.clone();
        let id = self.id.clone();
        let known = self.compressions.len();
        self.writing = Some(spawn_blocking(move || {
            home.archive.add_compression(&id, known, &view)?;
            Ok(Addition::Compression(view))
        }));
        self.finish_writing().await
    }

    /// Waits for the write that is under way, if there is one.
    pub async fn finish_writing(&mut self) -> Result<(), AgentError> {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let written = writing.await;
        self.writing = None;
        match written.map_err(thread_failure)?? {
            Addition::Messages(messages) => self.stored.messages.extend(messages),
            Addition::Compression(view) => self.stored.compressions.push(view),
        }
        Ok(())
    }
}

impl Deref for History {
    type Target = StoredConversation<Message, View>;

    fn deref(&self) -> &Self::Target {
        &self.stored
    }
}

fn thread_failure(error: JoinError) -> AgentError {
    AgentError::Storage(error.to_string())
}

/// Returns the text under which a message is indexed. A search must not find earlier searches, so
/// those and their results have none.
fn searchable_text(message: &Message) -> String {
    let is_search = matches!(message, Message::Tool { tool, .. } if tool == "session_search")
        || message.calls().iter().any(|call| call.tool == "session_search");
    if is_search { String::new() } else { message.transcript() }
}
