//! Defines a backend of your own. Run it with `cargo run --release --example custom_backend`.
//!
//! Its "interpreter" takes each line of a script as a tool's name and JSON arguments, and prints
//! the result. One for a hosted service would send the program there instead, relay the output,
//! and pass each call that comes back to the bridge in the same way.

use toolcell::backend::{
    Backend, BackendError, Capabilities, Completion, Ending, Execution, Exit, OutputStream,
    Sandbox, SandboxSpec, Usage, async_trait,
};
use toolcell::{Cell, Limits, Tool};

struct CallList;

#[async_trait]
impl Backend for CallList {
    fn name(&self) -> &str {
        "call-list"
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.description = "Each line is a tool's name, then its arguments as JSON.".into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        // A backend must refuse whatever it cannot provide.
        if spec.network {
            return Err(BackendError::Refused("call-list has no network".into()));
        }
        Ok(Box::new(CallList))
    }
}

#[async_trait]
impl Sandbox for CallList {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let Execution { program, output, bridge, control, .. } = execution;
        let interpret = async {
            for line in program.source.lines() {
                let (name, arguments) = line.split_once(' ').unwrap_or((line, "{}"));
                let arguments =
                    serde_json::from_str(arguments).map_err(|error| error.to_string())?;
                let called = bridge.clone().call(name, &arguments).await;
                let result = called.map_err(|error| error.message)?;
                output.write(OutputStream::Stdout, format!("{result}\n").as_bytes());
            }
            Ok(())
        };
        let ending = tokio::select! {
            reason = control.stopped() => Ending::Stopped(reason),
            outcome = interpret => match outcome {
                Ok(()) => Ending::Finished(Completion::default()),
                Err(cause) => Ending::Crashed { exit_code: 1, cause },
            },
        };
        Ok(Exit::new(ending, Usage::default()))
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

#[tokio::main]
async fn main() -> Result<(), toolcell::Error> {
    let shout =
        Tool::new(
            "shout",
            "Upper case.",
            |input: Text| async move { Ok(input.text.to_uppercase()) },
        );
    let limits = Limits::default().max_tool_calls(2);
    let cell = Cell::builder().backend(CallList).tool(shout).limits(limits).build()?;
    let script = ["one", "two", "three"].map(|text| format!(r#"shout {{"text": "{text}"}}"#));
    print!("{}", cell.run(script.join("\n")).await?.for_model());
    Ok(())
}
