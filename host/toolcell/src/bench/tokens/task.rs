//! A task's Python file, and the sandbox in which it builds its data and serves its tools.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::source::read_text;
use crate::{Cell, CellBuilder, Error, Limits, Script, Status, Tool, ToolError};

const MODULES: [(&str, &str); 2] = [
    ("token_task.py", include_str!("token_task.py")),
    ("token_driver.py", include_str!("token_driver.py")),
];
const STEP: &str = include_str!("token_step.py");
/// The limit is so high that no result is cut, and every strategy can finish at every size.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_CALLS: u64 = 1_000_000;

macro_rules! tasks {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("tasks/", $name, ".py")))),*] };
}

const BUILT_IN: [(&str, &str); 13] = tasks![
    "config_audit",
    "order_join",
    "log_triage",
    "batch_edit",
    "failing_tests",
    "paging",
    "tool_catalogue",
    "csv_totals",
    "read_reviews",
    "sort_mail",
    "unpaid_invoices",
    "one_lookup",
    "one_file"
];

pub struct Task {
    pub name: String,
    source: String,
}

/// A task at one size, in a workspace of its own.
pub struct Fixture {
    pub brief: Brief,
    pub driver: Driver,
    folder: TempDir,
}

#[derive(Deserialize)]
pub struct Brief {
    pub prompt: String,
    pub scales: bool,
    pub fixture_bytes: u64,
    pub asks_model: bool,
    /// The files of the skills that the task's moves for a saved skill need, if it has such moves.
    pub skills: Option<BTreeMap<PathBuf, String>>,
    writes: bool,
    built_in: Vec<String>,
    tools: Vec<Definition>,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    description: String,
    schema: Value,
}

/// A cell that runs `token_driver.py` in a session.
#[derive(Clone)]
pub struct Driver(Cell);

fn plain_cell(folder: &Path) -> CellBuilder {
    let limits = Limits::default()
        .max_output_bytes(MAX_OUTPUT_BYTES)
        .max_tool_calls(MAX_CALLS)
        .max_writes(MAX_CALLS);
    Cell::builder()
        .workspace(folder.join("workspace"))
        .home(folder.join("home"))
        .journal(false)
        .single_run(true)
        .limits(limits)
}

impl Task {
    pub fn all() -> Vec<Self> {
        BUILT_IN
            .iter()
            .map(|&(name, source)| Self { name: name.into(), source: source.into() })
            .collect()
    }

    /// Returns the built-in task of this name, or else reads the user's file at this path.
    pub fn named(name: &str) -> Result<Self, Error> {
        if let Some(task) = Self::all().into_iter().find(|task| task.name == name) {
            return Ok(task);
        }
        let source = std::fs::File::open(name).and_then(read_text).map_err(|error| {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            Error::invalid(format!(
                "cannot read the task {name}: {error}; the built-in ones are {names}"
            ))
        })?;
        Ok(Self {
            name: Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into(),
            source,
        })
    }

    pub async fn build(
        &self,
        items: u32,
        seed: u64,
        progress: toolcell_core::Progress,
    ) -> Result<Fixture, Error> {
        let folder = tempfile::tempdir()?;
        let modules = folder.path().join("modules");
        std::fs::create_dir(&modules)?;
        std::fs::create_dir(folder.path().join("workspace"))?;
        for (name, source) in MODULES.into_iter().chain([("task.py", &*self.source)]) {
            std::fs::write(modules.join(name), source)?;
        }
        let cell = plain_cell(folder.path())
            .writable(true)
            .package(modules)
            .on_progress(move |message| progress(message));
        let driver = Driver(cell.build()?);
        let brief = driver.ask("build", json!({"items": items, "seed": seed})).await;
        Ok(Fixture {
            brief: brief.map_err(|why| Error::invalid(format!("{}: {why}", self.name)))?,
            driver,
            folder,
        })
    }
}

impl Fixture {
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Puts the task's skills into the agent's home, as an earlier conversation would have.
    pub fn save_skills(&self) -> Result<(), Error> {
        for (path, text) in self.brief.skills.iter().flatten() {
            // The path comes from a sandbox, and must not lead out of the folder.
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                let path = path.display();
                return Err(Error::invalid(format!("the skill file {path} is not under skills/")));
            }
            let path = self.home().join("skills").join(path);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, text)?;
        }
        Ok(())
    }

    /// Returns a builder with the task's tools and these of the agent's, and no others, so that no
    /// strategy pays for tools that it does not need.
    pub fn cell(&self, agent_tools: &[&str]) -> CellBuilder {
        let Brief { built_in, tools, writes, .. } = &self.brief;
        let granted = built_in.iter().chain(tools.iter().map(|tool| &tool.name));
        let granted = granted.map(String::as_str).chain(agent_tools.iter().copied());
        let cell = plain_cell(self.folder.path()).writable(*writes).only_tools(granted);
        tools.iter().fold(cell, |cell, Definition { name, description, schema }| {
            let driver = self.driver.clone();
            let tool = name.clone();
            let call = move |arguments| {
                let driver = driver.clone();
                let request = json!({"tool": tool, "arguments": arguments});
                async move {
                    driver
                        .ask::<Result<Value, String>>("use", request)
                        .await
                        .flatten()
                        .map_err(ToolError::new)
                }
            };
            cell.tool(Tool::from_schema(name, description, schema.clone(), call).read_only())
        })
    }
}

impl Driver {
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        arguments: Value,
    ) -> Result<T, String> {
        let script =
            Script::new(STEP).session("task").input(json!([method, arguments]).to_string());
        let result = self.0.run(script).await.map_err(|error| error.to_string())?;
        if result.status != Status::Success {
            return Err(result.error.unwrap_or_default());
        }
        serde_json::from_str(result.output.lines().next_back().unwrap_or_default())
            .map_err(|error| format!("the task's {method} is malformed: {error}"))
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}
