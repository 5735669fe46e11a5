//! Adds a backend by starting a shell. Run it with `cargo run --release --example custom_launcher`.
//!
//! This launcher's "machine" is a local `sh`, in which toolcell confines the script. One for a
//! hosted service would create a sandbox with the memory, lifetime and network of the `LaunchSpec`,
//! and return the streams of a shell there.

use std::process::Stdio;

use tokio::process::Command;
use toolcell::backend::{BackendError, LaunchSpec, Launcher, RemoteShell, async_trait};
use toolcell::{BackendChoice, Cell};

struct LocalShell;

#[async_trait]
impl Launcher for LocalShell {
    fn name(&self) -> &str {
        "local-shell"
    }

    async fn launch(&self, spec: &LaunchSpec) -> Result<RemoteShell, BackendError> {
        println!("launching with {} MiB, network: {}", spec.memory_bytes >> 20, spec.network);
        let shell = Command::new("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut shell = shell.map_err(BackendError::while_trying("start sh"))?;
        let (stdout, stdin) = shell.stdout.take().zip(shell.stdin.take()).expect("both are piped");
        // This runs when the sandbox is over, however the run went. Destroy the machine here.
        let end = async move { format!("sh ended with {:?}", shell.wait().await) };
        Ok(RemoteShell::new(stdout, stdin, end))
    }
}

#[tokio::main]
async fn main() -> Result<(), toolcell::Error> {
    let cell = Cell::builder().backend(BackendChoice::launcher(LocalShell)).build()?;
    let result = cell.run("import socket; print('hello from', socket.gethostname())").await?;
    println!("{}: {}", result.backend, result.output.trim());
    cell.close().await;
    Ok(())
}
