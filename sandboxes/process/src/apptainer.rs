use std::path::Path;

use async_trait::async_trait;
use tokio::process::Command;
use toolcell_core::BackendError;
use toolcell_core::workspace::WORKSPACE_PATH;
use toolcell_native::{
    Bind, Binds, Isolation, Launcher, LauncherFeatures, Link, Plan, python_arguments,
};

use crate::child;

const CONTAINED: [&str; 8] = [
    "--containall",
    "--cleanenv",
    "--no-eval",
    "--no-init",
    "--no-mount",
    "bind-paths,cwd,home,hostfs,sys,tmp",
    "--pwd",
    "/",
];
/// Apptainer's other variables can add mounts, devices and environment.
const HARMLESS_VARIABLES: [&str; 4] =
    ["_CACHEDIR", "_TMPDIR", "_DOCKER_USERNAME", "_DOCKER_PASSWORD"];

pub struct Apptainer {
    /// A SIF file, a folder, a URI, or the name of a Docker image.
    pub image: String,
    /// In the image.
    pub python: String,
}

#[async_trait]
impl Launcher for Apptainer {
    fn name(&self) -> &str {
        "apptainer"
    }

    fn may_mount(&self) -> bool {
        true
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures {
            mounts: true,
            has_tmpfs: false,
            ..LauncherFeatures::remote(Isolation::Container)
        })
    }

    async fn launch(&self, plan: &Plan) -> Result<Link, BackendError> {
        let program = which::which("apptainer").or_else(|_| which::which("singularity"));
        let mut command = Command::new(program.unwrap_or_else(|_| "apptainer".into()));
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy();
            !(name.starts_with("APPTAINER") || name.starts_with("SINGULARITY"))
                || HARMLESS_VARIABLES.iter().any(|harmless| name.ends_with(harmless))
        }));
        command.args(["--quiet", "exec"]).args(CONTAINED);
        if !plan.network {
            command.args(["--net", "--network", "none"]);
        }
        if plan.source.is_none() {
            command.args(["--scratch", WORKSPACE_PATH]);
        }
        let binds = Binds::of(plan)?;
        command.args(binds.binds.iter().map(|bind| format!("--mount={}", mount(bind))));
        command.arg(self.location()).arg(&self.python).args(python_arguments(""));
        child::link(command, "install Apptainer or Singularity", binds)
    }
}

impl Apptainer {
    fn location(&self) -> String {
        let path = Path::new(&self.image);
        let is_file =
            path.is_absolute() || self.image.starts_with('.') || self.image.ends_with(".sif");
        match std::path::absolute(path) {
            _ if self.image.contains("://") => self.image.clone(),
            Ok(absolute) if is_file || absolute.exists() => absolute.display().to_string(),
            _ => format!("docker://{}", self.image),
        }
    }
}

/// A line of CSV.
fn mount(bind: &Bind) -> String {
    let [source, target] = [&bind.source, &bind.target].map(|path| path.replace('"', "\"\""));
    format!("type=bind,\"src={source}\",\"dst={target}\"{}", if bind.writable { "" } else { ",ro" })
}
