//! The JavaScript guest, which is QuickJS as a component.

mod instances;
mod sandbox;

use std::sync::Arc;

use toolcell_core::BackendError;
use wasmtime::Engine;

use self::instances::Instances;
pub use self::sandbox::JavaScriptSandbox;
use crate::compiler::{Compiler, Embedded};
use crate::component::{SandboxPre, linker};
use crate::engine::{Guests, engine, failed};
use crate::options::WasiOptions;
use crate::ticker::Ticker;

static GUEST: Embedded = Embedded {
    name: "JavaScript",
    hash: env!("HASH_OF_javascript"),
    packed: include_bytes!("../../../../guest-sdk/javascript/dist/guest.wasm.zst"),
};

/// The guest, compiled and linked, from which sandboxes take their instances.
pub struct JavaScript {
    instances: Instances,
    ticker: Ticker,
}

impl JavaScript {
    pub async fn load(options: &WasiOptions) -> Result<Arc<Self>, BackendError> {
        let engine =
            engine(Guests::Components, options.pooled).map_err(failed("set up wasmtime"))?;
        let compiler = Compiler::new(engine.clone(), options);
        let component = compiler.load(&GUEST, Engine::precompile_component).await?;
        let linked =
            linker(&engine).and_then(|linker| SandboxPre::new(linker.instantiate_pre(&component)?));
        let linked = linked.map_err(failed("link the guest"))?;
        let no_thread = || BackendError::while_trying("start a thread");
        Ok(Arc::new(Self {
            instances: Instances::new(linked, options.pooled).map_err(no_thread())?,
            ticker: Ticker::start(engine).map_err(no_thread())?,
        }))
    }
}
