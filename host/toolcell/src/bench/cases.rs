//! What `toolcell bench speed` measures.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::measure::{Case, Group, Work, output};
use crate::backends::BackendKind;
use crate::config::DEFAULT_IMAGE;
use crate::own_program::own_program;
use crate::{BackendChoice, Cell, Config, Error, Tool};

const SHORT_PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize, JsonSchema)]
struct Echo {
    value: i64,
}

pub struct Cases<'a> {
    /// The path of the real Python executable. A shim, such as pyenv's, would flatter every ratio.
    pub python: &'a str,
    pub config: &'a Config,
    pub scratch: &'a Path,
    pub progress: toolcell_core::Progress,
}

fn command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

fn toolcell(home: &Path, arguments: &[&str]) -> std::io::Result<Command> {
    let mut command = command(own_program()?, arguments);
    command.env("TOOLCELL_HOME", home);
    Ok(command)
}

fn print_one(cell: &Cell) -> Work {
    Work::Script(cell.clone(), "print(1)", "1\n")
}

impl Cases<'_> {
    /// Returns a scratch home, so that the runs are journaled as usual but not among the user's.
    pub fn home(&self) -> PathBuf {
        self.scratch.join("home")
    }

    /// Returns a cell with the default settings, after checking that its backend works.
    async fn cell(&self, backend: BackendChoice) -> Result<Cell, Error> {
        let echo =
            Tool::new("echo", "Returns its argument.", |echo: Echo| async move { Ok(echo.value) });
        let nap = Tool::new("nap", "Takes 100 ms.", |_: serde_json::Value| async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok(())
        });
        let cell = Cell::builder()
            .home(self.home())
            .backend(backend.never_pull(true))
            .tool(echo.read_only())
            .tool(nap);
        let progress = self.progress.clone();
        let cell = cell.on_progress(move |message| progress(message)).build()?;
        cell.probe().await?;
        Ok(cell)
    }

    fn bare_python(&self) -> Case {
        Case::new(
            "python3 -I -S -c pass",
            Work::Process(command(self.python, &["-I", "-S", "-c", "pass"]), ""),
        )
    }

    pub async fn wasi(&self) -> Result<Group, Error> {
        let cell = self.cell(BackendChoice::wasi()).await?;
        let whole = toolcell(&self.home(), &["run", "--backend", "wasi", "-c", "print(1)"])?;
        let mcp =
            super::mcp::McpClient::start(toolcell(&self.home(), &["mcp", "--backend", "wasi"])?)?;
        let calls = Work::Script(cell.clone(), include_str!("calls.py"), "499500\n");
        let cases = vec![
            self.bare_python(),
            Case::new("fresh sandbox, print(1)", print_one(&cell)),
            Case::new("the same, back to back", Work::BackToBack(cell.clone(), 20)),
            Case::new("toolcell run -c 'print(1)'", Work::Process(whole, "1\n")),
            Case::new("1,000 tool calls", calls),
            Case::new("print(1) through MCP", Work::Mcp(mcp)),
            Case { baseline: 6, ..Case::new("one 100 ms tool", Work::Naps(cell.clone(), 1)) },
            Case { baseline: 6, ..Case::new("ten, gathered", Work::Naps(cell, 10)) },
        ];
        Ok(Group { cases, max_rounds: usize::MAX, pause: SHORT_PAUSE })
    }

    pub async fn local(&self) -> Result<Group, Error> {
        let cell = self.cell(BackendChoice::local().python(self.python)).await?;
        let cold =
            Cell::builder().home(self.home()).backend(BackendChoice::local().python(self.python));
        let cold = cold.single_run(true).build()?;
        let cases = vec![
            self.bare_python(),
            Case::new("local: fresh run, print(1)", print_one(&cell)),
            Case::new("local: back to back", Work::BackToBack(cell.clone(), 10)),
            Case::new("local: none started in advance", print_one(&cold)),
            Case::new("local: 1,000 tool calls", Work::Calls(cell, 1000)),
        ];
        Ok(Group { cases, max_rounds: usize::MAX, pause: 15 * SHORT_PAUSE })
    }

    pub async fn docker(&self) -> Result<Group, Error> {
        let image = self.config.options.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let cell = self.cell(BackendChoice::docker(image)).await?;
        let mut cold = command(
            "docker",
            &["run", "--rm", "--network=none", image, "python3", "-c", "print(1)"],
        );
        output(&mut cold)?;
        let cases = vec![
            Case::new("docker run --rm, print(1)", Work::Process(cold, "1\n")),
            Case::new("docker: warm run, print(1)", print_one(&cell)),
            Case::new("docker: back to back", Work::BackToBack(cell.clone(), 10)),
            Case { baseline: 3, ..self.bare_python() },
            Case { baseline: 3, ..Case::new("docker: 1,000 tool calls", Work::Calls(cell, 1000)) },
        ];
        Ok(Group { cases, max_rounds: 5, pause: Duration::from_millis(1500) })
    }

    pub async fn ssh(&self, ssh: &'static BackendKind) -> Result<Group, Error> {
        let options = &self.config.options;
        let cell = self.cell(self.config.choose(ssh)?).await?;
        let mut cat = command("ssh", &["-T"]);
        cat.args(options.ssh_config.iter().flat_map(|file| [OsStr::new("-F"), file.as_ref()]));
        cat.arg("--")
            .args(&options.ssh_host)
            .arg("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let cases = vec![
            Case::new("50 round trips over SSH", Work::Echoes(cat.spawn()?, 50)),
            Case::new("ssh: 50 tool calls", Work::Calls(cell.clone(), 50)),
            Case { baseline: 2, ..self.bare_python() },
            Case { baseline: 2, ..Case::new("ssh: fresh run, print(1)", print_one(&cell)) },
        ];
        Ok(Group { cases, max_rounds: 10, pause: 10 * SHORT_PAUSE })
    }
}
