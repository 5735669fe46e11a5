//! The cell, with a method for each thing that the package's `Cell` does.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use serde_json::Map;
use toolcell::{CellBuilder, Config, Finding};
use toolcell_runtime::{RunError, parse_exact};

use crate::batch::Batch;
use crate::callbacks::{RunTree, ToolDeclaration, approval, tool};
use crate::convert::{from_json, invalid, to_exception, to_json};
use crate::run::{Origin, Run};
use crate::waiting::{wait, wait_uninterrupted};

fn bad_arguments(why: impl std::fmt::Display) -> RunError {
    RunError::Invalid(format!("the arguments are not valid JSON: {why}"))
}

/// A config file and a profile, where `None` means the usual one.
pub type Source = (Option<PathBuf>, Option<String>);

/// What a cell, or an agent with its cell, is built from.
pub struct Setup {
    pub config: Config,
    pub builder: CellBuilder,
    /// This must be given the cell once that is built.
    pub runs: RunTree,
}

/// If `source` is given, the options are laid over that config and the `TOOLCELL_*` variables.
pub fn prepare(
    py: Python<'_>,
    options: &str,
    source: Option<Source>,
    mut home: Option<PathBuf>,
    tools: &str,
    dispatch: Py<PyAny>,
    ask: Option<Py<PyAny>>,
) -> PyResult<Setup> {
    let mut config = Config::try_from(from_json::<Map<_, _>>(options)?).map_err(to_exception)?;
    if let Some((file, profile)) = source {
        let loaded = Config::load_with(file.as_deref(), profile.as_deref(), home.take().as_deref());
        config = loaded.map_err(to_exception)?.merge(config);
    }
    let builder = config.builder().map_err(to_exception)?;
    let mut builder = builder.on_progress(toolcell::cli::progress_reporter(false));
    for declaration in from_json::<Vec<ToolDeclaration>>(tools)? {
        builder = builder.tool(tool(py, declaration, &dispatch));
    }
    if let Some(home) = home {
        builder = builder.home(home);
    }
    let runs = RunTree::default();
    if let Some(ask) = ask.map(Arc::new) {
        let runs = runs.clone();
        builder = builder.on_approval(move |question| {
            let (ask, runs) = (ask.clone(), runs.clone());
            async move { approval(ask, runs.root_of(&question.run_id).await, question).await }
        });
    }
    Ok(Setup { config, builder, runs })
}

#[pyclass(frozen)]
pub struct Cell(pub toolcell::Cell);

#[pymethods]
impl Cell {
    #[new]
    fn new(
        py: Python<'_>,
        options: &str,
        source: Option<Source>,
        home: Option<PathBuf>,
        tools: &str,
        dispatch: Py<PyAny>,
        ask: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let Setup { builder, runs, .. } = prepare(py, options, source, home, tools, dispatch, ask)?;
        let cell = builder.build().map_err(to_exception)?;
        runs.set(&cell);
        Ok(Self(cell))
    }

    /// Prepares a run. The arguments may be a model's, so a mistake in them becomes the run's
    /// result.
    fn prepare(&self, arguments: &str, write: Option<Py<PyAny>>) -> Run {
        let script = parse_exact(arguments)
            .map_err(bad_arguments)
            .and_then(|arguments| self.0.executor().script_from_model(arguments));
        match script {
            Ok(script) => Run::new(&self.0, script, Origin::Arguments, write),
            Err(mistake) => Run::refused(&mistake),
        }
    }

    /// Returns a run whose result says why its arguments could not be written as JSON.
    fn refuse(&self, why: &str) -> Run {
        Run::refused(&bad_arguments(why))
    }

    fn batch(
        &self,
        py: Python<'_>,
        concurrency: Option<usize>,
        results_file: Option<PathBuf>,
        resume: bool,
    ) -> PyResult<Batch> {
        Batch::open(py, &self.0, concurrency, results_file, resume)
    }

    fn resumption(
        &self,
        py: Python<'_>,
        run: &str,
        done: &str,
        not_done: Vec<u64>,
    ) -> PyResult<Run> {
        let done = from_json::<Vec<_>>(done)?
            .into_iter()
            .map(|(call, result)| (call, Finding::Done(result)));
        let findings = done.chain(not_done.into_iter().map(|call| (call, Finding::NotDone)));
        let script = wait(py, None, self.0.resumption(run, findings))?.map_err(to_exception)?;
        Ok(Run::new(&self.0, script, Origin::Journal, None))
    }

    fn answer(&self, py: Python<'_>, question: &str, answer: String) -> PyResult<()> {
        let answer = serde_json::from_value(answer.into()).map_err(invalid)?;
        wait(py, None, self.0.answer(&from_json(question)?, answer))?.map_err(to_exception)
    }

    fn show(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        to_json(wait(py, None, self.0.show(run))?.map_err(to_exception)?)
    }

    fn diff(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        wait(py, None, self.0.diff(run))?.map_err(to_exception)
    }

    fn undo(&self, py: Python<'_>, run: &str, keep_edits: bool) -> PyResult<String> {
        to_json(wait(py, None, self.0.undo(run, keep_edits))?.map_err(to_exception)?)
    }

    fn preview_undo(&self, py: Python<'_>, run: &str, keep_edits: bool) -> PyResult<String> {
        to_json(wait(py, None, self.0.preview_undo(run, keep_edits))?.map_err(to_exception)?)
    }

    fn apply(&self, py: Python<'_>, run: &str) -> PyResult<String> {
        to_json(wait_uninterrupted(py, self.0.apply(run))?.map_err(to_exception)?)
    }

    fn check(&self, py: Python<'_>, code: &str) -> PyResult<String> {
        to_json(wait(py, None, self.0.check(code))?.map_err(to_exception)?)
    }

    fn fork_session(&self, py: Python<'_>, parent: &str, name: &str) -> PyResult<()> {
        wait(py, None, self.0.session(parent).fork(name))?.map(drop).map_err(to_exception)
    }

    fn apply_session(&self, py: Python<'_>, name: &str) -> PyResult<Vec<String>> {
        wait_uninterrupted(py, self.0.session(name).apply())?.map_err(to_exception)
    }

    fn snapshot_session(&self, py: Python<'_>, name: &str) -> PyResult<Vec<u8>> {
        wait(py, None, self.0.session(name).snapshot())?.map_err(to_exception)
    }

    fn restore_session(&self, py: Python<'_>, name: &str, snapshot: &[u8]) -> PyResult<()> {
        wait(py, None, self.0.session(name).restore(snapshot.to_vec()))?.map_err(to_exception)
    }

    fn end_session(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        wait(py, None, self.0.session(name).end())
    }

    /// Waits until the journal has every run. It uses no Tokio runtime, so that it works at exit
    /// and after a fork.
    fn flush(&self, py: Python<'_>) {
        py.detach(|| futures::executor::block_on(self.0.flush()));
    }

    fn definition(&self, py: Python<'_>) -> PyResult<String> {
        to_json((wait(py, None, self.0.description())?, self.0.input_schema()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, None, self.0.close())
    }
}
