//! `toolcell conversations stats`, which sums tasks up and compares them with a baseline.

use std::collections::BTreeSet;
use std::time::Duration;

use toolcell_agent::events::report::{Comparison, Stats};
use toolcell_agent::home::Home;
use toolcell_runtime::parse_duration;

use super::figures;
use crate::Error;
use crate::cli::printing::Printer;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this conversation, against all the tasks before it
    id: Option<String>,
    /// Only this latest period, against the one before it
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Compare with this conversation instead
    #[arg(long, value_name = "ID")]
    baseline: Option<String>,
}

pub fn print(arguments: Arguments, home: &Home, printer: Printer) -> Result<u8, Error> {
    let Arguments { id, since, baseline } = arguments;
    let comparison = Comparison::read(home, id.as_deref(), since, baseline.as_deref())?;
    printer.print(&comparison, || text(&comparison))
}

fn text(comparison: &Comparison) -> String {
    let (stats, baseline) = (&comparison.stats, comparison.baseline.as_ref());
    let sides = || [stats].into_iter().chain(baseline);
    let mut rows = Vec::new();
    if baseline.is_some() {
        rows.push(["", "these", "baseline", "change"].map(String::from).to_vec());
    }
    let mut add_count = |name: String, count: &dyn Fn(&Stats) -> u64| {
        rows.push([name].into_iter().chain(sides().map(|side| count(side).to_string())).collect());
    };
    add_count("Tasks".into(), &|side| side.tasks);
    for ending in BTreeSet::from_iter(sides().flat_map(|side| side.endings.keys())) {
        add_count(format!("  {ending}"), &|side| side.endings.get(ending).copied().unwrap_or(0));
    }
    if sides().any(|side| side.unfinished > 0) {
        add_count("  unfinished".into(), &|side| side.unfinished);
    }
    type Change = fn(f64, f64) -> Option<String>;
    let mut add =
        |name: &str, of: fn(&Stats) -> Option<f64>, show: fn(f64) -> String, change: Change| {
            let values = sides().map(|side| of(side).map_or("-".into(), show));
            let change =
                of(stats).zip(baseline.and_then(of)).and_then(|(now, then)| change(now, then));
            rows.push([name.into()].into_iter().chain(values).chain(change).collect());
        };
    let points: Change = |now, then| Some(format!("{:+.1} points", (now - then) * 100.0));
    let percent: Change =
        |now, then| (then > 0.0).then(|| format!("{:+.0}%", (now / then - 1.0) * 100.0));
    add("Success rate", |side| side.success_rate, |rate| format!("{:.1}%", rate * 100.0), points);
    add("Mean time", |side| side.mean_seconds, figures::seconds, percent);
    add("Mean tokens", |side| side.mean_tokens, |tokens| format!("{tokens:.0}"), percent);
    add("Mean cost", |side| side.mean_cost, figures::amount, percent);

    match stats.breakdown.stages.is_empty() {
        true => figures::table(&rows),
        false => format!("{}\n{}", figures::table(&rows), figures::breakdown(&stats.breakdown)),
    }
}
