//! One live instance of the guest, serving one run or session.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytesize::ByteSize;
use toolcell_core::{
    BackendError, Calls, Control, Ending, Enforcement, Execution, Exit, Files, Limit, Limits,
    Mechanism, Sandbox, SandboxSpec, Stop, Usage,
};
use toolcell_protocol::Completion;
use wasmtime::Trap;
use wasmtime_wasi::I32Exit;

use crate::advice;
use crate::engine::{Runtime, failed};
use crate::filesystem::DiskLimitReached;
use crate::instance::Instance;

/// What a shell reports for a process that aborted.
const ABORTED: u8 = 134;

pub struct WasiSandbox {
    runtime: Arc<Runtime>,
    limits: Limits,
    /// Gone once the guest has been stopped in the middle of something.
    instance: Option<Instance>,
}

impl WasiSandbox {
    pub async fn start(runtime: Arc<Runtime>, spec: SandboxSpec) -> Result<Self, BackendError> {
        let instance =
            runtime.instances.take(&spec).await.map_err(failed("start the Python guest"))?;
        let needed = instance.store.data().memory.peak_bytes;
        if needed > spec.limits.memory_bytes {
            return Err(BackendError::Refused(format!(
                "Python needs {} to start, which is more than the {}",
                ByteSize(needed),
                spec.limits.describe(Limit::Memory),
            )));
        }
        Ok(Self { runtime, limits: spec.limits, instance: Some(instance) })
    }

    async fn call(&mut self, instance: &mut Instance, program: &str, control: &Control) -> Ending {
        let cpu = instance.store.data().cpu.clone();
        let cpu_allowed = cpu.used().saturating_add(self.limits.cpu_time);
        instance.store.set_epoch_deadline(1);
        let returned = {
            let mut call = pin!(instance.guest.call_execute(&mut instance.store, program));
            let metered = poll_fn(|context| {
                let _running = self.runtime.ticker.guest_is_running();
                let polled = cpu.measure(|| call.as_mut().poll(context));
                if polled.is_pending() && cpu.used() > cpu_allowed {
                    control.stop(Stop::Limit(Limit::Cpu));
                }
                polled
            });
            tokio::select! {
                biased;
                reason = control.stopped() => return Ending::Stopped(reason),
                returned = metered => returned,
            }
        };
        let was_refused_memory = instance.store.data().memory.refusals > 0;
        control.reason().map_or_else(|| ending(returned, was_refused_memory), Ending::Stopped)
    }
}

fn ending(returned: wasmtime::Result<String>, was_refused_memory: bool) -> Ending {
    let crashed = |cause: String| Ending::Crashed { exit_code: ABORTED, cause };
    let trap = match returned.map(|json| serde_json::from_str(&json)) {
        Ok(Ok(completion)) => return Ending::Finished(completion),
        Ok(Err(error)) => return crashed(format!("bad reply: {error}")),
        Err(trap) => trap,
    };
    if trap.is::<DiskLimitReached>() {
        Ending::Stopped(Stop::Limit(Limit::Disk))
    } else if let Some(I32Exit(code)) = trap.downcast_ref() {
        Ending::Exited(Completion { exit_code: *code as u8, exception: None })
    } else if was_refused_memory {
        Ending::Stopped(Stop::Limit(Limit::Memory))
    } else if let Some(Trap::StackOverflow | Trap::MemoryOutOfBounds) = trap.downcast_ref() {
        crashed(format!("{}, most likely from recursion that is too deep", trap.root_cause()))
    } else {
        crashed(trap.root_cause().to_string())
    }
}

#[async_trait]
impl Sandbox for WasiSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let Execution { program, stdin, output, bridge, control, .. } = execution;
        let ended = || BackendError::Refused("this sandbox has ended".into());
        let mut instance = self.instance.take().ok_or_else(ended)?;
        let program = serde_json::to_string(&program).expect("a program is plain data");

        let state = instance.store.data_mut();
        let cpu_before = state.cpu.used();
        state.memory.refusals = 0;
        state.stdio.connect(Some((stdin, output)));
        let calls = Calls::new(bridge, control.clone(), self.limits.memory_bytes);
        state.execution = Some((calls, control.clone()));

        let ending = self.call(&mut instance, &program, &control).await;

        let state = instance.store.data_mut();
        state.execution = None;
        state.stdio.connect(None);
        let usage = Usage {
            cpu_time: state.cpu.used() - cpu_before,
            peak_memory_bytes: state.memory.peak_bytes,
        };
        let mut exit = Exit::new(ending, usage);
        exit.hints
            .extend(std::mem::take(&mut state.missing).into_iter().map(advice::Missing::hint));
        let Ending::Finished(completion) = &exit.ending else {
            self.runtime.instances.discard(instance);
            return Ok(exit);
        };
        exit.hints.extend(completion.exception.as_ref().and_then(advice::for_exception));
        if state.memory.refusals > 0 && completion.exception.is_none() {
            let limit = self.limits.describe(Limit::Memory);
            exit.warnings.push(format!("An allocation was refused at the {limit}."));
        }
        self.instance = Some(instance);
        Ok(exit)
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        [
            (Limit::Cpu, "epoch interruption"),
            (Limit::Memory, "the size of the linear memory"),
            (Limit::Disk, "every write is counted"),
            (Limit::Processes, "there are none"),
        ]
        .map(|(limit, how)| (limit, Mechanism::new(Enforcement::Enforced, how)))
        .into()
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
