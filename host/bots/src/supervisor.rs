//! Keeps a worker running for each bot, as bots are added, edited and removed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_agent::{AgentError, blocking};
use toolcell_store::archive::{Duty, Holders};

use crate::worker::{self, Signals};
use crate::{Agents, Bot, Roster, names};

/// How often the archive is read for new messages.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often the roster and the bots' settings are looked at.
const ROSTER_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessKind {
    /// A server always works for the bots.
    Server,
    /// A command works for them only while no server does, since it may end at any time and may lack
    /// the server's variables.
    Command,
}

/// The running bots of one home folder. Clones share everything.
#[derive(Clone)]
pub struct Bots(Arc<Supervisor>);

struct Supervisor {
    roster: Roster,
    agents: Arc<dyn Agents>,
    kind: ProcessKind,
    bots: Mutex<HashMap<String, Arc<Bot>>>,
    signals: Arc<Signals>,
    workers: TaskTracker,
    stages: [CancellationToken; 2],
}

/// Each server takes this duty, so that commands know that one is running.
const DUTY: &str = "bots";

impl Bots {
    /// Works for the bots until the first of `stages` is cancelled, and then finishes what is under
    /// way. The second suspends that. The task ends after either.
    pub fn start(
        roster: Roster,
        agents: Arc<dyn Agents>,
        kind: ProcessKind,
        stages: [CancellationToken; 2],
    ) -> (Self, JoinHandle<()>) {
        let (bots, signals, workers) = Default::default();
        let supervisor =
            Arc::new(Supervisor { roster, agents, kind, bots, signals, workers, stages });
        (Self(supervisor.clone()), tokio::spawn(supervisor.run()))
    }

    pub fn roster(&self) -> &Roster {
        &self.0.roster
    }

    /// Finds a bot by its name, with its settings as they are now.
    pub async fn bot(&self, name: &str) -> Result<Option<Arc<Bot>>, AgentError> {
        let bots = self.0.refresh().await?;
        Ok(bots.into_iter().find(|bot| bot.name.eq_ignore_ascii_case(names::bare(name))))
    }
}

impl Supervisor {
    async fn run(self: Arc<Self>) {
        let mut duty = None;
        let supervise = async {
            let mut last_error = None;
            let mut last_message = 0;
            loop {
                let error = self.watch_for_a_while(&mut duty, &mut last_message).await.err();
                if let Some(new) = &error {
                    if error != last_error {
                        tracing::warn!("the roster of bots cannot be read: {new}");
                    }
                    tokio::time::sleep(ROSTER_INTERVAL).await;
                }
                last_error = error;
            }
        };
        self.stages[0].run_until_cancelled(supervise).await;
        drop(duty);
        self.workers.close();
        self.workers.wait().await;
    }

    /// Returns whether this process is to work for the bots now. If that cannot be found out it is,
    /// since two processes at that work do no harm.
    async fn is_on_duty(&self, duty: &mut Option<Duty>) -> bool {
        let owner = self.roster.owner.clone();
        if self.kind == ProcessKind::Command {
            return blocking(move || owner.archive.is_duty_taken(DUTY)).await != Ok(true);
        }
        if duty.as_ref().is_none_or(Duty::is_lost) {
            let taken = blocking(move || owner.archive.take_duty(DUTY, Holders::Many)).await;
            *duty = taken.ok().flatten();
        }
        true
    }

    async fn watch_for_a_while(
        &self,
        duty: &mut Option<Duty>,
        last_message: &mut i64,
    ) -> Result<(), AgentError> {
        if self.refresh().await?.is_empty() {
            tokio::time::sleep(ROSTER_INTERVAL).await;
            return Ok(());
        }
        self.signals.is_on_duty.store(self.is_on_duty(duty).await, Ordering::Relaxed);
        for _ in 0..ROSTER_INTERVAL.div_duration_f32(POLL_INTERVAL).round() as u32 {
            let newest = self.roster.last_message().await?;
            if std::mem::replace(last_message, newest) != newest {
                self.signals.changed.notify_waiters();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Starts a worker for each bot that is new or has new settings, and returns all bots. The
    /// worker of the old settings finishes what it has begun.
    async fn refresh(&self) -> Result<Vec<Arc<Bot>>, AgentError> {
        let mut bots = self.bots.lock().await;
        let roster = self.roster.clone();
        let versions: HashMap<String, String> = blocking(move || {
            let with_version = |name: String| (name.clone(), roster.profiles.version(&name));
            roster.names().map(|names| names.into_iter().map(with_version).collect())
        })
        .await?;
        for (name, old) in bots.extract_if(|name, bot| versions.get(name) != Some(&bot.version)) {
            old.drain.cancel();
            if !versions.contains_key(&name) {
                old.abort.cancel();
            }
        }
        for (name, version) in versions {
            bots.entry(name.clone()).or_insert_with(|| self.start_bot(name, version));
        }
        Ok(bots.values().cloned().collect())
    }

    fn start_bot(&self, name: String, version: String) -> Arc<Bot> {
        let [drain, abort] = self.stages.each_ref().map(CancellationToken::child_token);
        let home = self.roster.profiles.home(&name);
        let (roster, agents, agent) = (self.roster.clone(), self.agents.clone(), Mutex::default());
        let bot = Arc::new(Bot { name, version, home, roster, agents, agent, drain, abort });
        self.workers.spawn(worker::run(bot.clone(), self.signals.clone()));
        bot
    }
}
