//! One live instance of CPython, serving one run or session.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;
use toolcell_core::{
    BackendError, Control, Ending, Execution, Exit, Files, Limit, Mechanism, Sandbox, SandboxSpec,
    Usage,
};
use wasmtime::{AsContextMut, Store, format_err};

use super::bundles::{self, INTERPRETER};
use super::snapshots::{self, PLAIN};
use super::{Python, PythonState, teardown};
use crate::{advice, supervise};

pub struct PythonSandbox {
    python: Arc<Python>,
    spec: SandboxSpec,
    life: Life,
    // This field is dropped after `life`, so that the engine has room when the next sandbox starts.
    slot: Option<OwnedSemaphorePermit>,
}

enum Life {
    /// The instance is made for the first script, whose imports decide on its snapshot.
    NotStarted,
    Alive(Store<PythonState>),
    /// An execution has ended without finishing its program.
    Ended,
}

impl PythonSandbox {
    pub async fn start(python: Arc<Python>, spec: SandboxSpec) -> Result<Self, BackendError> {
        let needed_bytes =
            python.snapshot(PLAIN).await?.memory_bytes + python.table_bytes().await?;
        supervise::check_room_to_start("Python", needed_bytes, &spec.limits)?;
        let slot = python.slots.clone().acquire_owned().await.expect("the semaphore stays open");
        Ok(Self { python, spec, life: Life::NotStarted, slot: Some(slot) })
    }

    async fn make_store(
        &self,
        source: &str,
        control: &Control,
    ) -> Result<Store<PythonState>, BackendError> {
        let preset = snapshots::choose(source, &self.spec);
        let mut snapshot = self.python.snapshot(PLAIN).await?;
        if preset != PLAIN {
            // Compiling happens once for each machine, and is not the script's doing.
            let _pause = control.pause();
            let larger = self.python.snapshot(preset).await?;
            // Without room for the packages, importing them fails as it would anywhere.
            if larger.memory_bytes + self.python.table_bytes().await?
                <= self.spec.limits.memory_bytes
            {
                snapshot = larger;
            }
        }
        self.spec.replay_log.name_guest(snapshot.digest);
        self.python.restore(snapshot, &self.spec).await
    }
}

#[async_trait]
impl Sandbox for PythonSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        let mut store = match std::mem::replace(&mut self.life, Life::Ended) {
            Life::Alive(store) => store,
            Life::Ended => return Err(BackendError::Refused("this sandbox has ended".into())),
            Life::NotStarted => tokio::select! {
                biased;
                store = self.make_store(&execution.program.source, &execution.control) => store?,
                reason = execution.control.stopped() => {
                    return Ok(Exit::new(Ending::Stopped(reason), Usage::default()));
                }
            },
        };
        let program = serde_json::to_string(&execution.program).expect("a program is plain data");
        let active = store.data_mut().begin(execution, &self.spec.limits);
        store.set_epoch_deadline(1);
        let returned =
            supervise::metered(run(&mut store, program), &active, &self.python.ticker).await;
        let mut exit = store.data_mut().end(returned, &active);
        if let Ending::Finished(completion) = &exit.ending {
            exit.hints.extend(completion.exception.as_ref().and_then(advice::for_exception));
            // A session's next script would not expect the signal.
            store.data_mut().interface.alarm = None;
            self.life = Life::Alive(store);
        }
        Ok(exit)
    }

    fn mechanisms(&self) -> BTreeMap<Limit, Mechanism> {
        supervise::mechanisms()
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(self.spec.files())
    }
}

impl Drop for PythonSandbox {
    fn drop(&mut self) {
        if let Life::Alive(store) = std::mem::replace(&mut self.life, Life::Ended) {
            teardown::tear_down(store, self.slot.take());
        }
    }
}

async fn run(store: &mut Store<PythonState>, program: String) -> wasmtime::Result<Ending> {
    let interpreter = bundles::instantiate(store.as_context_mut(), INTERPRETER).await?;
    let execute = interpreter.get_typed_func::<u32, ()>(&mut *store, "execute")?;
    let length = program.len().try_into()?;
    store.data_mut().interface.message = program;
    execute.call_async(&mut *store, length).await?;
    let completion = store.data_mut().interface.completion.take();
    let completion = completion.ok_or_else(|| format_err!("the guest gave no completion"))?;
    Ok(Ending::Finished(serde_json::from_slice(&completion)?))
}
