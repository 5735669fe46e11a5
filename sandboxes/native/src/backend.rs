use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::{JoinError, JoinHandle};
use toolcell_core::{Backend, BackendError, Capabilities, Sandbox, SandboxSpec};

use crate::connection::Connection;
use crate::plan::{FolderUse, Found, Placement};
use crate::sandbox::NativeSandbox;
use crate::workspace::proof::WrongWorkspace;
use crate::{Launcher, LauncherFeatures, Plan};

type Starting = JoinHandle<Result<Connection, BackendError>>;

/// A credential file was saved while the sandbox was starting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Exposed(String);

pub struct NativeBackend {
    launcher: Arc<dyn Launcher>,
    single_run: bool,
    lacks_layers: AtomicBool,
    spares_wanted: usize,
    spares: Mutex<VecDeque<(Plan, Starting)>>,
}

impl NativeBackend {
    /// With `single_run`, a run returns only once its sandbox is gone, as the process will exit.
    pub fn new(launcher: impl Launcher, single_run: bool) -> Self {
        Self {
            launcher: Arc::new(launcher),
            single_run,
            lacks_layers: AtomicBool::new(false),
            spares_wanted: 0,
            spares: Mutex::default(),
        }
    }

    /// Keeps sandboxes started in advance. Each serves one run, and only one with the same plan.
    pub fn with_spares(self, spares_wanted: usize) -> Self {
        Self { spares_wanted: if self.single_run { 0 } else { spares_wanted }, ..self }
    }

    /// A task, so that a caller who gives up does not leave a container half made.
    fn open(&self, plan: &Plan, spec: &SandboxSpec) -> Starting {
        let (launcher, plan, workspace) =
            (self.launcher.clone(), plan.clone(), spec.workspace.clone());
        tokio::spawn(async move { Connection::open(&*launcher, &plan, workspace).await })
    }

    fn take_spare(&self, plan: &Plan, spec: &SandboxSpec) -> Option<Starting> {
        // Those hold one run's own files.
        if plan.copy.is_some() || plan.scratch.is_some() {
            return None;
        }
        let mut spares = self.spares.lock();
        spares.retain(|(planned, _)| planned == plan);
        let spare = spares.pop_front();
        while spares.len() < self.spares_wanted {
            spares.push_back((plan.clone(), self.open(plan, spec)));
        }
        spare.map(|(_, starting)| starting)
    }

    async fn start_as(
        &self,
        plan: Plan,
        found: Found,
        spec: &SandboxSpec,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        // Nothing has run in a spare, so one that failed can be passed over.
        let spare = match self.take_spare(&plan, spec) {
            Some(starting) => starting.await.map_err(panicked)?.ok(),
            None => None,
        };
        let connection = match spare.filter(|spare| !spare.stream.has_ended()) {
            Some(spare) => spare,
            None => self.open(&plan, spec).await.map_err(panicked)??,
        };
        if let Some(watch) = &found.watch {
            connection.stream.obey_watch(watch.clone());
        }
        if let Some(exposure) = connection.stream.exposure() {
            connection.gone.clone().await;
            return Err(BackendError::while_trying("set up the sandbox")(Exposed(exposure)));
        }
        Ok(Box::new(NativeSandbox::new(connection, plan, found, spec.clone(), self.single_run)))
    }
}

#[async_trait]
impl Backend for NativeBackend {
    fn name(&self) -> &str {
        self.launcher.name()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.has_shell = true;
        capabilities.is_confined = self.launcher.is_confined();
        capabilities.can_share_files = self.launcher.may_mount();
        capabilities.description = "Python 3.9 or later with its standard library, yaml and \
            whatever is installed there. Subprocesses and threads work."
            .into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let mut features = self.launcher.features().await?;
        features.layers &= !self.lacks_layers.load(Relaxed);
        let (plan, found) = plan(&spec, features.clone(), Placement::Best).await?;
        let wants_layer = plan.folder_for == Some(FolderUse::Layer);
        let is_mounted = found.watch.is_some();
        let error = match self.start_as(plan, found, &spec).await {
            Err(error) if is_mounted => error,
            started => return started,
        };
        // Only trying tells whether this kernel, engine and file system can make an overlay.
        let is_exposed = is_caused_by::<Exposed>(&error);
        if !(wants_layer || is_exposed || is_caused_by::<WrongWorkspace>(&error)) {
            return Err(error);
        }
        tracing::info!("the workspace is copied, since its mount failed: {error}");
        let (plan, found) = self::plan(&spec, features, Placement::Copy).await?;
        let copied = self.start_as(plan, found, &spec).await?;
        self.lacks_layers.fetch_or(wants_layer && !is_exposed, Relaxed);
        Ok(copied)
    }

    async fn close(&self) {
        self.launcher.close().await;
    }
}

async fn plan(
    spec: &SandboxSpec,
    features: LauncherFeatures,
    placement: Placement,
) -> Result<(Plan, Found), BackendError> {
    let spec = spec.clone();
    tokio::task::spawn_blocking(move || Plan::new(&spec, &features, placement))
        .await
        .map_err(panicked)?
}

fn is_caused_by<E: std::error::Error + 'static>(error: &BackendError) -> bool {
    matches!(error, BackendError::Failed { cause, .. } if cause.is::<E>())
}

fn panicked(error: JoinError) -> BackendError {
    BackendError::while_trying("start the sandbox")(error)
}
