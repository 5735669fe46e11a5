//! The report as an SVG chart: a row for each task, and a dot for each strategy.

use svg::Document;
use svg::node::element::{Circle, Line, Rectangle, Text, Title};

use super::report::{Case, Report};
use super::table::{verdict, whole};
use super::trial::Strategy;

const WIDTH: f64 = 900.0;
const PLOT: std::ops::Range<f64> = 150.0..660.0;
const TOP: f64 = 96.0;
const ROW: f64 = 34.0;
/// The colours are from Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 5] = ["#999999", "#e69f00", "#009e73", "#0072b2", "#cc79a7"];

fn text(content: impl Into<String>, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(content).set("x", x.round()).set("y", y).set("text-anchor", anchor)
}

fn dot(strategy: Strategy, x: f64, y: f64) -> Circle {
    let radius = if strategy == Strategy::Code { 6 } else { 4 };
    Circle::new()
        .set("cx", x.round())
        .set("cy", y)
        .set("r", radius)
        .set("fill", COLOURS[strategy as usize])
}

fn rule(from: (f64, f64), to: (f64, f64)) -> Line {
    Line::new()
        .set("x1", from.0.round())
        .set("y1", from.1)
        .set("x2", to.0.round())
        .set("y2", to.1)
        .set("stroke", "#e4e4e4")
}

pub fn draw(report: &Report, items: u32) -> String {
    let cases = Vec::from_iter(
        report.cases.iter().filter(|case| case.items.is_none_or(|size| size == items)),
    );
    let magnitudes = cases
        .iter()
        .flat_map(|case| case.strategies.values())
        .map(|figures| figures.tokens().max(1.0).log10());
    let (low, high) = magnitudes.fold((9.0, 0.0), |(low, high): (f64, f64), magnitude| {
        (low.min(magnitude.floor()), high.max(magnitude.floor() + 1.0))
    });
    let x = |tokens: f64| {
        PLOT.start + (tokens.max(1.0).log10() - low) / (high - low) * (PLOT.end - PLOT.start)
    };
    let bottom = TOP + ROW * cases.len() as f64;
    let heading =
        format!("Tokens for one answer at {} items, {} moves", whole(items.into()), report.moves);

    let mut chart = (Document::new().set("viewBox", (0.0, 0.0, WIDTH, bottom + 52.0)))
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .set("fill", "#222222")
        .add(Title::new(format!("{heading}. {}", report.method)))
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text(heading, 16.0, 30.0, "start").set("font-size", 18))
        .add(text(
            "input and output of all turns, on a log scale",
            (PLOT.start + PLOT.end) / 2.0,
            bottom + 40.0,
            "middle",
        ))
        .add(text("Code takes, against", 880.0, TOP - 28.0, "end"));
    for strategy in Strategy::ALL {
        let left = 24.0 + 130.0 * f64::from(strategy as u8);
        chart = chart.add(dot(strategy, left, 60.0)).add(text(
            strategy.label(),
            left + 12.0,
            64.0,
            "start",
        ));
    }
    for tokens in (low as i32..=high as i32).map(|power| 10f64.powi(power)) {
        chart = chart.add(rule((x(tokens), TOP), (x(tokens), bottom))).add(text(
            whole(tokens),
            x(tokens),
            bottom + 18.0,
            "middle",
        ));
    }
    let columns = [(Strategy::Parallel, 775.0), (Strategy::Expert, 880.0)];
    for (direct, right) in columns {
        chart = chart.add(text(direct.label(), right, TOP - 9.0, "end"));
    }
    for (case, top) in cases.into_iter().zip((0..).map(|row| TOP + ROW * f64::from(row))) {
        let Case { task, strategies, savings, .. } = case;
        let baseline = top + ROW / 2.0 + 4.0;
        chart = chart.add(rule((16.0, top), (880.0, top))).add(text(task, 16.0, baseline, "start"));
        for (strategy, figures) in strategies.iter().filter(|(_, figures)| figures.successes > 0) {
            let tip = Title::new(format!("{}: {}", strategy.label(), whole(figures.tokens())));
            chart = chart.add(
                dot(*strategy, x(figures.tokens()), top + 6.0 + 5.5 * f64::from(*strategy as u8))
                    .add(tip),
            );
        }
        for (direct, right) in columns {
            let colour = if savings.get(&direct).is_some_and(|saved| *saved < 0.0) {
                "#c03000"
            } else {
                "#222222"
            };
            chart =
                chart.add(text(verdict(case, direct), right, baseline, "end").set("fill", colour));
        }
    }
    format!("{chart}\n")
}
