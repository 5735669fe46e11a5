//! Supervises one execution of any guest: connects it, holds it to its CPU time, and reports how it
//! ended.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use toolcell_core::{
    BackendError, Calls, Control, Ending, Enforcement, Execution, Exit, Inline, Limit, Limits,
    Mechanism, Stop, Usage,
};
use toolcell_protocol::Completion;
use wasmtime::Trap;
use wasmtime_wasi::I32Exit;

use crate::advice::MissingFeature;
use crate::filesystem::DiskLimitReached;
use crate::meter::CpuMeter;
use crate::state::State;
use crate::ticker::Ticker;

/// The exit code that a shell reports for a process that aborted.
const ABORTED: u8 = 134;

/// What the supervisor needs of an execution between [`State::begin`] and [`State::end`].
pub struct ActiveExecution {
    control: Control,
    inline: Inline,
    is_waiting: Arc<AtomicBool>,
    has_yielded: Arc<AtomicBool>,
    cpu: Arc<CpuMeter>,
    cpu_before: Duration,
    cpu_allowed: Duration,
    memory_limit_bytes: u64,
}

impl<Interface> State<Interface> {
    pub fn begin(&mut self, execution: Execution, limits: &Limits) -> ActiveExecution {
        let Execution { stdin, output, bridge, control, .. } = execution;
        self.memory.refusals = 0;
        self.stdio.connect(Some((stdin, output)));
        let mut calls = Calls::new(bridge, control.clone(), limits.memory_bytes);
        let inline = calls.inline();
        self.execution = Some((calls, control.clone()));
        let cpu_before = self.cpu.used();
        ActiveExecution {
            control,
            inline,
            is_waiting: self.is_waiting.clone(),
            has_yielded: self.has_yielded.clone(),
            cpu: self.cpu.clone(),
            cpu_before,
            cpu_allowed: cpu_before.saturating_add(limits.cpu_time),
            memory_limit_bytes: limits.memory_bytes,
        }
    }

    pub fn end(&mut self, returned: wasmtime::Result<Ending>, active: &ActiveExecution) -> Exit {
        self.execution = None;
        self.stdio.connect(None);
        let own = || returned.unwrap_or_else(|trap| ending(&trap, self.memory.refusals > 0));
        let usage = Usage::new(self.cpu.used() - active.cpu_before, self.memory.peak_bytes);
        let mut exit = Exit::new(active.control.reason().map_or_else(own, Ending::Stopped), usage);
        exit.has_no_data = self.files.workspace.has_no_data();
        exit.add_hints(
            std::mem::take(&mut self.missing_features).into_iter().map(MissingFeature::hint),
        );
        exit.warnings.extend(self.files.take_failed_write());
        let has_gone_on = matches!(&exit.ending, Ending::Finished(end) if end.exception.is_none());
        if has_gone_on && self.memory.refusals > 0 {
            let limit =
                Limits::default().memory_bytes(active.memory_limit_bytes).describe(Limit::Memory);
            exit.warnings.push(format!("An allocation was refused at the {limit}."));
        }
        exit
    }
}

/// Refuses a memory limit that is below what an interpreter has when it starts.
pub fn check_room_to_start(
    language: &str,
    needed_bytes: u64,
    limits: &Limits,
) -> Result<(), BackendError> {
    if needed_bytes > limits.memory_bytes {
        return Err(BackendError::Refused(format!(
            "{language} needs {} to start, which is more than the {}",
            ByteSize(needed_bytes),
            limits.describe(Limit::Memory)
        )));
    }
    Ok(())
}

/// Polls the guest until it returns or is stopped, and stops it once it has used its CPU time.
pub async fn metered(
    guest: impl Future<Output = wasmtime::Result<Ending>>,
    active: &ActiveExecution,
    ticker: &Ticker,
) -> wasmtime::Result<Ending> {
    let ActiveExecution { control, inline, cpu, cpu_allowed, .. } = active;
    let mut guest = pin!(guest);
    let metered = poll_fn(|context| {
        let _running = ticker.guest_is_running();
        inline.drive(context);
        let polled = cpu.measure(|| guest.as_mut().poll(context));
        if polled.is_pending() && !active.is_waiting.load(Relaxed) {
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
    let supervised = async {
        tokio::select! {
            biased;
            reason = control.stopped() => Ok(Ending::Stopped(reason)),
            returned = metered => returned,
        }
    };
    if control.discounts_load() {
        refunding_waits(supervised, active).await
    } else {
        supervised.await
    }
}

/// Gives a guest back the time that it waits for a processor, both behind other tasks and behind
/// other programs. That happens before each poll of `supervised`, which checks the deadline.
async fn refunding_waits<T>(supervised: impl Future<Output = T>, active: &ActiveExecution) -> T {
    let mut supervised = pin!(supervised);
    let mut yielded_at: Option<Instant> = None;
    poll_fn(|context| {
        let (began_at, cpu_before) = (Instant::now(), active.cpu.used());
        if let Some(yielded_at) = yielded_at {
            active.control.refund(began_at - yielded_at);
        }
        let polled = supervised.as_mut().poll(context);
        let ended_at = Instant::now();
        active.control.refund((ended_at - began_at).saturating_sub(active.cpu.used() - cpu_before));
        yielded_at = active.has_yielded.swap(false, Relaxed).then_some(ended_at);
        polled
    })
    .await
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
