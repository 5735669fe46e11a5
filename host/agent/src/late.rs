//! A reference to something that is built later than its holder.

use std::sync::{Arc, OnceLock, Weak};

use toolcell_runtime::ToolError;

/// The agent's tools need the agent, whose executor is built from those tools. The reference is
/// weak, since the two would otherwise keep each other alive.
pub struct Late<T>(Arc<OnceLock<Weak<T>>>);

impl<T> Late<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn set(&self, target: &Arc<T>) {
        self.0.get_or_init(|| Arc::downgrade(target));
    }

    pub fn get(&self) -> Result<Arc<T>, ToolError> {
        let target = self.0.get().and_then(Weak::upgrade);
        target.ok_or_else(|| ToolError::new("the agent has been closed").not_made())
    }
}

impl<T> Clone for Late<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
