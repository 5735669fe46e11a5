//! Tells whether a credential has come into the view of a sandbox.
//!
//! A sandbox that mounts the workspace hides the credential files that were there when it started.
//! It cannot hide one that appears later, so nothing may leave it from then on.

use std::sync::Arc;

use super::Workspace;

/// Knows whether a sandbox can still be trusted with the workspace.
pub trait Watch: Send + Sync {
    /// Returns what has come into the sandbox's view that it must not see. The answer covers all
    /// that happened before the call, and never goes back to `None`.
    fn exposure(&self) -> Option<String>;
}

impl Workspace {
    /// Sets the watch that [`guard`](Self::guard) consults. A sandbox calls this if it mounts this
    /// workspace and shares its files with another sandbox.
    pub fn set_watch(&self, watch: Arc<dyn Watch>) {
        *self.watch.lock() = Some(watch);
    }

    pub(crate) fn watch(&self) -> Option<Arc<dyn Watch>> {
        self.watch.lock().clone()
    }
}
