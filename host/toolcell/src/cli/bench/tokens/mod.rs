//! `toolcell bench tokens`.

mod chart;
mod report;
mod scripted;
mod table;
mod task;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::{Args, value_parser};
use indicatif::ProgressBar;

use self::report::{Case, Figures, Prices, Report};
use self::task::Task;
use self::trial::Strategy;
use crate::agent::Ending;
use crate::cli::failure::Failure;
use crate::cli::options::Options;
use crate::cli::printing::Printer;

/// Sizes at which to look for the break-even point, if they are below the largest that is asked for.
const PROBES: [u32; 6] = [1, 2, 3, 5, 20, 50];
const CHARTED_ITEMS: u32 = 100;

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell bench tokens --svg tokens.svg
  toolcell bench tokens config_audit my_task.py --items 100 --json
  toolcell bench tokens paging --live --model gpt-5.2")]
pub struct Arguments {
    /// Names of built-in tasks, or Python files of your own [default: all that are built in]
    tasks: Vec<String>,
    /// The sizes to measure [default: 10,100,1000, or 10 with --live]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=10_000))]
    items: Vec<u32>,
    /// Use the agent's real model and its reported usage, at your cost, instead of scripted moves
    #[arg(long)]
    live: bool,
    /// How often a live model tries each case
    #[arg(long, value_name = "N", default_value_t = 3, requires = "live", value_parser = value_parser!(u32).range(1..))]
    trials: u32,
    /// For the tasks' data
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also draw a chart, of the size nearest to 100
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    printer: Printer,
}

struct Bench<'a> {
    arguments: &'a Arguments,
    options: &'a Options,
    sizes: BTreeSet<u32>,
    /// The one that has replied.
    model: Option<String>,
    progress: ProgressBar,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<u8, Failure> {
    let named =
        arguments.tasks.iter().map(|name| Task::named(name)).collect::<Result<Vec<_>, _>>()?;
    let sizes = match &arguments.items[..] {
        [] if arguments.live => [10].into(),
        [] => [10, 100, 1000].into(),
        given => given.iter().copied().collect(),
    };
    let mut bench = Bench {
        arguments: &arguments,
        options,
        sizes,
        model: None,
        progress: ProgressBar::new_spinner(),
    };
    let (mut cases, mut break_even) = (Vec::new(), BTreeMap::new());
    for task in if named.is_empty() { Task::all() } else { named } {
        let measured = bench.task(&task).await?;
        if measured.len() > 1 {
            break_even.insert(task.name, report::break_even(&measured));
        }
        cases.extend(measured);
    }
    bench.progress.finish_and_clear();

    let moves = if arguments.live { "live" } else { "scripted" };
    let report = Report {
        moves,
        method: bench.method(),
        prices: arguments.prices,
        seed: arguments.seed,
        cases,
        break_even,
    };
    arguments.printer.print(&report, || table::write(&report))?;
    if let Some(path) = &arguments.svg {
        let items =
            bench.sizes.into_iter().min_by_key(|it| it.abs_diff(CHARTED_ITEMS)).unwrap_or_default();
        std::fs::write(path, chart::draw(&report, items))
            .map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
    }
    // A live model's mistakes are a result. A scripted one's are a fault in the task.
    let has_failure = report
        .cases
        .iter()
        .flat_map(|case| case.strategies.values())
        .any(|it| !it.failures.is_empty());
    Ok((has_failure && !arguments.live).into())
}

impl Bench<'_> {
    async fn task(&mut self, task: &Task) -> Result<Vec<Case>, Failure> {
        let fixture = task.build(1, self.arguments.seed).await?;
        fixture.driver.close().await;
        if !fixture.brief.scales {
            return Ok(vec![self.case(task, None).await?]);
        }
        let probes =
            PROBES.iter().filter(|it| !self.arguments.live && Some(*it) < self.sizes.last());
        let mut cases = Vec::new();
        for items in BTreeSet::from_iter(probes.chain(&self.sizes).copied()) {
            cases.push(self.case(task, Some(items)).await?);
        }
        Ok(cases)
    }

    async fn case(&mut self, task: &Task, items: Option<u32>) -> Result<Case, Failure> {
        let Arguments { live, trials, seed, prices, .. } = *self.arguments;
        let (mut strategies, mut fixture_bytes) = (BTreeMap::new(), 0);
        for strategy in Strategy::ALL {
            let mut done = Vec::new();
            for _ in 0..if live { trials } else { 1 } {
                let fixture = task.build(items.unwrap_or(1), seed).await?;
                self.progress.set_message(format!(
                    "{} at {}: {}",
                    task.name,
                    items.unwrap_or(1),
                    strategy.label()
                ));
                fixture_bytes = fixture.brief.fixture_bytes;
                let trial = if live {
                    strategy.live(&fixture, self.options).await
                } else {
                    strategy.scripted(&fixture).await
                }?;
                if trial.outcome.turns > 0 {
                    self.model = Some(trial.outcome.model.clone());
                } else if live && self.model.is_none() && trial.outcome.ending == Ending::Failed {
                    return Err(Failure::internal(trial.failure.unwrap_or_default()));
                }
                done.push(trial);
            }
            strategies.insert(strategy, Figures::of(done, prices));
        }
        let is_probe = items.is_some_and(|it| !self.sizes.contains(&it));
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
        let Prices { input, output, cache_read, cache_write } = self.arguments.prices;
        let source = match self.model.as_ref().filter(|_| self.arguments.live) {
            Some(model) => format!("Live: {model} made the moves, and the usage is what it reported (~ where it was counted here)."),
            None => "Scripted: no model made these moves. The tools ran, and whole requests were counted with o200k_base.".into(),
        };
        format!(
            "{source}\nA million tokens cost ${input} in and ${output} out. The cache costs {cache_read} times that to read, and {cache_write} to write."
        )
    }
}
