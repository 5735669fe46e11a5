//! Configures wasmtime.

use toolcell_core::BackendError;
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::meter::MAX_TABLE_ELEMENTS;

/// The most sandboxes of one guest that are alive at once. Each reserves 4 GiB of address space
/// for each of its memories, but no memory.
pub const MAX_INSTANCES: u32 = 1024;
/// The size of the guest's stack. With less, deeply nested JSON traps before Python can raise
/// `RecursionError`.
const WASM_STACK_BYTES: usize = 64 << 20;
/// The extra stack for host functions, and for a tool's handler until it first waits. Both run on
/// the guest's stack.
const HOST_STACK_BYTES: usize = 4 << 20;
/// This must exceed the size of every snapshot, so that each is mapped copy-on-write and never
/// copied.
const DENSE_IMAGE_BYTES: u64 = 256 << 20;

/// What an engine runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Guests {
    Components,
    /// The modules of the Python guest, of which some throw C++ exceptions.
    Python,
}

/// Returns a function for `map_err` that makes a [`BackendError`] and keeps wasmtime's chain of
/// causes.
pub fn failed(action: &'static str) -> impl FnOnce(wasmtime::Error) -> BackendError {
    move |error| BackendError::while_trying(action)(format!("{error:#}"))
}

pub fn engine(guests: Guests, pooled: bool) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(WASM_STACK_BYTES)
        .async_stack_size(WASM_STACK_BYTES + HOST_STACK_BYTES)
        .memory_guaranteed_dense_image_size(DENSE_IMAGE_BYTES)
        // wasmtime keeps exceptions in a collected heap. An untrusted program gets none, since
        // every feature is one more part of wasmtime that it could attack.
        .gc_support(guests == Guests::Python)
        .wasm_exceptions(guests == Guests::Python)
        .wasm_gc(false)
        // Nobody reads a trap's wasm frames, and without them the compiled guest loads faster.
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    if pooled {
        // Zeroing also gives back the pages of a stack that one script made deep.
        match Engine::new(
            config.clone().async_stack_zeroing(true).allocation_strategy(pool(guests)),
        ) {
            Ok(engine) => return Ok(engine),
            Err(error) => {
                tracing::warn!("no address space for a pool, so starts are slower: {error}")
            }
        }
    }
    Engine::new(&config)
}

fn pool(guests: Guests) -> PoolingAllocationConfig {
    // Python has a second memory for exceptions, and a second stack while it loads a bundle.
    let per_instance = if guests == Guests::Python { 2 } else { 1 };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(MAX_INSTANCES)
        .total_memories(MAX_INSTANCES * per_instance)
        .total_gc_heaps(MAX_INSTANCES)
        .total_stacks(MAX_INSTANCES * per_instance)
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
