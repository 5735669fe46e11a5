//! Writes the token benchmark's report as text.

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::report::{Case, Figures, Report};
use super::trial::Strategy;

pub fn whole(number: f64) -> String {
    HumanCount(number.round() as u64).to_string()
}

/// Says how many tokens code takes compared with another strategy, such as "12.5% fewer".
pub fn verdict(case: &Case, direct: Strategy) -> String {
    match case.savings.get(&direct) {
        // The saving is rounded down, so that it never reads as 100%.
        Some(saved @ 0.0..) => format!("{:.1}% fewer", (saved * 1000.0).floor() / 10.0),
        Some(saved) => format!("{:.1}% more", -saved * 100.0),
        None => String::new(),
    }
}

fn title(case: &Case) -> String {
    case.items.map_or(case.task.clone(), |items| {
        format!("{}, {} items", case.task, HumanCount(items.into()))
    })
}

fn line([first, rest @ ..]: [&str; 9]) -> String {
    let cells = rest
        .iter()
        .zip([12, 8, 6, 10, 10, 9, 6, 13])
        .map(|(cell, width)| format!(" {cell:>width$}"));
    format!("{first:18}{}", String::from_iter(cells)).trim_end().to_owned() + "\n"
}

fn row(case: &Case, strategy: Strategy, figures: &Figures) -> String {
    let row = line([
        &format!("  {}", strategy.label()),
        &format!("{}{}", if figures.is_estimate { "~" } else { "" }, whole(figures.input_tokens)),
        &whole(figures.output_tokens),
        &whole(figures.turns),
        &format!("${:.4}", figures.cost),
        &format!("${:.4}", figures.cost_with_caching),
        &figures.largest_request.map(|tokens| whole(tokens as f64)).unwrap_or_default(),
        &format!("{}/{}", figures.successes, figures.trials),
        &verdict(case, strategy),
    ]);
    if figures.inner_tokens == 0.0 {
        return row;
    }
    let (own, inner) =
        (whole(figures.tokens() - figures.inner_tokens), whole(figures.inner_tokens));
    format!("{row}    of which {own} in the conversation, and {inner} in ask_model\n")
}

pub fn write(report: &Report) -> String {
    let mut text = format!("{}\n\n", report.method);
    text +=
        &line(["", "input", "output", "turns", "cost", "cached", "largest", "right", "code takes"]);
    let shown = || report.cases.iter().filter(|case| !case.is_probe);
    for case in shown() {
        text += &format!("{} ({})\n", title(case), ByteSize(case.fixture_bytes).display().si());
        text.extend(
            case.strategies.iter().map(|(strategy, figures)| row(case, *strategy, figures)),
        );
    }
    if !report.break_even.is_empty() {
        text +=
            "\nCode takes fewer tokens from this many items on, of the sizes that were measured:\n";
    }
    for (task, points) in &report.break_even {
        let point = |(direct, items): (&Strategy, &Option<u32>)| {
            format!(
                "{} {}",
                direct.label(),
                items.map_or("never".into(), |items| items.to_string())
            )
        };
        text += &format!(
            "  {task:16} against {}\n",
            Vec::from_iter(points.iter().map(point)).join(", ")
        );
    }
    let losses = String::from_iter(shown().filter_map(|case| {
        let (direct, _) = case
            .savings
            .iter()
            .filter(|(other, saved)| Strategy::DIRECT.contains(other) && **saved < 0.0)
            .min_by(|a, b| a.1.total_cmp(b.1))?;
        Some(format!("  {}: {} than {}\n", title(case), verdict(case, *direct), direct.label()))
    }));
    if !losses.is_empty() {
        text += &format!("\nWhere code loses to the best direct strategy:\n{losses}");
    }
    for case in &report.cases {
        for (strategy, figures) in &case.strategies {
            text.extend(
                figures
                    .failures
                    .iter()
                    .map(|why| format!("\nFailed: {}, {}: {why}\n", title(case), strategy.label())),
            );
        }
    }
    text
}
