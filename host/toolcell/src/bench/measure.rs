//! Times cases in turns, so that a busy machine slows them alike.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{Cell, Error, Script};

const WARM_UP_ROUNDS: usize = 2;

pub enum Work {
    /// Runs a program, which must print this output.
    Process(Command, &'static str),
    /// Runs a script, given as its code and the output that it must print.
    Script(Cell, &'static str, &'static str),
    /// Takes the mean of this many runs of `print(1)`. They have no pause between them, and so no
    /// time to prepare sandboxes.
    BackToBack(Cell, u32),
    /// Makes this many tool calls, which the script itself times.
    Calls(Cell, u32),
    /// Makes this many calls at once of a tool that takes 100 ms.
    Naps(Cell, u32),
    /// Runs `print(1)` through an MCP server.
    Mcp(super::mcp::McpClient),
    /// Sends this many bytes through a process, and waits for each to come back.
    Echoes(Child, u32),
    /// Appends a line to this many files.
    Edit { cell: Cell, files: usize, is_dry_run: bool },
    /// Undoes the last run, which must have changed this many files.
    Undo(Cell, usize),
}

pub struct Case {
    pub name: String,
    pub work: Work,
    /// The index, in the same group, of the case that this one is compared with.
    pub baseline: usize,
}

impl Case {
    pub fn new(name: impl Into<String>, work: Work) -> Self {
        Self { name: name.into(), work, baseline: 0 }
    }
}

pub struct Group {
    pub cases: Vec<Case>,
    pub max_rounds: usize,
    /// The pause before each case, in which the previous one can finish its background work.
    pub pause: Duration,
}

#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub rounds: usize,
    pub median_ms: f64,
    pub p90_ms: f64,
    pub ratio: f64,
    pub compared_with: String,
}

impl Group {
    pub async fn measure(mut self, rounds: usize) -> Result<Vec<Figure>, Error> {
        let rounds = rounds.min(self.max_rounds);
        let mut samples: Vec<Vec<f64>> = vec![Vec::new(); self.cases.len()];
        for round in 0..WARM_UP_ROUNDS + rounds {
            for (case, samples) in self.cases.iter_mut().zip(&mut samples) {
                tokio::time::sleep(self.pause).await;
                let took = case.work.time().await?;
                if round >= WARM_UP_ROUNDS {
                    samples.push(took.as_secs_f64() * 1000.0);
                }
            }
        }
        for samples in &mut samples {
            samples.sort_by(f64::total_cmp);
        }
        let figure = |(case, own): (&Case, &Vec<f64>)| Figure {
            name: case.name.clone(),
            rounds,
            median_ms: own[rounds / 2],
            p90_ms: own[rounds * 9 / 10],
            ratio: own[rounds / 2] / samples[case.baseline][rounds / 2],
            compared_with: self.cases[case.baseline].name.clone(),
        };
        Ok(self.cases.iter().zip(&samples).map(figure).collect())
    }
}

impl Work {
    async fn time(&mut self) -> Result<Duration, Error> {
        let wrong =
            |printed: &str| Error::failed(format!("a case gave the wrong output: {printed}"));
        let check = |printed: String, expected| {
            if printed == expected { Ok(()) } else { Err(wrong(&printed)) }
        };
        let started = Instant::now();
        match self {
            Self::Process(command, expected) => check(output(command)?, *expected)?,
            Self::Script(cell, code, expected) => {
                check(cell.run(*code).await?.for_model(), *expected)?
            }
            Self::BackToBack(cell, runs) => {
                for _ in 0..*runs {
                    check(cell.run("print(1)").await?.for_model(), "1\n")?;
                }
                return Ok(started.elapsed() / *runs);
            }
            Self::Calls(cell, count) => {
                let script = Script::new(include_str!("timed_calls.py")).args([count.to_string()]);
                let result = cell.run(script).await?;
                let seconds =
                    result.output.trim().parse().map_err(|_| wrong(&result.for_model()))?;
                return Ok(Duration::from_secs_f64(seconds));
            }
            Self::Naps(cell, count) => {
                let script = Script::new(include_str!("gather.py")).args([count.to_string()]);
                check(cell.run(script).await?.for_model(), "")?;
            }
            Self::Edit { cell, files, is_dry_run } => {
                let result = cell.run(super::files::edit(*files).dry_run(*is_dry_run)).await?;
                if result.receipt.files_changed != *files as u64 {
                    return Err(wrong(&result.for_model()));
                }
            }
            Self::Undo(cell, files) => {
                let report = cell.undo("last", false).await?;
                if report.restored.len() != *files {
                    return Err(wrong(&report.not_undone.join("\n")));
                }
            }
            Self::Mcp(client) => check(client.execute("print(1)")?, "1\n")?,
            Self::Echoes(child, count) => {
                let pipes = child.stdin.as_mut().zip(child.stdout.as_mut());
                let (stdin, stdout) = pipes.expect("both are piped");
                for _ in 0..*count {
                    stdin.write_all(b".")?;
                    stdout.read_exact(&mut [0])?;
                }
            }
        }
        Ok(started.elapsed())
    }
}

pub fn output(command: &mut Command) -> Result<String, Error> {
    let ran = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let program = command.get_program().display();
    let ran = ran.map_err(|error| Error::failed(format!("cannot run {program}: {error}")))?;
    if !ran.status.success() {
        return Err(Error::failed(format!("{program} failed: {}", ran.status)));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}
