//! Python at the far end of any program whose stdin and stdout lead to a shell.

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use toolcell_core::BackendError;
use toolcell_native::{
    CACHE_FOLDER, Isolation, Launcher, LauncherFeatures, Link, Plan, python_arguments,
};

use crate::child;

pub struct RemotePython {
    /// There: an executable, a name on the `PATH`, or a virtualenv. It may start with `~/`.
    pub python: String,
    pub isolation: Isolation,
}

impl RemotePython {
    pub(crate) async fn start(&self, shell: Command, remedy: &str) -> Result<Link, BackendError> {
        let line = self.boot_line().map_err(BackendError::while_trying("name that Python"))?;
        let mut link = child::link(shell, remedy, ())?;
        // If this fails the program has ended, and its postmortem will say why.
        link.writer.write_all(line.as_bytes()).await.ok();
        Ok(link)
    }

    /// One command, so that the shell has read all of it before Python takes over its stdin.
    fn boot_line(&self) -> Result<String, shlex::QuoteError> {
        let python = match self.python.strip_prefix("~/") {
            Some(inside) => format!("\"$HOME\"/{}", shlex::try_quote(inside)?),
            None => shlex::try_quote(&self.python)?.into_owned(),
        };
        let arguments = python_arguments(&format!("~/.cache/toolcell/{CACHE_FOLDER}"));
        let arguments = shlex::try_join(arguments.iter().map(String::as_str))?;
        Ok(format!(
            "p={python}; [ -x \"$p/bin/python\" ] && p=$p/bin/python; \
             exec env -i PATH=\"$PATH\" HOME=\"$HOME\" TMPDIR=\"${{TMPDIR:-/tmp}}\" \"$p\" {arguments}\n"
        ))
    }
}

/// A program of the user's choice, such as a hosted sandbox's client. It gets the host's
/// environment, since it may need credentials; the script does not.
pub struct AnyCommand {
    pub program: String,
    pub arguments: Vec<String>,
    pub python: RemotePython,
}

#[async_trait]
impl Launcher for AnyCommand {
    fn name(&self) -> &str {
        "command"
    }

    fn may_mount(&self) -> bool {
        false
    }

    fn is_confined(&self) -> bool {
        self.python.isolation != Isolation::None
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures::remote(self.python.isolation))
    }

    async fn launch(&self, _: &Plan) -> Result<Link, BackendError> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        self.python.start(command, "check --command").await
    }
}
