use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use toolcell_core::{Backend, BackendError, Capabilities, Sandbox, SandboxSpec};

use crate::connection::Connection;
use crate::sandbox::NativeSandbox;
use crate::{Launcher, Plan};

type Starting = JoinHandle<Result<Connection, BackendError>>;

pub struct NativeBackend {
    launcher: Arc<dyn Launcher>,
    single_run: bool,
    spares_wanted: usize,
    spares: Mutex<VecDeque<(Plan, Starting)>>,
}

impl NativeBackend {
    /// With `single_run`, a run returns only once its sandbox is gone, as the process will exit.
    pub fn new(launcher: impl Launcher, single_run: bool) -> Self {
        Self {
            launcher: Arc::new(launcher),
            single_run,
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
}

#[async_trait]
impl Backend for NativeBackend {
    fn name(&self) -> &str {
        self.launcher.name()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.has_shell = true;
        capabilities.can_share_files = self.launcher.may_mount();
        capabilities.description = "Python 3.9 or later with its standard library, yaml and \
            whatever is installed there. Subprocesses and threads work."
            .into();
        capabilities
    }

    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let panicked = || BackendError::while_trying("start the sandbox");
        let (site, planned) = (self.launcher.site().await?, spec.clone());
        let planning = tokio::task::spawn_blocking(move || Plan::new(&planned, &site));
        let (plan, found) = planning.await.map_err(panicked())??;

        // Nothing has run in a spare, so one that failed can be passed over.
        let spare = match self.take_spare(&plan, &spec) {
            Some(starting) => starting.await.map_err(panicked())?.ok(),
            None => None,
        };
        let connection = match spare.filter(|spare| !spare.stream.has_ended()) {
            Some(spare) => spare,
            None => self.open(&plan, &spec).await.map_err(panicked())??,
        };
        Ok(Box::new(NativeSandbox::new(connection, plan, found, spec, self.single_run)))
    }
}
