//! The WASI backend: CPython, QuickJS or a compiled program, started afresh on wasmtime for each run.

mod advice;
mod backend;
mod bindings;
mod cache;
mod clock_and_random;
mod command;
mod engine;
mod filesystem;
mod guest_modes;
mod instance;
mod linker;
mod meter;
mod options;
mod sandbox;
mod state;
mod stdio;
mod supervise;
mod ticker;

pub use backend::WasiBackend;
pub use cache::CACHE_FOLDER;
pub use options::WasiOptions;
