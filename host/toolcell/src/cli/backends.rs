//! The options that choose where scripts and their terminal run.

use std::path::PathBuf;

use crate::BackendChoice;
use clap::{Args, ValueEnum, ValueHint};

use crate::cli::failure::Failure;
use crate::cli::options::With;

pub const DEFAULT_IMAGE: &str = "python:3.14-slim";

#[derive(Args, Clone, Debug, Default)]
pub struct BackendOptions {
    /// Where scripts run [default: wasi]
    #[arg(long, env = "TOOLCELL_BACKEND", help_heading = "Sandbox")]
    pub backend: Option<BackendName>,
    /// Where `terminal` and the file tools work [default: the script's backend]
    #[arg(
        long,
        env = "TOOLCELL_TERMINAL",
        value_name = "BACKEND",
        hide_possible_values = true,
        help_heading = "Sandbox"
    )]
    pub terminal: Option<BackendName>,
    /// The Python or virtualenv of a native backend [default: python3]
    #[arg(long, env = "TOOLCELL_PYTHON", value_name = "PATH", value_hint = ValueHint::CommandName, help_heading = "Sandbox")]
    pub python: Option<String>,
    /// For docker, apptainer and kubernetes [default: python:3.14-slim]
    #[arg(long, env = "TOOLCELL_IMAGE", help_heading = "Sandbox")]
    pub image: Option<String>,
    /// For ssh: [USER@]HOST, or a name from your SSH config
    #[arg(long, env = "TOOLCELL_SSH_HOST", value_name = "HOST", help_heading = "Sandbox")]
    pub ssh_host: Option<String>,
    /// For ssh: a file to use instead of ~/.ssh/config
    #[arg(long, env = "TOOLCELL_SSH_CONFIG", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Sandbox")]
    pub ssh_config: Option<PathBuf>,
    /// For kubernetes: where pods go [default: the context's own]
    #[arg(long, env = "TOOLCELL_NAMESPACE", value_name = "NAME", help_heading = "Sandbox")]
    namespace: Option<String>,
    /// For kubernetes: a context of your kubeconfig [default: the current one]
    #[arg(long, env = "TOOLCELL_KUBE_CONTEXT", value_name = "NAME", help_heading = "Sandbox")]
    kube_context: Option<String>,
    /// For kubernetes: the pods' runtimeClassName, such as gvisor
    #[arg(long, env = "TOOLCELL_RUNTIME_CLASS", value_name = "NAME", help_heading = "Sandbox")]
    runtime_class: Option<String>,
    /// For command: a command line whose stdin and stdout lead to sh
    #[arg(
        id = "command_line",
        long = "command",
        env = "TOOLCELL_COMMAND",
        value_name = "WORDS",
        help_heading = "Sandbox"
    )]
    pub command: Option<String>,
    /// For local, ssh and command: give the script all of that account's access
    #[arg(long, env = "TOOLCELL_UNCONFINED", help_heading = "Grants")]
    unconfined: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum BackendName {
    #[default]
    Wasi,
    Local,
    Docker,
    Ssh,
    Apptainer,
    Kubernetes,
    Command,
}

impl BackendName {
    pub fn as_text(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

impl With for BackendChoice {}

impl BackendOptions {
    pub fn for_script(&self) -> BackendName {
        self.backend.unwrap_or_default()
    }

    pub fn for_terminal(&self) -> BackendName {
        self.terminal.unwrap_or(self.for_script())
    }

    pub fn choose(&self, name: BackendName) -> Result<BackendChoice, Failure> {
        let needed = |value: &Option<String>, flag: &str| {
            let missing = || Failure::usage(format!("the {} backend needs {flag}", name.as_text()));
            value.clone().filter(|value| !value.is_empty()).ok_or_else(missing)
        };
        let image = self.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let choice = match name {
            BackendName::Wasi => BackendChoice::wasi(),
            BackendName::Local => BackendChoice::local(),
            BackendName::Docker => BackendChoice::docker(image),
            BackendName::Apptainer => BackendChoice::apptainer(image),
            BackendName::Kubernetes => BackendChoice::kubernetes(image),
            BackendName::Ssh => BackendChoice::ssh(needed(&self.ssh_host, "--ssh-host HOST")?),
            BackendName::Command => {
                let words = shlex::split(&needed(&self.command, "--command WORDS")?);
                BackendChoice::command(
                    words.ok_or_else(|| Failure::usage("--command has an unclosed quote"))?,
                )
            }
        };
        Ok((choice.unconfined(self.unconfined.unwrap_or_default()))
            .with(&self.python, BackendChoice::python)
            .with(&self.ssh_config, BackendChoice::ssh_config)
            .with(&self.namespace, BackendChoice::namespace)
            .with(&self.kube_context, BackendChoice::kube_context)
            .with(&self.runtime_class, BackendChoice::runtime_class))
    }
}
