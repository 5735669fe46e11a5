//! `toolcell mcp` and `toolcell serve`.

use std::io::Write;
use std::time::Duration;

use clap::Args;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use toolcell_runtime::{Dispatcher, parse_duration};
use toolcell_server::ServerOptions;

use super::failure::Failure;
use super::options::Options;
use super::signals::asked_to_stop;
use crate::Cell;

const TOKENS: [(&str, &str); 2] =
    [("TOOLCELL_TOKEN", "the token"), ("TOOLCELL_APPROVAL_TOKEN", "the approval token")];
const DEFAULT_ADDRESS: &str = "127.0.0.1:8722";
const DEFAULT_QUEUE: u16 = 64;
const DEFAULT_DRAIN: Duration = Duration::from_secs(25);

#[derive(Args, Clone, Debug, Default)]
pub struct ServeOptions {
    /// For serve: the address, with port 0 for any [default: 127.0.0.1:8722]
    #[arg(long, env = "TOOLCELL_LISTEN", value_name = "HOST:PORT", help_heading = "Serving")]
    listen: Option<String>,
    /// For serve: a name that clients reach it by, beside its addresses and localhost
    #[arg(
        long,
        env = "TOOLCELL_HOST_NAME",
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Serving"
    )]
    host_name: Vec<String>,
    /// For serve: how long runs may go on after SIGTERM [default: 25s]
    #[arg(long, env = "TOOLCELL_DRAIN_TIMEOUT", value_name = "TIME", value_parser = parse_duration, help_heading = "Serving")]
    drain_timeout: Option<Duration>,
    /// Runs at once [default: 4 for each core, in a batch as memory allows]
    #[arg(long, env = "TOOLCELL_JOBS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Serving")]
    pub jobs: Option<u16>,
    /// Runs that may wait; more are refused [default: 64]
    #[arg(long, env = "TOOLCELL_QUEUE", value_name = "N", help_heading = "Serving")]
    queue: Option<u16>,
    /// Live sessions [default: 16]
    #[arg(long, env = "TOOLCELL_MAX_SESSIONS", value_name = "N", help_heading = "Serving")]
    pub max_sessions: Option<usize>,
    /// A session ends after this long without a call [default: 30m]
    #[arg(long, env = "TOOLCELL_SESSION_TIMEOUT", value_name = "TIME", value_parser = parse_duration, help_heading = "Serving")]
    pub session_timeout: Option<Duration>,
}

impl ServeOptions {
    /// Runs at once, and queued. Scripts mostly wait for tools, so there are more than cores.
    fn room(&self) -> [usize; 2] {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        [self.jobs.map_or(4 * cores, usize::from), self.queue.unwrap_or(DEFAULT_QUEUE).into()]
    }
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

pub async fn mcp(options: &Options) -> Result<u8, Failure> {
    let cell = options.builder()?.build()?;
    warm_up(&cell);
    let dispatcher = Dispatcher::new(cell.executor.clone(), options.serving.room(), |_| {});
    let served = tokio::select! {
        served = toolcell_mcp::serve_stdio(dispatcher.clone()) => served,
        () = asked_to_stop()? => Ok(()),
    };
    dispatcher.interrupt_all().await;
    cell.close().await;
    served.map(|()| 0).map_err(Failure::internal)
}

pub async fn http(options: &Options) -> Result<u8, Failure> {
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
        return Err(Failure::usage("TOOLCELL_APPROVAL_TOKEN must differ from TOOLCELL_TOKEN"));
    }
    let cell =
        options.builder()?.mask(TOKENS[0].0, &token).mask(TOKENS[1].0, &approval_token).build()?;
    let address = options.serving.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    let listener = (TcpListener::bind(address).await)
        .map_err(|error| Failure::usage(format!("cannot listen on {address}: {error}")))?;

    let stages = [(); 2].map(|()| CancellationToken::new());
    let ([drain, abort], first_signal) = (stages.clone(), asked_to_stop()?);
    let patience = options.serving.drain_timeout.unwrap_or(DEFAULT_DRAIN);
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
        (options.serving.room(), options.serving.host_name.clone());
    let settings = ServerOptions { token, approval_token, host_names, runs_at_once, runs_queued };
    toolcell_server::serve(listener, cell.executor.clone(), settings, stages).await?;
    cell.close().await;
    Ok(0)
}
