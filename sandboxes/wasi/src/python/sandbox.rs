//! One live instance of CPython, serving one run or session.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use toolcell_core::{
    BackendError, Control, Ending, Execution, Exit, Files, Limit, Mechanism, Sandbox, SandboxSpec,
    Usage, framing,
};
use toolcell_protocol::Completion;
use wasmtime::{AsContextMut, Store, format_err};

use super::bundles::{self, INTERPRETER};
use super::copying::{Description, memory_of};
use super::snapshots::{self, PLAIN};
use super::{Python, PythonState, teardown};
use crate::{advice, supervise};

pub struct PythonSandbox {
    python: Arc<Python>,
    spec: SandboxSpec,
    life: Life,
    /// The position of the preset from whose snapshot the instance was made.
    preset: usize,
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

/// The snapshot from which a saved sandbox was started. Its shape never changes, so that any
/// version can tell whether the rest is meant for it.
#[derive(Serialize, Deserialize)]
struct Origin {
    preset: usize,
    fingerprint: String,
}

impl PythonSandbox {
    pub async fn start(python: Arc<Python>, spec: SandboxSpec) -> Result<Self, BackendError> {
        let needed_bytes =
            python.snapshot(PLAIN).await?.memory_bytes + python.table_bytes().await?;
        supervise::check_room_to_start("Python", needed_bytes, &spec.limits)?;
        let slot = python.slots.clone().acquire_owned().await.expect("the semaphore stays open");
        Ok(Self { python, spec, life: Life::NotStarted, preset: PLAIN, slot: Some(slot) })
    }

    /// Starts a sandbox from what [`Sandbox::save`] wrote.
    pub async fn restore(
        python: Arc<Python>,
        spec: SandboxSpec,
        mut saved: Box<dyn Read + Send>,
    ) -> Result<Self, BackendError> {
        let action = "read the saved session";
        let mut sandbox = Self::start(python, spec).await?;
        let Self { python, spec, .. } = &sandbox;
        let origin: Option<Origin> =
            framing::read(&mut saved).map_err(BackendError::while_trying(action))?;
        let Some(Origin { preset, fingerprint }) = origin else { return Ok(sandbox) };
        if fingerprint != python.fingerprint(preset, spec).await? {
            let why = "it was saved by a version of toolcell with another Python";
            return Err(BackendError::Refused(why.into()));
        }
        let description: Description =
            framing::read(&mut saved).map_err(BackendError::while_trying(action))?;
        let changed = description.changed.clone();
        let mut store = python.make_copy(description, spec).await?;
        let fill = move || {
            let memory = memory_of(&store).data_mut(&mut store);
            for range in changed {
                saved.read_exact(memory.get_mut(range).ok_or(io::ErrorKind::InvalidData)?)?;
            }
            io::Result::Ok(store)
        };
        let filled = tokio::task::spawn_blocking(fill).await.map_err(io::Error::from).flatten();
        sandbox.life = Life::Alive(filled.map_err(BackendError::while_trying(action))?);
        sandbox.preset = preset;
        Ok(sandbox)
    }

    /// Returns the store, or `None` if no script has needed one yet.
    fn store(&self) -> Result<Option<&Store<PythonState>>, BackendError> {
        match &self.life {
            Life::NotStarted => Ok(None),
            Life::Alive(store) => Ok(Some(store)),
            Life::Ended => Err(BackendError::Refused("this sandbox has ended".into())),
        }
    }

    async fn make_store(
        &mut self,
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
                self.preset = preset;
            }
        }
        self.spec.replay_log.name_guest(snapshot.digest);
        self.python.restore(snapshot, &self.spec).await
    }
}

#[async_trait]
impl Sandbox for PythonSandbox {
    async fn execute(&mut self, execution: Execution) -> Result<Exit, BackendError> {
        // A request that only brings files leaves the choice of a snapshot to the first script.
        let program = &execution.program;
        if program.source.is_empty() && program.inputs.is_none() && self.store()?.is_none() {
            return Ok(Exit::new(Ending::Finished(Completion::default()), Usage::default()));
        }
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
            let hint = completion.exception.as_ref().and_then(advice::for_exception);
            exit.add_hints(hint);
            // A session's next script would not expect the signal.
            store.data_mut().interface.alarm = None;
            self.life = Life::Alive(store);
        }
        Ok(exit)
    }

    fn can_be_copied(&self) -> bool {
        true
    }

    async fn fork(&mut self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, BackendError> {
        let mut child = Self::start(self.python.clone(), spec).await?;
        let Some(description) = self.store()?.map(|store| Description::of(store, self.preset))
        else {
            return Ok(Box::new(child));
        };
        let description = description?;
        let changed = description.changed.clone();
        let mut copy = self.python.make_copy(description, &child.spec).await?;
        if let Some(store) = self.store()? {
            let target = memory_of(&copy).data_mut(&mut copy);
            super::copying::copy_ranges(memory_of(store).data(store), target, &changed);
        }
        (child.life, child.preset) = (Life::Alive(copy), self.preset);
        Ok(Box::new(child))
    }

    fn save(&mut self, target: &mut dyn Write) -> Result<(), BackendError> {
        let failed = BackendError::while_trying("save the session");
        let Some(store) = self.store()? else {
            return framing::write(target, &None::<Origin>).map_err(failed);
        };
        let fingerprint = self.python.fingerprint(self.preset, &self.spec);
        let fingerprint = tokio::runtime::Handle::current().block_on(fingerprint)?;
        let description = Description::of(store, self.preset)?;
        let memory = memory_of(store).data(store);
        let mut write = || {
            framing::write(
                target,
                &Origin { preset: self.preset, fingerprint: fingerprint.clone() },
            )?;
            framing::write(target, &description)?;
            description
                .changed
                .iter()
                .try_for_each(|range| target.write_all(&memory[range.clone()]))
        };
        write().map_err(failed)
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
