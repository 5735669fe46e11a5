//! What the host keeps for one guest, and the functions through which the guest calls tools.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use toolcell_core::workspace::Grant;
use toolcell_core::{Calls, Control, Limits, ReplayEvent, SandboxSpec, Workspace};
use toolcell_protocol::MAX_MESSAGE_BYTES;
use wasmtime::{Engine, Store, StoreContextMut, UpdateDeadline, ensure, format_err};

use crate::advice::MissingFeature;
use crate::filesystem::GuestFiles;
use crate::meter::{CpuMeter, MemoryMeter};
use crate::stdio::Stdio;

/// A spec that grants no files, which an instance has before and after its run.
pub static EMPTY_SPEC: LazyLock<SandboxSpec> = LazyLock::new(|| {
    SandboxSpec::new(Limits::default(), Arc::new(Workspace::new(Grant::default(), 0)))
});

/// The part of the state that depends on how the guest talks to the host.
pub trait Interface: Sized + Send + 'static {
    /// Runs each time that the ticker interrupts the guest.
    fn on_tick(_store: StoreContextMut<'_, State<Self>>) -> wasmtime::Result<()> {
        Ok(())
    }
}

pub struct State<Interface> {
    pub interface: Interface,
    pub files: GuestFiles,
    pub stdio: Arc<Stdio>,
    pub cpu: Arc<CpuMeter>,
    /// The nanoseconds that are added to the guest's CPU clock. A replay is quicker than its run,
    /// and the clock must not go back after it.
    pub cpu_offset: u64,
    pub memory: MemoryMeter,
    pub missing_features: BTreeSet<MissingFeature>,
    /// Whether the guest is doing nothing but wait for the host.
    pub is_waiting: Arc<AtomicBool>,
    /// Whether the guest has let other tasks run, although it has work to do.
    pub has_yielded: Arc<AtomicBool>,
    /// The requests and the control of the program that is running, if one is.
    pub execution: Option<(Calls, Control)>,
}

impl<I: Interface> State<I> {
    pub fn new(spec: &SandboxSpec, interface: I) -> Self {
        Self {
            interface,
            files: GuestFiles::new(spec),
            stdio: Arc::default(),
            cpu: Arc::default(),
            cpu_offset: 0,
            memory: MemoryMeter::new(spec.limits.memory_bytes),
            missing_features: BTreeSet::new(),
            is_waiting: Arc::default(),
            has_yielded: Arc::default(),
            execution: None,
        }
    }

    pub fn into_store(self, engine: &Engine) -> Store<Self> {
        let mut store = Store::new(engine, self);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(MAX_MESSAGE_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|store| {
            store.data().has_yielded.store(true, Relaxed);
            I::on_tick(store)?;
            // Tokio's own yield lets timers and I/O run first, which a plain wake-up does not.
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }

    fn execution(&mut self) -> wasmtime::Result<&mut (Calls, Control)> {
        self.execution.as_mut().ok_or_else(|| format_err!("no program is running"))
    }

    /// Starts to serve a request, which is the JSON of the `Host` service.
    pub fn start_request(&mut self, id: u32, request: &[u8]) -> wasmtime::Result<()> {
        let replay_log = &self.files.replay_log;
        replay_log.check(ReplayEvent::Request, request, || "the script made another call".into());
        let (calls, control) = self.execution()?;
        calls.start(id, request)?;
        // A spent budget ends the script here, where it cannot catch anything.
        ensure!(control.reason().is_none(), "stopped");
        Ok(())
    }

    /// Returns the id and JSON of the next reply, or `None` once the timeout has passed.
    pub async fn next_reply(
        &mut self,
        timeout: Option<Duration>,
    ) -> wasmtime::Result<Option<(u32, String)>> {
        let played = self.files.replay_log.play(ReplayEvent::Reply);
        let is_waiting = self.is_waiting.clone();
        let (calls, control) = self.execution()?;
        if let Some(played) = played {
            let Ok(id) = played.try_into() else { return Ok(None) };
            return Ok(Some((id, calls.reply_to(id).await?)));
        }
        control.note_work();
        is_waiting.store(true, Relaxed);
        let reply = calls.next(timeout).await?;
        is_waiting.store(false, Relaxed);
        control.note_work();
        let id = reply.as_ref().map_or(u64::MAX, |(id, _)| (*id).into());
        self.files.replay_log.record(ReplayEvent::Reply, id);
        Ok(reply)
    }

    pub fn cancel_request(&mut self, id: u32) -> wasmtime::Result<()> {
        self.execution()?.0.cancel(id);
        Ok(())
    }

    /// Returns the nanoseconds of CPU time that the guest has used, as the script should see them.
    pub fn read_cpu_clock(&mut self) -> u64 {
        let used = self.cpu.used().as_nanos() as u64;
        let seen = self.files.replay_log.number(ReplayEvent::CpuClock, used + self.cpu_offset);
        self.cpu_offset = seen.saturating_sub(used);
        seen
    }
}
