//! Carries out a command, if its sender may give it.

use toolcell_agent::{AgentError, Conversation, TaskOrigin};
use toolcell_runtime::{Answer, plain_text};
use toolcell_store::archive::TaskState;

use super::Request;
use crate::command::Command;
use crate::pairing::new_pairing_code;

const HELP: &str = include_str!("../../prompts/help.md");

impl Request<'_> {
    pub(super) async fn carry_out(&self, command: Command<'_>) -> Result<(), AgentError> {
        match command {
            Command::Help => self.reply(&self.spell_commands(HELP)).await,
            Command::Unknown => {
                self.reply(&self.spell_commands("There is no such command. /help lists them."))
                    .await
            }
            Command::Status => self.status().await,
            Command::Stop => self.stop().await,
            Command::New(rest) if !self.event.is_group => self.start_anew(rest).await,
            _ if !self.is_admin => self.reply("Only an admin may do that.").await,
            Command::New(rest) => self.start_anew(rest).await,
            Command::Pair(_) => self.make_pairing_code().await,
            Command::Approve(code) => self.answer(code, Answer::Once).await,
            Command::Deny(code) => self.answer(code, Answer::Deny).await,
            Command::Undo(run) => self.undo(run).await,
        }
    }

    pub(super) async fn reply(&self, text: &str) -> Result<(), AgentError> {
        self.tell("reply", text).await
    }

    async fn status(&self) -> Result<(), AgentError> {
        let mut text = String::from("Nothing is under way here.");
        if let Some(conversation) = self.existing_conversation().await?
            && let Some((first, waiting)) =
                self.unfinished_tasks(&conversation).await?.split_first()
        {
            let state = match first.state {
                TaskState::PendingApproval => "waits for approval",
                _ => "is being worked on",
            };
            text = format!("One message {state}, with {} more in the queue.", waiting.len());
        }
        text += &self.open_questions().await?;
        self.reply(&format!(
            "{text}\nYour id is {}, and this chat is {}.",
            plain_text(&self.event.sender),
            self.reply_to
        ))
        .await
    }

    /// Each task that is stopped has an outcome, which tells the chat what had been done.
    async fn stop(&self) -> Result<(), AgentError> {
        let nothing = "There is nothing to stop.";
        let Some(conversation) = self.existing_conversation().await? else {
            return self.reply(nothing).await;
        };
        if !self.may_stop(&conversation).await? {
            return self.reply("Only an admin may stop the messages of others.").await;
        }
        match conversation.cancel().await?.is_empty() {
            true => self.reply(nothing).await,
            false => Ok(()),
        }
    }

    async fn may_stop(&self, conversation: &Conversation) -> Result<bool, AgentError> {
        let tasks = self.unfinished_tasks(conversation).await?;
        let mut origins = tasks.iter().map(TaskOrigin::of_task);
        Ok(self.is_admin
            || origins
                .all(|origin| origin.is_ok_and(|origin| origin.source == Some(self.source()))))
    }

    async fn start_anew(&self, rest: &str) -> Result<(), AgentError> {
        if let Some(conversation) = self.existing_conversation().await? {
            conversation.cancel().await?;
            let id = conversation.id().to_owned();
            self.state.archive(move |archive| archive.clear_key(&id)).await?;
            conversation.close().await;
        }
        let remark =
            if rest.is_empty() { "" } else { " The words after the command were not sent." };
        self.reply(&format!("Your next message starts a new conversation.{remark}")).await
    }

    async fn make_pairing_code(&self) -> Result<(), AgentError> {
        if self.event.is_group {
            return self
                .reply("Ask for that in a direct chat, since anybody here could use the code.")
                .await;
        }
        let code = self.state.archive(|archive| new_pairing_code(archive, false)).await?;
        self.reply(&format!(
            "Whoever first sends this code to me in a direct chat, within an hour, is admitted: {code}"
        ))
        .await
    }
}
