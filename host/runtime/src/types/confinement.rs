//! Where a run's code executes, and whether it is kept inside its sandbox.

use serde_json::{Value, json};

use crate::types::RunGrant;

/// The sandboxes that a run is granted. The dry-run check, approvals, resuming and the journal all
/// read this one value, so they cannot disagree about what a run can reach.
#[derive(Clone, Debug)]
pub struct Confinement {
    pub script: Placement,
    /// The sandbox of `terminal` and the file tools, which is usually the script's own.
    pub terminal: Placement,
}

/// One sandbox of a run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The backend with its host or image, such as `docker python:3.14-slim`.
    pub location: String,
    /// Whether code in this sandbox can change nothing but the sandbox's files, provided that it
    /// has no network.
    pub is_isolated: bool,
}

impl RunGrant {
    /// Whether every change that the script and its commands make passes the host, which can
    /// therefore record it, hold it back or undo it.
    pub(crate) fn is_confined(&self) -> bool {
        let Confinement { script, terminal } = &self.confinement;
        script.is_isolated
            && terminal.is_isolated
            && !self.network
            && self.workspace.remote_folder.is_none()
    }

    /// Returns why a dry run with this grant would change something for good, if it would.
    pub(crate) fn why_no_dry_run(&self) -> Option<&'static str> {
        if self.workspace.remote_folder.is_some() {
            Some("a remote workspace is changed in place; use --workspace")
        } else if self.network {
            Some("what a script sends over the network cannot be held back")
        } else if !self.confinement.script.is_isolated {
            // An unconfined terminal is no obstacle, because the gate skips its commands.
            Some("what an unconfined script does cannot be held back; leave out --unconfined")
        } else {
            None
        }
    }

    /// Returns the part of an approval that says where a command runs and what it can reach from
    /// there.
    pub(crate) fn terminal_scope(&self) -> Value {
        let Placement { location, is_isolated } = &self.confinement.terminal;
        json!({"location": location, "isolated": is_isolated, "network": self.network})
    }
}
