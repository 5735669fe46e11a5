//! The models of an agent, by the stage of the work that they serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Model;
use crate::events::Stage;
use crate::settings::{Price, Settings};

pub struct Models {
    /// The preferred model comes first, and its fallbacks follow.
    main: Vec<Arc<dyn Model>>,
    auxiliary: BTreeMap<Stage, Vec<Arc<dyn Model>>>,
    /// A request holds one of these permits, and only for as long as it is in flight.
    pub(super) permits: Semaphore,
    pub(super) prices: BTreeMap<String, Price>,
}

impl Models {
    /// `main` must not be empty.
    pub fn new(
        main: Vec<Arc<dyn Model>>,
        auxiliary: BTreeMap<Stage, Vec<Arc<dyn Model>>>,
        settings: &Settings,
    ) -> Self {
        let permits = settings.max_concurrency.unwrap_or(Semaphore::MAX_PERMITS);
        Self { main, auxiliary, permits: Semaphore::new(permits), prices: settings.prices.clone() }
    }

    pub fn main(&self) -> &[Arc<dyn Model>] {
        &self.main
    }

    /// Returns the models that are set for this stage alone.
    pub fn auxiliary(&self, stage: Stage) -> &[Arc<dyn Model>] {
        self.auxiliary.get(&stage).map_or(&[], Vec::as_slice)
    }

    /// Returns the models to try for a stage: its own, and then the main ones from `first` on.
    pub(super) fn chain(&self, stage: Stage, first: Option<&str>) -> Vec<Arc<dyn Model>> {
        let main = self.main.iter().position(|model| Some(model.name()) == first).unwrap_or(0);
        [self.auxiliary(stage), &self.main[main..]].concat()
    }
}
