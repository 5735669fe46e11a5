//! The work that `serve` and `gateway` both do beside their own: scheduled jobs, and bots.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::signals::asked_to_stop;
use crate::{Config, Error};

const DEFAULT_DRAIN: Duration = Duration::from_secs(25);

pub struct Background {
    pub stages: [CancellationToken; 2],
    #[cfg(feature = "bots")]
    pub bots: toolcell_bots::Bots,
    tasks: Vec<JoinHandle<()>>,
}

impl Background {
    #[cfg_attr(not(any(feature = "bots", feature = "jobs")), expect(unused_variables))]
    pub fn start(config: &Config, stages: [CancellationToken; 2]) -> Result<Self, Error> {
        #[cfg(feature = "bots")]
        let (bots, bots_task) = crate::bots::start(config, stages.clone())?;
        let tasks = vec![
            #[cfg(feature = "bots")]
            bots_task,
            #[cfg(feature = "jobs")]
            crate::jobs::start_scheduler(config, stages.clone())?,
        ];
        Ok(Self {
            stages,
            #[cfg(feature = "bots")]
            bots,
            tasks,
        })
    }

    /// Starts no more work, and waits for what is under way.
    pub async fn finish(self) {
        self.stages[0].cancel();
        futures::future::join_all(self.tasks).await;
    }
}

/// The first token is cancelled at a signal to stop. The second is cancelled at another signal, or
/// when the time for finishing work is over.
pub fn listen_for_signals(config: &Config) -> Result<[CancellationToken; 2], Error> {
    let drain = CancellationToken::new();
    let abort = CancellationToken::new();
    let stages = [drain.clone(), abort.clone()];
    let first_signal = asked_to_stop()?;
    let drain_timeout = config.options.drain_timeout.unwrap_or(DEFAULT_DRAIN);
    tokio::spawn(async move {
        drain.run_until_cancelled(first_signal).await;
        drain.cancel();
        if let Ok(second_signal) = asked_to_stop() {
            tokio::time::timeout(drain_timeout, second_signal).await.ok();
        }
        abort.cancel();
    });
    Ok(stages)
}
