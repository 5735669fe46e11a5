//! Makes and removes instances of a guest. A long-lived host makes them ahead of need and removes
//! them afterwards, on a thread of its own, since either takes longer than a short script. No
//! instance is ever reused.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use toolcell_core::SandboxSpec;
use wasmtime::Store;
use wasmtime::component::ResourceTable;

use crate::component::{ComponentState, Sandbox, SandboxPre};
use crate::engine::MAX_INSTANCES;
use crate::state::EMPTY_SPEC;

const SPARES: usize = 2;
/// When more than this many instances wait to be removed, each run removes its own.
const MAX_BACKLOG: usize = 2;

pub struct Instance {
    pub store: Store<ComponentState>,
    pub guest: Sandbox,
    _slot: OwnedSemaphorePermit,
}

pub struct Instances {
    factory: Arc<Factory>,
    /// Sends used instances to the thread that removes them and makes spares, if there is one.
    recycler: Option<SyncSender<Instance>>,
}

struct Factory {
    guest: SandboxPre<ComponentState>,
    slots: Arc<Semaphore>,
    spares: Mutex<Vec<Instance>>,
}

impl Instances {
    pub fn new(guest: SandboxPre<ComponentState>, keep_spares: bool) -> io::Result<Self> {
        let factory = Arc::new(Factory {
            guest,
            slots: Arc::new(Semaphore::new(MAX_INSTANCES as usize)),
            spares: Mutex::default(),
        });
        if !keep_spares {
            return Ok(Self { factory, recycler: None });
        }
        let (recycler, used) = sync_channel(MAX_BACKLOG);
        let shared = factory.clone();
        std::thread::Builder::new()
            .name("toolcell-spares".into())
            .spawn(move || shared.recycle(used))?;
        Ok(Self { factory, recycler: Some(recycler) })
    }

    pub async fn take(&self, spec: &SandboxSpec) -> wasmtime::Result<Instance> {
        let spare = self.factory.spares.lock().pop();
        let mut instance = match spare {
            Some(spare) => spare,
            None => self.factory.make(self.factory.slots.clone().acquire_owned().await?).await?,
        };
        let state = instance.store.data_mut();
        let snapshot_bytes = state.memory.peak_bytes;
        *state = ComponentState::of_interpreter(spec);
        state.memory.peak_bytes = snapshot_bytes;
        Ok(instance)
    }

    pub fn discard(&self, mut instance: Instance) {
        // The run's files are let go now, so that they are gone when it returns.
        let state = instance.store.data_mut();
        state.interface.table = ResourceTable::new();
        state.files.workspace = EMPTY_SPEC.workspace.clone();
        state.execution = None;
        if let Some(recycler) = &self.recycler {
            recycler.try_send(instance).ok();
        }
    }
}

impl Factory {
    async fn make(&self, slot: OwnedSemaphorePermit) -> wasmtime::Result<Instance> {
        let mut store = ComponentState::of_interpreter(&EMPTY_SPEC).into_store(self.guest.engine());
        let guest = self.guest.instantiate_async(&mut store).await?;
        Ok(Instance { store, guest, _slot: slot })
    }

    /// Removes each used instance, and makes a spare if there are too few.
    fn recycle(&self, used: Receiver<Instance>) {
        for instance in used {
            drop(instance);
            // If this fails, so will the next start, which can report it.
            if self.spares.lock().len() < SPARES
                && let Ok(slot) = self.slots.clone().try_acquire_owned()
                && let Ok(spare) = futures::executor::block_on(self.make(slot))
            {
                self.spares.lock().push(spare);
            }
        }
    }
}
