//! The one service behind every entrance. It owns the conversations, and works on their tasks.
//!
//! An input is acknowledged only once it is in the inbox. `runner` then works on a conversation's
//! tasks one at a time, in the order of their arrival, and each outcome goes to the outbox.

mod builder;
mod cancel;
mod conversation;
mod delegation;
mod nodes;
mod outbox;
mod receipt;
mod review;
mod runner;
mod setup;
pub mod view;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use toolcell_runtime::{Approver, Slots};
use toolcell_store::archive::{ConversationHeader, ConversationKind, Task};

pub use self::builder::ServiceBuilder;
pub use self::conversation::Conversation;
pub use self::nodes::lease_end;
pub use self::outbox::{Outbox, OutboxEntry};
pub use self::receipt::Receipt;
use self::runner::Assignment;
use self::setup::Setup;
use crate::error::blocking;
use crate::work::stop::{StopCause, StopSignal};
use crate::{Agent, AgentError, ConversationOptions, Outcome, prompt};

/// The agent, as one entrance uses it. Clones share everything.
#[derive(Clone)]
pub struct Service {
    shared: Arc<Shared>,
    entrance: Arc<str>,
}

struct Shared {
    agent: Arc<Agent>,
    setup: Setup,
    /// The tasks that this process has, by their id. An idle conversation takes no memory.
    claimed: Mutex<HashMap<i64, ClaimedTask>>,
    /// This is notified whenever a task is given up, and so has a new outcome.
    released: Notify,
    approvers: Mutex<HashMap<String, Approver>>,
    /// The tracker is closed when the service is.
    tasks: TaskTracker,
    reviews: TaskTracker,
    /// The reports of the latest reviews, until an entrance takes them.
    review_reports: Mutex<VecDeque<String>>,
    /// The entrances whose tasks this node takes over from others.
    entrances_taking_over: Mutex<HashSet<Arc<str>>>,
}

struct ClaimedTask {
    conversation: String,
    stop: StopSignal,
    /// This is notified when another task of the conversation is given up, so that this one can begin.
    turn: Arc<Notify>,
}

impl Service {
    pub fn agent(&self) -> &Arc<Agent> {
        &self.shared.agent
    }

    /// Returns the same service for another entrance, such as `http`. Its tasks get the tools that
    /// the settings grant to that entrance.
    pub fn entrance(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), entrance: name.into() }
    }

    /// Makes the scripts of all conversations wait for these slots of a server.
    pub fn share_slots(&self, slots: Slots) {
        self.agent().slots.get_or_init(|| slots);
    }

    /// Starts a conversation, which reaches the archive with its first message.
    ///
    /// The error is [`AgentError::Invalid`] if the options ask for more than the agent allows, or a
    /// memory file is too large or not text.
    pub async fn start(&self, options: ConversationOptions) -> Result<Conversation, AgentError> {
        options.check(&self.agent().settings)?;
        let id = uuid::Uuid::now_v7().to_string();
        self.start_as(ConversationHeader { id, ..ConversationHeader::default() }, options).await
    }

    /// Returns the conversation that this entrance keeps under `key`, such as a chat's. If there is
    /// none, one is started with `options`.
    pub async fn conversation_at(
        &self,
        key: &str,
        options: ConversationOptions,
    ) -> Result<Conversation, AgentError> {
        if let Some(conversation) = self.find_at(key).await? {
            return Ok(conversation);
        }
        let new = self.start(options).await?;
        let (service, key, header) = (self.clone(), key.to_owned(), (*new.header).clone());
        let create =
            move || service.agent().home.archive.create_at(&service.entrance, &key, header);
        let header = blocking(create).await?;
        Ok(if header.id == new.id() {
            new
        } else {
            Conversation::new(self.clone(), header, Vec::new())
        })
    }

    /// Returns the conversation that this entrance keeps under `key`, if there is one.
    pub async fn find_at(&self, key: &str) -> Result<Option<Conversation>, AgentError> {
        let (service, key) = (self.clone(), key.to_owned());
        let find = move || service.agent().home.archive.header_at(&service.entrance, &key);
        let header = blocking(find).await?;
        Ok(header.map(|header| Conversation::new(self.clone(), header, Vec::new())))
    }

    /// Returns the system prompt that a conversation with these options would begin with now.
    pub async fn system_prompt(
        &self,
        options: ConversationOptions,
    ) -> Result<Vec<String>, AgentError> {
        Ok(self.start(options).await?.header.system.clone())
    }

    /// Starts a conversation with the id, the kind and the parent that `header` has.
    async fn start_as(
        &self,
        mut header: ConversationHeader,
        options: ConversationOptions,
    ) -> Result<Conversation, AgentError> {
        let agent = self.agent();
        let granted = options.grant(agent, &self.entrance)?.runs.tools.for_model().complete().await;
        let mut notices = agent.executor.problems();
        header.options = serde_json::to_value(options)?;
        header.system = prompt::layers(agent, &header, granted, &mut notices).await?;
        // The user has had the same notices for their own conversation.
        notices.retain(|_| header.kind == ConversationKind::User);
        Ok(Conversation::new(self.clone(), header, notices))
    }

    /// Finds a stored conversation. `id` is its id, the start or end of its id, or `last`.
    pub async fn conversation(&self, id: &str) -> Result<Conversation, AgentError> {
        let (home, id) = (self.agent().home.clone(), id.to_owned());
        let header = blocking(move || home.archive.header(&id)).await?;
        Ok(Conversation::new(self.clone(), header, self.agent().executor.problems()))
    }

    /// Goes on with this entrance's tasks that a crash or a shutdown has left unfinished. It takes
    /// only those of its own models, so that no conversation moves to another maker unasked.
    ///
    /// With a shared archive, it goes on to do so whenever another node dies or is shut down.
    pub async fn recover(&self) -> Result<Vec<Receipt>, AgentError> {
        if self.agent().home.archive.is_shared() {
            self.keep_taking_over();
        }
        let service = self.clone();
        let tasks = blocking(move || {
            let own = &service.shared.setup;
            service
                .agent()
                .home
                .archive
                .claim_abandoned(&service.entrance, |task| own.takes_over(task))
        });
        Ok(tasks
            .await?
            .into_iter()
            .map(|task| self.shared.spawn(Assignment::answer(task)))
            .collect())
    }

    /// Lists the oldest outcomes of this entrance's tasks that nobody has received, each with the id
    /// of its task.
    pub async fn undelivered(&self, limit: u32) -> Result<Vec<(i64, Outcome)>, AgentError> {
        let (home, entrance) = (self.agent().home.clone(), self.entrance.clone());
        let rows = blocking(move || home.archive.undelivered(&entrance, limit)).await?;
        let read =
            |task: Task| Ok((task.id, serde_json::from_value(task.outcome.unwrap_or_default())?));
        rows.into_iter().map(|row| read(row.task)).collect()
    }

    /// Records that a task's outcome has reached its sender.
    pub async fn acknowledge(&self, task: i64) -> Result<(), AgentError> {
        let home = self.agent().home.clone();
        blocking(move || home.archive.acknowledge(task)).await
    }

    /// Accepts no more input, and waits for the tasks and reviews that are under way.
    pub async fn drain(&self) {
        self.shared.reviews.close();
        self.shared.reviews.wait().await;
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
    }

    /// Stops all work so that it can go on later, and stores what is still in memory.
    pub async fn close(&self) {
        self.shared.tasks.close();
        for task in self.shared.claimed.lock().values() {
            task.stop.stop(StopCause::Suspended);
        }
        self.shared.tasks.wait().await;
        self.agent().recall.close().await;
        self.agent().events.flush().await;
    }
}
