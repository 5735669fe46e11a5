//! The guest's compiled code, in modules that are compiled and loaded only when a script needs them.
//!
//! The guest's linker has given each bundle a fixed place in memory and in the function table, so
//! adding one to a sandbox is no more than instantiating it.

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;
use toolcell_core::BackendError;
use wasmtime::{Engine, Extern, Instance, Module, ModuleExport, StoreContextMut, format_err};

use super::{Python, PythonState};
use crate::compiler::Embedded;

macro_rules! bundle {
    ($file:literal, $name:literal) => {
        Embedded {
            name: $name,
            hash: env!(concat!("HASH_OF_", $file)),
            packed: include_bytes!(concat!(
                "../../../../guest-sdk/python/dist/",
                $file,
                ".wasm.zst"
            )),
        }
    };
}

/// A bundle may import from those before it. `guest-sdk/python/recipe/bundles.py` lists them too.
pub static BUNDLES: [Embedded; 6] = [
    bundle!("python", "Python"),
    bundle!("numpy", "numpy"),
    bundle!("pandas", "pandas"),
    bundle!("pillow", "Pillow"),
    bundle!("matplotlib", "matplotlib"),
    bundle!("scipy", "scipy"),
];
/// The position of the bundle that has CPython itself.
pub const INTERPRETER: usize = 0;

#[derive(Default)]
pub struct Bundles([OnceCell<Bundle>; BUNDLES.len()]);

pub struct Bundle {
    pub module: Module,
    imports: Vec<Source>,
}

/// Where one of a bundle's imports comes from.
enum Source {
    Memory,
    /// A function of the host, by its module and name.
    Host(String, String),
    /// An export of the bundle at this position.
    Bundle(usize, ModuleExport),
}

/// Returns the position of the bundle that the guest knows by this name.
pub fn find(name: &str) -> Option<usize> {
    BUNDLES.iter().position(|bundle| bundle.name.eq_ignore_ascii_case(name))
}

impl Python {
    /// Returns a bundle's native code. The first use on a machine compiles it, and those that it
    /// imports from, which takes seconds.
    pub(super) fn bundle(&self, position: usize) -> BoxFuture<'_, Result<&Bundle, BackendError>> {
        let load = async move || {
            let module: Module =
                self.compiler.load(&BUNDLES[position], Engine::precompile_module).await?;
            let mut imports = Vec::new();
            for import in module.imports() {
                imports.push(match find(import.module()) {
                    Some(owner) => {
                        let export =
                            self.bundle(owner).await?.module.get_export_index(import.name());
                        Source::Bundle(owner, export.expect("the bundles were linked together"))
                    }
                    None if import.module() == "snapshot" => Source::Memory,
                    None => Source::Host(import.module().into(), import.name().into()),
                });
            }
            Ok(Bundle { module, imports })
        };
        self.bundles.0[position].get_or_try_init(load).boxed()
    }

    /// Returns the size of the function table, which counts as part of a sandbox's memory.
    pub(super) async fn table_bytes(&self) -> Result<u64, BackendError> {
        let table = self.bundle(INTERPRETER).await?.module.get_export("table");
        let slots = table.and_then(|table| Some(table.table()?.minimum()));
        Ok(slots.unwrap_or_default() * size_of::<usize>() as u64)
    }
}

/// Adds a bundle to a sandbox, after those that it imports from, unless the sandbox has it already.
pub async fn instantiate(
    mut store: StoreContextMut<'_, PythonState>,
    position: usize,
) -> wasmtime::Result<Instance> {
    if let Some(instance) = store.data().interface.bundles[position] {
        return Ok(instance);
    }
    let python = store.data().interface.python.clone();
    let bundle = python.bundle(position).await?;
    let mut imports = Vec::with_capacity(bundle.imports.len());
    for source in &bundle.imports {
        let found = match source {
            Source::Memory => store.data().interface.memory.map(Extern::Memory),
            Source::Host(module, name) => Some(python.linker.get(&mut store, module, name)?),
            Source::Bundle(owner, export) => {
                let owner = match store.data().interface.bundles[*owner] {
                    Some(instance) => instance,
                    None => instantiate_boxed((&mut store).into(), *owner).await?,
                };
                owner.get_module_export(&mut store, export)
            }
        };
        imports.push(found.ok_or_else(|| format_err!("an import of a bundle is missing"))?);
    }
    let instance = Instance::new_async(&mut store, &bundle.module, &imports).await?;
    store.data_mut().interface.bundles[position] = Some(instance);
    Ok(instance)
}

/// This exists because an `async fn` cannot call itself.
fn instantiate_boxed(
    store: StoreContextMut<'_, PythonState>,
    position: usize,
) -> BoxFuture<'_, wasmtime::Result<Instance>> {
    instantiate(store, position).boxed()
}
