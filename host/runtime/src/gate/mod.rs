//! The one path that every tool call takes. `call.rs` has its steps in their order, and each other
//! file holds the state and the details of some of them.

mod active_call;
mod approvals;
mod bridge;
mod budget;
mod call;
mod call_log;
mod children;
mod counts;
mod flush;
mod judging;
mod model_call;
mod order;
mod page_requests;
mod peer;
mod replay;
mod retries;
mod writes;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use toolcell_core::workspace::WriteBudget;
use toolcell_core::{Control, Files, Limit, Stop};

use self::active_call::ActiveCall;
pub use self::approvals::ApprovalRequest;
use self::approvals::{Approvals, GivenAnswer};
pub use self::bridge::Service;
pub use self::budget::Budget;
pub use self::call_log::CallLog;
pub use self::children::Children;
pub use self::counts::{CallCounts, Suspension};
pub use self::flush::Flusher;
use self::model_call::Timing;
pub use self::model_call::{CallInternals, ModelCall, RunFacts};
use self::order::CallOrder;
pub use self::peer::Peer;
pub use self::writes::Listing;
use crate::approval::{Approver, Policy};
use crate::changes::HeldChanges;
use crate::tools::{Terminal, ToolState, Toolbox};
use crate::types::{Image, RunGrant, Slot};
use crate::util::Secrets;

/// Everything that a gate is made from. `run/` fills it in.
pub struct GateSetup<'a> {
    pub grant: &'a RunGrant,
    pub control: Control,
    pub secrets: Arc<Secrets>,
    pub policy: Arc<Policy>,
    pub approver: Option<Approver>,
    pub approval_timeout: Duration,
    /// The answers that a resumed run was given before, by the digest of their question.
    pub earlier_answers: Vec<(String, GivenAnswer)>,
    /// A server's run lends this to other runs while it waits for an approval.
    pub slot: Option<Arc<Slot>>,
    pub budget: Budget,
    /// This is present if changed paths count against the limit on writes too.
    pub write_budget: Option<Arc<WriteBudget>>,
    pub sandbox: SandboxAccess,
    pub log: CallLog,
    /// The gate keeps this up to date, for whoever reports the run's progress.
    pub calls_made: Arc<AtomicU64>,
    pub run: RunFacts,
    /// The call of another run that has started this one.
    pub parent: Option<Arc<ModelCall>>,
    pub children: Children,
}

/// What tools can reach of the run's sandbox. All of it is absent if the run has none.
#[derive(Default)]
pub struct SandboxAccess {
    pub files: Option<Arc<dyn Files>>,
    pub terminal: Option<Arc<Terminal>>,
    pub state: Option<Arc<ToolState>>,
    /// This is present if the script's changes to files do not reach the workspace as it makes
    /// them.
    pub flusher: Option<Flusher>,
    /// This is present if the run's changes to files are held until they are approved.
    pub held_changes: Option<Arc<HeldChanges>>,
    /// The workspace that holds the open files of a script on wasi.
    pub workspace: Option<Arc<toolcell_core::Workspace>>,
}

/// The gate of one run.
pub struct Gate {
    pub tools: Toolbox,
    control: Control,
    secrets: Arc<Secrets>,
    sandbox: SandboxAccess,
    budget: Budget,
    write_budget: Option<Arc<WriteBudget>>,
    timing: Timing,
    run: Arc<RunFacts>,
    parent: Option<Arc<ModelCall>>,
    children: Children,
    order: CallOrder,
    approvals: Approvals,
    log: CallLog,
    counts: Mutex<CallCounts>,
    images: Mutex<Vec<Image>>,
    calls_made: Arc<AtomicU64>,
    is_dry_run: bool,
    is_confined: bool,
    /// Whether a shell command or a file tool could change something that outlives the run.
    has_lasting_effects: bool,
}

impl Gate {
    pub fn new(setup: GateSetup<'_>) -> Arc<Self> {
        let grant = setup.grant;
        let workspace = &grant.workspace;
        let keeps_changes = workspace.writable && !workspace.is_private() && !workspace.is_dry_run;
        let folder = workspace.folder.as_ref().map(|folder| folder.display().to_string());
        Arc::new(Self {
            tools: grant.tools.for_run(),
            control: setup.control,
            secrets: setup.secrets,
            sandbox: setup.sandbox,
            budget: setup.budget,
            write_budget: setup.write_budget,
            timing: Timing::new(grant, &setup.run),
            run: Arc::new(setup.run),
            parent: setup.parent,
            children: setup.children,
            order: CallOrder::default(),
            approvals: Approvals {
                policy: setup.policy,
                approver: setup.approver,
                timeout: setup.approval_timeout,
                slot: setup.slot,
                answers: setup.earlier_answers.into(),
                workspace_name: folder.or(workspace.remote_folder.clone()),
                terminal_scope: grant.terminal_scope(),
                has_remote_workspace: workspace.remote_folder.is_some(),
            },
            log: setup.log,
            counts: Mutex::new(CallCounts {
                has_effects: !grant.is_confined(),
                ..CallCounts::default()
            }),
            images: Mutex::default(),
            calls_made: setup.calls_made,
            is_dry_run: workspace.is_dry_run,
            is_confined: grant.is_confined(),
            has_lasting_effects: keeps_changes || !grant.is_confined(),
        })
    }

    /// Suspends the run. The future never completes, so the call that led here gets no answer.
    async fn suspend<T>(&self, suspension: Suspension) -> T {
        self.begin_suspension(suspension);
        std::future::pending().await
    }

    /// Starts no more calls, and stops the run once no write would be cut off.
    pub fn begin_suspension(&self, suspension: Suspension) {
        self.counts.lock().suspension.get_or_insert(suspension);
        self.log.writes_in_flight.close();
        let writes = self.log.writes_in_flight.clone();
        let control = self.control.clone();
        // The waiting is a task of its own, since the script may give up the call that led here.
        tokio::spawn(async move {
            tokio::select! {
                () = writes.wait() => control.stop(Stop::Held),
                _ = control.stopped() => {}
            }
        });
    }

    /// Ends the run at a limit. The future never completes, so that the script has no error to
    /// catch and carry on from.
    async fn end_run<T>(&self, limit: Limit) -> T {
        self.counts.lock().refused += 1;
        self.control.stop(Stop::Limit(limit));
        std::future::pending().await
    }
}
