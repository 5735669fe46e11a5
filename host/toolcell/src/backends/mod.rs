//! The backends that a user can choose from. `table.rs` has a row for each.

mod constructors;
mod hosted;
mod table;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use toolcell_core::{Backend, Progress};

pub use self::constructors::share_wasi_engine;
pub use self::table::{BACKENDS, BackendKind, Probe, Target};
use crate::Error;

type Built = Result<Arc<dyn Backend>, Error>;

/// Chooses where scripts or their terminal run. The default is [`wasi`](Self::wasi), and any
/// [`Backend`] of your own converts into a choice.
///
/// Every backend except `wasi` is behind a cargo feature that is on by default. Without that
/// feature, building the cell fails and names it.
#[derive(Clone)]
#[must_use]
pub struct BackendChoice {
    source: Source,
    /// The image, the host or the words of the command, as the backend's [`Target`] says.
    target: Vec<String>,
    python: Option<String>,
    ssh_config: Option<PathBuf>,
    unconfined: bool,
    never_pull: bool,
    namespace: Option<String>,
    kube_context: Option<String>,
    runtime_class: Option<String>,
    sdk_python: Option<PathBuf>,
    sandbox_name: Option<String>,
    sandbox_lifetime: Option<Duration>,
}

#[derive(Clone)]
enum Source {
    BuiltIn(&'static BackendKind),
    Custom(Arc<dyn Backend>),
    #[cfg(feature = "native")]
    Launcher(Arc<dyn toolcell_process::Launcher>),
}

/// What every backend of a cell is built with.
pub struct BackendContext {
    pub cache: PathBuf,
    pub single_run: bool,
    /// How many jobs run at once, if the cell is made for a batch.
    pub batch_jobs: Option<usize>,
    pub timeout: Duration,
    pub remote_workspace: Option<String>,
    pub progress: Option<Progress>,
    /// A backend adds the files of this machine that it runs or obeys outside any sandbox, so that
    /// no script can change them.
    pub trusted: Vec<PathBuf>,
}

impl Default for BackendChoice {
    fn default() -> Self {
        Self::of(&BACKENDS[0], Vec::new())
    }
}

impl BackendChoice {
    pub(crate) fn of(kind: &'static BackendKind, target: Vec<String>) -> Self {
        Self {
            source: Source::BuiltIn(kind),
            target,
            python: None,
            ssh_config: None,
            unconfined: false,
            never_pull: false,
            namespace: None,
            kube_context: None,
            runtime_class: None,
            sdk_python: None,
            sandbox_name: None,
            sandbox_lifetime: None,
        }
    }

    fn named(name: &str, target: Vec<String>) -> Self {
        Self::of(BackendKind::named(name).expect("the table has this row"), target)
    }

    /// Runs scripts on WebAssembly, inside this process. This is the default backend.
    pub fn wasi() -> Self {
        Self::default()
    }

    /// Runs scripts with this machine's Python, confined by the kernel.
    pub fn local() -> Self {
        Self::named("local", Vec::new())
    }

    /// Runs each script in a container of `image`, on the Docker or Podman engine that
    /// `DOCKER_HOST` names.
    pub fn docker(image: impl Into<String>) -> Self {
        Self::named("docker", vec![image.into()])
    }

    /// Runs scripts with the Python of a host that the system's `ssh` reaches without a prompt.
    pub fn ssh(host: impl Into<String>) -> Self {
        Self::named("ssh", vec![host.into()])
    }

    /// Runs scripts in an Apptainer container. `image` is a SIF file, a folder, a URI or the name
    /// of a Docker image.
    pub fn apptainer(image: impl Into<String>) -> Self {
        Self::named("apptainer", vec![image.into()])
    }

    /// Runs each script in a pod of `image`, on the kubeconfig's cluster or on the one that this
    /// process runs in.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::named("kubernetes", vec![image.into()])
    }

    /// Sets the namespace of the `kubernetes` backend's pods. The default is the context's own.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..self }
    }

    /// Sets the kubeconfig context that the `kubernetes` backend uses. The default is the current
    /// one.
    pub fn kube_context(self, name: impl Into<String>) -> Self {
        Self { kube_context: Some(name.into()), ..self }
    }

    /// Sets the `runtimeClassName` of the `kubernetes` backend's pods, such as `gvisor`. By default
    /// they name none. With any other backend, building the cell fails, since scripts would run
    /// without the isolation that this asks for.
    pub fn runtime_class(self, name: impl Into<String>) -> Self {
        Self { runtime_class: Some(name.into()), ..self }
    }

    /// Runs scripts with the Python behind a program whose stdin and stdout lead to `sh`, with no
    /// terminal in between.
    pub fn command(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::named("command", argv.into_iter().map(Into::into).collect())
    }

    /// Chooses the Python of a native backend, by its path or name there. Outside containers it may
    /// also be a virtualenv's folder. The default is `python3`.
    pub fn python(self, python: impl Into<String>) -> Self {
        Self { python: Some(python.into()), ..self }
    }

    /// Sets the config file that the `ssh` backend uses. The default is `~/.ssh/config`.
    pub fn ssh_config(self, file: impl Into<PathBuf>) -> Self {
        Self { ssh_config: Some(file.into()), ..self }
    }

    /// Gives a script on `local`, `ssh`, `command`, a hosted backend or a launcher all the access of
    /// the account that runs it. By default the kernel confines the script.
    pub fn unconfined(self, unconfined: bool) -> Self {
        Self { unconfined, ..self }
    }

    /// Makes `docker`, `kubernetes` and `apptainer` fail if their image is missing. By default they
    /// pull it.
    pub fn never_pull(self, never_pull: bool) -> Self {
        Self { never_pull, ..self }
    }

    /// Returns the backend's row in the table, unless it is the program's own.
    pub(crate) fn kind(&self) -> Option<&'static BackendKind> {
        match self.source {
            Source::BuiltIn(kind) => Some(kind),
            _ => None,
        }
    }

    /// Returns the words that say which machine and image code runs on. They are stored with runs
    /// and are part of approvals, so their form must not change.
    pub(crate) fn destination(&self) -> Vec<String> {
        let Some(kind) = self.kind() else { return Vec::new() };
        let mut words = match kind.target {
            Target::CommandLine => vec![format!("{:?}", self.target)],
            _ => self.target.clone(),
        };
        for (name, value) in (kind.destination)(self) {
            words.extend(value.map(|value| format!("{name}={value}")));
        }
        words
    }

    pub(crate) fn build(self, context: &mut BackendContext) -> Built {
        self.check_protection_applies()?;
        match self.source {
            Source::Custom(backend) => Ok(backend),
            #[cfg(feature = "native")]
            Source::Launcher(ref launcher) => {
                constructors::through_shell(launcher.clone(), &self, context)
            }
            Source::BuiltIn(kind) => match kind.constructor {
                Some(construct) => construct(self, context),
                None => {
                    Err(Error::missing_feature(&format!("{} backend", kind.name), kind.feature))
                }
            },
        }
    }

    /// Refuses an option that asks for protection and that this backend would not apply. Other
    /// options of other backends are ignored, so that one config can serve several backends.
    fn check_protection_applies(&self) -> Result<(), Error> {
        let applies = self.kind().is_some_and(|kind| kind.has_runtime_class);
        let Some(class) = self.runtime_class.as_ref().filter(|_| !applies) else { return Ok(()) };
        let name = match &self.source {
            Source::BuiltIn(kind) => kind.name,
            Source::Custom(backend) => backend.name(),
            #[cfg(feature = "native")]
            Source::Launcher(launcher) => launcher.name(),
        };
        Err(Error::invalid(format!(
            "runtime_class is {class:?}, which the {name} backend would not apply; use the {} \
             backend, or leave it out (--runtime-class= overrides the config)",
            BackendKind::names(|kind| kind.has_runtime_class).join(" or ")
        )))
    }
}

impl<B: Backend + 'static> From<B> for BackendChoice {
    fn from(backend: B) -> Self {
        Self { source: Source::Custom(Arc::new(backend)), ..Self::default() }
    }
}

impl fmt::Debug for BackendChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BackendChoice").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_keeps_the_form_in_which_runs_have_stored_it() {
        let pods = BackendChoice::kubernetes("img").runtime_class("gvisor").namespace("n");
        assert_eq!(pods.destination(), ["img", "namespace=n", "runtime_class=gvisor"]);
        assert_eq!(BackendChoice::ssh("box").ssh_config("/c").destination(), ["box", "config=/c"]);
        assert_eq!(BackendChoice::command(["nice", "sh"]).destination(), [r#"["nice", "sh"]"#]);
        assert!(BackendChoice::local().namespace("n").destination().is_empty());
    }
}
