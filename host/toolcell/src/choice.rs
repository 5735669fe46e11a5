//! The backends that a user can choose from.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use toolcell_core::Progress;
use toolcell_docker::{Docker, DockerOptions};
use toolcell_kubernetes::{Kubernetes, KubernetesOptions};
use toolcell_native::{Isolation, NativeBackend};
use toolcell_process::{AnyCommand, Apptainer, Local, RemotePython, Ssh};
use toolcell_wasi::{WasiBackend, WasiOptions};

use crate::{Backend, Error};

/// Sandboxes that a long-lived host starts in advance.
const SPARES: usize = 2;

/// Where scripts or their terminal run. Any [`Backend`] of your own converts into one.
#[derive(Clone, Default)]
#[must_use]
pub struct BackendChoice {
    kind: Kind,
    python: Option<String>,
    ssh_config: Option<PathBuf>,
    unconfined: bool,
    never_pull: bool,
    namespace: Option<String>,
    kube_context: Option<String>,
    runtime_class: Option<String>,
}

#[derive(Clone, Default)]
enum Kind {
    #[default]
    Wasi,
    Local,
    Docker(String),
    Ssh(String),
    Apptainer(String),
    Kubernetes(String),
    Command(Vec<String>),
    Custom(Arc<dyn Backend>),
}

/// What every backend of a cell is built with.
pub struct BackendContext {
    pub cache: PathBuf,
    pub single_run: bool,
    pub batch_jobs: Option<usize>,
    pub timeout: std::time::Duration,
    pub progress: Option<Progress>,
    /// Collects the files of this machine that a backend runs or obeys outside any sandbox.
    pub trusted: Vec<PathBuf>,
}

impl BackendChoice {
    fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// CPython on WebAssembly, in this process. It is the default.
    pub fn wasi() -> Self {
        Self::default()
    }

    /// This machine's Python, confined by the kernel.
    pub fn local() -> Self {
        Self::of(Kind::Local)
    }

    /// A container for each run, on the Docker or Podman engine that `DOCKER_HOST` names.
    pub fn docker(image: impl Into<String>) -> Self {
        Self::of(Kind::Docker(image.into()))
    }

    /// Python on a host that the system's `ssh` reaches without a prompt.
    pub fn ssh(host: impl Into<String>) -> Self {
        Self::of(Kind::Ssh(host.into()))
    }

    /// `image` is a SIF file, a folder, a URI or the name of a Docker image.
    pub fn apptainer(image: impl Into<String>) -> Self {
        Self::of(Kind::Apptainer(image.into()))
    }

    /// A pod for each run, on the cluster of the kubeconfig, or the one that this process runs in.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::of(Kind::Kubernetes(image.into()))
    }

    /// For `kubernetes`: where pods go, instead of the context's own namespace.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: Some(name.into()), ..self }
    }

    /// For `kubernetes`: a context to use instead of the current one.
    pub fn kube_context(self, name: impl Into<String>) -> Self {
        Self { kube_context: Some(name.into()), ..self }
    }

    /// For `kubernetes`: the pods' `runtimeClassName`, such as `gvisor`.
    pub fn runtime_class(self, name: impl Into<String>) -> Self {
        Self { runtime_class: Some(name.into()), ..self }
    }

    /// Python behind a program whose stdin and stdout lead to `sh`, with no terminal in between.
    pub fn command(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Kind::Command(argv.into_iter().map(Into::into).collect()))
    }

    /// The Python of a native backend, by its path or name there. Outside containers it may also
    /// be a virtualenv's folder. By default `python3`.
    pub fn python(self, python: impl Into<String>) -> Self {
        Self { python: Some(python.into()), ..self }
    }

    /// For `ssh`: a file to use instead of `~/.ssh/config`.
    pub fn ssh_config(self, file: impl Into<PathBuf>) -> Self {
        Self { ssh_config: Some(file.into()), ..self }
    }

    /// For `local`, `ssh` and `command`: gives the script all the access of the account that runs it.
    pub fn unconfined(self, unconfined: bool) -> Self {
        Self { unconfined, ..self }
    }

    /// For `docker` and `kubernetes`: fails on a missing image instead of pulling it.
    pub fn never_pull(self, never_pull: bool) -> Self {
        Self { never_pull, ..self }
    }

    pub(crate) fn is_wasi(&self) -> bool {
        matches!(self.kind, Kind::Wasi)
    }

    /// Whether it has files of its own, so that a workspace can be there.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.kind, Kind::Ssh(_) | Kind::Command(_))
    }

    /// The settings that decide which machine and image code runs on.
    pub(crate) fn destination(&self) -> Vec<String> {
        let setting = |name: &str, value: Option<String>| Some(format!("{name}={}", value?));
        let words = match &self.kind {
            Kind::Wasi | Kind::Local | Kind::Custom(_) => Vec::new(),
            Kind::Apptainer(image) => vec![Some(image.clone())],
            Kind::Docker(image) => {
                vec![Some(image.clone()), setting("engine", std::env::var("DOCKER_HOST").ok())]
            }
            Kind::Ssh(host) => {
                let config =
                    self.ssh_config.as_ref().and_then(|file| std::path::absolute(file).ok());
                let config = config.map(|file| file.display().to_string());
                vec![Some(host.clone()), setting("config", config)]
            }
            Kind::Kubernetes(image) => vec![
                Some(image.clone()),
                setting("context", self.kube_context.clone()),
                setting("namespace", self.namespace.clone()),
                setting("runtime_class", self.runtime_class.clone()),
            ],
            Kind::Command(words) => vec![Some(format!("{words:?}"))],
        };
        words.into_iter().flatten().collect()
    }

    pub(crate) fn build(self, context: &mut BackendContext) -> Result<Arc<dyn Backend>, Error> {
        let (single_run, progress) = (context.single_run, context.progress.clone());
        let python = self.python.unwrap_or_else(|| "python3".into());
        let isolation = if self.unconfined { Isolation::None } else { Isolation::Kernel };
        let native = match self.kind {
            Kind::Custom(backend) => return Ok(backend),
            Kind::Wasi => {
                let options =
                    WasiOptions { cache: context.cache.clone(), pooled: !single_run, progress };
                return Ok(Arc::new(WasiBackend::new(options)));
            }
            Kind::Local => {
                let local = Local::new(python.as_ref(), &context.cache, isolation);
                context.trusted.extend(local.trusted_paths());
                NativeBackend::new(local, single_run).with_spares(SPARES)
            }
            Kind::Docker(image) => {
                let options = DockerOptions { image, python, may_pull: !self.never_pull, progress };
                NativeBackend::new(Docker::new(options), single_run).with_spares(SPARES)
            }
            Kind::Kubernetes(image) => {
                // A kubeconfig can name a program to run.
                context.trusted.extend(
                    std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default())
                        .filter(|it| it.is_file()),
                );
                let Self { namespace, kube_context: context, runtime_class, never_pull, .. } = self;
                let spares = if single_run {
                    0
                } else {
                    context.batch_jobs.map_or(SPARES, |jobs| jobs.div_ceil(2))
                };
                let options = KubernetesOptions {
                    image,
                    python,
                    namespace,
                    context,
                    runtime_class,
                    may_pull: !never_pull,
                    timeout: context.timeout,
                    spares,
                };
                NativeBackend::new(Kubernetes::new(options), single_run)
            }
            Kind::Apptainer(image) => {
                context.trusted.extend(Some(PathBuf::from(&image)).filter(|path| path.exists()));
                NativeBackend::new(Apptainer { image, python }, single_run)
            }
            Kind::Ssh(host) => {
                context.trusted.extend(self.ssh_config.clone());
                let python = RemotePython { python, isolation };
                NativeBackend::new(Ssh::new(host, self.ssh_config, python, single_run), single_run)
            }
            Kind::Command(mut arguments) => {
                if arguments.is_empty() {
                    return Err(Error::invalid("the command backend's command is empty"));
                }
                context
                    .trusted
                    .extend(arguments.iter().map(PathBuf::from).filter(|it| it.is_file()));
                let (program, python) = (arguments.remove(0), RemotePython { python, isolation });
                NativeBackend::new(AnyCommand { program, arguments, python }, single_run)
            }
        };
        Ok(Arc::new(native))
    }
}

impl<B: Backend + 'static> From<B> for BackendChoice {
    fn from(backend: B) -> Self {
        Self::of(Kind::Custom(Arc::new(backend)))
    }
}

impl fmt::Debug for BackendChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BackendChoice").finish_non_exhaustive()
    }
}
