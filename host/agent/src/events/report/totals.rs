//! Sums of requests, tokens, cost, calls and time.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::Serialize;

use crate::{Stage, Usage};

/// What some work has used. The times of work that ran in parallel are added up.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// The requests to a model, with those that failed.
    pub requests: u64,
    pub failed_requests: u64,
    pub usage: Usage,
    /// The whole cost. There is none if a model without a price has used tokens.
    pub cost: Option<f64>,
    /// The cost of the requests whose model has a price.
    pub priced_cost: f64,
    pub model_seconds: f64,
    /// The calls of a model that have ended. A script is one call.
    pub calls: u64,
    pub failed_calls: u64,
    pub call_seconds: f64,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            requests: 0,
            failed_requests: 0,
            usage: Usage::default(),
            cost: Some(0.0),
            priced_cost: 0.0,
            model_seconds: 0.0,
            calls: 0,
            failed_calls: 0,
            call_seconds: 0.0,
        }
    }
}

impl Totals {
    pub(super) fn of_request(
        usage: Usage,
        cost: Option<f64>,
        seconds: f64,
        has_failed: bool,
    ) -> Self {
        Self {
            requests: 1,
            failed_requests: has_failed.into(),
            usage,
            // A request that used no tokens was free at any price.
            cost: cost.or((usage.total() == 0).then_some(0.0)),
            priced_cost: cost.unwrap_or_default(),
            model_seconds: seconds,
            ..Self::default()
        }
    }

    pub(super) fn of_call(seconds: f64, has_failed: bool) -> Self {
        Self { calls: 1, failed_calls: has_failed.into(), call_seconds: seconds, ..Self::default() }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.failed_requests += other.failed_requests;
        self.usage += other.usage;
        self.cost = self.cost.zip(other.cost).map(|(own, other)| own + other);
        self.priced_cost += other.priced_cost;
        self.model_seconds += other.model_seconds;
        self.calls += other.calls;
        self.failed_calls += other.failed_calls;
        self.call_seconds += other.call_seconds;
    }
}

/// The same work, summed as a whole, by stage and by model.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    pub total: Totals,
    pub stages: BTreeMap<Stage, Totals>,
    /// A model's totals have only its requests, and no calls.
    pub models: BTreeMap<String, Totals>,
}

impl Breakdown {
    pub(super) fn add(&mut self, stage: Stage, model: Option<&str>, totals: Totals) {
        self.total += totals;
        *self.stages.entry(stage).or_default() += totals;
        if let Some(model) = model {
            *self.models.entry(model.into()).or_default() += totals;
        }
    }
}
