//! Follows the docs of 0.1.0 for the Rust library.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toolcell::backend::{
    Backend, BackendError, Capabilities, Completion, Ending, Execution, Exit, OutputStream,
    Sandbox, SandboxSpec, Usage, async_trait,
};
use toolcell::{
    Answer, BackendChoice, Call, Cell, Effects, Error, Limit, Limits, Rule, Script, Status, Tool,
    ToolError,
};

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// The product's name, such as "tea".
    product: String,
}

async fn price(query: Query) -> Result<u32, ToolError> {
    match query.product.as_str() {
        "tea" => Ok(350),
        other => Err(ToolError::not_found(format!("{other} is not on the menu"))),
    }
}

async fn order(query: Query, call: Call) -> Result<String, ToolError> {
    assert!(call.idempotency_key.starts_with(&call.run_id));
    Ok(format!("ordered {}", query.product))
}

/// Uses a cell with tools of its own. `folder` is an empty one.
pub async fn use_a_cell(folder: &Path, cache: &Path) -> Result<(), Error> {
    let notes = folder.join("data/notes.txt");
    std::fs::create_dir(folder.join("data")).unwrap();
    std::fs::write(&notes, "before\n").unwrap();
    let echo =
        Tool::from_schema("echo", "", json!({"type": "object"}), |value| async { Ok(value) });
    let cell = Cell::builder()
        .backend(BackendChoice::wasi())
        .home(folder.join("home"))
        .cache(cache)
        .single_run(true)
        .workspace(folder.join("data"))
        .writable(true)
        .limits(Limits::default().memory_bytes(256 << 20))
        .tool(Tool::new("price", "The price of a product, in cents.", price).read_only())
        .tool(Tool::with_call("order", "Orders a product.", order))
        .tool(echo.effects(Effects::default().idempotent(true).retries(1)))
        .rule(Rule::ask("order").when("product", "cake"))
        .build()?;

    let result = cell.run("from host_tools import *; print(price('tea'), echo(a=1))").await?;
    assert_eq!((result.status, result.for_model()), (Status::Success, "350 {'a': 1}\n".into()));
    let result = cell.run("from host_tools import price; price('soup')").await?;
    assert!(result.error.unwrap().contains("soup is not on the menu"));
    let script = Script::new("import sys; print(input(), sys.argv[1])").input("a").args(["b"]);
    assert_eq!(cell.run(script).await?.output, "a b\n");
    let script = Script::new("while True: pass").timeout(Duration::from_millis(200));
    assert_eq!(cell.run(script).await?.limit, Some(Limit::Time));

    assert!(cell.description().await.contains("price(product: str)"));
    assert_eq!(cell.input_schema()["required"], json!(["code"]));
    assert_eq!(cell.run_json(json!({"code": "print(1)"})).await.output, "1\n");

    let edit = "open('notes.txt', 'w').write('after\\n')";
    let preview = cell.run(Script::new(edit).dry_run(true)).await?.preview.unwrap();
    assert!(preview.is_complete && preview.diff.contains("+after"));
    let run_id = cell.run(edit).await?.run_id;
    assert_eq!(cell.show(&run_id).await?["files"], json!(["notes.txt"]));
    assert!(cell.diff(&run_id).await?.contains("-before\n+after\n"));
    assert_eq!(cell.undo(&run_id, false).await?.restored, ["notes.txt"]);
    assert_eq!(std::fs::read_to_string(&notes).unwrap(), "before\n");

    let pending = cell.run("from host_tools import order; print(order('cake'))").await?;
    assert_eq!(pending.status, Status::PendingApproval);
    cell.answer(&pending.approval.unwrap(), Answer::Once).await?;
    let resumed = cell.run(cell.resumption(&pending.run_id, []).await?).await?;
    assert_eq!(resumed.output, "ordered cake\n");
    cell.close().await;
    Ok(())
}

/// A backend whose scripts are the name of one product, and which prints its price.
struct PriceList;

#[async_trait]
impl Backend for PriceList {
    fn name(&self) -> &str {
        "price-list"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        if spec.network {
            return Err(BackendError::Refused("price-list has no network".into()));
        }
        Ok(Box::new(PriceList))
    }
}

#[async_trait]
impl Sandbox for PriceList {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let Execution { program, output, bridge, control, .. } = execution;
        let arguments = json!({"product": program.source}).to_string();
        let arguments = serde_json::from_str(&arguments).unwrap();
        let ending = tokio::select! {
            reason = control.stopped() => Ending::Stopped(reason),
            outcome = bridge.call("price", &arguments) => match outcome {
                Ok(cents) => {
                    output.write(OutputStream::Stdout, cents.to_string().as_bytes());
                    Ending::Finished(Completion::default())
                }
                Err(error) => Ending::Crashed { exit_code: 1, cause: error.message },
            },
        };
        Ok(Exit::new(ending, Usage::default()))
    }
}

/// Uses a cell with a backend of its own. `folder` is an empty one.
pub async fn use_a_backend(folder: &Path) -> Result<(), Error> {
    let price = Tool::new("price", "The price of a product, in cents.", price);
    let cell = Cell::builder().home(folder).backend(PriceList).tool(price).build()?;
    assert_eq!(cell.run("tea").await?.output, "350");
    assert_eq!(cell.run("soup").await?.status, Status::Error);
    cell.close().await;
    Ok(())
}
