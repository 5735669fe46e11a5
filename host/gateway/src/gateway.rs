//! Starts the gateway's parts, and stops them in an order that loses nothing.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::BoxStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use toolcell_agent::service::lease_end;
use toolcell_agent::{AgentError, Service};
use toolcell_store::archive::{Archive, ArchiveError, Duty, Holders, LeaseHold};

use crate::listening::{OnStatus, listen};
use crate::revocation::{self, ENTRANCE};
use crate::sending::Sender;
use crate::settings::{Account, Settings};
use crate::state::State;
use crate::workers::{ChatId, RETRY_INTERVAL};
use crate::{handling, replies};

/// How often the archive is read for messages that other processes have queued, and how often a
/// second gateway tries the lock.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the queued messages get to leave at a shutdown, and then the sends that are under way.
const SEND_GRACE: Duration = Duration::from_secs(3);
/// Only one process at a time talks to the platforms.
const DUTY: &str = "gateway";

pub struct Gateway {
    pub service: Service,
    /// This is set if the agent cannot answer. The gateway then still sends what jobs deliver.
    pub why_no_model: Option<String>,
    pub settings: Settings,
    pub accounts: Vec<Account>,
    /// The accounts of each new version of the config. Only whom they admit is taken from them.
    pub edited_accounts: BoxStream<'static, Vec<Account>>,
    pub on_status: OnStatus,
}

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    /// The text has the reason of each platform.
    #[error("no platform has accepted its credentials: {0}")]
    Unauthorized(String),
    #[error(
        "the gateway's lease on the database ran out, so another gateway may have taken the chats \
         over; start this one again"
    )]
    LeaseLost,
    #[error(transparent)]
    Agent(#[from] AgentError),
}

impl Gateway {
    /// Works until it is told to stop. After `drain`, the agent finishes the messages that it has.
    /// After `abort`, it suspends them. The next start goes on with all that is left.
    pub async fn run(self, [drain, abort]: [CancellationToken; 2]) -> Result<(), GatewayError> {
        let state = Arc::new(State {
            service: self.service.entrance(ENTRANCE),
            why_no_model: self.why_no_model,
            settings: self.settings,
            people: revocation::people_of(&self.accounts).into(),
            accounts: self
                .accounts
                .into_iter()
                .map(|account| (account.name.clone(), account))
                .collect(),
            flood: Default::default(),
            handlers: Default::default(),
            has_delivery: Default::default(),
            answering: Default::default(),
        });
        // Opening the archive shows at once if it is unusable.
        state.archive(Archive::admin_chats).await?;
        let locking = wait_for_duty(&state, &self.on_status);
        let Some((hold, _duty)) = drain.run_until_cancelled(locking).await.transpose()? else {
            return Ok(());
        };

        revocation::cancel_revoked(&state).await?;
        // A stored /stop must find the tasks that it is to stop.
        state.service.outbox().resume_tasks().await?;
        for (platform, chat) in state.archive(Archive::chats_with_messages).await? {
            handling::wake(&state, ChatId { platform, chat });
        }
        let following = revocation::follow_changes(state.clone(), self.edited_accounts);
        let following = AbortOnDropHandle::new(tokio::spawn(following));
        let sender = Arc::new(Sender::new(state.clone()));
        let replying = AbortOnDropHandle::new(tokio::spawn(reply_forever(state.clone())));
        let sending =
            AbortOnDropHandle::new(tokio::spawn(send_forever(state.clone(), sender.clone())));
        // Some platforms send over the connection that they listen on, so it stays open to the end.
        // What arrives meanwhile is stored for the next start.
        let listen_on = |account: &Account| {
            AbortOnDropHandle::new(tokio::spawn(listen(
                state.clone(),
                account.clone(),
                self.on_status.clone(),
            )))
        };
        let mut listening = join_all(state.accounts.values().map(listen_on));
        let refusals = tokio::select! {
            refusals = drain.run_until_cancelled(&mut listening) => refusals,
            () = lease_end(&hold) => {
                sender.workers.stop.cancel();
                state.handlers.stop.cancel();
                return Err(GatewayError::LeaseLost);
            }
        };
        drain.cancel();

        state.handlers.stop.cancel();
        let finish_work = async {
            state.handlers.idle().await;
            state.service.drain().await;
        };
        abort.run_until_cancelled(finish_work).await;
        state.service.close().await;
        drop((following, replying, sending));
        tokio::time::timeout(SEND_GRACE, send_the_rest(&state, &sender)).await.ok();
        sender.workers.stop.cancel();
        tokio::time::timeout(SEND_GRACE, sender.workers.idle()).await.ok();
        refusals.map_or(Ok(()), |refusals| {
            let reasons =
                refusals.into_iter().map(|joined| joined.unwrap_or_else(|panic| panic.to_string()));
            Err(GatewayError::Unauthorized(Vec::from_iter(reasons).join("; ")))
        })
    }
}

/// Whether any process is a gateway for this archive's chats.
pub fn is_running(archive: &Archive) -> Result<bool, ArchiveError> {
    archive.is_duty_taken(DUTY)
}

async fn wait_for_duty(
    state: &State,
    on_status: &OnStatus,
) -> Result<(LeaseHold, Duty), AgentError> {
    let mut has_told = false;
    loop {
        let take = |archive: &Archive| {
            let hold = archive.hold_lease()?;
            Ok(archive.take_duty(DUTY, Holders::One)?.map(|duty| (hold, duty)))
        };
        if let Some(taken) = state.archive(take).await? {
            return Ok(taken);
        }
        if !std::mem::replace(&mut has_told, true) {
            on_status("another gateway has this profile's chats; this one takes over when it ends");
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn reply_forever(state: Arc<State>) {
    let mut outbox = state.service.outbox();
    loop {
        let handed_on = async {
            let entries = outbox.next().await?;
            replies::hand_on(&state, &outbox, &entries).await
        };
        if let Err(error) = handed_on.await {
            tracing::warn!("replies wait: {error}");
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn send_forever(state: Arc<State>, sender: Arc<Sender>) {
    let mut seen = 0;
    loop {
        if let Err(error) = sender.wake_chats(&mut seen).await {
            tracing::warn!("messages wait: {error}");
        }
        tokio::time::timeout(POLL_INTERVAL, state.has_delivery.notified()).await.ok();
    }
}

async fn send_the_rest(state: &State, sender: &Arc<Sender>) -> Result<(), AgentError> {
    let outbox = state.service.outbox();
    replies::hand_on(state, &outbox, &outbox.waiting().await?).await?;
    sender.wake_chats(&mut 0).await?;
    sender.workers.idle().await;
    Ok(())
}
