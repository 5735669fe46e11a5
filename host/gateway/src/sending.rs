//! Sends each chat's queued messages in order, part by part, until each is sent or has failed.
//!
//! A part is recorded as sent only after the platform has taken it. A crash between the two sends it
//! again, under the same key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use toolcell_agent::AgentError;
use toolcell_runtime::{Attachment, clip, plain_text};
use toolcell_store::archive::deliveries::{Delivery, NewDelivery};

use crate::pace::Pace;
use crate::platform::{Limits, Part, PlatformError};
use crate::settings::Account;
use crate::split::split;
use crate::state::State;
use crate::workers::{ChatId, Step, Workers};
use crate::{codes, questions};

const SEND_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A part that has failed for this long is given up, so that its chat's later messages can go.
const MAX_TRYING: Duration = Duration::from_secs(24 * 60 * 60);
/// The keys of reports start with this, so that a report which fails is not reported in turn.
const REPORT_PREFIX: &str = "report-";

/// Returns the pauses between attempts, which grow from a quarter of a second to a minute.
pub fn pauses() -> impl Iterator<Item = Duration> + Send {
    ExponentialBuilder::default()
        .with_min_delay(Duration::from_millis(250))
        .without_max_times()
        .build()
}

pub struct Sender {
    state: Arc<State>,
    paces: BTreeMap<String, Pace>,
    pub workers: Workers,
}

/// Cuts a message into the parts that a platform takes. The result depends on nothing else, so that
/// the number of parts sent means the same after a restart.
fn parts(delivery: &Delivery, files: Vec<Attachment>, limits: &Limits) -> Vec<Part> {
    let mut room = limits.max_file_bytes;
    let fits = |file: &Attachment| {
        let left = room.checked_sub(file.content.len() as u64);
        room = left.filter(|_| limits.bundles_files).unwrap_or(room);
        left.is_some()
    };
    let (files, too_large): (Vec<_>, Vec<_>) = files.into_iter().partition(fits);
    let mut text = delivery.text.clone();
    for file in too_large {
        let (name, limit) = (plain_text(&file.name), limits.max_file_bytes);
        text += &format!("\n{name} is not attached: one message may carry {limit} bytes here.");
    }
    let texts = split(&text, limits.max_text, limits.char_length);
    let mut contents = Vec::from_iter(texts.into_iter().map(|text| (text, Vec::new())));
    match contents.last_mut().filter(|_| limits.bundles_files) {
        Some((_, bundled)) => *bundled = files,
        None => contents.extend(files.into_iter().map(|file| (String::new(), vec![file]))),
    }
    let part = |(number, (text, files)): (usize, _)| Part {
        key: codes::key(&[&delivery.key, &number.to_string()]),
        text,
        files,
        hops: delivery.to.hops + 1,
    };
    contents.into_iter().enumerate().map(part).collect()
}

impl Sender {
    pub fn new(state: Arc<State>) -> Self {
        let pace = |account: &Account| {
            (account.name.clone(), Pace::new(account.platform.limits().interval))
        };
        Self {
            paces: state.accounts.values().map(pace).collect(),
            state,
            workers: Workers::default(),
        }
    }

    /// Wakes the chats that have got a message with an id above `seen`, and raises `seen` to the last.
    pub async fn wake_chats(self: &Arc<Self>, seen: &mut i64) -> Result<(), AgentError> {
        let after = *seen;
        for (platform, chat, last) in
            self.state.archive(move |archive| archive.chats_with_deliveries(after)).await?
        {
            *seen = last.max(*seen);
            let sender = self.clone();
            self.workers
                .wake(ChatId { platform, chat }, move |chat| sender.clone().send_next(chat));
        }
        Ok(())
    }

    async fn send_next(self: Arc<Self>, chat: ChatId) -> Result<Step, AgentError> {
        let next =
            self.state.archive(move |archive| archive.next_delivery(&chat.platform, &chat.chat));
        let Some((delivery, files)) = next.await? else { return Ok(Step::QueueIsEmpty) };
        let Some(account) = self.state.accounts.get(&delivery.to.platform) else {
            return self.give_up(&delivery, "the gateway's config has no such platform").await;
        };
        questions::ask_for_job(&self.state, &delivery).await?;
        let limits = account.platform.limits();
        let parts = parts(&delivery, files, &limits);
        let id = delivery.id;
        for (part, sent) in parts.iter().zip(1..).skip(delivery.parts_sent as usize) {
            match (self.send_part(account, &delivery, part, sent - 1).await?, part.files.first()) {
                (Ok(()), _) => {}
                // The text has gone before the files, so the chat can be told of this one.
                (Err(why), Some(file)) if sent > 1 && part.text.is_empty() => {
                    let text = format!("{} could not be sent: {why}", plain_text(&file.name));
                    self.state.send(&part.key, &delivery.to, &text).await?;
                }
                (Err(why), _) => return self.give_up(&delivery, &why).await,
            }
            match sent as usize == parts.len() {
                true => {
                    self.state.archive(move |archive| archive.end_delivery(id, None, &[])).await?
                }
                false => {
                    self.state.archive(move |archive| archive.note_delivery(id, sent, None)).await?
                }
            }
            self.pause((limits.chat_interval)(&delivery.to.chat)).await?;
        }
        if parts.len() <= delivery.parts_sent as usize {
            self.state.archive(move |archive| archive.end_delivery(id, None, &[])).await?;
        }
        Ok(Step::Done)
    }

    /// Waits, or fails at once with [`AgentError::Closed`] when the gateway stops.
    async fn pause(&self, pause: Duration) -> Result<(), AgentError> {
        if !pause.is_zero() {
            self.unless_stopped(tokio::time::sleep(pause)).await?;
        }
        Ok(())
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, AgentError> {
        let done = self.workers.stop.run_until_cancelled(work).await;
        done.ok_or_else(|| AgentError::Closed("the gateway is stopping".into()))
    }

    /// Tries until the part is sent. The inner error says why it never will be.
    async fn send_part(
        &self,
        account: &Account,
        delivery: &Delivery,
        part: &Part,
        parts_sent: u32,
    ) -> Result<Result<(), String>, AgentError> {
        let pace = &self.paces[&account.name];
        let began = Instant::now();
        let mut pauses = pauses();
        loop {
            let turn = self.unless_stopped(pace.turn()).await?;
            let sent =
                tokio::time::timeout(SEND_TIMEOUT, account.platform.send(&delivery.to, part)).await;
            let error = match sent {
                Ok(Ok(())) => return Ok(Ok(())),
                Ok(Err(error)) => error,
                Err(_) => PlatformError::Temporary("the platform has not answered".into()),
            };
            let why = self.state.executor().settings.secrets.mask(&error.to_string()).0;
            let mut pause = pauses.next().unwrap_or_default();
            match error {
                PlatformError::Refused(_) => return Ok(Err(why)),
                _ if began.elapsed() > MAX_TRYING => return Ok(Err(format!("for a day, {why}"))),
                PlatformError::RateLimited(asked) => {
                    pace.pause(asked);
                    pause = pause.max(asked.min(MAX_TRYING));
                }
                _ => tracing::info!("{}: a message waits: {why}", account.name),
            }
            drop(turn);
            let id = delivery.id;
            self.state
                .archive(move |archive| archive.note_delivery(id, parts_sent, Some(&why)))
                .await?;
            self.pause(pause).await?;
        }
    }

    /// Records that a message has failed, and tells the admins.
    async fn give_up(&self, delivery: &Delivery, why: &str) -> Result<Step, AgentError> {
        let failure = plain_text(&format!("A message to {} was not delivered: {why}", delivery.to));
        tracing::error!("{failure}");
        let mut reports = Vec::new();
        if !delivery.key.starts_with(REPORT_PREFIX) {
            let text =
                format!("{}\n`toolcell gateway status --json` has its text.", clip(&failure, 1000));
            for chat in self.state.admin_chats().await? {
                let report = self.state.delivery(&delivery.key, &chat, &text);
                reports
                    .push(NewDelivery { key: format!("{REPORT_PREFIX}{}", report.key), ..report });
            }
        }
        let (id, why) = (delivery.id, why.to_owned());
        self.state.archive(move |archive| archive.end_delivery(id, Some(&why), &reports)).await?;
        self.state.has_delivery.notify_one();
        Ok(Step::Done)
    }
}
