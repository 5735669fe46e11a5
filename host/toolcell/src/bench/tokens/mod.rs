//! The token benchmark: the same tasks, solved with direct tool calls and with a script.

pub mod chart;
mod report;
mod scripted;
pub mod table;
mod task;
mod trial;

use std::collections::{BTreeMap, BTreeSet};

use toolcell_core::Progress;

pub use self::report::Prices;
use self::report::{Case, Figures, Report};
use self::task::{Brief, Task};
pub use self::trial::Strategy;
use crate::agent::Ending;
use crate::{Config, Error};

/// Sizes at which to look for the break-even point, if they are below the largest that is asked
/// for.
const PROBES: [u32; 6] = [1, 2, 3, 5, 20, 50];
const CHARTED_ITEMS: u32 = 100;

pub struct Settings {
    /// Names of built-in tasks, or Python files. With none, all built-in tasks are measured.
    pub tasks: Vec<String>,
    /// The sizes to measure. With none, the usual ones are.
    pub items: Vec<u32>,
    /// The strategies to try. With none, all are tried.
    pub strategies: Vec<Strategy>,
    /// Whether a real model makes the moves, and not the task's own script of them.
    pub live: bool,
    /// How often a live model tries each case.
    pub trials: u32,
    pub seed: u64,
    pub prices: Prices,
}

impl Settings {
    fn sizes(&self) -> BTreeSet<u32> {
        match &self.items[..] {
            [] if self.live => [10].into(),
            [] => [10, 100, 1000].into(),
            given => given.iter().copied().collect(),
        }
    }

    /// Returns the chosen strategies that a task can be solved with.
    fn strategies_for(&self, brief: &Brief) -> Vec<Strategy> {
        let mut strategies = Strategy::ALL.to_vec();
        strategies
            .retain(|strategy| self.strategies.is_empty() || self.strategies.contains(strategy));
        strategies.retain(|strategy| *strategy != Strategy::Skill || brief.skills.is_some());
        strategies
    }

    /// Returns the one measured size that a chart shows.
    pub fn charted_size(&self) -> u32 {
        self.sizes().into_iter().min_by_key(|size| size.abs_diff(CHARTED_ITEMS)).unwrap_or_default()
    }
}

struct Bench<'a> {
    settings: &'a Settings,
    config: &'a Config,
    sizes: BTreeSet<u32>,
    /// The name of the model, once one has replied.
    model: Option<String>,
    progress: Progress,
    on_case: &'a dyn Fn(String),
}

/// Measures the tasks. It calls `progress` during slow preparation, and `on_case` as each case
/// starts.
pub async fn measure(
    settings: &Settings,
    config: &Config,
    progress: Progress,
    on_case: &dyn Fn(String),
) -> Result<Report, Error> {
    let named =
        settings.tasks.iter().map(|name| Task::named(name)).collect::<Result<Vec<_>, _>>()?;
    let sizes = settings.sizes();
    let mut bench = Bench { settings, config, sizes, model: None, progress, on_case };
    let mut cases = Vec::new();
    let mut break_even = BTreeMap::new();
    for task in if named.is_empty() { Task::all() } else { named } {
        let measured = bench.task(&task).await?;
        let points = report::break_even(&measured);
        if measured.len() > 1 && !points.is_empty() {
            break_even.insert(task.name, points);
        }
        cases.extend(measured);
    }
    Ok(Report {
        moves: if settings.live { "live" } else { "scripted" },
        method: bench.method(),
        prices: settings.prices,
        seed: settings.seed,
        cases,
        break_even,
    })
}

impl Bench<'_> {
    async fn task(&mut self, task: &Task) -> Result<Vec<Case>, Error> {
        let fixture = task.build(1, self.settings.seed, self.progress.clone()).await?;
        fixture.driver.close().await;
        let strategies = self.settings.strategies_for(&fixture.brief);
        if strategies.is_empty() {
            return Ok(Vec::new());
        }
        if !fixture.brief.scales {
            return Ok(vec![self.case(task, None, &strategies).await?]);
        }
        let probes =
            PROBES.iter().filter(|size| !self.settings.live && Some(*size) < self.sizes.last());
        let mut cases = Vec::new();
        for items in BTreeSet::from_iter(probes.chain(&self.sizes).copied()) {
            cases.push(self.case(task, Some(items), &strategies).await?);
        }
        Ok(cases)
    }

    async fn case(
        &mut self,
        task: &Task,
        items: Option<u32>,
        chosen: &[Strategy],
    ) -> Result<Case, Error> {
        let Settings { live, trials, seed, prices, .. } = *self.settings;
        let mut strategies = BTreeMap::new();
        let mut fixture_bytes = 0;
        for &strategy in chosen {
            let mut done = Vec::new();
            for _ in 0..if live { trials } else { 1 } {
                let fixture = task.build(items.unwrap_or(1), seed, self.progress.clone()).await?;
                (self.on_case)(format!(
                    "{} at {}: {}",
                    task.name,
                    items.unwrap_or(1),
                    strategy.label()
                ));
                fixture_bytes = fixture.brief.fixture_bytes;
                let trial = if live {
                    strategy.live(&fixture, self.config).await
                } else {
                    strategy.scripted(&fixture).await
                }?;
                if trial.outcome.turns > 0 {
                    self.model = Some(trial.outcome.model.clone());
                } else if live && self.model.is_none() && trial.outcome.ending == Ending::Failed {
                    return Err(Error::failed(trial.failure.unwrap_or_default()));
                }
                done.push(trial);
            }
            strategies.insert(strategy, Figures::of(done, prices));
        }
        let is_probe = items.is_some_and(|size| !self.sizes.contains(&size));
        Ok(Case {
            task: task.name.clone(),
            items,
            is_probe,
            fixture_bytes,
            savings: report::savings(&strategies),
            strategies,
        })
    }

    fn method(&self) -> String {
        let Prices { input, output, cache_read, cache_write } = self.settings.prices;
        let source = match self.model.as_ref().filter(|_| self.settings.live) {
            Some(model) => format!("Live: {model} made the moves, and the usage is what it reported (~ where it was counted here)."),
            None => "Scripted: no model made these moves. The tools ran, and whole requests were counted with o200k_base.".into(),
        };
        format!(
            "{source}\nA million tokens cost ${input} in and ${output} out. The cache costs {cache_read} times that to read, and {cache_write} to write."
        )
    }
}
