//! Snapshots of the guest's memory, taken after Python has started and imported some modules.
//!
//! A snapshot is a module that has nothing but a memory with its data, which wasmtime maps
//! copy-on-write. Each is made on this machine when a script first needs it, and kept in the cache.

mod choice;
mod making;

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;
use toolcell_core::{BackendError, SandboxSpec};
use wasmtime::{AsContextMut, Instance, Module, Store, format_err};

pub use self::choice::{PLAIN, PRESETS, choose};
use super::{Interpreter, Python, PythonState, bundles};
use crate::engine::failed;

/// This is the hash of all that a snapshot is made from.
pub const GUEST_HASH: &str = env!("HASH_OF_PYTHON_GUEST");

#[derive(Default)]
pub struct Snapshots([OnceCell<Snapshot>; PRESETS.len()]);

pub struct Snapshot {
    /// The module exports its memory under the name of each bundle that was loaded when it was made.
    module: Module,
    pub memory_bytes: u64,
    /// The digest by which the replay log tells this guest from others.
    pub digest: u64,
    /// The hash of the memory itself, which only a saved sandbox needs.
    pub memory_hash: OnceLock<String>,
}

impl Python {
    /// Returns the snapshot of the preset at this position, with its bundles compiled.
    pub(super) fn snapshot(
        self: &Arc<Self>,
        preset: usize,
    ) -> BoxFuture<'_, Result<&Snapshot, BackendError>> {
        let load = async move || {
            let name = format!("snapshot-{}", PRESETS[preset].name());
            let cache = self.compiler.cache(&name, GUEST_HASH);
            let module: Module = match cache.load(&self.compiler.engine) {
                Some(module) => module,
                None => self.make_snapshot(preset, cache).await?,
            };
            let snapshot = Snapshot::new(module, &name);
            for bundle in snapshot.bundles() {
                self.bundle(bundle).await?;
            }
            Ok(snapshot)
        };
        self.snapshots.0[preset].get_or_try_init(load).boxed()
    }

    /// Makes a sandbox's store, with the memory and the bundles of a snapshot.
    pub(super) async fn restore(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        spec: &SandboxSpec,
    ) -> Result<Store<PythonState>, BackendError> {
        let state = PythonState::new(spec, Interpreter::new(self.clone(), spec));
        let mut store = state.into_store(&self.compiler.engine);
        snapshot.instantiate(&mut store).await.map_err(failed("start the guest"))?;
        Ok(store)
    }
}

impl Snapshot {
    fn new(module: Module, name: &str) -> Self {
        let memory = module.exports().find_map(|export| export.ty().memory().cloned());
        let hash =
            blake3::Hasher::new().update(GUEST_HASH.as_bytes()).update(name.as_bytes()).finalize();
        Self {
            memory_bytes: memory.map_or(0, |memory| memory.minimum() * memory.page_size()),
            digest: u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes")),
            memory_hash: OnceLock::new(),
            module,
        }
    }

    fn bundles(&self) -> Vec<usize> {
        self.module.exports().filter_map(|export| bundles::find(export.name())).collect()
    }

    async fn instantiate(&self, store: &mut Store<PythonState>) -> wasmtime::Result<()> {
        let instance = Instance::new_async(&mut *store, &self.module, &[]).await?;
        let memory = instance.exports(&mut *store).find_map(|export| export.into_memory());
        store.data_mut().interface.memory =
            Some(memory.ok_or_else(|| format_err!("it has no memory"))?);
        for bundle in self.bundles() {
            bundles::instantiate(store.as_context_mut(), bundle).await?;
        }
        Ok(())
    }
}
