//! Starts Python at the far end of any program whose stdin and stdout lead to a shell.

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use toolcell_core::{BackendError, NATIVE_CACHE_FOLDER};
use toolcell_native::{Isolation, Launcher, LauncherFeatures, Plan, Transport, python_arguments};

use crate::child;

pub struct RemotePython {
    /// An executable, a name on the `PATH`, or a virtualenv on the remote machine. It may start
    /// with `~/`.
    pub python: String,
    pub isolation: Isolation,
}

impl RemotePython {
    pub(crate) async fn start(
        &self,
        shell: Command,
        remedy: &str,
    ) -> Result<Transport, BackendError> {
        let line = self.boot_line().map_err(BackendError::while_trying("name that Python"))?;
        let mut transport = child::spawn(shell, remedy, ())?;
        // If this write fails, the program has ended, and its exit report will say why.
        transport.writer.write_all(line.as_bytes()).await.ok();
        Ok(transport)
    }

    /// Returns the shell command that starts Python. Its only unquoted newline is at the end, so
    /// that the shell has read all of it before Python takes over stdin.
    fn boot_line(&self) -> Result<String, shlex::QuoteError> {
        let python = match self.python.strip_prefix("~/") {
            Some(inside) => format!("\"$HOME\"/{}", shlex::try_quote(inside)?),
            None => shlex::try_quote(&self.python)?.into_owned(),
        };
        let arguments = python_arguments(&format!("~/.cache/toolcell/{NATIVE_CACHE_FOLDER}"));
        let arguments = shlex::try_join(arguments.iter().map(String::as_str))?;
        Ok(format!(
            "p={python}; [ -x \"$p/bin/python\" ] && p=$p/bin/python; \
             exec env -i PATH=\"$PATH\" HOME=\"$HOME\" TMPDIR=\"${{TMPDIR:-/tmp}}\" \
             \"$p\" {arguments}\n"
        ))
    }
}

/// Launches a program of the user's choice, such as a hosted sandbox's client. The program gets the
/// host's environment, since it may need credentials. The script does not.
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

    async fn launch(&self, _: &Plan) -> Result<Transport, BackendError> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        self.python.start(command, "check --command").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot_line(python: &str) -> Result<String, shlex::QuoteError> {
        RemotePython { python: python.into(), isolation: Isolation::Kernel }.boot_line()
    }

    #[test]
    fn the_path_of_python_is_quoted_except_for_its_tilde() {
        assert!(boot_line("/my env").unwrap().starts_with("p='/my env'; "));
        assert!(boot_line("~/my env").unwrap().starts_with(r#"p="$HOME"/'my env'; "#));
        assert!(boot_line("nul\0byte").is_err());
    }

    #[test]
    fn the_arguments_of_python_survive_the_shell() {
        let words = shlex::split(&boot_line("python3").unwrap()).unwrap();
        let expected = python_arguments(&format!("~/.cache/toolcell/{NATIVE_CACHE_FOLDER}"));
        assert!(words.ends_with(&expected));
        assert!(words.windows(3).any(|words| words == ["exec", "env", "-i"]));
    }
}
