//! Moves one bot's messages to its inbox, and its outcomes back to their senders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::{OptionFuture, select_all};
use tokio::sync::Notify;
use toolcell_agent::input::{mask_outgoing, mask_shapes};
use toolcell_agent::{AgentError, Ending, Input, Outbox, OutboxEntry, Service, blocking};
use toolcell_runtime::journal::now;
use toolcell_runtime::{Question, clip, history};
use toolcell_store::archive::bots::{BotMessage, MessageKind, NewBotMessage};

use crate::replies;
use crate::report::{OBSTACLE, Report};
use crate::{Bot, CHAT_ENTRANCE, ROOM_ENTRANCE};

const ENTRANCES: [&str; 2] = [CHAT_ENTRANCE, ROOM_ENTRANCE];
/// How often a worker looks for what other processes have left undone. New messages wake it sooner.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An inbox would refuse a reply that is far longer than this.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_REASON_BYTES: usize = 2000;

/// What the workers need to hear from their supervisor.
#[derive(Default)]
pub struct Signals {
    /// This is notified when there is a new message for any bot.
    pub changed: Notify,
    pub is_on_duty: AtomicBool,
}

struct Worker {
    bot: Arc<Bot>,
    /// These are there once the bot's agent is.
    outboxes: Vec<Outbox>,
}

/// Works for a bot and runs its jobs, until the bot is told to stop. Then it closes the bot's agent.
pub async fn run(bot: Arc<Bot>, signals: Arc<Signals>) {
    let starting = bot.clone();
    let start_jobs = move || {
        let stages = [starting.drain.clone(), starting.abort.clone()];
        Ok::<_, AgentError>(starting.agents.start_jobs(&starting.name, stages))
    };
    let jobs = blocking(start_jobs).await.ok().flatten();
    let mut worker = Worker { bot: bot.clone(), outboxes: Vec::new() };
    bot.drain.run_until_cancelled(worker.work(&signals)).await;
    let agent = bot.agent.lock().await.take();
    if let Some(agent) = agent {
        bot.abort.run_until_cancelled(agent.service.drain()).await;
        // What this fails to pass on stays in the outbox for the next worker.
        worker.pass_on_outcomes(&agent.service).await.ok();
        agent.close.await;
    }
    OptionFuture::from(jobs).await;
}

fn room_of(message: &BotMessage) -> Option<&str> {
    Some(&*message.content.sender).filter(|_| message.content.kind == MessageKind::Turn)
}

fn input_of(NewBotMessage { key, kind, sender, text, hops, .. }: &NewBotMessage) -> Input {
    let source = match kind {
        MessageKind::Request => format!("bot {sender}"),
        MessageKind::Notice => format!("bot {sender} (reply)"),
        MessageKind::Turn => format!("room {sender}"),
    };
    Input::new(text).source(source).hops(*hops).key(key).unattended()
}

/// Returns what the sender is told of an outcome, without the bot's secrets.
fn report_of(entry: &OutboxEntry, service: &Service) -> Report {
    let mask = |text: &str| mask_outgoing(&service.agent().executor.settings.secrets, text);
    let answer = clip(&mask(&entry.outcome.answer), MAX_ANSWER_BYTES).into_owned();
    let why = mask(entry.outcome.error.as_deref().unwrap_or_default());
    let why = clip(&why, MAX_REASON_BYTES).into_owned();
    match entry.outcome.ending {
        Ending::Answered => Report::Answer(answer),
        _ if !answer.trim().is_empty() => Report::Answer(format!("{answer}\n[{why}]")),
        _ if entry.has_begun => Report::Failed(why),
        _ => Report::NotBegun(why),
    }
}

impl Worker {
    async fn work(&mut self, signals: &Signals) {
        // A profile that arrives later has another version, and so gets a worker of its own.
        if self.bot.roster.profiles.is_elsewhere(&self.bot.name) {
            return std::future::pending().await;
        }
        let mut last_error = None;
        loop {
            let changed = signals.changed.notified();
            let is_on_duty = signals.is_on_duty.load(Ordering::Relaxed);
            let mut stepped = if is_on_duty { self.step().await } else { Ok(()) };
            let has_outboxes = is_on_duty && stepped.is_ok() && !self.outboxes.is_empty();
            // Waiting in an outbox is also what makes abandoned and approved tasks go on.
            let outcome = async {
                select_all(self.outboxes.iter_mut().map(|outbox| Box::pin(outbox.next()))).await.0
            };
            tokio::select! {
                () = changed => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {}
                entries = outcome, if has_outboxes => if let Err(error) = entries {
                    stepped = Err(error);
                    tokio::time::sleep(POLL_INTERVAL).await;
                },
            }
            let error = stepped.err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("bot {}: {error}", self.bot.name);
            }
            last_error = error;
        }
    }

    async fn open_messages(&self) -> Result<Vec<BotMessage>, AgentError> {
        let name = self.bot.name.clone();
        self.bot.roster.read(move |tables| Ok(tables.open_messages(&name)?)).await
    }

    /// Moves all that can be moved now. If the bot cannot work, those who wait for it are told.
    async fn step(&mut self) -> Result<(), AgentError> {
        let Err(error) = self.move_messages().await else { return Ok(()) };
        for message in self.open_messages().await? {
            self.report_obstacle(&message, &error).await?;
        }
        Err(error)
    }

    async fn move_messages(&mut self) -> Result<(), AgentError> {
        let open = self.open_messages().await?;
        if open.is_empty() && !self.needs_agent().await? {
            return Ok(());
        }
        let service = self.bot.service().await?;
        if self.outboxes.is_empty() {
            self.outboxes.extend(ENTRANCES.map(|entrance| service.entrance(entrance).outbox()));
        }
        // A conversation gets its messages in order, so one that cannot go in holds up the later.
        let mut obstacles = BTreeMap::new();
        for message in open.iter().filter(|message| message.task.is_none()) {
            let handed = match obstacles.get(&room_of(message)) {
                Some(earlier) => Err(AgentError::clone(earlier)),
                None => self.hand_over(message).await,
            };
            if let Err(error) = handed
                && !self.report_obstacle(message, &error).await?
            {
                obstacles.insert(room_of(message), error);
            }
        }
        self.pass_on_outcomes(&service).await?;
        self.report_delays().await
    }

    /// Whether the agent is there already, or the bot has work that nobody else is doing.
    async fn needs_agent(&self) -> Result<bool, AgentError> {
        if self.bot.agent.lock().await.is_some() {
            return Ok(true);
        }
        let home = self.bot.home.clone();
        let has_work = move |entrance| home.archive.has_unclaimed_task(entrance);
        blocking(move || Ok::<_, AgentError>(has_work(CHAT_ENTRANCE)? || has_work(ROOM_ENTRANCE)?))
            .await
    }

    async fn hand_over(&self, message: &BotMessage) -> Result<(), AgentError> {
        let conversation = self.bot.conversation(room_of(message)).await?;
        let task = conversation.send(input_of(&message.content)).await?.task_id();
        let id = message.id;
        self.bot.roster.write(move |tables| Ok(tables.set_task(id, task)?)).await
    }

    async fn report(&self, key: &str, report: Report) -> Result<(), AgentError> {
        let (key, limits) = (key.to_owned(), self.bot.roster.limits);
        self.bot.roster.write(move |tables| replies::report(tables, &key, &report, limits)).await
    }

    /// Tells the sender that the bot cannot work on a message. Returns whether that has ended it.
    ///
    /// A notice is kept until the bot works again, since nobody else could be told of its loss. So
    /// is a message that the inbox has already.
    async fn report_obstacle(
        &self,
        message: &BotMessage,
        error: &AgentError,
    ) -> Result<bool, AgentError> {
        let reason = clip(&mask_shapes(&error.to_string()), MAX_REASON_BYTES).into_owned();
        let is_kept = message.task.is_some() || message.content.kind == MessageKind::Notice;
        let key = &message.content.key;
        // A command may wait for a request whose approval was given, so a new obstacle is recorded.
        let is_told = message.delay.as_deref().is_some_and(|delay| {
            delay == OBSTACLE || message.task.is_none() || room_of(message).is_some()
        });
        match error {
            AgentError::Closed(_) | AgentError::Busy(_) => Ok(false),
            AgentError::Invalid(_) | AgentError::Conflict(_) if !is_kept => {
                self.report(key, Report::NotBegun(reason)).await.map(|()| true)
            }
            _ if is_told => Ok(false),
            _ => {
                tracing::warn!("a message to the bot {} has to wait: {reason}", self.bot.name);
                let id = OBSTACLE.into();
                self.report(key, Report::Delayed { id, reason }).await.map(|()| false)
            }
        }
    }

    async fn pass_on_outcomes(&self, service: &Service) -> Result<(), AgentError> {
        for outbox in &self.outboxes {
            for entry in outbox.waiting().await? {
                // The owner's own messages have no source, and their answers stay in the chat.
                if let (Some(_), Some(key)) = (&entry.origin.source, &entry.origin.key)
                    && !entry.is_pending
                {
                    self.report(key, report_of(&entry, service)).await?;
                }
                outbox.acknowledge(&entry).await?;
            }
        }
        Ok(())
    }

    async fn is_settled(&self, question: &Question) -> bool {
        history::is_settled(&*self.bot.roster.profiles.journal(&self.bot.name), question).await
    }

    /// Tells the senders of the messages that wait for an approval, be it their own or an earlier
    /// message's, and the rooms that have waited too long.
    async fn report_delays(&self) -> Result<(), AgentError> {
        let Bot { name, roster, .. } = &*self.bot;
        let timeout = roster.limits.turn_timeout();
        for message in self.open_messages().await? {
            let room = room_of(&message);
            let is_ahead =
                |(task, _): &(i64, Question)| message.task.is_none_or(|own| own >= *task);
            let is_late = |since| (now() - since) as i128 > timeout.as_micros() as i128;
            let (id, reason) = match self.bot.pending_task(room).await?.filter(is_ahead) {
                Some((_, question)) if self.is_settled(&question).await => continue,
                Some((_, Question { run_id, tool, digest, .. })) => (
                    format!("{run_id} {digest}"),
                    format!(
                        "it waits for the owner's approval of {tool}, which `toolcell runs \
                         approve {run_id} --profile {name}` gives"
                    ),
                ),
                None if room.is_some()
                    && message.delay.is_none()
                    && message.handed_at.is_some_and(is_late) =>
                {
                    ("late".into(), format!("its turn has taken more than {timeout:?}"))
                }
                None => continue,
            };
            if message.delay.as_ref() != Some(&id) {
                self.report(&message.content.key, Report::Delayed { id, reason }).await?;
            }
        }
        Ok(())
    }
}
