//! One execution of any guest: connecting it, holding it to its CPU time, and saying how it ended.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use toolcell_core::{
    Calls, Control, Ending, Enforcement, Execution, Exit, Inline, Limit, Limits, Mechanism, Stop,
    Usage,
};
use toolcell_protocol::Completion;
use wasmtime::Trap;
use wasmtime_wasi::I32Exit;

use crate::advice::Missing;
use crate::filesystem::DiskLimitReached;
use crate::meter::CpuMeter;
use crate::state::State;
use crate::ticker::Ticker;

/// What a shell reports for a process that aborted.
const ABORTED: u8 = 134;

pub struct Begun {
    control: Control,
    inline: Inline,
    awaits_reply: Arc<AtomicBool>,
    cpu: Arc<CpuMeter>,
    cpu_before: Duration,
    cpu_allowed: Duration,
}

impl State {
    pub fn begin(&mut self, execution: Execution, limits: &Limits) -> Begun {
        let Execution { stdin, output, bridge, control, .. } = execution;
        self.memory.refusals = 0;
        self.stdio.connect(Some((stdin, output)));
        let mut calls = Calls::new(bridge, control.clone(), limits.memory_bytes);
        let inline = calls.inline();
        self.execution = Some((calls, control.clone()));
        let cpu_before = self.cpu.used();
        Begun {
            control,
            inline,
            awaits_reply: self.awaits_reply.clone(),
            cpu: self.cpu.clone(),
            cpu_before,
            cpu_allowed: cpu_before.saturating_add(limits.cpu_time),
        }
    }

    pub fn end(&mut self, returned: wasmtime::Result<Ending>, begun: &Begun) -> Exit {
        self.execution = None;
        self.stdio.connect(None);
        let own = || returned.unwrap_or_else(|trap| ending(&trap, self.memory.refusals > 0));
        let usage = Usage::new(self.cpu.used() - begun.cpu_before, self.memory.peak_bytes);
        let mut exit = Exit::new(begun.control.reason().map_or_else(own, Ending::Stopped), usage);
        exit.hints.extend(std::mem::take(&mut self.missing).into_iter().map(Missing::hint));
        exit.warnings.extend(self.write_failure.lock().take());
        exit
    }
}

pub async fn metered(
    guest: impl Future<Output = wasmtime::Result<Ending>>,
    begun: &Begun,
    ticker: &Ticker,
) -> wasmtime::Result<Ending> {
    let (mut guest, Begun { control, inline, cpu, cpu_allowed, .. }) = (pin!(guest), begun);
    let metered = poll_fn(|context| {
        let _running = ticker.guest_is_running();
        inline.drive(context);
        let polled = cpu.measure(|| guest.as_mut().poll(context));
        if polled.is_pending() && !begun.awaits_reply.load(Relaxed) {
            control.note_work();
        }
        if polled.is_pending() && inline.drive(context) {
            context.waker().wake_by_ref();
        }
        if polled.is_pending() && cpu.used() > *cpu_allowed {
            control.stop(Stop::Limit(Limit::Cpu));
        }
        polled
    });
    tokio::select! {
        biased;
        reason = control.stopped() => Ok(Ending::Stopped(reason)),
        returned = metered => returned,
    }
}

fn ending(trap: &wasmtime::Error, was_refused_memory: bool) -> Ending {
    let crashed = |cause: String| Ending::Crashed { exit_code: ABORTED, cause };
    if trap.is::<DiskLimitReached>() {
        Ending::Stopped(Stop::Limit(Limit::Disk))
    } else if let Some(I32Exit(code)) = trap.downcast_ref() {
        Ending::Exited(Completion::new(*code as u8))
    } else if was_refused_memory {
        Ending::Stopped(Stop::Limit(Limit::Memory))
    } else if let Some(Trap::StackOverflow | Trap::MemoryOutOfBounds) = trap.downcast_ref() {
        crashed(format!("{}, most likely from recursion that is too deep", trap.root_cause()))
    } else {
        crashed(trap.root_cause().to_string())
    }
}

pub fn mechanisms() -> BTreeMap<Limit, Mechanism> {
    [
        (Limit::Cpu, "epoch interruption"),
        (Limit::Memory, "the size of the linear memory"),
        (Limit::Disk, "every write is counted"),
        (Limit::Processes, "there are none"),
    ]
    .map(|(limit, how)| (limit, Mechanism::new(Enforcement::Enforced, how)))
    .into()
}
