//! The settings of the WASI backend.

use std::path::PathBuf;

use toolcell_core::Progress;

#[derive(Clone)]
pub struct WasiOptions {
    /// Where compiled guests are kept. No sandbox may be able to write there.
    pub cache: PathBuf,
    /// Start instances in advance and reuse their mappings: faster for many runs, slower for one.
    pub pooled: bool,
    pub progress: Option<Progress>,
}
