//! `toolcell mcp` and `toolcell serve`.

use std::io::Write;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::Dispatcher;

use super::signals::asked_to_stop;
use crate::Cell;
use crate::Config;
use crate::Error;
use crate::cli::cell_builder;

const TOKENS: [(&str, &str); 2] =
    [("TOOLCELL_TOKEN", "the token"), ("TOOLCELL_APPROVAL_TOKEN", "the approval token")];
const DEFAULT_ADDRESS: &str = "127.0.0.1:8722";
const DEFAULT_QUEUE: u16 = 64;
const DEFAULT_DRAIN: Duration = Duration::from_secs(25);

/// Returns how many runs a server has at once, and how many more may wait. Scripts mostly wait for
/// tools, so more run than there are cores.
fn room(config: &Config) -> [usize; 2] {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let at_once = config.options.jobs.map_or(4 * cores, |jobs| jobs.get().into());
    [at_once, config.options.queue.unwrap_or(DEFAULT_QUEUE).into()]
}

/// So that the first request waits neither for a compile nor for a server.
fn warm_up(cell: &Cell) {
    let cell = cell.clone();
    tokio::spawn(async move {
        let (probed, _) = tokio::join!(cell.probe(), cell.description());
        let problems =
            cell.executor.problems().into_iter().chain(probed.err().map(|it| it.to_string()));
        problems.for_each(|problem| tracing::warn!("{problem}"));
    });
}

pub async fn mcp(config: &Config) -> Result<u8, Error> {
    let cell = cell_builder(config)?.build()?;
    warm_up(&cell);
    let dispatcher = Dispatcher::new(cell.executor.clone(), room(config), |_| {});
    let served = tokio::select! {
        served = toolcell_mcp::serve_stdio(dispatcher.clone()) => served,
        () = asked_to_stop()? => Ok(()),
    };
    dispatcher.interrupt_all().await;
    cell.close().await;
    served.map(|()| 0).map_err(Error::failed)
}

#[cfg(feature = "server")]
pub async fn http(config: &Config) -> Result<u8, Error> {
    let mut generated = String::new();
    let [token, approval_token] = TOKENS.map(|(variable, name)| {
        let given =
            std::env::var(variable).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        given.unwrap_or_else(|| {
            let token = format!("{:032x}", rand::random::<u128>());
            generated += &format!("toolcell: {name} is {token}\n");
            token
        })
    });
    if token == approval_token {
        return Err(Error::invalid("TOOLCELL_APPROVAL_TOKEN must differ from TOOLCELL_TOKEN"));
    }
    let cell = cell_builder(config)?
        .mask(TOKENS[0].0, &token)
        .mask(TOKENS[1].0, &approval_token)
        .build()?;
    let address = config.options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    let listener = (TcpListener::bind(address).await)
        .map_err(|error| Error::invalid(format!("cannot listen on {address}: {error}")))?;

    let stages = [(); 2].map(|()| CancellationToken::new());
    let ([drain, abort], first_signal) = (stages.clone(), asked_to_stop()?);
    let patience = config.options.drain_timeout.unwrap_or(DEFAULT_DRAIN);
    tokio::spawn(async move {
        first_signal.await;
        drain.cancel();
        if let Ok(second_signal) = asked_to_stop() {
            tokio::time::timeout(patience, second_signal).await.ok();
        }
        abort.cancel();
    });
    write!(
        std::io::stderr(),
        "toolcell: listening on http://{}\n{generated}",
        listener.local_addr()?
    )
    .ok();
    warm_up(&cell);

    let ([runs_at_once, runs_queued], host_names) =
        (room(config), config.options.host_name.clone());
    let settings = toolcell_server::ServerOptions {
        token,
        approval_token,
        host_names,
        runs_at_once,
        runs_queued,
    };
    toolcell_server::serve(listener, cell.executor.clone(), settings, stages).await?;
    cell.close().await;
    Ok(0)
}
