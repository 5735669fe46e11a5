//! Runs Python in an Apptainer or Singularity container.

use std::path::Path;

use async_trait::async_trait;
use tokio::process::Command;
use toolcell_core::BackendError;
use toolcell_core::workspace::WORKSPACE_PATH;
use toolcell_native::{
    Bind, Binds, Isolation, Launcher, LauncherFeatures, Plan, Transport, python_arguments,
};

use crate::child;

/// These options keep the host's files, environment and processes out of the container.
const ISOLATION_OPTIONS: [&str; 8] = [
    "--containall",
    "--cleanenv",
    "--no-eval",
    "--no-init",
    "--no-mount",
    "bind-paths,cwd,home,hostfs,sys,tmp",
    "--pwd",
    "/",
];
/// The endings of those Apptainer variables that are passed on. The others are removed, since they
/// can add mounts, devices and environment variables.
const HARMLESS_VARIABLES: [&str; 4] =
    ["_CACHEDIR", "_TMPDIR", "_DOCKER_USERNAME", "_DOCKER_PASSWORD"];

pub struct Apptainer {
    /// The image is a SIF file, a folder, a URI, or the name of a Docker image.
    pub image: String,
    /// The Python executable inside the image.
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

    async fn launch(&self, plan: &Plan) -> Result<Transport, BackendError> {
        let program = which::which("apptainer").or_else(|_| which::which("singularity"));
        let mut command = Command::new(program.unwrap_or_else(|_| "apptainer".into()));
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy();
            !(name.starts_with("APPTAINER") || name.starts_with("SINGULARITY"))
                || HARMLESS_VARIABLES.iter().any(|harmless| name.ends_with(harmless))
        }));
        command.args(["--quiet", "exec"]).args(ISOLATION_OPTIONS);
        if !plan.network {
            command.args(["--net", "--network", "none"]);
        }
        if plan.source.is_none() {
            command.args(["--scratch", WORKSPACE_PATH]);
        }
        let binds = Binds::of(plan)?;
        command.args(binds.binds.iter().map(|bind| format!("--mount={}", mount(bind))));
        command.arg(self.location()).arg(&self.python).args(python_arguments(""));
        child::spawn(command, "install Apptainer or Singularity", binds)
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

/// Formats a bind as the value of `--mount`, which is a line of CSV.
fn mount(bind: &Bind) -> String {
    let source = bind.source.replace('"', "\"\"");
    let target = bind.target.replace('"', "\"\"");
    format!("type=bind,\"src={source}\",\"dst={target}\"{}", if bind.writable { "" } else { ",ro" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(image: &str) -> String {
        Apptainer { image: image.into(), python: "python3".into() }.location()
    }

    #[test]
    fn an_image_is_a_uri_a_file_or_a_docker_image() {
        assert_eq!(location("oras://registry/tools:1"), "oras://registry/tools:1");
        assert_eq!(location("/images/tools"), "/images/tools");
        assert_eq!(Path::new(&location("tools.sif")), std::path::absolute("tools.sif").unwrap());
        assert_eq!(location("python:3.13-slim"), "docker://python:3.13-slim");
    }

    #[test]
    fn commas_and_quotes_in_a_path_stay_inside_its_field() {
        let mut bind =
            Bind { source: r#"/a,"b"#.into(), target: "/workspace".into(), writable: false };
        assert_eq!(mount(&bind), r#"type=bind,"src=/a,""b","dst=/workspace",ro"#);
        bind.writable = true;
        assert_eq!(mount(&bind), r#"type=bind,"src=/a,""b","dst=/workspace""#);
    }
}
