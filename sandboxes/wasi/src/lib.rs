//! The WASI backend, which runs CPython, QuickJS or a compiled program on wasmtime. Each run or
//! session gets a fresh instance.
//!
//! A guest must never reach the host except through the imports that `component/` and `python/`
//! give it. It has no sockets and no folder of the host's: each file operation goes through
//! [`toolcell_core::Workspace`], and each tool call through [`toolcell_core::Bridge`].

mod advice;
mod backend;
mod cache;
mod command;
mod compiler;
mod component;
mod engine;
mod filesystem;
mod javascript;
mod meter;
mod options;
mod python;
mod state;
mod stdio;
mod supervise;
mod ticker;

pub use backend::WasiBackend;
pub use cache::CACHE_FOLDER;
pub use options::WasiOptions;
