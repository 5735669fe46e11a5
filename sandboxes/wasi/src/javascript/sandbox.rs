//! One live instance of the JavaScript guest, serving one run or session.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use toolcell_core::{
    BackendError, Ending, Execution, Exit, Files, Limit, Limits, Mechanism, Sandbox, SandboxSpec,
};

use super::JavaScript;
use super::instances::Instance;
use crate::engine::failed;
use crate::supervise;

pub struct JavaScriptSandbox {
    runtime: Arc<JavaScript>,
    limits: Limits,
    /// The instance, which is `None` once an execution has ended without finishing its program.
    instance: Option<Instance>,
}

impl JavaScriptSandbox {
    pub async fn start(runtime: Arc<JavaScript>, spec: SandboxSpec) -> Result<Self, BackendError> {
        let instance = runtime.instances.take(&spec).await.map_err(failed("start the guest"))?;
        supervise::check_room_to_start(
            "JavaScript",
            instance.store.data().memory.peak_bytes,
            &spec.limits,
        )?;
        Ok(Self { runtime, limits: spec.limits, instance: Some(instance) })
    }
}

#[async_trait]
impl Sandbox for JavaScriptSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let ended = || BackendError::Refused("this sandbox has ended".into());
        let mut instance = self.instance.take().ok_or_else(ended)?;
        let program = serde_json::to_string(&execution.program).expect("a program is plain data");

        let Instance { store, guest, .. } = &mut instance;
        let active = store.data_mut().begin(execution, &self.limits);
        store.set_epoch_deadline(1);
        let call = async {
            Ok(Ending::Finished(serde_json::from_str(
                &guest.call_execute(&mut *store, &program).await?,
            )?))
        };
        let returned = supervise::metered(call, &active, &self.runtime.ticker).await;
        let exit = store.data_mut().end(returned, &active);
        match exit.ending {
            Ending::Finished(_) => self.instance = Some(instance),
            _ => self.runtime.instances.discard(instance),
        }
        Ok(exit)
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        supervise::mechanisms()
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.instance.as_ref()?.store.data().files.workspace.clone())
    }
}

impl Drop for JavaScriptSandbox {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.take() {
            self.runtime.instances.discard(instance);
        }
    }
}
