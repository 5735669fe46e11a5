//! The Python guest: CPython as plain WebAssembly modules, with WASI preview 1.
//!
//! A sandbox is a [snapshot](snapshots) of memory, the [bundles](bundles) of code that work on it,
//! and the read-only [files](library) under `/usr`. It is not a component, because a component
//! cannot be given more code while it runs, and a script may import numpy at any time.

mod alarm;
mod archive;
mod bundles;
mod copying;
mod descriptors;
mod imports;
mod library;
mod links;
mod memory;
mod preview1;
mod sandbox;
mod snapshots;
mod teardown;

use std::sync::Arc;

use tokio::sync::Semaphore;
use toolcell_core::workspace::PACKAGES_PATH;
use toolcell_core::{BackendError, PythonInfo, SandboxSpec};
use wasmtime::{Instance, Linker, Memory, StoreContextMut};

use self::alarm::Alarm;
use self::bundles::Bundles;
use self::descriptors::Descriptors;
use self::links::AbsoluteLinks;
pub use self::sandbox::PythonSandbox;
use self::snapshots::Snapshots;
use crate::compiler::Compiler;
use crate::engine::{Guests, MAX_INSTANCES, engine, failed};
use crate::options::WasiOptions;
use crate::state::{Interface, State};
use crate::ticker::Ticker;

/// The pins from which the guest's packages were built, one `name==version` on each line.
const WHEELS: &str = include_str!("../../../../guest-sdk/python/recipe/pins/wheels.txt");
/// These packages are built from their sources alone, so [`WHEELS`] lacks them.
const COMPILED: [(&str, &str); 3] = [("numpy", "2.5.5"), ("pandas", "3.1.2"), ("scipy", "1.18.1")];

pub fn info() -> PythonInfo {
    let pinned = WHEELS.lines().filter_map(|line| line.split(' ').next()?.split_once("=="));
    let installed = pinned.chain(COMPILED).map(|(name, version)| (name.into(), version.into()));
    PythonInfo { version: "3.14.0".into(), platform: None, installed: installed.collect() }
}

/// What all the Python sandboxes of a backend share.
pub struct Python {
    compiler: Compiler,
    linker: Linker<PythonState>,
    bundles: Bundles,
    snapshots: Snapshots,
    /// There is a permit for each sandbox that the engine has room for.
    slots: Arc<Semaphore>,
    ticker: Ticker,
}

impl Python {
    pub fn new(options: &WasiOptions) -> Result<Arc<Self>, BackendError> {
        let engine = engine(Guests::Python, options.pooled).map_err(failed("set up wasmtime"))?;
        let mut linker = Linker::new(&engine);
        (preview1::add_to_linker(&mut linker).and_then(|()| imports::add_to_linker(&mut linker)))
            .map_err(failed("set up wasmtime"))?;
        Ok(Arc::new(Self {
            compiler: Compiler::new(engine.clone(), options),
            linker,
            bundles: Bundles::default(),
            snapshots: Snapshots::default(),
            slots: Arc::new(Semaphore::new(MAX_INSTANCES as usize)),
            ticker: Ticker::start(engine).map_err(BackendError::while_trying("start a thread"))?,
        }))
    }
}

type PythonState = State<Interpreter>;

/// What the host keeps for one instance of CPython.
struct Interpreter {
    python: Arc<Python>,
    /// This is set before any of the guest's code runs.
    memory: Option<Memory>,
    /// The instance of each bundle that has been loaded, in the order of [`bundles::BUNDLES`].
    bundles: [Option<Instance>; bundles::BUNDLES.len()],
    descriptors: Descriptors,
    absolute_links: AbsoluteLinks,
    /// The variables, each as `NAME=value` with a zero byte at its end.
    environment: Vec<String>,
    /// The modes of the files and of the folders that are made from now on.
    creation_modes: (u32, u32),
    /// The program or the reply that the guest has been told of, and has yet to take.
    message: String,
    /// The JSON with which the guest has ended its program.
    completion: Option<Vec<u8>>,
    alarm: Option<Alarm>,
}

impl Interpreter {
    fn new(python: Arc<Python>, spec: &SandboxSpec) -> Self {
        let mut env = spec.env.clone();
        if spec.workspace.grant().packages.is_some() {
            let path = env.entry("PYTHONPATH".into()).or_default();
            if !path.ends_with(PACKAGES_PATH) {
                *path = format!("{path}:{PACKAGES_PATH}").trim_start_matches(':').into();
            }
        }
        Self {
            python,
            memory: None,
            bundles: Default::default(),
            descriptors: Descriptors::default(),
            absolute_links: AbsoluteLinks::default(),
            environment: env.iter().map(|(name, value)| format!("{name}={value}\0")).collect(),
            creation_modes: (0o644, 0o755),
            message: String::new(),
            completion: None,
            alarm: None,
        }
    }
}

impl Interface for Interpreter {
    fn on_tick(store: StoreContextMut<'_, PythonState>) -> wasmtime::Result<()> {
        if store.data().interface.alarm.as_ref().is_some_and(Alarm::is_due) {
            let (mut memory, state) = memory::split(store)?;
            alarm::ring(state, &mut memory)?;
        }
        Ok(())
    }
}
