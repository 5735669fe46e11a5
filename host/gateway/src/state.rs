//! What all parts of a running gateway share: the agent, the archive, and who is admitted.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use toolcell_agent::{AgentError, Service, blocking};
use toolcell_runtime::{Attachment, Executor};
use toolcell_store::archive::deliveries::{Destination, NewDelivery};
use toolcell_store::archive::{Archive, ArchiveError};

use crate::codes;
use crate::flood::Flood;
use crate::settings::{Account, People, Settings};
use crate::workers::Workers;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A user may talk to the agent, as a guest.
    User,
    /// An admin acts for the owner.
    Admin,
}

pub struct State {
    pub service: Service,
    /// This is set if the agent cannot answer. The gateway then still sends what jobs deliver.
    pub why_no_model: Option<String>,
    pub settings: Settings,
    pub accounts: BTreeMap<String, Account>,
    /// Whom the config admits now, by the name of their account.
    pub people: Mutex<BTreeMap<String, People>>,
    pub flood: Mutex<Flood>,
    pub handlers: Workers,
    /// This is notified when this process has added a delivery.
    pub has_delivery: Notify,
    /// Answers take turns by this lock, so that two admins cannot both find one question open.
    pub answering: tokio::sync::Mutex<()>,
}

impl State {
    pub fn executor(&self) -> &Arc<Executor> {
        &self.service.agent().executor
    }

    /// Uses the archive on a thread that may block.
    pub async fn archive<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Archive) -> Result<T, ArchiveError> + Send + 'static,
    ) -> Result<T, AgentError> {
        let home = self.service.agent().home.clone();
        blocking(move || work(&home.archive)).await
    }

    /// Returns what a sender may do, or `None` for a stranger.
    pub async fn role(&self, platform: &str, sender: &str) -> Result<Option<Role>, AgentError> {
        let is_listed = match self.people.lock().get(platform) {
            None => return Ok(None),
            Some(people) if people.admins.contains(sender) => return Ok(Some(Role::Admin)),
            Some(people) => people.users.contains(sender),
        };
        let (platform, sender) = (platform.to_owned(), sender.to_owned());
        Ok(match self.archive(move |archive| archive.is_paired_admin(&platform, &sender)).await? {
            Some(true) => Some(Role::Admin),
            Some(false) => Some(Role::User),
            None => is_listed.then_some(Role::User),
        })
    }

    /// Returns the chats that are told of failures, and asked about other chats' calls.
    pub async fn admin_chats(&self) -> Result<Vec<Destination>, AgentError> {
        if let Some(chat) = &self.settings.notify {
            return Ok(vec![chat.clone()]);
        }
        let mut chats = Vec::new();
        for (platform, sender, chat) in self.archive(Archive::admin_chats).await? {
            if self.role(&platform, &sender).await? == Some(Role::Admin) {
                chats.push(Destination { platform, chat, ..Destination::default() });
            }
        }
        Ok(chats)
    }

    /// Spells the commands in one of the gateway's own sentences as they are typed in that chat. The
    /// sentence must have no other slash.
    pub fn spell_commands(&self, to: &Destination, sentence: &str) -> String {
        let prefix = self
            .accounts
            .get(&to.platform)
            .map_or('/', |account| account.platform.command_prefix());
        sentence.replace('/', &prefix.to_string())
    }

    /// Returns a message with its secrets masked. `cause` says what it is about, so that a chat gets
    /// one message for one cause, however often that is worked on.
    pub fn delivery(&self, cause: &str, to: &Destination, text: &str) -> NewDelivery {
        NewDelivery {
            key: codes::key(&[cause, &to.platform, &to.chat]),
            to: to.clone(),
            text: self.executor().settings.secrets.mask(text).0,
            files: Vec::new(),
            question: None,
        }
    }

    /// Queues a [`delivery`](Self::delivery).
    pub async fn send(&self, cause: &str, to: &Destination, text: &str) -> Result<(), AgentError> {
        self.send_with_files(cause, to, text, Vec::new()).await
    }

    pub async fn send_with_files(
        &self,
        cause: &str,
        to: &Destination,
        text: &str,
        files: Vec<Attachment>,
    ) -> Result<(), AgentError> {
        let delivery = NewDelivery { files, ..self.delivery(cause, to, text) };
        self.archive(move |archive| archive.add_reply(&delivery)).await?;
        self.has_delivery.notify_one();
        Ok(())
    }
}
