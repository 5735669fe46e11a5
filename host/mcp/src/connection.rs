//! One live connection to an MCP server, of either protocol generation.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{ClientConfig, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientHandler, RoleClient};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use toolcell_runtime::{HostProcess, cause, client_builder, host_command};

use crate::McpServer;

/// The limit leaves room for the largest result that a script can take, after JSON escaping.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

const DEPTH_VARIABLE: &str = "TOOLCELL_MOUNT_DEPTH";
const MAX_DEPTH: u8 = 2;

/// Returns how deeply a toolcell that this one starts is nested. Without a limit, a toolcell whose
/// config mounts toolcell would start copies of itself without end.
fn next_depth() -> Result<u8, String> {
    let depth =
        std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err("toolcell is mounted in itself".into()) }
}

pub struct Client {
    list_changed: Arc<Notify>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(Default::default(), crate::implementation())
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }
}

pub struct Connection {
    pub service: RunningService<RoleClient, Client>,
    process: Mutex<Option<HostProcess>>,
    _subscription: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn open(server: &McpServer, list_changed: &Arc<Notify>) -> Result<Self, String> {
        let either = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        let attempts = async {
            match Self::attempt(server, list_changed, either).await {
                // Some older servers exit at a request that they do not know.
                Err(_) => {
                    Self::attempt(server, list_changed, ClientLifecycleMode::Initialize).await
                }
                opened => opened,
            }
        };
        let late = |_| {
            Err(format!("no answer within its startup_timeout of {:?}", server.startup_timeout()))
        };
        tokio::time::timeout(server.startup_timeout(), attempts).await.unwrap_or_else(late)
    }

    async fn attempt(
        server: &McpServer,
        list_changed: &Arc<Notify>,
        mode: ClientLifecycleMode,
    ) -> Result<Self, String> {
        match (&server.command, &server.url) {
            (Some(program), None) => {
                let mut command = host_command(program, &server.env, server.cwd.as_deref());
                command.args(&server.args);
                if server.args.iter().chain([program]).any(|word| word.contains("toolcell")) {
                    command.env(DEPTH_VARIABLE, next_depth()?.to_string());
                }
                let (mut process, stdin, stdout) = HostProcess::start(command)
                    .map_err(|error| format!("cannot run {program}: {error}"))?;
                let transport = AsyncRwTransport::new_client(stdout, stdin)
                    .with_max_line_length(MAX_MESSAGE_BYTES);
                match Self::handshake(transport, list_changed, mode).await {
                    Ok(connection) => Ok(Self { process: Mutex::new(Some(process)), ..connection }),
                    Err(error) => {
                        tokio::time::timeout(Duration::from_secs(1), process.wait()).await.ok();
                        Err(process.stderr_tail().or(error))
                    }
                }
            }
            (None, Some(url)) => {
                let headers: HashMap<_, _> = server.headers.clone().into_iter().collect();
                let headers = reqwest::header::HeaderMap::try_from(&headers);
                let client = client_builder()
                    .default_headers(headers.map_err(|_| "one of its headers is not valid")?);
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .max_concurrent_requests(128)
                    .max_json_response_size(MAX_MESSAGE_BYTES)
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    // rmcp would send the request again in the new session, and it may be a write.
                    .reinit_on_expired_session(false);
                let client = client.build().map_err(|error| cause(&error))?;
                Self::handshake(
                    StreamableHttpClientTransport::with_client(client, settings),
                    list_changed,
                    mode,
                )
                .await
            }
            _ => Err(server.problem.clone().unwrap_or("it needs either a command or a url".into())),
        }
    }

    async fn handshake<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        list_changed: &Arc<Notify>,
        mode: ClientLifecycleMode,
    ) -> Result<Self, String> {
        let client = Client { list_changed: list_changed.clone() };
        let service =
            client.serve_with_lifecycle(transport, mode).await.map_err(|error| cause(&error))?;
        // A server of the newer protocol generation reports changes to its tools only to a client
        // that subscribes.
        let peer = service.peer().clone();
        let list_changed = list_changed.clone();
        let subscription = tokio::spawn(async move {
            let needs_subscription = peer
                .peer_info()
                .is_some_and(|info| info.protocol_version >= ProtocolVersion::V_2026_07_28);
            if needs_subscription
                && let Ok(mut changes) =
                    peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
            {
                while let Ok(Some(_)) = changes.next().await {
                    list_changed.notify_one();
                }
            }
        });
        Ok(Self {
            service,
            process: Mutex::default(),
            _subscription: AbortOnDropHandle::new(subscription),
        })
    }

    /// Returns the end of the server's stderr, or `otherwise` if there is none.
    pub fn stderr_tail(&self, otherwise: String) -> String {
        self.process
            .lock()
            .as_ref()
            .map_or(otherwise.clone(), |process| process.stderr_tail().or(otherwise))
    }

    /// Gives the server a moment to exit by itself before it is killed.
    pub async fn close(&self) {
        self.service.cancellation_token().cancel();
        let process = self.process.lock().take();
        if let Some(mut process) = process {
            tokio::time::timeout(Duration::from_secs(2), process.wait()).await.ok();
        }
    }
}
