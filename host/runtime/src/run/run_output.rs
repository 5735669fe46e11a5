//! One run's stdout and stderr: collected for its result and, if it asks, streamed as they come.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{BackendError, Control, Ending, Exit, Stop};

use super::Settings;
use crate::types::{Interrupt, RunError, RunGrant, Script};
use crate::util::output::{Captured, Collector, LiveOutput};

/// How long an interrupted run waits for a reader of its output that may have stalled.
const FLUSH_GRACE: Duration = Duration::from_secs(1);
/// How long a server's client may take over the output that is left when its script has stopped.
/// Elsewhere there is no limit, since the reader is the user's own pipe and keeps nobody waiting.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct RunOutput {
    pub collector: Arc<Collector>,
    /// The task that passes the output on to the script's writers, if it has any.
    streaming: Option<AbortOnDropHandle<io::Result<()>>>,
    is_for_server: bool,
}

pub struct FinishedOutput {
    pub stdout: Captured,
    pub stderr: Captured,
    /// Whether a reader has had all of the output, so that the result need not repeat any.
    pub was_streamed: bool,
}

impl RunOutput {
    pub fn new(
        script: &mut Script,
        settings: &Settings,
        grant: &RunGrant,
        control: &Control,
    ) -> Self {
        let live = script.writers.as_ref().map(|_| Arc::new(LiveOutput::new(&settings.secrets)));
        let streaming = live.clone().zip(script.writers.take()).map(|(live, writers)| {
            let control = control.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                live.pump(writers).await.inspect_err(|_| control.stop(Stop::Interrupted))
            }))
        });
        // Only a later script of the same model has a use for what was cut, and the jobs of a batch
        // have nothing to do with each other.
        let keeps_whole = settings.overflow.is_some() && !script.is_direct && script.job.is_none();
        let mut collector =
            Collector::new(grant.limits.max_output_bytes, keeps_whole, &settings.secrets, live);
        collector.raw = script.raw_output.take();
        Self { collector: Arc::new(collector), streaming, is_for_server: script.slot.is_some() }
    }

    /// Waits until the reader has had the rest. A reader that has left makes the run interrupted.
    pub async fn finish(
        self,
        exit: &mut Exit,
        interrupt: &mut Interrupt,
    ) -> Result<FinishedOutput, RunError> {
        let [stdout, stderr] = self.collector.finish();
        let mut was_streamed = self.streaming.is_some();
        if let Some(streaming) = self.streaming {
            let streamed = match exit.ending {
                Ending::Stopped(Stop::Interrupted) => {
                    tokio::time::timeout(FLUSH_GRACE, streaming).await.ok()
                }
                _ => tokio::select! {
                    streamed = streaming => Some(streamed),
                    () = interrupt => None,
                    () = tokio::time::sleep(DRAIN_TIMEOUT), if self.is_for_server => {
                        was_streamed = false;
                        None
                    }
                },
            };
            match streamed {
                Some(Ok(Ok(()))) => {}
                None if !was_streamed => exit.warnings.push(format!(
                    "The end of the output was not streamed, since the client had not read it \
                     {DRAIN_TIMEOUT:?} after the script stopped."
                )),
                Some(Ok(Err(error))) if error.kind() != io::ErrorKind::BrokenPipe => {
                    let failed = BackendError::while_trying("write the script's output");
                    return Err(failed(error).into());
                }
                _ => exit.ending = Ending::Stopped(Stop::Interrupted),
            }
        }
        Ok(FinishedOutput { stdout, stderr, was_streamed })
    }
}
