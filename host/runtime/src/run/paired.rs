//! Runs a script on one backend, with its terminal and file tools on another.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use tokio::sync::oneshot;
use toolcell_core::{
    Backend, BackendError, Capabilities, Ending, Execution, Exit, Files, Limit, Mechanism,
    PendingChanges, Sandbox, SandboxSpec, Shell, Stop,
};

pub struct Paired {
    pub script: Arc<dyn Backend>,
    pub terminal: Arc<dyn Backend>,
}

struct PairedSandbox {
    script: Box<dyn Sandbox>,
    terminal: Box<dyn Sandbox>,
    shares_files: bool,
}

impl Paired {
    /// Whether the script can use the terminal's files. It cannot if both sandboxes have shells,
    /// since each would copy or guard the workspace, and not see the other's changes.
    fn may_share_files(&self) -> bool {
        self.terminal.capabilities().can_share_files && !self.script.capabilities().has_shell
    }
}

#[async_trait]
impl Backend for Paired {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.script.capabilities();
        capabilities.has_shell = self.terminal.capabilities().has_shell;
        capabilities.can_share_files = false;
        capabilities.is_replayable = false;
        capabilities.can_fork = false;
        capabilities.is_paid |= self.terminal.capabilities().is_paid;
        capabilities.is_confined &= self.terminal.capabilities().is_confined;
        if !self.may_share_files() {
            capabilities.description +=
                " The workspace is where the terminal is: use the file tools, not open().";
        }
        capabilities
    }

    async fn start(&self, mut spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let mut for_terminal = spec.clone();
        for_terminal.language = toolcell_protocol::Language::Python;
        for_terminal.has_packages = false;
        for_terminal.share_files = self.may_share_files();
        let terminal = self.terminal.start(for_terminal).await?;

        let shared = terminal.shared_files();
        let shares_files = shared.is_some();
        spec.workspace = shared.unwrap_or_else(|| Arc::new(spec.workspace.seen_from_elsewhere()));
        // A script that cannot have the network itself still has it through its terminal.
        spec.network &= self.script.capabilities().has_shell;
        let script = self.script.start(spec).await?;
        Ok(Box::new(PairedSandbox { script, terminal, shares_files }))
    }

    /// With no script, only the terminal's sandbox is needed.
    async fn start_for_tools(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        self.terminal.start_for_tools(spec).await
    }

    async fn close(&self) {
        tokio::join!(self.script.close(), self.terminal.close());
    }
}

#[async_trait]
impl Sandbox for PairedSandbox {
    async fn execute(&mut self, mut execution: Execution) -> Result<Exit, BackendError> {
        execution.program.local_imports &= self.shares_files;
        execution.program.works_in_data &= self.shares_files;
        if let Some(shared) = self.terminal.shared_files() {
            shared.guard(&mut execution);
        }
        let control = execution.control.clone();
        let is_last = execution.program.last;
        let (running, done) = oneshot::channel::<()>();
        let script = self.script.execute(execution).inspect(|_| drop(running));
        let terminal = self.terminal.stand_by(control.clone(), is_last, done.map(drop).boxed());
        let terminal = terminal.inspect(|exit| {
            if matches!(exit, Err(_) | Ok(Exit { ending: Ending::Lost(_), .. })) {
                control.stop(Stop::Lost);
            }
        });
        let (script, terminal) = tokio::join!(script, terminal);
        let mut exit = script?;
        let terminal = terminal?;

        exit.usage.cpu_time += terminal.usage.cpu_time;
        exit.usage.peak_memory_bytes += terminal.usage.peak_memory_bytes;
        exit.warnings.extend(terminal.warnings);
        exit.was_evicted |= terminal.was_evicted;
        exit.has_no_data = terminal.has_no_data && (self.shares_files || exit.has_no_data);
        if let Ending::Lost(cause) = terminal.ending {
            exit.ending = Ending::Lost(format!("its terminal is gone: {cause}"));
        }
        Ok(exit)
    }

    async fn refresh(&mut self) -> Option<String> {
        self.terminal.refresh().await
    }

    async fn why_outdated(&mut self) -> Option<String> {
        self.terminal.why_outdated().await
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        if self.shares_files { self.script.files() } else { self.terminal.files() }
    }

    fn data_views(&self) -> Vec<Arc<dyn Files>> {
        let terminal = self.terminal.files().filter(|_| !self.shares_files);
        self.script.files().into_iter().chain(terminal).collect()
    }

    async fn shut_down_if_over(&mut self) {
        tokio::join!(self.script.shut_down_if_over(), self.terminal.shut_down_if_over());
    }

    fn pending_changes(&self) -> Option<Arc<dyn PendingChanges>> {
        self.terminal.pending_changes()
    }

    fn shell(&self) -> Option<Arc<dyn Shell>> {
        self.terminal.shell()
    }

    /// Returns the weaker of the two sandboxes' mechanisms for each limit.
    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        let mut own = self.script.mechanisms();
        let weaker = |(limit, theirs): (Limit, Mechanism)| {
            let both = [own.remove(&limit)?, theirs];
            Some((limit, both.into_iter().max_by_key(|mechanism| mechanism.enforcement)?))
        };
        self.terminal.mechanisms().into_iter().filter_map(weaker).collect()
    }
}
