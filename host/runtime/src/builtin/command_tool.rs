//! Offers a program on the host as a tool. Its arguments never pass through a shell.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use toolcell_protocol::Json;

use crate::tools::{Call, ExactValues, Tool, ToolError};
use crate::util::{
    HostProcess, as_text, host_command, named_files, optional_duration, parsed_if_json,
};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([A-Za-z_][A-Za-z0-9_-]*)\}").expect("the pattern is valid"));

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandTool {
    #[serde(default)]
    description: String,
    /// The program and its arguments. In an argument, `{name}` stands for the tool's argument of
    /// that name.
    command: Vec<String>,
    #[serde(default = "no_arguments", alias = "schema", alias = "parameters")]
    input_schema: Value,
    /// A template for the program's input. Without one, the program gets all the arguments as JSON.
    stdin: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    #[serde(default, deserialize_with = "optional_duration")]
    timeout: Option<Duration>,
    #[serde(default)]
    read_only: bool,
    /// The exit codes with which the program says that it did nothing.
    #[serde(default)]
    not_made_exit_codes: Vec<i32>,
}

fn no_arguments() -> Value {
    json!({"type": "object", "additionalProperties": false})
}

impl CommandTool {
    pub fn into_tool(self, name: &str) -> Result<Tool, String> {
        jsonschema::options()
            .offline()
            .build(&self.input_schema)
            .map_err(|error| format!("bad schema: {error}"))?;
        if self.command.first().is_none_or(|program| !self.placeholders(program).is_empty()) {
            return Err("its command must start with a fixed program".into());
        }
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let read_only = self.read_only;
        let description = self.description.clone();
        let schema = self.input_schema.clone();
        let command = Arc::new(self);
        let tool = Tool::with_call(name, description, move |arguments, call| {
            command.clone().call(arguments, call)
        })
        .input_schema(schema)
        .taking(ExactValues::Integers);
        let tool = if read_only { tool.read_only() } else { tool };
        Ok(tool.timeout(timeout))
    }

    /// Returns the files that the command names. They run on the host, so no script may change
    /// them.
    pub fn files(&self) -> Vec<PathBuf> {
        named_files(&self.command, self.cwd.as_deref())
    }

    /// Returns the names of the parameters that a template uses. Braces around anything else are
    /// ordinary text, as in an awk program.
    fn placeholders<'t>(&self, template: &'t str) -> Vec<&'t str> {
        let names = PLACEHOLDER.captures_iter(template).map(|found| found.extract::<1>().1[0]);
        names.filter(|name| self.input_schema["properties"].get(name).is_some()).collect()
    }

    fn argument_or_default<'a>(&'a self, name: &str, arguments: &'a Value) -> &'a Value {
        let given = Some(&arguments[name]).filter(|value| !value.is_null());
        given.unwrap_or(&self.input_schema["properties"][name]["default"])
    }

    /// Fills in a template's placeholders, which usually gives one word. There is no word if an
    /// argument is absent. A template that is only the placeholder of a list gives one word for
    /// each item.
    fn fill(&self, template: &str, arguments: &Value) -> Vec<String> {
        let names = self.placeholders(template);
        let values =
            Vec::from_iter(names.iter().map(|name| self.argument_or_default(name, arguments)));
        match values[..] {
            _ if values.iter().any(|value| value.is_null()) => Vec::new(),
            [Value::Array(items)] if template.len() == names[0].len() + 2 => {
                items.iter().map(as_text).collect()
            }
            _ => {
                let replace = |found: &regex::Captures<'_>| match names.contains(&&found[1]) {
                    true => as_text(self.argument_or_default(&found[1], arguments)),
                    false => found[0].to_owned(),
                };
                vec![PLACEHOLDER.replace_all(template, replace).into_owned()]
            }
        }
    }

    fn command_arguments(&self, arguments: &Value) -> Result<Vec<String>, ToolError> {
        let mut words = Vec::new();
        for (position, template) in self.command.iter().enumerate().skip(1) {
            let takes_options = !self.command[..position].contains(&"--".into());
            for word in self.fill(template, arguments) {
                let is_number = word.parse::<f64>().is_ok_and(f64::is_finite);
                if takes_options
                    && word.starts_with('-')
                    && !template.starts_with('-')
                    && !is_number
                {
                    let problem = format!(
                        "{template} may not start with \"-\": it would be read as an option"
                    );
                    return Err(ToolError::invalid_arguments(problem));
                }
                words.push(word);
            }
        }
        Ok(words)
    }

    async fn call(self: Arc<Self>, arguments: Value, call: Call) -> Result<Json, ToolError> {
        let program = &self.command[0];
        let mut command = host_command(program, &self.env, self.cwd.as_deref());
        command
            .args(self.command_arguments(&arguments)?)
            .env("TOOLCELL_IDEMPOTENCY_KEY", &call.idempotency_key);
        let (mut process, mut stdin, stdout) = HostProcess::start(command)
            .map_err(|error| ToolError::new(format!("cannot run {program}: {error}")).not_made())?;
        let input = self.stdin.as_ref().map_or_else(
            || as_text(&arguments),
            |template| self.fill(template, &arguments).join("\n"),
        );
        // A failed write is ignored, because the program need not read its input.
        let feed = async move { io::Result::Ok(stdin.write_all(input.as_bytes()).await.ok()) };
        let mut output = Vec::new();
        let read = async {
            match stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await? as u64 {
                ..=MAX_OUTPUT_BYTES => Ok(()),
                _ => Err(io::Error::other(format!(
                    "{program} printed more than {MAX_OUTPUT_BYTES} bytes"
                ))),
            }
        };
        tokio::try_join!(feed, read)?;
        let (status, stderr_tail) = process.wait().await?;
        if !status.success() {
            let failure = ToolError::new(format!(
                "{program} failed with {status}: {}",
                stderr_tail.or("it gave no reason".into())
            ));
            let failure = (failure.detail("exit_code", status.code()))
                .detail("output", String::from_utf8_lossy(&output));
            let did_nothing =
                status.code().is_some_and(|code| self.not_made_exit_codes.contains(&code));
            return Err(if did_nothing { failure.not_made() } else { failure });
        }
        let output = String::from_utf8(output).map_err(|_| {
            ToolError::new(format!("{program} ran, but printed bytes that are not UTF-8")).made()
        })?;
        Ok(parsed_if_json(&output))
    }
}
