//! Turns the guests that are embedded in this program into native code, once for each machine.

use std::path::PathBuf;

use toolcell_core::{BackendError, Progress};
use wasmtime::Engine;

use crate::cache::{CACHE_FOLDER, Cache, Compiled};
use crate::engine::failed;
use crate::options::WasiOptions;

/// A module or a component, compressed with zstd.
pub struct Embedded {
    /// What users know it as.
    pub name: &'static str,
    /// The hash of `packed`, which `build.rs` has worked out.
    pub hash: &'static str,
    pub packed: &'static [u8],
}

#[derive(Clone)]
pub struct Compiler {
    pub engine: Engine,
    cache: PathBuf,
    progress: Option<Progress>,
}

impl Compiler {
    pub fn new(engine: Engine, options: &WasiOptions) -> Self {
        Self { engine, cache: options.cache.join(CACHE_FOLDER), progress: options.progress.clone() }
    }

    pub fn cache(&self, name: &str, hash: &str) -> Cache {
        Cache::new(self.cache.clone(), &name.to_lowercase(), hash, &self.engine)
    }

    /// Loads the native code from the cache, or has `precompile` make it.
    pub async fn load<T: Compiled + Send + 'static>(
        &self,
        guest: &'static Embedded,
        precompile: fn(&Engine, &[u8]) -> wasmtime::Result<Vec<u8>>,
    ) -> Result<T, BackendError> {
        let cache = self.cache(guest.name, guest.hash);
        if let Some(compiled) = cache.load(&self.engine) {
            return Ok(compiled);
        }
        let compiler = self.clone();
        let compile = move || {
            cache.load_or_store(&compiler.engine, || {
                let _shown = compiler.show(&format!("compiling {} for the sandbox", guest.name));
                let wasm = zstd::decode_all(guest.packed);
                let wasm = wasm.map_err(BackendError::while_trying("unpack the guest"))?;
                precompile(&compiler.engine, &wasm).map_err(failed("compile the guest"))
            })
        };
        let compiled = tokio::task::spawn_blocking(compile).await;
        compiled.map_err(BackendError::while_trying("compile the guest"))?
    }

    /// Tells the user of slow work that is done only once, until the returned guard is dropped.
    pub fn show(&self, work: &str) -> impl Drop + use<> {
        struct Guard(Option<Progress>);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.iter().for_each(|progress| progress(None));
            }
        }
        let message = format!("{work}; later runs reuse it");
        self.progress.iter().for_each(|progress| progress(Some(&message)));
        Guard(self.progress.clone())
    }
}
