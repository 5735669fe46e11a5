//! What a host gives all its runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use toolcell_core::workspace::Grant;

use crate::journal::Journal;
use crate::{Approver, CutOutputs, FileRules, Policy, RunGrant, Secrets};

pub struct Settings {
    /// The most that a run gets.
    pub grant: RunGrant,
    pub env: BTreeMap<String, String>,
    pub secrets: Arc<Secrets>,
    /// Where the files of the private folder are kept.
    pub artifacts: Option<Grant>,
    pub overflow: Option<Arc<CutOutputs>>,
    pub policy: Arc<Policy>,
    /// The part of the policy that covers every change to the workspace.
    pub file_rules: Option<FileRules>,
    pub approver: Option<Approver>,
    pub approval_timeout: Duration,
    pub journal: Option<Arc<dyn Journal>>,
    pub keeps_undo: bool,
    /// By name, what must be the same for a run to be resumed.
    pub grants: Arc<BTreeMap<String, String>>,
    /// How the command line made these settings.
    pub options: Arc<serde_json::Value>,
}

impl Settings {
    /// For a run that can change a workspace.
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
