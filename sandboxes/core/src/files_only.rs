//! A stand-in for a sandbox, for a run that calls tools and has no script.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    BackendError, Enforcement, Execution, Exit, Files, Limit, Mechanism, Sandbox, SandboxSpec,
};

/// Offers a run's workspace on this machine, under the user's rules, and runs no code.
pub struct FilesOnly {
    files: Arc<dyn Files>,
}

impl FilesOnly {
    pub fn new(spec: &SandboxSpec) -> Self {
        Self { files: spec.files() }
    }
}

#[async_trait]
impl Sandbox for FilesOnly {
    async fn execute(&mut self, _: Execution) -> Result<Exit, BackendError> {
        Err(BackendError::Refused("this sandbox was started for tools, and runs no script".into()))
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.files.clone())
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        let enforced = |how| Mechanism::new(Enforcement::Enforced, how);
        BTreeMap::from([
            (Limit::Cpu, enforced("no code runs")),
            (Limit::Memory, enforced("no code runs")),
            (Limit::Processes, enforced("no code runs")),
            (Limit::Disk, enforced("the host")),
        ])
    }
}
