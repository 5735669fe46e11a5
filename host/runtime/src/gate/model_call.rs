//! The calls of tools that ask a model, and what such a tool can learn of the run that calls it.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use toolcell_core::{Control, Limit};

use super::Gate;
use crate::tools::Call;
use crate::types::{Restrictions, RunContext, RunGrant};

/// A tool is told to wind up when a tenth of its run's time limit is left, or this if it is less.
const MAX_MARGIN: Duration = Duration::from_secs(5);

/// What every tool can learn of the run that calls it.
#[derive(Default)]
pub struct RunFacts {
    pub conversation: Option<String>,
    pub context: RunContext,
    pub depth: u32,
    /// The ids of the topmost ancestor's run and conversation, if the run has ancestors.
    pub root: Option<(String, Option<String>)>,
    pub is_direct: bool,
    pub restrictions: Restrictions,
}

/// How a run's clock treats the calls that ask a model.
pub struct Timing {
    margin: Duration,
    /// Whether waiting for such a call costs the run no time.
    pub is_waiting_free: bool,
}

impl Timing {
    pub fn new(grant: &RunGrant, run: &RunFacts) -> Self {
        Self {
            margin: MAX_MARGIN.min(grant.limits.timeout / 10),
            // The default time limit is meant for scripts, and a model's own calls need far longer.
            is_waiting_free: run.is_direct && !grant.limits.is_chosen(Limit::Time),
        }
    }
}

/// One attempt at a call of a tool that asks a model. It is the parent of any runs that it starts.
pub struct ModelCall {
    pub gate: Arc<Gate>,
    pub starts_runs: bool,
    /// This token is cancelled once nobody waits for the call's answer.
    pub(super) abandoned: CancellationToken,
    /// This clock has no deadline of its own. It stands still while a child waits for an approval.
    pub(super) clock: Control,
}

impl ModelCall {
    pub fn of(call: &Call) -> Option<Arc<Self>> {
        call.model_call.as_ref()?.0.clone().downcast().ok()
    }

    /// Makes a parent for a gate that only has to ask its questions through `gate`, as in an undo.
    pub fn standing_for(gate: Arc<Gate>) -> Arc<Self> {
        let (abandoned, clock) = (CancellationToken::new(), Control::new(Duration::MAX));
        Arc::new(Self { gate, starts_runs: false, abandoned, clock })
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.abandoned.is_cancelled() || self.gate.control.reason().is_some()
    }
}

/// What only toolcell's own tools may know of a call. `toolcell` does not export this trait.
pub trait CallInternals {
    fn conversation(&self) -> Option<&str>;

    fn context(&self) -> &RunContext;

    /// Returns how many ancestors the calling run has.
    fn depth(&self) -> u32;

    /// Returns the ids of the run at the top of the calling run's tree, and of that run's
    /// conversation.
    fn root(&self) -> (&str, Option<&str>);

    /// Returns the call's number in its run, which stays the same when the run is resumed.
    fn number(&self) -> i64;

    /// Whether a model made the call directly, and not from a script.
    fn is_direct(&self) -> bool;

    /// Returns all the restrictions of the calling run, which include those of its ancestors.
    fn restrictions(&self) -> Restrictions;

    /// Completes when the calling run has stopped or ended, or no longer waits for this call. For a
    /// tool that asks no model, it never completes.
    fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<Self>;

    /// Completes when `own_limit` has passed from now, not counting waits for approval, or when the
    /// tool must wind up for its answer to reach the run in time.
    fn time_is_up(
        &self,
        own_limit: Duration,
    ) -> impl Future<Output = ()> + Send + 'static + use<Self>;
}

fn facts(call: &Call) -> &RunFacts {
    call.run.downcast_ref().expect("only the gate makes calls")
}

impl CallInternals for Call {
    fn conversation(&self) -> Option<&str> {
        facts(self).conversation.as_deref()
    }

    fn context(&self) -> &RunContext {
        &facts(self).context
    }

    fn depth(&self) -> u32 {
        facts(self).depth
    }

    fn root(&self) -> (&str, Option<&str>) {
        match &facts(self).root {
            Some((run_id, conversation)) => (run_id, conversation.as_deref()),
            None => (&self.run_id, self.conversation()),
        }
    }

    fn number(&self) -> i64 {
        self.number
    }

    fn is_direct(&self) -> bool {
        facts(self).is_direct
    }

    fn restrictions(&self) -> Restrictions {
        Restrictions { lang: None, ..facts(self).restrictions.clone() }
    }

    fn stopped(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let signals =
            ModelCall::of(self).map(|call| (call.abandoned.clone(), call.gate.control.clone()));
        async move {
            let Some((abandoned, control)) = signals else { return std::future::pending().await };
            abandoned.run_until_cancelled(control.stopped()).await;
        }
    }

    fn time_is_up(&self, own_limit: Duration) -> impl Future<Output = ()> + Send + 'static + use<> {
        let clocks = ModelCall::of(self).map(|call| {
            let own = (call.clock.clone(), call.clock.time_left().saturating_sub(own_limit));
            (own, (call.gate.control.clone(), call.gate.timing.margin))
        });
        async move {
            let Some(((own_clock, own_end), (run_clock, margin))) = clocks else {
                return tokio::time::sleep(own_limit).await;
            };
            tokio::select! {
                () = own_clock.until_left(own_end) => {}
                () = run_clock.until_left(margin) => {}
            }
        }
    }
}
