//! `toolcell mcp` and `toolcell serve`, which offer a cell over MCP on stdio and over HTTP.

#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod tenant;

use toolcell_runtime::{Dispatcher, Slots};

#[cfg(feature = "server")]
pub use self::http::http;
use super::signals::asked_to_stop;
use crate::cli::{cell_builder, runs_at_once};
use crate::{Cell, CellBuilder, Config, Error};

const DEFAULT_QUEUE: u16 = 64;

/// Returns how many more runs may wait for their turn.
fn runs_queued(config: &Config) -> usize {
    config.options.queue.unwrap_or(DEFAULT_QUEUE).into()
}

/// A server's sessions survive a restart, unless the user wants nothing of a run stored.
fn server_builder(config: &Config) -> Result<CellBuilder, Error> {
    let mut builder = cell_builder(config)?;
    builder.keeps_sessions.get_or_insert(config.options.journal != Some(false));
    Ok(builder)
}

/// Prepares the cell in the background, so that the first request waits neither for a compile nor
/// for a mounted server.
fn warm_up(cell: &Cell) {
    let cell = cell.clone();
    tokio::spawn(async move {
        let (probed, _) = tokio::join!(cell.warm_up(), cell.description());
        let problems =
            cell.executor.problems().into_iter().chain(probed.err().map(|error| error.to_string()));
        for problem in problems {
            tracing::warn!("{problem}");
        }
    });
}

pub async fn mcp(config: &Config) -> Result<u8, Error> {
    let cell = server_builder(config)?.build()?;
    warm_up(&cell);
    let dispatcher = Dispatcher::new(
        cell.executor.clone(),
        Slots::new(runs_at_once(config)),
        runs_queued(config),
        |_| {},
    );
    let served = tokio::select! {
        served = toolcell_mcp::serve_stdio(dispatcher.clone()) => served,
        () = asked_to_stop()? => Ok(()),
    };
    dispatcher.interrupt_all().await;
    cell.close().await;
    served.map(|()| 0).map_err(Error::failed)
}
