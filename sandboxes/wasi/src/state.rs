//! What the host keeps for one guest, and the functions through which the guest calls tools.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use toolcell_core::workspace::{SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_core::{Calls, Control, Files, ReplayEvent, ReplayLog, SandboxSpec, Workspace};
use toolcell_protocol::MAX_MESSAGE_BYTES;
use wasmtime::component::ResourceTable;
use wasmtime::{Engine, Store, UpdateDeadline, ensure, format_err};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView};

use crate::advice::MissingFeature;
use crate::bindings::toolcell::guest::host;
use crate::clock_and_random::Clock;
use crate::guest_modes::GuestModes;
use crate::meter::{CpuMeter, MemoryMeter};
use crate::stdio::Stdio;

/// The most resources that a guest may hold. It allows several for each open file, and far fewer
/// than would trouble the host.
const MAX_RESOURCES: usize = 4096;

pub struct State {
    wasi: WasiCtx,
    pub table: ResourceTable,
    /// The name that the guest knows each folder by, and its path.
    pub preopens: &'static [(&'static str, &'static str)],
    pub workspace: Arc<Workspace>,
    pub modes: GuestModes,
    pub replay_log: Arc<ReplayLog>,
    pub stdio: Arc<Stdio>,
    pub cpu: Arc<CpuMeter>,
    /// The nanoseconds that are added to the guest's CPU clock. A replay is quicker than its run,
    /// and the clock must not go back after it.
    cpu_offset: u64,
    pub memory: MemoryMeter,
    pub missing_features: BTreeSet<MissingFeature>,
    /// The warning for the last failed write to a file, whose cause the guest cannot see.
    pub write_failure: Arc<Mutex<Option<String>>>,
    /// Whether the guest is doing nothing but wait for a reply.
    pub awaits_reply: Arc<AtomicBool>,
    /// The requests and the control of the program that is running, if one is.
    pub execution: Option<(Calls, Control)>,
}

impl State {
    /// Creates the state of an interpreter, which sees all of its files under `/`.
    pub fn new(spec: &SandboxSpec) -> Self {
        Self { preopens: &[("/", "/")], ..Self::of_command(spec, &[]) }
    }

    pub fn into_store(self, engine: &Engine) -> Store<Self> {
        let mut store = Store::new(engine, self);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(MAX_MESSAGE_BYTES);
        store.set_epoch_deadline(1);
        // Tokio's own yield lets timers and I/O run first, which a plain wake-up does not.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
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
        let mut missing_features = BTreeSet::new();
        if spec.env.contains_key("TZ") {
            missing_features.insert(MissingFeature::TimeZone);
        }
        Self {
            wasi: wasi.build(),
            table,
            preopens: &[
                (".", WORKSPACE_PATH),
                (WORKSPACE_PATH, WORKSPACE_PATH),
                (SCRATCH_PATH, SCRATCH_PATH),
            ],
            workspace: spec.workspace.clone(),
            modes: GuestModes::default(),
            replay_log: spec.replay_log.clone(),
            stdio: Arc::default(),
            cpu: Arc::default(),
            cpu_offset: 0,
            memory: MemoryMeter::new(spec.limits.memory_bytes),
            missing_features,
            write_failure: Arc::default(),
            awaits_reply: Arc::default(),
            execution: None,
        }
    }

    fn execution(&mut self) -> wasmtime::Result<&mut (Calls, Control)> {
        self.execution.as_mut().ok_or_else(|| format_err!("no program is running"))
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl host::Host for State {
    fn start_call(&mut self, id: u32, request: Vec<u8>) -> wasmtime::Result<()> {
        self.replay_log
            .check(ReplayEvent::Request, &request, || "the script made another call".into());
        let (calls, control) = self.execution()?;
        calls.start(id, &request)?;
        // A spent budget ends the script here, where it cannot catch anything.
        ensure!(control.reason().is_none(), "stopped");
        Ok(())
    }

    async fn wait_any(&mut self, timeout: Option<u64>) -> wasmtime::Result<Option<(u32, String)>> {
        let played = self.replay_log.play(ReplayEvent::Reply);
        let awaits_reply = self.awaits_reply.clone();
        let (calls, control) = self.execution()?;
        if let Some(played) = played {
            let Ok(id) = played.try_into() else { return Ok(None) };
            return Ok(Some((id, calls.reply_to(id).await?)));
        }
        control.note_work();
        awaits_reply.store(true, Relaxed);
        let reply = calls.next(timeout.map(Duration::from_nanos)).await?;
        awaits_reply.store(false, Relaxed);
        control.note_work();
        self.replay_log
            .record(ReplayEvent::Reply, reply.as_ref().map_or(u64::MAX, |(id, _)| (*id).into()));
        Ok(reply)
    }

    fn cancel(&mut self, id: u32) -> wasmtime::Result<()> {
        self.execution()?.0.cancel(id);
        Ok(())
    }

    fn cpu_nanoseconds(&mut self) -> wasmtime::Result<u64> {
        let used = self.cpu.used().as_nanos() as u64;
        let seen = self.replay_log.number(ReplayEvent::CpuClock, used + self.cpu_offset);
        self.cpu_offset = seen.saturating_sub(used);
        Ok(seen)
    }

    fn is_writable(&mut self, path: String) -> wasmtime::Result<bool> {
        Ok(self.workspace.check_write(&path).is_ok())
    }

    fn unsupported(&mut self, feature: String) -> wasmtime::Result<()> {
        self.missing_features.extend(MissingFeature::named(&feature));
        Ok(())
    }

    fn exit(&mut self, code: u8) -> wasmtime::Result<()> {
        Err(I32Exit(code.into()).into())
    }
}
