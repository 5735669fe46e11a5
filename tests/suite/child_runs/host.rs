//! A host whose tool `spawn` starts child scripts as an agent would, and whose other tools write
//! down each of their calls in files.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use toolcell::{Call, Cell, CellBuilder, Effects, RunResult, Script, Status, Tool, ToolError};
use toolcell_runtime::{CallInternals, Recovery, ScriptInternals, ToolInternals};

use crate::support::{TestFolder, cell};

pub struct Host {
    pub cell: Arc<Cell>,
    pub folder: PathBuf,
}

/// Returns a script that has the host's tools imported. `put` writes a file, and `add` appends to it.
pub fn script(code: &str) -> Script {
    Script::new(format!("{}\n{code}", include_str!("prelude.py")))
}

/// Runs a script under an id, or goes on with the run that has that id already.
pub async fn start_or_recover(
    cell: &Cell,
    id: &str,
    fresh: Script,
    connect: impl FnOnce(Script) -> Script,
) -> Result<RunResult, String> {
    let script = match cell.executor().recover(id, 1).await.unwrap() {
        _ if cell.executor().journal().is_err() => fresh.with_id(id.into()),
        Recovery::NeverStarted => fresh.with_id(id.into()),
        Recovery::Resumable { script, .. } => *script,
        Recovery::Ended(result) => return Ok(*result),
        Recovery::Stuck { why, .. } => return Err(why),
        Recovery::Busy => return Err("busy".into()),
    };
    cell.run(connect(script)).await.map_err(|error| error.to_string())
}

/// Runs each of `codes` as a child, all at once, and returns what each has printed.
async fn spawn(cell: Arc<Cell>, arguments: Value, call: Call) -> Result<Value, ToolError> {
    let seconds = arguments["seconds"].as_f64().unwrap_or(600.0);
    let children =
        arguments["codes"].as_array().unwrap().iter().enumerate().map(|(index, code)| {
            let (cell, call, child) = (cell.clone(), call.clone(), script(code.as_str().unwrap()));
            tokio::spawn(async move {
                let id = format!("{}-{index}", call.idempotency_key);
                let time_is_up = call.time_is_up(Duration::from_secs_f64(seconds));
                let connect = |child: Script| child.child_of(&call).interrupt_on(time_is_up);
                match start_or_recover(&cell, &id, child, connect).await {
                    Ok(result) if result.status == Status::Success => result.output,
                    Ok(result) => format!("{}{}", result.output, result.error.unwrap()),
                    Err(why) => why,
                }
            })
        });
    Ok(futures::future::try_join_all(children).await.unwrap().into())
}

/// Makes a tool that appends its argument `text` to the file `log`, and answers in capitals. With
/// `delay` it answers that many seconds later, and with `after` once `pay` has had that text.
fn logging_tool(name: &str, log: PathBuf) -> Tool {
    Tool::new(name, "", move |arguments: Value| {
        let text = arguments["text"].as_str().unwrap().to_owned();
        let mut file = std::fs::File::options().create(true).append(true).open(&log).unwrap();
        file.write_all(format!("{text}\n").as_bytes()).unwrap();
        let payments = log.with_file_name("pay");
        async move {
            let is_paid =
                |text| std::fs::read_to_string(&payments).is_ok_and(|paid| paid.contains(text));
            while arguments["after"].as_str().is_some_and(|text| !is_paid(text)) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if let Some(seconds) = arguments["delay"].as_f64() {
                tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
            }
            Ok(text.to_uppercase())
        }
    })
    .input_schema(json!({"type": "object", "properties": {"text": {}, "delay": {}, "after": {}}}))
}

impl Host {
    pub fn new(folder: &TestFolder) -> Self {
        Self::with(folder, |builder| builder)
    }

    pub fn with(folder: &TestFolder, change: impl FnOnce(CellBuilder) -> CellBuilder) -> Self {
        Self::at(folder.path(""), change)
    }

    pub fn at(folder: PathBuf, change: impl FnOnce(CellBuilder) -> CellBuilder) -> Self {
        std::fs::create_dir_all(folder.join("work")).unwrap();
        let own_cell = Arc::new(OnceLock::<Weak<Cell>>::new());
        let handle = own_cell.clone();
        let spawn = Tool::with_call("spawn", "", move |arguments: Value, call| {
            spawn(handle.get().unwrap().upgrade().unwrap(), arguments, call)
        });
        let schema = json!({"type": "object", "properties": {"codes": {}, "seconds": {}}});
        let facts = Tool::with_call("facts", "", |_: Value, call: Call| async move {
            let context =
                call.context().get().and_then(|value| value.downcast_ref::<u32>().copied());
            Ok(json!([call.depth(), call.number(), call.conversation(), context, call.root().1]))
        });
        let tool = |name: &str| logging_tool(name, folder.join(name));
        let refund = Effects::default().compensate("refund", json!({"text": "{text}"}));
        let builder = (cell().single_run(false).home(folder.join("home")))
            .workspace(folder.join("work"))
            .writable(true)
            .tool(spawn.input_schema(schema).starts_runs())
            .tool(facts.input_schema(json!({"type": "object"})).read_only())
            .tool(tool("ask").asks_model())
            .tool(tool("look").read_only())
            .tool(tool("todo").effects(Effects::default().steers_agent(true)))
            .tool(tool("pay").effects(refund))
            .tool(tool("refund"));
        let cell = Arc::new(change(builder).build().unwrap());
        own_cell.set(Arc::downgrade(&cell)).unwrap();
        Self { cell, folder }
    }

    pub async fn run(&self, code: &str) -> RunResult {
        self.cell.run(script(code)).await.unwrap()
    }

    /// Returns the texts with which a tool was called, in their order.
    pub fn calls_of(&self, tool: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join(tool)).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }

    pub async fn wait_for_call(&self, tool: &str, text: &str) {
        let is_called = async {
            while !self.calls_of(tool).iter().any(|called| called == text) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), is_called).await.expect("it is called");
    }

    /// Returns each file of the workspace as `path=content`, sorted by path.
    pub fn files(&self) -> Vec<String> {
        let work = self.folder.join("work");
        let walk = ignore::WalkBuilder::new(&work).standard_filters(false).build();
        let paths = walk.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
        let mut files = Vec::from_iter(paths.map(|path| {
            let content = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
            format!("{}={content}", path.strip_prefix(&work).unwrap().display())
        }));
        files.sort();
        files
    }

    /// Approves the question of a pending run once, and resumes the run.
    pub async fn approve(&self, pending: &RunResult) -> RunResult {
        let question = pending.approval.as_ref().unwrap_or_else(|| panic!("{pending:?}"));
        self.cell.answer(question, toolcell::Answer::Once).await.unwrap();
        self.resume(&pending.run_id).await
    }

    pub async fn resume(&self, run: &str) -> RunResult {
        self.cell.run(self.cell.resumption(run, []).await.unwrap()).await.unwrap()
    }
}

#[track_caller]
pub fn assert_printed(result: &RunResult, output: &str) {
    assert_eq!(
        (result.status, &*result.output),
        (Status::Success, output),
        "{}",
        result.for_model()
    );
}
