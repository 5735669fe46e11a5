//! Listens for the signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that completes at SIGINT or SIGTERM.
pub fn asked_to_stop() -> io::Result<impl Future<Output = ()> + use<>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
