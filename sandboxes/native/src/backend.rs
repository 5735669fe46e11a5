//! The [`Backend`] that plans and starts sandboxes through any [`Launcher`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::{JoinError, JoinHandle};
use toolcell_core::{Backend, BackendError, Capabilities, Sandbox, SandboxSpec};

use crate::connection::Connection;
use crate::plan::{FolderUse, LargerPages, LocalWorkspace, Placement};
use crate::sandbox::NativeSandbox;
use crate::workspace::listing::PAGE_BYTES;
use crate::workspace::mount_check::WrongWorkspace;
use crate::{Launcher, LauncherFeatures, Plan};

/// No kernel that can run a sandbox has larger pages, so a larger report is not believed.
const MAX_PAGE_BYTES: u64 = 64 << 10;

type Starting = JoinHandle<Result<Connection, BackendError>>;

/// A credential file was saved while the sandbox was starting.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Exposed(String);

pub struct NativeBackend {
    launcher: Arc<dyn Launcher>,
    single_run: bool,
    /// Set once an overlay has failed to mount, so that later runs do not try one.
    lacks_layers: AtomicBool,
    /// The largest size of a page that a sandbox has reported.
    page_bytes: AtomicU64,
    spares_wanted: usize,
    spares: Mutex<VecDeque<(Plan, Starting)>>,
}

impl NativeBackend {
    /// Makes a backend. Pass `single_run` if the process exits after one run. The run then returns
    /// only once its sandbox has been cleaned up.
    pub fn new(launcher: impl Launcher, single_run: bool) -> Self {
        Self {
            launcher: Arc::new(launcher),
            single_run,
            lacks_layers: AtomicBool::new(false),
            page_bytes: AtomicU64::new(PAGE_BYTES),
            spares_wanted: 0,
            spares: Mutex::default(),
        }
    }

    /// Keeps this many sandboxes started in advance. A spare serves one run, which must have the
    /// same plan.
    pub fn with_spares(self, spares_wanted: usize) -> Self {
        Self { spares_wanted: if self.single_run { 0 } else { spares_wanted }, ..self }
    }

    /// Opens a connection in a task, so that a caller who gives up leaves no half-made container.
    fn open(&self, plan: &Plan, spec: &SandboxSpec) -> Starting {
        let launcher = self.launcher.clone();
        let plan = plan.clone();
        let workspace = spec.workspace.clone();
        tokio::spawn(async move { Connection::open(&*launcher, &plan, workspace).await })
    }

    fn take_spare(&self, plan: &Plan, spec: &SandboxSpec) -> Option<Starting> {
        // A copy or a shared `/tmp` holds one run's own files, so no spare can serve that run.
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

    async fn plan(
        &self,
        spec: &SandboxSpec,
        features: LauncherFeatures,
        placement: Placement,
    ) -> Result<(Plan, LocalWorkspace), BackendError> {
        let (spec, page_bytes) = (spec.clone(), self.page_bytes.load(Relaxed));
        tokio::task::spawn_blocking(move || Plan::new(&spec, &features, placement, page_bytes))
            .await
            .map_err(panicked)?
    }

    async fn mount_or_copy(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let mut features = self.launcher.features().await?;
        features.layers &= !self.lacks_layers.load(Relaxed);
        let (plan, local) = self.plan(spec, features.clone(), Placement::PreferMount).await?;
        let wants_layer = plan.folder_for == Some(FolderUse::Layer);
        let is_mounted = local.watch.is_some();
        let error = match self.start_as(plan, local, spec).await {
            Err(error) if is_mounted => error,
            started => return started,
        };
        // Only trying tells whether this kernel, engine and file system can make an overlay.
        let is_exposed = cause_of::<Exposed>(&error).is_some();
        if !(wants_layer || is_exposed || cause_of::<WrongWorkspace>(&error).is_some()) {
            return Err(error);
        }
        tracing::info!("the workspace is copied, since its mount failed: {error}");
        let (plan, local) = self.plan(spec, features, Placement::Copy).await?;
        let copied = self.start_as(plan, local, spec).await?;
        self.lacks_layers.fetch_or(wants_layer && !is_exposed, Relaxed);
        Ok(copied)
    }

    async fn start_as(
        &self,
        plan: Plan,
        local: LocalWorkspace,
        spec: &SandboxSpec,
    ) -> Result<Box<dyn Sandbox>, BackendError> {
        // Nothing has run in a spare, so a spare that failed can safely be skipped.
        let spare = match self.take_spare(&plan, spec) {
            Some(starting) => starting.await.map_err(panicked)?.ok(),
            None => None,
        };
        let connection = match spare.filter(|spare| !spare.stream.has_ended()) {
            Some(spare) => spare,
            None => self.open(&plan, spec).await.map_err(panicked)??,
        };
        if let Some(watch) = &local.watch {
            connection.stream.end_on_local_exposure(watch.clone());
        }
        if let Some(exposure) = connection.stream.exposure() {
            connection.teardown.clone().await;
            return Err(BackendError::while_trying("set up the sandbox")(Exposed(exposure)));
        }
        let mut sandbox =
            NativeSandbox::new(connection, plan, local, spec.clone(), self.single_run);
        sandbox.send_packages().await?;
        Ok(Box::new(sandbox))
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
        capabilities.is_paid = self.launcher.is_paid();
        capabilities.can_share_files = self.launcher.may_mount();
        capabilities.description = "Python with yaml. Subprocesses work.".into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let error = match self.mount_or_copy(&spec).await {
            Err(error) => error,
            started => return started,
        };
        let Some(&LargerPages(bytes)) = cause_of(&error) else { return Err(error) };
        self.page_bytes.fetch_max(bytes.min(MAX_PAGE_BYTES), Relaxed);
        self.mount_or_copy(&spec).await
    }

    async fn close(&self) {
        self.launcher.close().await;
    }
}

fn cause_of<E: std::error::Error + 'static>(error: &BackendError) -> Option<&E> {
    let BackendError::Failed { cause, .. } = error else { return None };
    cause.downcast_ref()
}

fn panicked(error: JoinError) -> BackendError {
    BackendError::while_trying("start the sandbox")(error)
}
