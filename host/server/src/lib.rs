//! `toolcell serve`: the HTTP API of `openapi.json`, and MCP at `/mcp`.

mod body;
mod connections;
mod execute;
mod guard;
mod listener;
mod mcp;
mod metrics;
mod page;
mod problem;
mod routes;
mod runs;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::{Dispatcher, Executor};

use crate::connections::Connections;
use crate::guard::Guard;
use crate::metrics::Metrics;

/// How long clients may take to collect their results once the last run has ended.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct ServerOptions {
    pub token: String,
    /// It can look at runs, answer their questions and apply their changes, and cannot execute.
    pub approval_token: String,
    /// Names that clients may use for this server, beside addresses and `localhost`.
    pub host_names: Vec<String>,
    pub runs_at_once: usize,
    pub runs_queued: usize,
}

#[derive(Clone)]
struct App {
    dispatcher: Arc<Dispatcher>,
    metrics: Arc<Metrics>,
    buffers: Arc<Semaphore>,
}

/// After `drain` it admits no more runs and finishes the rest. After `abort` it interrupts them.
pub async fn serve(
    listener: TcpListener,
    executor: Arc<Executor>,
    options: ServerOptions,
    [drain, abort]: [CancellationToken; 2],
) -> io::Result<()> {
    let metrics = Arc::new(Metrics::new());
    let counted = metrics.clone();
    let room = [options.runs_at_once, options.runs_queued];
    let dispatcher = Dispatcher::new(executor, room, move |result| counted.count(result));
    let (closing, streams_end) = (CancellationToken::new(), CancellationToken::new());
    let guard = Guard {
        token: options.token,
        approval_token: options.approval_token,
        host_names: options.host_names,
    };
    let buffers = Arc::new(body::buffer_budget());
    let app = App { dispatcher: dispatcher.clone(), metrics, buffers };
    let router = routes::router(app, guard, streams_end.clone());
    let queue_places = options.runs_at_once + options.runs_queued;
    let connections = Connections::new(dispatcher.clone(), queue_places)?;
    let serving = listener::serve(listener, router, connections, closing.clone());

    // It keeps listening while it drains, so that runs can be cancelled and health says why.
    let wind_down = async {
        drain.cancelled().await;
        if abort.run_until_cancelled(dispatcher.drain()).await.is_none() {
            dispatcher.interrupt_all().await;
        }
        closing.cancel();
        tokio::time::sleep(FAREWELL).await;
        streams_end.cancel();
    };
    tokio::select! {
        () = serving => {}
        () = wind_down => {}
    }
    Ok(())
}
