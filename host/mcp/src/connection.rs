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

/// Room for the largest result that a script can take, after escaping.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

const DEPTH_VARIABLE: &str = "TOOLCELL_MOUNT_DEPTH";
const MAX_DEPTH: u8 = 2;

/// A toolcell whose config mounts toolcell would start copies of itself without end.
fn next_depth() -> Result<u8, String> {
    let depth = std::env::var(DEPTH_VARIABLE).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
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

impl McpServer {
    pub(crate) fn patience(&self) -> Duration {
        self.startup_timeout.unwrap_or(DEFAULT_STARTUP_TIMEOUT)
    }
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
        let late =
            |_| Err(format!("no answer within its startup_timeout of {:?}", server.patience()));
        tokio::time::timeout(server.patience(), attempts).await.unwrap_or_else(late)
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
                match Self::greet(transport, list_changed, mode).await {
                    Ok(connection) => Ok(Self { process: Mutex::new(Some(process)), ..connection }),
                    Err(error) => {
                        tokio::time::timeout(Duration::from_secs(1), process.wait()).await.ok();
                        Err(process.stderr_tail().or(error))
                    }
                }
            }
            (None, Some(url)) => {
                let headers = reqwest::header::HeaderMap::try_from(&HashMap::from_iter(
                    server.headers.clone(),
                )
                    as &HashMap<_, _>);
                let client = client_builder()
                    .default_headers(headers.map_err(|_| "one of its headers is not valid")?);
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .max_concurrent_requests(128)
                    .max_json_response_size(MAX_MESSAGE_BYTES)
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    // It would send the request again, which may be a write.
                    .reinit_on_expired_session(false);
                let client = client.build().map_err(|error| cause(&error))?;
                Self::greet(
                    StreamableHttpClientTransport::with_client(client, settings),
                    list_changed,
                    mode,
                )
                .await
            }
            _ => Err(server.problem.clone().unwrap_or("it needs either a command or a url".into())),
        }
    }

    async fn greet<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        list_changed: &Arc<Notify>,
        mode: ClientLifecycleMode,
    ) -> Result<Self, String> {
        let client = Client { list_changed: list_changed.clone() };
        let service =
            client.serve_with_lifecycle(transport, mode).await.map_err(|error| cause(&error))?;
        // The newer generation tells of changes only on request.
        let (peer, list_changed) = (service.peer().clone(), list_changed.clone());
        let subscription = tokio::spawn(async move {
            let is_newer = peer
                .peer_info()
                .is_some_and(|it| it.protocol_version >= ProtocolVersion::V_2026_07_28);
            if is_newer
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

    /// The end of the server's stderr.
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
