//! One live instance of an interpreter, serving one run or session.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytesize::ByteSize;
use toolcell_core::{
    BackendError, Ending, Execution, Exit, Files, Limit, Limits, Mechanism, Sandbox, SandboxSpec,
};
use toolcell_protocol::Language;

use crate::engine::{Runtime, failed};
use crate::instance::Instance;
use crate::{advice, supervise};

pub struct WasiSandbox {
    runtime: Arc<Runtime>,
    limits: Limits,
    /// The instance, which is `None` once an execution has ended without finishing its program.
    instance: Option<Instance>,
}

impl WasiSandbox {
    pub async fn start(runtime: Arc<Runtime>, spec: SandboxSpec) -> Result<Self, BackendError> {
        let instance = runtime.instances.take(&spec).await.map_err(failed("start the guest"))?;
        let needed = instance.store.data().memory.peak_bytes;
        if needed > spec.limits.memory_bytes {
            let limit = spec.limits.describe(Limit::Memory);
            return Err(BackendError::Refused(format!(
                "{} needs {} to start, which is more than the {limit}",
                runtime.name,
                ByteSize(needed)
            )));
        }
        Ok(Self { runtime, limits: spec.limits, instance: Some(instance) })
    }
}

#[async_trait]
impl Sandbox for WasiSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let ended = || BackendError::Refused("this sandbox has ended".into());
        let mut instance = self.instance.take().ok_or_else(ended)?;
        let program = serde_json::to_string(&execution.program).expect("a program is plain data");
        let is_python = execution.program.language == Language::Python;

        let Instance { store, guest, .. } = &mut instance;
        let active = store.data_mut().begin(execution, &self.limits);
        store.set_epoch_deadline(1);
        let call = async {
            Ok(Ending::Finished(serde_json::from_str(
                &guest.call_execute(&mut *store, &program).await?,
            )?))
        };
        let returned = supervise::metered(call, &active, &self.runtime.ticker).await;
        let mut exit = store.data_mut().end(returned, &active);

        let Ending::Finished(completion) = &exit.ending else {
            self.runtime.instances.discard(instance);
            return Ok(exit);
        };
        exit.hints.extend(
            completion.exception.as_ref().filter(|_| is_python).and_then(advice::for_exception),
        );
        if store.data().memory.refusals > 0 && completion.exception.is_none() {
            let limit = self.limits.describe(Limit::Memory);
            exit.warnings.push(format!("An allocation was refused at the {limit}."));
        }
        self.instance = Some(instance);
        Ok(exit)
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        supervise::mechanisms()
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.instance.as_ref()?.store.data().workspace.clone())
    }
}

impl Drop for WasiSandbox {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.take() {
            self.runtime.instances.discard(instance);
        }
    }
}
