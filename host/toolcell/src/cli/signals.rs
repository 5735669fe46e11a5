use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes at SIGINT or SIGTERM.
pub fn asked_to_stop() -> io::Result<impl Future<Output = ()> + use<>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
