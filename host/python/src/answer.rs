//! One answer of the agent, which goes on by itself while Python takes its events and its outcome.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use pyo3::prelude::*;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use toolcell::Error;
use toolcell::agent::{AgentError, Outcome, Receipt, TraceEvent};

use crate::operation::Operation;
use crate::waiting::runtime;

/// There is no outcome if there was nothing to go on with.
type Ended = Result<Option<Outcome>, AgentError>;

#[pyclass(frozen)]
pub struct Answer {
    events: Arc<Mutex<mpsc::Receiver<TraceEvent>>>,
    ended: Shared<BoxFuture<'static, Ended>>,
    stop: CancellationToken,
}

async fn follow(
    mut receipt: Receipt,
    events: Option<mpsc::Sender<TraceEvent>>,
    stop: CancellationToken,
) -> Outcome {
    let cancel = receipt.canceller();
    if let Some(events) = events {
        // The receipt keeps what a slow reader has not taken yet, within its own bound.
        let forwarding = async {
            while let Some(event) = receipt.next_event().await
                && events.send(event).await.is_ok()
            {}
        };
        stop.run_until_cancelled(forwarding).await;
    }
    let mut outcome = std::pin::pin!(receipt.outcome());
    tokio::select! {
        outcome = &mut outcome => return outcome,
        () = stop.cancelled() => cancel(),
    }
    outcome.await
}

impl Answer {
    pub fn begin(
        accepting: impl Future<Output = Result<Option<Receipt>, AgentError>> + Send + 'static,
        has_events: bool,
    ) -> PyResult<Self> {
        let stop = CancellationToken::new();
        let (sender, events) = mpsc::channel(1);
        let (sender, stopped) = (has_events.then_some(sender), stop.clone());
        let work = runtime()?.spawn(async move {
            let Some(receipt) = accepting.await? else { return Ok(None) };
            Ok(Some(follow(receipt, sender, stopped).await))
        });
        let ended = work.map(|joined| {
            joined.unwrap_or_else(|panic| Err(AgentError::Storage(panic.to_string())))
        });
        Ok(Self { events: Arc::new(events.into()), ended: ended.boxed().shared(), stop })
    }
}

#[pymethods]
impl Answer {
    /// The result is `null` after the last event.
    fn next_event(&self) -> Operation {
        let events = self.events.clone();
        Operation::json(async move { Ok(events.lock().await.recv().await) })
    }

    fn outcome(&self) -> Operation {
        Operation::json(self.ended.clone().map(|ended| ended.map_err(Error::from)))
    }

    fn cancel(&self) {
        self.stop.cancel();
    }
}
