//! An agent's parts, which all of its conversations share.

use std::sync::{Arc, OnceLock};

use toolcell_runtime::{Executor, Slots};

use crate::events::{EventLog, Stage, Trace};
use crate::home::Home;
use crate::model::{FallbackChain, Models};
use crate::recall::Recall;
use crate::settings::Settings;

pub struct Agent {
    /// The executor runs the model's scripts and calls.
    pub executor: Arc<Executor>,
    pub models: Models,
    pub home: Arc<Home>,
    pub recall: Arc<Recall>,
    pub events: Arc<EventLog>,
    pub settings: Settings,
    /// On a server, scripts wait for one of these slots, as those of its other clients do.
    pub slots: OnceLock<Slots>,
}

impl Agent {
    /// Returns the models for a stage of the work. Their requests count towards `trace`.
    pub fn chain<'a>(&'a self, stage: Stage, trace: &Trace) -> FallbackChain<'a> {
        FallbackChain::new(&self.models, stage, &self.executor.settings.secrets, trace.clone())
    }
}
