//! Makes a snapshot, by letting the guest start and then copying its memory into a module.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use toolcell_core::workspace::{Grant, SCRATCH_PATH};
use toolcell_core::{
    BackendError, Limits, Output, OutputStream, ReplayLog, SandboxSpec, Workspace,
};
use wasm_encoder::{ConstExpr, DataSection, ExportKind, ExportSection, MemorySection, MemoryType};
use wasmtime::{AsContextMut, Module, Store, ensure, format_err};

use super::{PLAIN, PRESETS, Snapshot};
use crate::cache::Cache;
use crate::engine::failed;
use crate::python::bundles::{self, BUNDLES, INTERPRETER};
use crate::python::descriptors::ROOT;
use crate::python::{Python, PythonState};

const WASM_PAGE_BYTES: usize = 1 << 16;

impl Python {
    pub(super) async fn make_snapshot(
        self: &Arc<Self>,
        preset: usize,
        cache: Cache,
    ) -> Result<Module, BackendError> {
        let python = self.clone();
        let runtime = tokio::runtime::Handle::current();
        // Starting Python takes seconds, and nothing interrupts it.
        let make = move || {
            let engine = &python.compiler.engine;
            if let Some(module) = cache.load_with_check(engine) {
                return Ok(module);
            }
            // The cache is not locked meanwhile, because an import may have to compile a bundle.
            let wasm = runtime.block_on(python.prepare(preset))?;
            cache.load_or_store(engine, || {
                engine.precompile_module(&wasm).map_err(failed("keep the snapshot"))
            })
        };
        tokio::task::spawn_blocking(make)
            .await
            .map_err(BackendError::while_trying("prepare the guest"))?
    }

    /// Has the guest import a preset's modules, and returns its memory as a module.
    async fn prepare(self: &Arc<Self>, preset: usize) -> Result<Vec<u8>, BackendError> {
        let empty;
        let start = if preset == PLAIN {
            empty = self.empty_snapshot().await?;
            &empty
        } else {
            self.snapshot(PLAIN).await?
        };
        let _shown =
            self.compiler.show(&format!("starting {} in the sandbox", PRESETS[preset].name()));
        let mut store = self.restore(start, &spec_without_grants()).await?;
        let printed = Arc::new(Printed::default());
        store.data().stdio.connect(Some((Box::pin(tokio::io::empty()), printed.clone())));
        let prepared = prepare_in(&mut store, preset).await;
        let printed = String::from_utf8_lossy(&printed.0.lock()).into_owned();
        prepared.map_err(|error| {
            BackendError::while_trying("prepare the guest")(format!("{error:#}\n{printed}"))
        })
    }

    /// Returns a snapshot from before the interpreter's data has been put into memory.
    async fn empty_snapshot(&self) -> Result<Snapshot, BackendError> {
        let interpreter = &self.bundle(INTERPRETER).await?.module;
        let pages = interpreter.imports().find_map(|import| Some(import.ty().memory()?.minimum()));
        let wasm = encode(pages.unwrap_or_default(), 0, &[], &[INTERPRETER]);
        let module = Module::from_binary(&self.compiler.engine, &wasm);
        Ok(Snapshot::new(module.map_err(failed("prepare the guest"))?, ""))
    }
}

/// Returns the spec under which snapshots are made. It has nothing of any user's, since every later
/// sandbox can read all that is in a snapshot.
fn spec_without_grants() -> SandboxSpec {
    let limits = Limits::default();
    let workspace = Arc::new(Workspace::new(Grant::default(), limits.disk_bytes));
    let mut spec = SandboxSpec::new(limits, workspace);
    spec.env.insert("HOME".into(), SCRATCH_PATH.into());
    // A snapshot must be the same each time, so that a run can be replayed and a session restored
    // after the cache has been emptied. The guest seeds its generators afresh in each sandbox.
    spec.replay_log = Arc::new(ReplayLog::unchanging());
    spec
}

async fn prepare_in(store: &mut Store<PythonState>, preset: usize) -> wasmtime::Result<Vec<u8>> {
    store.set_epoch_deadline(u64::MAX / 2);
    let interpreter = bundles::instantiate(store.as_context_mut(), INTERPRETER).await?;
    let initialize = interpreter.get_typed_func::<(), ()>(&mut *store, "initialize")?;
    initialize.call_async(&mut *store, ()).await?;
    let message = PRESETS[preset].modules.join(" ");
    let length = message.len() as u32;
    store.data_mut().interface.message = message;
    let prepare = interpreter.get_typed_func::<u32, ()>(&mut *store, "prepare")?;
    prepare.call_async(&mut *store, length).await?;

    let stack_pointer = interpreter.get_global(&mut *store, "stack_pointer");
    let stack_top = stack_pointer.and_then(|global| global.get(&mut *store).i32());
    let guest = &store.data().interface;
    let (Some(stack_top), Some(memory)) = (stack_top, guest.memory) else {
        return Err(format_err!("it has no stack"));
    };
    ensure!(guest.descriptors.all().count() == ROOT as usize + 1, "it has left a file open");
    let loaded =
        Vec::from_iter((0..BUNDLES.len()).filter(|bundle| guest.bundles[*bundle].is_some()));
    let bytes = memory.data(&*store);
    // The stack is below all else, and holds nothing between calls.
    let data = &bytes[stack_top as usize..];
    let data = &data[..data.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    Ok(encode((bytes.len() / WASM_PAGE_BYTES) as u64, stack_top, data, &loaded))
}

/// Writes a module whose memory has `data` at `address`.
fn encode(pages: u64, address: i32, data: &[u8], bundles: &[usize]) -> Vec<u8> {
    let memory = MemoryType {
        minimum: pages,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    };
    let mut exports = ExportSection::new();
    for bundle in bundles {
        exports.export(BUNDLES[*bundle].name, ExportKind::Memory, 0);
    }
    let mut module = wasm_encoder::Module::new();
    module.section(MemorySection::new().memory(memory)).section(&exports);
    module.section(DataSection::new().active(
        0,
        &ConstExpr::i32_const(address),
        data.iter().copied(),
    ));
    module.finish()
}

/// Collects what the guest prints, which explains a failure.
#[derive(Default)]
struct Printed(Mutex<Vec<u8>>);

#[async_trait]
impl Output for Printed {
    fn has_room(&self) -> bool {
        true
    }

    async fn ready(&self) {}

    fn write(&self, _: OutputStream, bytes: &[u8]) {
        self.0.lock().extend(bytes);
    }
}
