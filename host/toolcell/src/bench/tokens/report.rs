//! The figures of `bench tokens`, and what follows from them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::trial::{Strategy, Trial};

#[derive(Clone, Copy, Serialize)]
pub struct Prices {
    /// The price of a million input tokens, in dollars.
    pub input: f64,
    /// The price of a million output tokens, in dollars.
    pub output: f64,
    /// The price of reading from the cache, as a multiple of the input price.
    pub cache_read: f64,
    /// The price of writing to the cache, as a multiple of the input price.
    pub cache_write: f64,
}

#[derive(Serialize)]
pub struct Report {
    /// This is `live` if a real model made the moves, and otherwise `scripted`.
    pub moves: &'static str,
    pub method: String,
    pub prices: Prices,
    pub seed: u64,
    pub cases: Vec<Case>,
    /// For each task and direct strategy, the size from which code takes fewer tokens at every size
    /// that was measured.
    pub break_even: BTreeMap<String, BTreeMap<Strategy, Option<u32>>>,
}

/// A task at one size.
#[derive(Serialize)]
pub struct Case {
    pub task: String,
    /// The size of the task, or `None` for a task that does not scale.
    pub items: Option<u32>,
    /// Whether the case was measured only to find the break-even point.
    pub is_probe: bool,
    pub fixture_bytes: u64,
    pub strategies: BTreeMap<Strategy, Figures>,
    /// The share of each other strategy's tokens that code saves, where both ever succeeded.
    pub savings: BTreeMap<Strategy, f64>,
}

/// The figures of one strategy on one case, as means over all trials, including failed ones.
#[derive(Serialize)]
pub struct Figures {
    pub input_tokens: f64,
    pub output_tokens: f64,
    /// The part of the input and output that went to `ask_model`, outside the agent's own context.
    pub inner_tokens: f64,
    pub turns: f64,
    pub tool_calls: f64,
    pub cost: f64,
    pub cost_with_caching: f64,
    /// The tokens of the largest request, which a model's window must exceed.
    pub largest_request: Option<u64>,
    /// Whether the tokens were counted here, because the provider reported no usage.
    pub is_estimate: bool,
    pub trials: usize,
    pub successes: usize,
    pub failures: Vec<String>,
}

impl Figures {
    pub fn of(trials: Vec<Trial>, prices: Prices) -> Self {
        let mean = |count: fn(&Trial) -> u64| {
            trials.iter().map(count).sum::<u64>() as f64 / trials.len() as f64
        };
        let input = mean(|trial| trial.outcome.usage.input_tokens);
        let output = mean(|trial| trial.outcome.usage.output_tokens);
        let read = mean(|trial| trial.outcome.usage.cache_read_tokens);
        let written = mean(|trial| trial.outcome.usage.cache_write_tokens);
        let cost = |input: f64| (input * prices.input + output * prices.output) / 1e6;
        let failures = Vec::from_iter(trials.iter().filter_map(|trial| trial.failure.clone()));
        Self {
            input_tokens: input,
            output_tokens: output,
            inner_tokens: mean(|trial| trial.inner_tokens),
            turns: mean(|trial| trial.outcome.turns.into()),
            tool_calls: mean(|trial| trial.outcome.tool_calls),
            cost: cost(input),
            cost_with_caching: cost(
                input - read - written + read * prices.cache_read + written * prices.cache_write,
            ),
            largest_request: trials.iter().filter_map(|trial| trial.largest_request).max(),
            is_estimate: trials.iter().any(|trial| trial.outcome.usage.is_estimate),
            trials: trials.len(),
            successes: trials.len() - failures.len(),
            failures,
        }
    }

    pub fn tokens(&self) -> f64 {
        self.input_tokens + self.output_tokens
    }
}

pub fn savings(strategies: &BTreeMap<Strategy, Figures>) -> BTreeMap<Strategy, f64> {
    let tokens = |strategy| {
        strategies.get(&strategy).filter(|figures| figures.successes > 0).map(Figures::tokens)
    };
    Strategy::ALL
        .into_iter()
        .filter(|other| *other != Strategy::Code)
        .filter_map(|other| Some((other, 1.0 - tokens(Strategy::Code)? / tokens(other)?)))
        .collect()
}

/// Returns the size from which code beats each direct strategy. `cases` must be those of one task,
/// from the smallest up.
pub fn break_even(cases: &[Case]) -> BTreeMap<Strategy, Option<u32>> {
    let wins_from = |direct| {
        cases
            .iter()
            .rev()
            .take_while(|case| case.savings.get(&direct).is_some_and(|saved| *saved > 0.0))
            .last()?
            .items
    };
    let was_tried = |strategy| cases.iter().any(|case| case.strategies.contains_key(&strategy));
    Strategy::DIRECT
        .into_iter()
        .filter(|direct| was_tried(*direct) && was_tried(Strategy::Code))
        .map(|direct| (direct, wins_from(direct)))
        .collect()
}
