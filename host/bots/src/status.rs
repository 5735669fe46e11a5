//! What each bot is doing, as far as that is stored. Nothing here needs a model.

use serde::Serialize;
use toolcell_agent::service::view::question_of;
use toolcell_agent::{AgentError, blocking};
use toolcell_runtime::history;
use toolcell_store::archive::bots::{BotMessage, MessageKind, NewBotMessage};
use toolcell_store::archive::{Task, TaskState};

use crate::report::OBSTACLE;
use crate::{CHAT_ENTRANCE, CHAT_KEY, Roster, roster};

/// A bot in a list.
#[derive(Serialize)]
pub struct BotView {
    pub name: String,
    pub role: String,
    pub model: Option<String>,
    pub is_open: bool,
    /// The id of its permanent chat.
    pub chat: Option<String>,
    /// The state of that chat's first unfinished message.
    pub state: TaskState,
    /// Why the bot cannot be used.
    pub problem: Option<String>,
}

impl Roster {
    pub async fn list(&self) -> Result<Vec<BotView>, AgentError> {
        let (roster, mut bots) = (self.clone(), Vec::new());
        for name in blocking(move || roster.names()).await? {
            bots.push(self.view(name).await?);
        }
        Ok(bots)
    }

    pub async fn show(&self, name: &str) -> Result<BotView, AgentError> {
        let name = name.to_owned();
        self.view(self.read(move |tables| roster::find(tables, &name)).await?).await
    }

    async fn view(&self, name: String) -> Result<BotView, AgentError> {
        let (profiles, bot) = (self.profiles.clone(), name.clone());
        let read = move || Ok::<_, AgentError>((profiles.read(&bot), profiles.why_no_model(&bot)));
        let (profile, why_no_model) = blocking(read).await?;
        let chat = self.chat_of(&name).await;
        let problem = profile.as_ref().err().cloned().or(why_no_model);
        let problem = problem.or(chat.as_ref().err().map(ToString::to_string));
        let (chat, task) = chat.unwrap_or_default();
        let (role, model, is_open) = profile
            .map(|profile| (profile.role, profile.model, profile.is_open))
            .unwrap_or_default();
        let mut state = task.map_or(TaskState::Done, |task| task.state);
        if state == TaskState::Done {
            let bot = name.clone();
            let open = self.read(move |tables| Ok(tables.open_messages(&bot)?)).await?;
            if open.iter().any(|message| message.task.is_none()) {
                state = TaskState::Queued;
            }
        }
        Ok(BotView { name, role, model, is_open, chat, state, problem })
    }

    /// Returns the id of a bot's permanent chat, and the first unfinished task in it. A task whose
    /// question was answered elsewhere counts as suspended, since it waits only for a process.
    pub async fn chat_of(&self, bot: &str) -> Result<(Option<String>, Option<Task>), AgentError> {
        let home = self.profiles.home(bot);
        let read = move || match home.archive.header_at(CHAT_ENTRANCE, CHAT_KEY)? {
            Some(chat) => home.archive.current_task(&chat.id).map(|task| (Some(chat.id), task)),
            None => Ok((None, None)),
        };
        let (id, task) = blocking(read).await?;
        let mut task = task.filter(|task| task.state != TaskState::Done);
        if let Some(task) = &mut task
            && let Some(question) = question_of(task)
            && history::is_settled(&*self.profiles.journal(bot), &question).await
        {
            task.state = TaskState::Suspended;
        }
        Ok((id, task))
    }

    /// Whether a reply to `sender` is still to come, or bots are at work because of what it has sent
    /// since the message `after`. Work that waits for the owner does not count.
    pub async fn has_work_from(&self, sender: &str, after: i64) -> Result<bool, AgentError> {
        let sender = sender.to_owned();
        let read = self.read(move |tables| {
            let mut own = Vec::new();
            for bot in tables.bots()? {
                own.extend(tables.open_messages(&bot)?);
            }
            own.retain(|message| leads_to_reply(&message.content, &sender));
            Ok((tables.messages_under_way(&sender, after)?, own))
        });
        let (under_way, own) = read.await?;
        for BotMessage { content, delay, .. } in own {
            let is_held_up = match delay.as_deref() {
                None => false,
                Some(OBSTACLE) => true,
                // The approval that the sender was told of may have been given since.
                Some(_) => self.chat_of(&content.target).await.map_or(true, |(_, task)| {
                    task.is_some_and(|task| task.state == TaskState::PendingApproval)
                }),
            };
            if !is_held_up {
                return Ok(true);
            }
        }
        Ok(under_way > 0)
    }
}

/// Whether a message is a request of `bot`, or the reply to one.
fn leads_to_reply(message: &NewBotMessage, bot: &str) -> bool {
    match message.kind {
        MessageKind::Request => message.sender == bot,
        MessageKind::Notice => message.target == bot,
        MessageKind::Turn => false,
    }
}
