//! Decides about each message as it arrives, and stores those that it accepts.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use toolcell_agent::AgentError;
use toolcell_agent::input::MAX_HOPS;
use toolcell_runtime::journal::now;
use toolcell_runtime::plain_text;
use toolcell_store::archive::deliveries::Destination;
use toolcell_store::archive::gateway::{NewChatMessage, Pairing};

use crate::command::Command;
use crate::event::{FileContent, MessageEvent};
use crate::flood::Excess;
use crate::platform::{Inbox, MAX_FILE_BYTES, PlatformError, Reception};
use crate::settings::Account;
use crate::state::{Role, State};
use crate::time::DAY;
use crate::workers::ChatId;
use crate::{codes, handling, pairing};

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 10;
const MAX_ID_BYTES: usize = 1000;
const MAX_CONTEXT_BYTES: usize = 32 << 10;
/// A stranger is told how to be admitted once in this time.
const HINT_PERIOD: i64 = DAY;

/// The inbox of one account.
#[derive(Clone)]
pub struct Intake {
    pub state: Arc<State>,
    pub account: Account,
    pub on_connected: Arc<dyn Fn(&str) + Send + Sync>,
}

fn temporary(error: AgentError) -> PlatformError {
    PlatformError::Temporary(error.to_string())
}

#[async_trait]
impl Inbox for Intake {
    fn connected(&self, account: &str) {
        (self.on_connected)(account);
    }

    async fn receive(&self, event: MessageEvent) -> Result<Reception, PlatformError> {
        // The decision is a task of its own, since the platform may drop this future half-way.
        let intake = self.clone();
        let decided = tokio::spawn(async move { intake.decide(event).await }).await;
        decided.map_err(|panic| PlatformError::Temporary(panic.to_string()))?.map_err(temporary)
    }

    async fn admits(&self, sender: &str) -> Result<bool, PlatformError> {
        Ok(self.state.role(&self.account.name, sender).await.map_err(temporary)?.is_some())
    }

    async fn position(&self) -> Result<Option<Value>, PlatformError> {
        let name = self.account.name.clone();
        self.state.archive(move |archive| archive.platform_position(&name)).await.map_err(temporary)
    }

    async fn save_position(&self, position: Value) -> Result<(), PlatformError> {
        let name = self.account.name.clone();
        let saved =
            self.state.archive(move |archive| archive.set_platform_position(&name, &position));
        saved.await.map_err(temporary)
    }
}

fn is_command(event: &MessageEvent) -> bool {
    event.command().is_some_and(|command| command != Command::Unknown)
}

/// Fails for a message that cannot even be answered.
fn check_ids(event: &MessageEvent) -> Result<(), String> {
    let ids = [("id", &event.id), ("chat", &event.chat), ("sender", &event.sender)];
    for (name, id) in ids.into_iter().chain(event.thread.as_ref().map(|id| ("thread", id))) {
        if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            return Err(format!(
                "{name} must have 1 to {MAX_ID_BYTES} bytes, and no control characters"
            ));
        }
    }
    match event.context.to_string().len() {
        0..=MAX_CONTEXT_BYTES => Ok(()),
        _ => Err(format!("the message's headers may have {MAX_CONTEXT_BYTES} bytes")),
    }
}

fn check_size(event: &MessageEvent) -> Result<(), String> {
    let file_bytes = event.files.iter().map(|file| match &file.content {
        FileContent::Bytes(bytes) => bytes.len() as u64,
        FileContent::Remote(_) => file.size.unwrap_or_default(),
    });
    if event.text.len() + event.quoted.as_ref().map_or(0, String::len) > MAX_TEXT_BYTES {
        Err(format!("its text may have {} KiB", MAX_TEXT_BYTES >> 10))
    } else if event.files.len() > MAX_FILES {
        Err(format!("it may have {MAX_FILES} files"))
    } else if file_bytes.fold(0, u64::saturating_add) > MAX_FILE_BYTES {
        Err(format!("its files may have {} MiB", MAX_FILE_BYTES >> 20))
    } else {
        Ok(())
    }
}

impl Intake {
    async fn decide(&self, event: MessageEvent) -> Result<Reception, AgentError> {
        let Self { state, account, .. } = self;
        let is_addressed = !event.is_group || event.is_mention || is_command(&event);
        // A loop between agents gets no answer, since it would answer a refusal too.
        if event.is_bot || event.hops > MAX_HOPS || !is_addressed {
            return Ok(Reception::Ignored);
        }
        if let Err(why) = check_ids(&event) {
            return Ok(Reception::Unusable(why));
        }
        let chat = ChatId { platform: account.name.clone(), chat: event.chat.clone() };
        let id = event.id.clone();
        let earlier = {
            let (chat, id) = (chat.clone(), id.clone());
            state.archive(move |archive| archive.was_refused(&chat.platform, &chat.chat, &id))
        };
        let reception = match earlier.await? {
            Some(true) => {
                return Ok(Reception::Unusable("a message with this id was refused before".into()));
            }
            Some(false) => Reception::Accepted,
            None => self.judge(event).await?,
        };
        if reception == Reception::Accepted {
            handling::wake(state, chat);
        } else if state.flood.lock().may_store_refusal(now()) {
            // Its sender has been told that it is dropped, so another delivery must not have it handled.
            state
                .archive(move |archive| archive.note_refusal(&chat.platform, &chat.chat, &id))
                .await?;
        }
        Ok(reception)
    }

    /// Stores a message that has not come before, or tells its sender why not.
    async fn judge(&self, event: MessageEvent) -> Result<Reception, AgentError> {
        let Self { state, account, .. } = self;
        let reply_to = Destination {
            platform: account.name.clone(),
            chat: event.chat.clone(),
            thread: event.thread.clone(),
            context: event.context.clone(),
            hops: event.hops,
        };
        let role = state.role(&account.name, &event.sender).await?;
        if let Some(code) = pairing_code(&event, role) {
            return self.pair(&event, &code, reply_to).await;
        }
        if role.is_none() {
            return self.turn_away(&event, &reply_to).await;
        }
        if let Err(Excess { why, is_first }) = self.count(&event) {
            if is_first {
                self.refuse(&event, &reply_to, &state.spell_commands(&reply_to, &why)).await?;
            }
            return Ok(Reception::TooFrequent(why));
        }
        if let Some(why) = &event.problem {
            self.refuse(&event, &reply_to, why).await?;
            return Ok(Reception::Unusable(why.clone()));
        }
        if let Err(why) = check_size(&event) {
            self.refuse(&event, &reply_to, &why).await?;
            return Ok(Reception::TooLarge(why));
        }
        let message = NewChatMessage {
            message_id: event.id.clone(),
            sender: event.sender.clone(),
            reply_to,
            event: Some(event),
        };
        state.archive(move |archive| archive.add_chat_message(&message)).await?;
        Ok(Reception::Accepted)
    }

    fn count(&self, event: &MessageEvent) -> Result<(), Excess> {
        let State { flood, settings, .. } = &*self.state;
        let sender = format!("{}:{}", self.account.name, event.sender);
        let at = event.sent_at.map_or(now(), |at| at.clamp(0, now()));
        match is_command(event) {
            true => flood.lock().admit_command(settings, &sender, &event.chat, at),
            false => flood.lock().admit_message(settings, &sender, &event.chat, at),
        }
    }

    async fn refuse(
        &self,
        event: &MessageEvent,
        to: &Destination,
        why: &str,
    ) -> Result<(), AgentError> {
        self.state.send(&format!("refusal {}", event.id), to, &handling::refusal(why)).await
    }

    async fn turn_away(
        &self,
        event: &MessageEvent,
        to: &Destination,
    ) -> Result<Reception, AgentError> {
        let sender = plain_text(&event.sender);
        tracing::info!("{}: {sender} is not admitted", self.account.name);
        if !event.is_group {
            let text = match &event.problem {
                Some(why) => handling::refusal(why),
                None => format!(
                    "You are not admitted to this agent. If its owner has given you a pairing code, \
                     send that. Your id is {sender}."
                ),
            };
            self.tell_stranger(&format!("hint {} {sender}", now() / HINT_PERIOD), to, &text)
                .await?;
        }
        Ok(Reception::NotAdmitted)
    }

    async fn tell_stranger(
        &self,
        cause: &str,
        to: &Destination,
        text: &str,
    ) -> Result<(), AgentError> {
        let key = self.state.delivery(cause, to, text).key;
        if self.account.platform.limits().answers_strangers
            && self.state.archive(move |archive| archive.delivery(&key)).await?.is_none()
            && self.state.flood.lock().may_answer_stranger(now())
        {
            self.state.send(cause, to, text).await?;
        }
        Ok(())
    }

    async fn pair(
        &self,
        event: &MessageEvent,
        code: &str,
        to: Destination,
    ) -> Result<Reception, AgentError> {
        let cause = format!("pairing {}", event.id);
        let welcome =
            self.state.spell_commands(&to, "You are admitted. Send /help for the commands.");
        let welcome = self.state.delivery(&cause, &to, &welcome);
        let message = NewChatMessage {
            message_id: event.id.clone(),
            sender: event.sender.clone(),
            reply_to: to.clone(),
            event: None,
        };
        let hash = pairing::hash(code);
        let paired = self
            .state
            .archive(move |archive| archive.pair(&hash, &message, &welcome, &pairing::LIMITS));
        match paired.await? {
            Pairing::Admitted { .. } => {
                tracing::info!("{}: {} is admitted", self.account.name, plain_text(&event.sender));
                self.state.has_delivery.notify_one();
                return Ok(Reception::Accepted);
            }
            Pairing::WrongCode => {
                self.tell_stranger(&cause, &to, "That code is wrong, used or over an hour old.")
                    .await?;
            }
            Pairing::LockedOut => {
                let cause =
                    codes::key(&["lockout", &event.sender, &(now() / HINT_PERIOD).to_string()]);
                let failures = pairing::LIMITS.max_failures;
                let text = format!("After {failures} wrong codes, you must wait for an hour.");
                self.tell_stranger(&cause, &to, &text).await?;
            }
        }
        Ok(Reception::NotAdmitted)
    }
}

/// Returns the pairing code that a message offers. A stranger may send it alone. Somebody who is
/// admitted must say `/pair CODE`, as they would to become an admin.
fn pairing_code(event: &MessageEvent, role: Option<Role>) -> Option<String> {
    match event.command() {
        _ if event.is_group || event.hops > 0 => None,
        Some(Command::Pair(code)) => pairing::code_in(code),
        _ => pairing::code_in(&event.text).filter(|_| role.is_none()),
    }
}
