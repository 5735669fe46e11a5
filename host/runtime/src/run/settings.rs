//! What a host gives all its runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use toolcell_core::Control;
use toolcell_core::workspace::Grant;

use crate::approval::{Approver, Policy};
use crate::builtin::CutOutputs;
use crate::changes::{FileRules, FileSettings};
use crate::gate::{Budget, CallLog, Children, GateSetup, ModelCall, RunFacts, SandboxAccess};
use crate::journal::{Journal, Recorder};
use crate::packages::PackageSettings;
use crate::types::{InputFiles, RunGrant, Script};
use crate::util::Secrets;

pub struct Settings {
    /// The most that a run is granted. A request can only tighten it.
    pub grant: RunGrant,
    pub env: BTreeMap<String, String>,
    /// The files and the global variables that every sandbox starts with.
    pub files: InputFiles,
    pub inputs: serde_json::Map<String, serde_json::Value>,
    pub packages: PackageSettings,
    /// Whether each script's tool calls are type-checked before it runs.
    pub checks_first: bool,
    pub secrets: Arc<Secrets>,
    /// The folder in which the files of a private workspace are kept after a run.
    pub artifacts: Option<Grant>,
    /// The store of outputs that were too long for their results, which `read_output` reads.
    pub overflow: Option<Arc<CutOutputs>>,
    pub policy: Arc<Policy>,
    /// The part of the policy that covers every change to the workspace.
    pub file_rules: Option<FileRules>,
    pub approver: Option<Approver>,
    pub approval_timeout: Duration,
    pub journal: Option<Arc<dyn Journal>>,
    pub keeps_undo: bool,
    /// The settings that must be the same for a run to be resumed, by their names.
    pub grants: Arc<BTreeMap<String, String>>,
    /// The options from which the command line made these settings.
    pub options: Arc<serde_json::Value>,
}

impl Settings {
    /// Gives a sandbox's first script the host's files and variables, unless it has its own.
    pub(crate) fn add_inputs(&self, script: &mut Script) {
        for (name, content) in &self.files.0 {
            script.files.0.entry(name.clone()).or_insert_with(|| content.clone());
        }
        for (name, value) in &self.inputs {
            script.inputs.entry(name).or_insert_with(|| value.clone());
        }
    }

    pub(crate) fn for_files(&self, parent: Option<&ModelCall>) -> FileSettings<'_> {
        FileSettings {
            secrets: &self.secrets,
            rules: self.file_rules.as_ref(),
            keeps_undo: self.keeps_undo,
            has_artifacts: self.artifacts.is_some(),
            logs_of_ancestors: parent.map(ModelCall::undo_logs).unwrap_or_default(),
        }
    }

    /// Sets up the gate of a run that has no sandbox, and nothing to replay. A caller that has
    /// those adds them. `approver` is asked in place of the host's own.
    pub(crate) fn gate_setup<'a>(
        &self,
        run_id: &str,
        grant: &'a RunGrant,
        control: &Control,
        approver: Option<Approver>,
        recorder: Option<Arc<Recorder>>,
    ) -> GateSetup<'a> {
        GateSetup {
            grant,
            control: control.clone(),
            secrets: self.secrets.clone(),
            policy: self.policy.clone(),
            approver: approver.or_else(|| self.approver.clone()),
            approval_timeout: self.approval_timeout,
            earlier_answers: Vec::new(),
            slot: None,
            budget: Budget::new(&grant.limits, None),
            write_budget: None,
            sandbox: SandboxAccess::default(),
            log: CallLog::new(run_id, recorder),
            calls_made: Arc::default(),
            run: RunFacts::default(),
            parent: None,
            children: Children::default(),
        }
    }

    /// Returns why a run's changes to its workspace cannot be undone. It is `None` if they can, or
    /// if the run cannot change a workspace.
    pub fn why_no_undo(&self, grant: &RunGrant) -> Option<String> {
        let workspace_grant = &grant.workspace;
        let why = match workspace_grant {
            _ if !workspace_grant.writable || workspace_grant.is_private() => return None,
            _ if workspace_grant.remote_folder.is_some() => {
                "a remote workspace is changed in place"
            }
            _ if self.journal.is_none() => "the journal is off",
            _ if !self.keeps_undo && !workspace_grant.is_dry_run => "undo was turned off",
            _ => return None,
        };
        Some(why.into())
    }
}
