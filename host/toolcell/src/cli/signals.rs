//! Listens for the signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Returns a future that completes at SIGINT or SIGTERM.
pub fn asked_to_stop() -> io::Result<impl Future<Output = ()> + use<>> {
    let mut signals = Signals::listen()?;
    Ok(async move {
        signals.next().await;
    })
}

#[derive(PartialEq)]
pub enum StopRequest {
    /// SIGINT, which a chat takes to mean only its current answer.
    Interrupt,
    Terminate,
}

/// Hears each signal that comes while it lives, even one that comes between two waits.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let interrupt = signal(SignalKind::interrupt())?;
        Ok(Self { interrupt, terminate: signal(SignalKind::terminate())?, hangup: None })
    }

    /// Also listens for SIGHUP. A command that can run under `nohup` must not.
    #[cfg(feature = "agent")]
    pub fn add_hangup(&mut self) -> io::Result<()> {
        self.hangup = Some(signal(SignalKind::hangup())?);
        Ok(())
    }

    pub async fn next(&mut self) -> StopRequest {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => StopRequest::Interrupt,
            _ = self.terminate.recv() => StopRequest::Terminate,
            Some(()) = hangup => StopRequest::Terminate,
        }
    }
}
