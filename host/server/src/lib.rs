//! `toolcell serve`: the HTTP API that `openapi.json` describes, MCP at `/mcp`, and the web page.
//!
//! A token belongs to a tenant and has a role. This crate must never allow two things.
//!
//! One is that a request reaches another tenant's data. Each tenant has its own router and its own
//! `App`, and `Guard::respond` picks them by the token, so no handler has any other tenant at hand.
//!
//! The other is that a token which runs scripts decides about their side effects.
//! `Credentials::check_rights` enforces that by path. Two routes that both roles can reach also read
//! the `Credentials`: `/mcp`, before it asks the client's user, and `resume`, before it takes a finding
//! about a write. So do the routes of `conversations`, which are closed to the role `run` unless the
//! tenant has an agent, and those of `bots`, which are closed to it unless the bot is open.
//!
//! A request passes through these modules, in this order:
//!
//! | Module | Job |
//! |---|---|
//! | `listener`, `connections` | accept a connection, within deadlines and caps |
//! | `guard`, `keyring`, `credentials` | check `Host`, `Origin`, the token and its role |
//! | `tenants`, `tenant` | find the tenant, and open it at its first use |
//! | `audit` | log the request |
//! | `routes` | choose the handler |
//! | `body`, `answer` | read the body, within limits on size and pace |
//! | `execute`, `run_code`, `runs`, `sessions`, `approvals`, `recovery`, `batches`, `conversations`, `bots`, `mcp`, `page`, `metrics` | answer |
//! | `problem` | turn a refusal into a response |
//!
//! A tenant's handlers share the state in `app`, which holds the `agent` if there is one.

mod agent;
mod answer;
mod app;
mod approvals;
mod audit;
mod batches;
mod body;
#[cfg(feature = "bots")]
mod bots;
mod connections;
mod conversations;
mod credentials;
mod execute;
mod guard;
mod keyring;
mod listener;
mod mcp;
mod metrics;
mod page;
mod problem;
mod recovery;
mod routes;
mod run_code;
mod runs;
mod sessions;
mod tenant;
mod tenants;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use toolcell_store::Storage;
use toolcell_store::access::{Audit, DEFAULT_TENANT, Tokens};

use crate::app::App;
pub use crate::batches::{Batches, OnResult};
use crate::connections::Connections;
use crate::guard::Guard;
pub use crate::guard::PeerRoutes;
use crate::keyring::Keyring;
pub use crate::keyring::REVOCATION_DELAY;
pub use crate::listener::listen;
pub use crate::metrics::AgentMetrics;
use crate::tenant::Tenant;
pub use crate::tenant::TenantParts;
pub use crate::tenants::OpenTenant;
use crate::tenants::Tenants;

/// How long clients may take to collect their results once the last run has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
const LEASE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ServerOptions {
    /// The default tenant's token with the role `run`, which is not stored.
    pub token: String,
    /// The default tenant's token with the role `approve`, which is not stored either.
    pub approval_token: String,
    /// Names that clients may use for this server, beside addresses and `localhost`.
    pub host_names: Vec<String>,
    /// The stored tokens and the audit log. A user with no home folder has neither.
    pub tokens: Option<Tokens>,
    pub audit: Option<Audit>,
    pub default_tenant: TenantParts,
    /// This is called once for each other tenant that has had a token.
    pub open_tenant: OpenTenant,
}

/// Takes a new lease whenever the node has none, and never ends. No request would do that, since a
/// load balancer sends none to a node without a lease.
async fn keep_a_lease(storage: Option<Storage>) {
    let Some(storage) = storage.filter(Storage::is_shared) else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(LEASE_CHECK_INTERVAL).await;
        if storage.lacks_lease() {
            let storage = storage.clone();
            tokio::task::spawn_blocking(move || drop(storage.host())).await.ok();
        }
    }
}

/// Serves requests until it is told to stop. Once `drain` is cancelled, the server admits no more
/// runs or messages, and finishes those that it has. Once `abort` is cancelled too, it interrupts
/// them. The next start goes on with the messages that are left.
pub async fn serve(
    listener: TcpListener,
    options: ServerOptions,
    [drain, abort]: [CancellationToken; 2],
) -> io::Result<()> {
    let stop_accepting = CancellationToken::new();
    let end_streams = CancellationToken::new();
    let ServerOptions { token, approval_token, host_names, tokens, audit, .. } = options;
    let parts = options.default_tenant;
    let default = Tenant::new(DEFAULT_TENANT.into(), parts, audit.as_ref(), end_streams.clone());
    default.recover().await?;
    let connections = Connections::new(default.app.dispatcher.clone())?;
    let tenants = Tenants::new(default, options.open_tenant, audit, end_streams.clone());
    let keyring = Keyring::new(token, approval_token, tokens);
    let guard = Arc::new(Guard { keyring, tenants: tenants.clone(), host_names });
    let serving = listener::serve(listener, guard.clone(), connections, stop_accepting.clone());
    let following = guard.keyring.follow_store(|name| tenants.wake(name));

    // The server keeps listening while it drains, so that clients can still cancel their runs and
    // `/health` can say that it is shutting down.
    let shut_down = async {
        drain.cancelled().await;
        tenants.drain(&abort).await;
        stop_accepting.cancel();
        tokio::time::sleep(SHUTDOWN_GRACE).await;
        end_streams.cancel();
    };
    tokio::select! {
        () = serving => {}
        () = following => {}
        () = keep_a_lease(tenants.default.app.storage.clone()) => {}
        () = shut_down => {}
    }
    tenants.close().await;
    Ok(())
}
