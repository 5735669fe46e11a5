//! Starts Python at the far end of any program whose stdin and stdout lead to a shell.

use tokio::io::AsyncWriteExt;
use toolcell_core::{BackendError, NATIVE_CACHE_FOLDER};
use toolcell_native::{Isolation, Transport, python_arguments};

use crate::RemoteShell;

pub struct RemotePython {
    /// An executable, a name on the `PATH`, or a virtualenv on the remote machine. It may start
    /// with `~/`.
    pub python: String,
    pub isolation: Isolation,
}

impl RemotePython {
    pub(crate) async fn start(
        &self,
        launching: impl Future<Output = Result<RemoteShell, BackendError>>,
    ) -> Result<Transport, BackendError> {
        let line = self.boot_line()?;
        let RemoteShell(mut transport) = launching.await?;
        // If this write fails, the shell has ended, and its exit report will say why.
        transport.writer.write_all(line.as_bytes()).await.ok();
        transport.writer.flush().await.ok();
        Ok(transport)
    }

    fn boot_line(&self) -> Result<String, BackendError> {
        let arguments = python_arguments(&format!("~/.cache/toolcell/{NATIVE_CACHE_FOLDER}"));
        self.command_line(&Vec::from_iter(arguments.iter().map(String::as_str)), None)
    }

    /// Returns the shell command that makes `folder`, and then starts Python with an almost empty
    /// environment. Its only unquoted newline is at the end, so that the shell has read all of it
    /// before Python takes over stdin.
    pub fn command_line(
        &self,
        arguments: &[&str],
        folder: Option<&str>,
    ) -> Result<String, BackendError> {
        let python = quote_path(&self.python)?;
        let arguments = shlex::try_join(arguments.iter().copied())
            .map_err(BackendError::while_trying("start Python"))?;
        let folder = folder.map(quote_path).transpose()?;
        let make_folder =
            folder.map(|folder| format!("mkdir -p -- {folder}; ")).unwrap_or_default();
        Ok(format!(
            "{make_folder}p={python}; [ -x \"$p/bin/python\" ] && p=$p/bin/python; \
             exec env -i PATH=\"$PATH\" HOME=\"$HOME\" TMPDIR=\"${{TMPDIR:-/tmp}}\" \
             \"$p\" {arguments}\n"
        ))
    }
}

/// Quotes a path for the shell, except for a `~/` at its start.
fn quote_path(path: &str) -> Result<String, BackendError> {
    let (home, rest) = path.strip_prefix("~/").map_or(("", path), |inside| ("\"$HOME\"/", inside));
    let quoted = shlex::try_quote(rest).map_err(BackendError::while_trying("name that path"))?;
    Ok(format!("{home}{quoted}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot_line(python: &str) -> Result<String, BackendError> {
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
