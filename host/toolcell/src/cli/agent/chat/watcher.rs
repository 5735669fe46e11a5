//! Shows the messages in a bot's chat that this command does not follow itself, with their outcomes:
//! those of other bots, and the owner's from other commands. Any process may be at work on them.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;
use toolcell_agent::home::Home;
use toolcell_agent::{TaskOrigin, blocking};
use toolcell_runtime::plain_text;
use toolcell_store::archive::Task;

use super::report;
use crate::Error;
use crate::agent::{AgentError, Outcome, TaskState};
use crate::cli::bots::quoted;
use crate::cli::bots::working::POLL_INTERVAL;
use crate::cli::console::screen;
use crate::cli::printing::{Printer, print, tell};

pub struct Watcher {
    home: Arc<Home>,
    bot: String,
    conversation: String,
    printer: Printer,
    /// The first task that may have something to show.
    next_task: i64,
    /// The outcomes that were shown, each as its task and the digest of its question, if it has one.
    shown: HashSet<(i64, Option<String>)>,
}

impl Watcher {
    pub async fn new(
        home: Arc<Home>,
        bot: &str,
        id: &str,
        printer: Printer,
    ) -> Result<Self, Error> {
        let (bot, conversation) = (bot.into(), id.to_owned());
        let (reader, id) = (home.clone(), conversation.clone());
        let current = blocking(move || reader.archive.current_task(&id)).await?;
        let next_task =
            current.map_or(0, |task| task.id + i64::from(task.state == TaskState::Done));
        Ok(Self { home, bot, conversation, printer, next_task, shown: HashSet::new() })
    }

    /// Notes that the user has seen this outcome of a task. Returns whether it was new.
    pub fn note_shown(&mut self, task: i64, outcome: &Outcome) -> bool {
        self.shown.insert((task, outcome.approval.as_ref().map(|question| question.digest.clone())))
    }

    /// Shows what is new for as long as it is polled, and ends only with an error.
    pub async fn watch(&mut self) -> Error {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Err(error) = self.show_news().await {
                return error;
            }
        }
    }

    pub async fn show_news(&mut self) -> Result<(), Error> {
        let (home, id, first) = (self.home.clone(), self.conversation.clone(), self.next_task);
        let tasks = blocking(move || {
            let last = home.archive.current_task(&id)?.map_or(0, |task| task.id);
            let tasks = (first..=last).filter_map(|task| home.archive.task(task).transpose());
            let mut tasks = tasks.collect::<Result<Vec<_>, _>>()?;
            tasks.retain(|task| task.conversation == id);
            Ok::<_, AgentError>(tasks)
        });
        for task in tasks.await? {
            match task.state {
                TaskState::Done => self.next_task = task.id + 1,
                TaskState::PendingApproval => {}
                _ => break,
            }
            self.show(&task)?;
        }
        Ok(())
    }

    fn show(&mut self, task: &Task) -> Result<(), Error> {
        let TaskOrigin { source, text, .. } = TaskOrigin::of_task(task)?;
        let outcome: Outcome = serde_json::from_value(task.outcome.clone().unwrap_or_default())
            .map_err(Error::failed)?;
        if !self.note_shown(task.id, &outcome) {
            return Ok(());
        }
        if self.printer.json {
            let mut line = json!(outcome);
            line["message"] = json!({"source": source, "text": text});
            return Ok(screen::json_line(&format!("{line}\n"), print)?);
        }
        let heading = format!("From {}", source.as_deref().unwrap_or("you"));
        screen::note("", plain_text(&quoted(&heading, &text)).trim_end());
        if !outcome.answer.is_empty() {
            screen::stream(screen::Place::Stdout, &format!("{}\n", outcome.answer));
        }
        report::consequences(&outcome);
        outcome
            .approval
            .iter()
            .for_each(|question| tell(&report::ways_for_bot(&question.run_id, &self.bot)));
        Ok(())
    }
}
