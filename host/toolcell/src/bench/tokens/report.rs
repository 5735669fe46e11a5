//! The figures of `bench tokens`, and what follows from them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::trial::{Strategy, Trial};

#[derive(Clone, Copy, Serialize)]
pub struct Prices {
    /// Dollars for a million input tokens.
    pub input: f64,
    /// Dollars for a million output tokens.
    pub output: f64,
    /// What reading from the cache costs, times the input price.
    pub cache_read: f64,
    /// What writing to the cache costs, times the input price.
    pub cache_write: f64,
}

#[derive(Serialize)]
pub struct Report {
    /// `scripted` or `live`.
    pub moves: &'static str,
    pub method: String,
    pub prices: Prices,
    pub seed: u64,
    pub cases: Vec<Case>,
    /// By task and direct strategy: the size from which code takes fewer tokens, at all measured.
    pub break_even: BTreeMap<String, BTreeMap<Strategy, Option<u32>>>,
}

/// A task at one size.
#[derive(Serialize)]
pub struct Case {
    pub task: String,
    /// `None` if it does not scale.
    pub items: Option<u32>,
    /// It was measured only to find the break-even point.
    pub is_probe: bool,
    pub fixture_bytes: u64,
    pub strategies: BTreeMap<Strategy, Figures>,
    /// The share of each direct strategy's tokens that code saves, where both ever succeeded.
    pub savings: BTreeMap<Strategy, f64>,
}

/// Means over the trials, failed ones included.
#[derive(Serialize)]
pub struct Figures {
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub turns: f64,
    pub tool_calls: f64,
    pub cost: f64,
    pub cost_with_caching: f64,
    /// A model's window must be larger than this.
    pub largest_request: Option<u64>,
    /// The provider reported no usage, so tokens were counted here.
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
        let (input, output) =
            (mean(|it| it.outcome.usage.input_tokens), mean(|it| it.outcome.usage.output_tokens));
        let (read, written) = (
            mean(|it| it.outcome.usage.cache_read_tokens),
            mean(|it| it.outcome.usage.cache_write_tokens),
        );
        let cost = |input: f64| (input * prices.input + output * prices.output) / 1e6;
        let failures = Vec::from_iter(trials.iter().filter_map(|it| it.failure.clone()));
        Self {
            input_tokens: input,
            output_tokens: output,
            turns: mean(|it| it.outcome.turns.into()),
            tool_calls: mean(|it| it.outcome.tool_calls),
            cost: cost(input),
            cost_with_caching: cost(
                input - read - written + read * prices.cache_read + written * prices.cache_write,
            ),
            largest_request: trials.iter().filter_map(|it| it.largest_request).max(),
            is_estimate: trials.iter().any(|it| it.outcome.usage.is_estimate),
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
    let tokens =
        |strategy| strategies.get(&strategy).filter(|it| it.successes > 0).map(Figures::tokens);
    Strategy::DIRECT
        .into_iter()
        .filter_map(|direct| Some((direct, 1.0 - tokens(Strategy::Code)? / tokens(direct)?)))
        .collect()
}

/// `cases` are one task's, from the smallest.
pub fn break_even(cases: &[Case]) -> BTreeMap<Strategy, Option<u32>> {
    let wins_from = |direct| {
        cases
            .iter()
            .rev()
            .take_while(|case| case.savings.get(&direct).is_some_and(|it| *it > 0.0))
            .last()?
            .items
    };
    Strategy::DIRECT.into_iter().map(|direct| (direct, wins_from(direct))).collect()
}
