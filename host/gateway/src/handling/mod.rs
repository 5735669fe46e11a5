//! Handles each chat's stored messages in order: a command is carried out, and any other message
//! goes to the agent's inbox. Neither waits for the agent's answer, so commands pass its queue.
//!
//! A crash can make a message be handled again, so each step here does no harm the second time.

mod approvals;
mod commands;
mod files;
mod undo;

use std::sync::Arc;

use serde_json::{Value, json};
use toolcell_agent::{AgentError, Conversation, ConversationOptions, Input};
use toolcell_runtime::{clip, plain_text};
use toolcell_store::archive::deliveries::Destination;
use toolcell_store::archive::gateway::UnhandledMessage;
use toolcell_store::archive::{Task, TaskState};

use crate::codes;
use crate::event::MessageEvent;
use crate::revocation::MESSAGE_FIELD;
use crate::state::{Role, State};
use crate::workers::{ChatId, Step};

const OWNER_PROMPT: &str = include_str!("../../prompts/owner.md");
const GUEST_PROMPT: &str = include_str!("../../prompts/guest.md");
/// A conversation has at most this many messages without an answer.
const MAX_QUEUED: usize = 32;
const POST_SOURCE: &str = "a job that has posted in this chat";
const MAX_POSTS: u32 = 3;
const MAX_POST_BYTES: usize = 4000;

/// Has a chat's stored messages handled.
pub fn wake(state: &Arc<State>, chat: ChatId) {
    let shared = state.clone();
    state.handlers.wake(chat, move |chat| handle_next(shared.clone(), chat));
}

/// Returns what a sender is told of a message that is not handled.
pub fn refusal(why: &str) -> String {
    format!("Your message was not taken: {}.", why.trim_end_matches('.'))
}

async fn handle_next(state: Arc<State>, chat: ChatId) -> Result<Step, AgentError> {
    let next = state.archive(move |archive| archive.next_chat_message(&chat.platform, &chat.chat));
    let Some(UnhandledMessage::<MessageEvent> { id, reply_to, event }) = next.await? else {
        return Ok(Step::QueueIsEmpty);
    };
    // The sender may have lost their rights since the message was stored.
    let role = state.role(&reply_to.platform, &event.sender).await?;
    let is_admin = role == Some(Role::Admin) && event.hops == 0;
    let request = Request { state: &state, id, reply_to, event, is_admin };
    let handled = match role {
        Some(_) => request.handle().await,
        None => Err(AgentError::Invalid("you are no longer admitted".into())),
    };
    match handled {
        Ok(()) => {}
        Err(error @ (AgentError::Storage(_) | AgentError::Closed(_))) => return Err(error),
        Err(error) if request.event.command().is_some() => {
            request.tell("failure", &format!("That has not worked: {error}")).await?;
        }
        Err(error) => request.tell("failure", &refusal(&error.to_string())).await?,
    }
    state.archive(move |archive| archive.mark_handled(id)).await?;
    Ok(Step::Done)
}

/// One stored message from somebody who is admitted.
struct Request<'a> {
    state: &'a State,
    /// The message's number in the archive.
    id: i64,
    reply_to: Destination,
    event: MessageEvent,
    is_admin: bool,
}

impl Request<'_> {
    async fn handle(&self) -> Result<(), AgentError> {
        let Destination { platform, chat, .. } = self.reply_to.clone();
        if self.is_owners_chat() {
            let sender = self.event.sender.clone();
            self.state
                .archive(move |archive| archive.note_admin_chat(&platform, &sender, &chat))
                .await?;
        } else if self.event.is_group {
            // A direct chat can gain members.
            self.state.archive(move |archive| archive.forget_admin_chat(&platform, &chat)).await?;
        }
        match self.event.command() {
            Some(command) => self.carry_out(command).await,
            None => self.pass_to_agent().await,
        }
    }

    /// Whether only an admin writes and reads here, so that the owner's memory may be used.
    fn is_owners_chat(&self) -> bool {
        self.is_admin && !self.event.is_group
    }

    /// Returns the key of the chat's conversation. The key has all that decides about the owner's
    /// memory, so that a chat which gains a member, or loses its admin, gets another conversation.
    fn conversation_key(&self) -> String {
        let MessageEvent { chat, thread, sender, is_group, .. } = &self.event;
        let person = (!is_group).then_some(sender);
        json!([self.reply_to.platform, chat, thread, person, self.is_owners_chat()]).to_string()
    }

    /// Returns the name under which the model knows the sender.
    fn source(&self) -> String {
        let source = plain_text(&format!("{}:{}", self.reply_to.platform, self.event.sender));
        clip(&source, 200).into_owned()
    }

    async fn existing_conversation(&self) -> Result<Option<Conversation>, AgentError> {
        self.state.service.find_at(&self.conversation_key()).await
    }

    async fn unfinished_tasks(&self, conversation: &Conversation) -> Result<Vec<Task>, AgentError> {
        let id = conversation.id().to_owned();
        self.state.archive(move |archive| archive.unfinished_tasks(&id)).await
    }

    fn spell_commands(&self, sentence: &str) -> String {
        self.state.spell_commands(&self.reply_to, sentence)
    }

    /// Replies to the message. It gets at most one reply of each `kind`.
    async fn tell(&self, kind: &str, text: &str) -> Result<(), AgentError> {
        self.state.send(&format!("{kind} {}", self.event.id), &self.reply_to, text).await
    }

    async fn pass_to_agent(&self) -> Result<(), AgentError> {
        if let Some(why) = &self.state.why_no_model {
            return Err(AgentError::Invalid(format!("this gateway has no model, since {why}")));
        }
        let MessageEvent { text, quoted, files, .. } = &self.event;
        if text.trim().is_empty() && quoted.is_none() && files.is_empty() {
            return Err(AgentError::Invalid("it has neither text nor a file".into()));
        }
        let options = match self.is_owners_chat() {
            true => ConversationOptions::default().system(OWNER_PROMPT),
            false => ConversationOptions::default().system(GUEST_PROMPT).guest(),
        };
        let conversation =
            self.state.service.conversation_at(&self.conversation_key(), options).await?;
        let key = codes::key(&[&self.event.id]);
        let earlier = self.unfinished_tasks(&conversation).await?;
        if earlier.iter().any(|task| task.key.as_ref() == Some(&key)) {
            return Ok(());
        }
        if earlier.len() >= MAX_QUEUED {
            let why = format!("{MAX_QUEUED} messages already wait here. /stop drops them");
            return Err(AgentError::Busy(self.spell_commands(&why)));
        }
        let posts = self.unseen_posts(&conversation, earlier.last()).await?;
        let quote =
            |input: Input, post: &String| input.quote(POST_SOURCE, clip(post, MAX_POST_BYTES));
        conversation.send(posts.iter().fold(self.input().await?, quote).key(key)).await?;
        // The sender is told only now, so that no message is called queued and then dropped.
        match earlier.first() {
            None => Ok(()),
            Some(first) if first.state == TaskState::PendingApproval => {
                let text =
                    "Queued. It waits until an admin has answered the open question, or /stop.";
                self.tell("queued", &self.spell_commands(text)).await
            }
            Some(_) => {
                self.tell("queued", &format!("Queued, as number {}.", earlier.len() + 1)).await
            }
        }
    }

    /// Returns what jobs have posted in the chat since the conversation's last message. A person who
    /// has read that expects the agent to know it.
    async fn unseen_posts(
        &self,
        conversation: &Conversation,
        last_waiting: Option<&Task>,
    ) -> Result<Vec<String>, AgentError> {
        let (id, to) = (conversation.id().to_owned(), self.reply_to.clone());
        let waiting_since = last_waiting.map(|task| task.at);
        self.state
            .archive(move |archive| {
                let since = waiting_since.or(archive.current_task(&id)?.map(|task| task.at));
                archive.posts_since(&to, since.unwrap_or_default(), MAX_POSTS)
            })
            .await
    }

    async fn input(&self) -> Result<Input, AgentError> {
        let MessageEvent { text, quoted, hops, .. } = &self.event;
        let files = self.save_files().await?;
        let mut input = Input::new(format!("{text}{}", files.note)).hops(*hops).unattended();
        if let Some(quoted) = quoted {
            input = input.quote("a quoted or forwarded message", quoted);
        }
        if !self.is_admin {
            input = input.source(self.source());
        }
        // The `cronjob` tool reads `reply_to`, to deliver a job's output to the chat that made it.
        let chat = Destination { context: Value::Null, ..self.reply_to.clone() };
        Ok(files
            .images
            .into_iter()
            .fold(input, Input::image)
            .metadata(MESSAGE_FIELD, self.id)
            .metadata("reply_to", serde_json::to_value(chat)?))
    }
}
