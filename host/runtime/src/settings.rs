//! What a host gives all its runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use toolcell_core::workspace::Grant;

use crate::journal::Journal;
use crate::{Approver, FileRules, Overflow, Policy, Secrets, Terms};

pub struct Settings {
    /// The most that a run gets.
    pub terms: Terms,
    pub env: BTreeMap<String, String>,
    pub secrets: Arc<Secrets>,
    /// Where the files of the private folder are kept.
    pub artifacts: Option<Grant>,
    pub overflow: Option<Arc<Overflow>>,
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
    pub fn why_no_undo(&self, terms: &Terms) -> Option<String> {
        let grant = &terms.workspace;
        let why = match grant {
            _ if !grant.writable || grant.is_private() => return None,
            _ if grant.remote_folder.is_some() => "a remote workspace is changed in place",
            _ if self.journal.is_none() => "the journal is off",
            _ if !self.keeps_undo && !grant.is_dry_run => "undo was turned off",
            _ => return None,
        };
        Some(why.into())
    }
}
