//! The wasmtime engine and the loaded guest, shared by all sandboxes of a backend.

use std::sync::Arc;

use toolcell_core::BackendError;
use wasmtime::component::Component;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::bindings::SandboxPre;
use crate::cache::{CACHE_FOLDER, Cache};
use crate::instance::{Instances, MAX_INSTANCES};
use crate::linker::linker;
use crate::meter::MAX_TABLE_ELEMENTS;
use crate::options::WasiOptions;
use crate::state::State;
use crate::ticker::Ticker;

/// An interpreter that is embedded in this program as a compressed component.
pub struct Guest {
    name: &'static str,
    pub hash: &'static str,
    packed: &'static [u8],
}

pub static PYTHON: Guest = Guest {
    name: "Python",
    hash: env!("PYTHON_GUEST_HASH"),
    packed: include_bytes!("../../../guest-sdk/python/dist/guest.wasm.zst"),
};
pub static JAVASCRIPT: Guest = Guest {
    name: "JavaScript",
    hash: env!("JAVASCRIPT_GUEST_HASH"),
    packed: include_bytes!("../../../guest-sdk/javascript/dist/guest.wasm.zst"),
};

/// The size of the guest's stack. With less, deeply nested JSON traps before Python can raise
/// `RecursionError`.
const WASM_STACK_BYTES: usize = 64 << 20;
/// The extra stack for host functions, and for a tool's handler until it first waits. Both run on
/// the guest's stack.
const HOST_STACK_BYTES: usize = 4 << 20;
/// This must exceed the size of the guest's snapshot, so that the snapshot is mapped copy-on-write
/// and never copied.
const DENSE_IMAGE_BYTES: u64 = 128 << 20;

/// One interpreter, compiled and linked, from which sandboxes take their instances.
pub struct Runtime {
    pub name: &'static str,
    pub instances: Instances,
    pub ticker: Ticker,
}

impl Runtime {
    pub async fn load(
        guest: &'static Guest,
        options: &WasiOptions,
    ) -> Result<Arc<Self>, BackendError> {
        let engine = engine(options.pooled).map_err(failed("set up wasmtime"))?;
        let cache = Cache::new(
            options.cache.join(CACHE_FOLDER),
            &guest.name.to_lowercase(),
            guest.hash,
            &engine,
        );

        let component = match cache.load(&engine) {
            Some(component) => component,
            None => {
                let engine = engine.clone();
                let progress = options.progress.clone();
                let report = move |message: Option<&str>| {
                    if let Some(progress) = &progress {
                        progress(message);
                    }
                };
                let message = format!("compiling the {} sandbox; later runs reuse it", guest.name);
                tokio::task::spawn_blocking(move || {
                    cache.load_or_store(&engine, || {
                        report(Some(&message));
                        let code = compile(guest, &engine);
                        report(None);
                        code
                    })
                })
                .await
                .map_err(BackendError::while_trying("compile the guest"))??
            }
        };
        let linked = link(&engine, &component).map_err(failed("link the guest"))?;
        let no_thread = || BackendError::while_trying("start a thread");
        Ok(Arc::new(Self {
            name: guest.name,
            instances: Instances::new(linked, options.pooled).map_err(no_thread())?,
            ticker: Ticker::start(engine).map_err(no_thread())?,
        }))
    }
}

/// Returns a function for `map_err` that makes a [`BackendError`] and keeps wasmtime's chain of
/// causes.
pub fn failed(action: &'static str) -> impl FnOnce(wasmtime::Error) -> BackendError {
    move |error| BackendError::while_trying(action)(format!("{error:#}"))
}

pub fn engine(pooled: bool) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(WASM_STACK_BYTES)
        .async_stack_size(WASM_STACK_BYTES + HOST_STACK_BYTES)
        .memory_guaranteed_dense_image_size(DENSE_IMAGE_BYTES)
        // Nobody reads a trap's wasm frames, and without them the compiled guest loads faster.
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    if pooled {
        // Zeroing also gives back the pages of a stack that one script made deep.
        match Engine::new(config.clone().async_stack_zeroing(true).allocation_strategy(pool())) {
            Ok(engine) => return Ok(engine),
            Err(error) => {
                tracing::warn!("no address space for a pool, so starts are slower: {error}")
            }
        }
    }
    Engine::new(&config)
}

fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(MAX_INSTANCES)
        .total_memories(MAX_INSTANCES)
        .total_stacks(MAX_INSTANCES)
        .total_tables(MAX_INSTANCES * 4)
        .total_core_instances(MAX_INSTANCES * 128)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_component_instance_size(8 << 20)
        // Restoring the few pages that a script dirtied is cheaper than faulting them in again.
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(4 << 20)
        .table_keep_resident(256 << 10)
        .async_stack_keep_resident(64 << 10)
        .max_unused_warm_slots(32);
    pool
}

fn compile(guest: &Guest, engine: &Engine) -> Result<Vec<u8>, BackendError> {
    let wasm =
        zstd::decode_all(guest.packed).map_err(BackendError::while_trying("unpack the guest"))?;
    engine.precompile_component(&wasm).map_err(failed("compile the guest"))
}

fn link(engine: &Engine, component: &Component) -> wasmtime::Result<SandboxPre<State>> {
    SandboxPre::new(linker(engine)?.instantiate_pre(component)?)
}
