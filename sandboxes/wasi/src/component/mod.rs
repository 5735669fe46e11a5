//! What a component sees of the host, be it the JavaScript guest or a compiled program: WASI
//! preview 2 with our own files, standard streams and randomness, and toolcell's own interface.

mod clock_and_random;
mod files;
mod streams;

use toolcell_core::Files;
use toolcell_core::SandboxSpec;
use toolcell_core::workspace::{DATA_PATH, SCRATCH_PATH, WORKSPACE_PATH};
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::p2::bindings::{cli, filesystem, random};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView};

use self::clock_and_random::Clock;
use self::toolcell::guest::host;
use crate::advice::MissingFeature;
use crate::state::{Interface, State};

wasmtime::component::bindgen!({
    path: "../../guest-sdk/protocol/wit",
    world: "sandbox",
    imports: { "toolcell:guest/host.wait-any": async | trappable, default: trappable },
    exports: { default: async },
});

/// The most resources that a guest may hold. It allows several for each open file, and far fewer
/// than would trouble the host.
const MAX_RESOURCES: usize = 4096;

pub type ComponentState = State<Preview2>;

pub struct Preview2 {
    wasi: WasiCtx,
    pub table: ResourceTable,
    /// The name that the guest knows each folder by, and its path.
    preopens: &'static [(&'static str, &'static str)],
}

impl Interface for Preview2 {}

impl ComponentState {
    /// Creates the state of an interpreter, which sees all of its files under `/`.
    pub fn of_interpreter(spec: &SandboxSpec) -> Self {
        let mut state = Self::of_command(spec, &[]);
        state.interface.preopens = &[("/", "/")];
        state
    }

    /// Creates the state of a compiled command. A command has no current directory, and looks for
    /// relative paths in the folder named ".".
    pub fn of_command(spec: &SandboxSpec, arguments: &[String]) -> Self {
        let mut wasi = WasiCtx::builder();
        wasi.args(arguments);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        wasi.wall_clock(Clock(spec.replay_log.clone()))
            .monotonic_clock(Clock(spec.replay_log.clone()));
        for (name, value) in &spec.env {
            wasi.env(name, value);
        }
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_RESOURCES);
        let preopens = &[
            (".", WORKSPACE_PATH),
            (WORKSPACE_PATH, WORKSPACE_PATH),
            (SCRATCH_PATH, SCRATCH_PATH),
            (DATA_PATH, DATA_PATH),
        ];
        let mut state = Self::new(spec, Preview2 { wasi: wasi.build(), table, preopens });
        if spec.env.contains_key("TZ") {
            state.missing_features.insert(MissingFeature::TimeZone);
        }
        state
    }
}

impl WasiView for ComponentState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.interface.wasi, table: &mut self.interface.table }
    }
}

impl host::Host for ComponentState {
    fn start_call(&mut self, id: u32, request: Vec<u8>) -> wasmtime::Result<()> {
        self.start_request(id, &request)
    }

    async fn wait_any(&mut self, timeout: Option<u64>) -> wasmtime::Result<Option<(u32, String)>> {
        self.next_reply(timeout.map(std::time::Duration::from_nanos)).await
    }

    fn cancel(&mut self, id: u32) -> wasmtime::Result<()> {
        self.cancel_request(id)
    }

    fn cpu_nanoseconds(&mut self) -> wasmtime::Result<u64> {
        Ok(self.read_cpu_clock())
    }

    fn is_writable(&mut self, path: String) -> wasmtime::Result<bool> {
        Ok(self.files.workspace.check_write(&path).is_ok())
    }

    fn unsupported(&mut self, feature: String) -> wasmtime::Result<()> {
        self.missing_features.extend(MissingFeature::named(&feature));
        Ok(())
    }

    fn exit(&mut self, code: u8) -> wasmtime::Result<()> {
        Err(I32Exit(code.into()).into())
    }
}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<ComponentState>> {
    type HasState = HasSelf<ComponentState>;
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    let replacing = linker.allow_shadowing(true);
    filesystem::types::add_to_linker::<_, HasState>(replacing, |state| state)?;
    filesystem::preopens::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stdin::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stdout::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stderr::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::random::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::insecure::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::insecure_seed::add_to_linker::<_, HasState>(replacing, |state| state)?;
    host::add_to_linker::<_, HasState>(&mut linker, |state| state)?;
    Ok(linker)
}
