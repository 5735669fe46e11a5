//! The settings of the WASI backend.

use std::path::PathBuf;

use toolcell_core::Progress;

#[derive(Clone)]
pub struct WasiOptions {
    /// Where compiled guests are kept. No sandbox may be able to write there.
    pub cache: PathBuf,
    /// Whether to start instances in advance and reuse their mappings. That is faster for many
    /// runs, and slower for one.
    pub pooled: bool,
    /// The callback that is told when a guest has to be compiled, which is slow.
    pub progress: Option<Progress>,
}
