//! Mounts an MCP server as a group of tools.

use std::sync::Arc;

use async_trait::async_trait;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, ErrorCode};
use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use toolcell_runtime::{
    Call, Effects, Json, Secrets, SourceError, Tool, ToolError, ToolSource, cause,
};

use crate::connection::Connection;
use crate::{McpServer, results};

/// The errors with which a server turns a request away before any tool runs. "Invalid params" is
/// not among them, because servers also send it when a tool's result does not fit its schema.
const REJECTIONS: [ErrorCode; 3] =
    [ErrorCode::PARSE_ERROR, ErrorCode::INVALID_REQUEST, ErrorCode::METHOD_NOT_FOUND];

#[derive(Clone)]
pub struct Mount(Arc<Shared>);

struct Shared {
    name: String,
    server: McpServer,
    connection: Mutex<Option<Arc<Connection>>>,
    list_changed: Arc<Notify>,
}

impl Mount {
    /// Adds the server's credentials to `secrets`. The server is not started until it is needed.
    pub fn new(name: String, server: McpServer, secrets: &mut Secrets) -> Self {
        server.add_secrets(secrets);
        Self(Arc::new(Shared {
            name,
            server,
            connection: Mutex::default(),
            list_changed: Arc::default(),
        }))
    }

    /// Returns the files that the server's command names. They run on the host, so no script may
    /// change them.
    pub fn files(&self) -> Vec<std::path::PathBuf> {
        let McpServer { command, args, cwd, .. } = &self.0.server;
        toolcell_runtime::named_files(command.iter().chain(args), cwd.as_deref())
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> SourceError {
        SourceError::new(format!("the MCP server {}", self.0.name), cause)
    }

    async fn connection(&self) -> Result<Arc<Connection>, SourceError> {
        let Shared { server, connection, list_changed, .. } = &*self.0;
        let mut slot = connection.lock().await;
        if let Some(live) = slot
            .as_ref()
            .filter(|live| !live.service.is_transport_closed() && !live.service.is_closed())
        {
            return Ok(live.clone());
        }
        let opened = Connection::open(server, list_changed)
            .await
            .map_err(|error| self.unavailable(error))?;
        let opened = Arc::new(opened);
        if slot.replace(opened.clone()).is_some() {
            tracing::info!(server = self.0.name, "MCP server restarted");
            list_changed.notify_one();
        }
        Ok(opened)
    }

    fn tool(&self, listed: rmcp::model::Tool) -> Tool {
        let server = &self.0.server;
        let hints = listed.annotations.filter(|_| server.trust).unwrap_or_default();
        let is_hinted = hints.read_only_hint == Some(true);
        let is_read =
            is_hinted || server.read_only.iter().any(|name| name == "*" || *name == listed.name);
        let mount = self.clone();
        let name = listed.name.to_string();
        let description = listed.description.map(String::from).or(listed.title).unwrap_or_default();
        let schema = Value::Object((*listed.input_schema).clone());
        let mut tool = Tool::with_call(listed.name, description.trim(), move |arguments, call| {
            mount.clone().call(name.clone(), arguments, call)
        })
        .input_schema(schema);
        if let Some(schema) = listed.output_schema {
            tool = tool.output_schema(Value::Object((*schema).clone()));
        }
        if let Some(timeout) = server.call_timeout {
            tool = tool.timeout(timeout);
        }
        tool.effects(
            Effects::default().read_only(is_read).idempotent(hints.idempotent_hint == Some(true)),
        )
    }

    /// Calls one of the server's tools. If the connection fails, a call that may be repeated is
    /// sent once more. Dropping the future cancels the call on the server.
    async fn call(self, name: String, arguments: Value, call: Call) -> Result<Json, ToolError> {
        let mut request =
            CallToolRequestParams::new(name).with_arguments(serde_json::from_value(arguments)?);
        request
            .meta
            .get_or_insert_default()
            .insert("toolcell/idempotencyKey".into(), call.idempotency_key.into());
        let mut may_repeat = call.may_repeat;
        loop {
            // An error can be marked as "not made" only on the first attempt. On the second, the
            // first request may have taken effect.
            let is_first = may_repeat == call.may_repeat;
            let mark_if_first = |error: ToolError| if is_first { error.not_made() } else { error };
            let connection = self
                .connection()
                .await
                .map_err(|error| mark_if_first(ToolError::new(error.to_string())))?;
            let error = match connection.service.call_tool(request.clone()).await {
                Ok(result) => return results::for_script(result),
                Err(ServiceError::McpError(refusal)) => {
                    let error = ToolError::new(refusal.message)
                        .detail("code", refusal.code.0)
                        .detail("data", refusal.data);
                    let was_rejected = REJECTIONS.contains(&refusal.code);
                    return Err(if was_rejected { mark_if_first(error) } else { error });
                }
                Err(error @ (ServiceError::TransportClosed | ServiceError::TransportSend(_))) => {
                    error
                }
                Err(error) => return Err(ToolError::new(cause(&error))),
            };
            // Other calls on this connection go on, but the next call gets a new one.
            self.discard_connection(&connection).await;
            if !std::mem::take(&mut may_repeat) {
                let stderr_tail = connection.stderr_tail(cause(&error));
                return Err(ToolError::new(format!(
                    "the MCP server {} failed during the call, which may or may not have taken \
                     effect and was not repeated: {stderr_tail}",
                    self.0.name
                )));
            }
        }
    }

    async fn discard_connection(&self, connection: &Arc<Connection>) {
        if self
            .0
            .connection
            .lock()
            .await
            .take_if(|current| Arc::ptr_eq(current, connection))
            .is_some()
        {
            self.0.list_changed.notify_one();
        }
    }
}

#[async_trait]
impl ToolSource for Mount {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn list(&self) -> Result<Vec<Tool>, SourceError> {
        let connection = self.connection().await?;
        if connection.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(Vec::new());
        }
        let listed = tokio::time::timeout(
            self.0.server.startup_timeout(),
            connection.service.list_all_tools(),
        )
        .await;
        let listed = listed.map_err(|_| self.unavailable("it did not list its tools in time"))?;
        Ok(listed
            .map_err(|error| self.unavailable(cause(&error)))?
            .into_iter()
            .map(|tool| self.tool(tool))
            .collect())
    }

    async fn changed(&self) {
        self.0.list_changed.notified().await;
    }

    async fn close(&self) {
        // If the lock is taken, the server is still starting. It has had no calls, so it is left to
        // be killed.
        if let Some(connection) = self.0.connection.try_lock().ok().and_then(|mut slot| slot.take())
        {
            connection.close().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_broken_server_is_named_with_the_cause() {
        let server = crate::broken_server("its url is missing".into());
        let mount = Mount::new("notes".into(), server, &mut Secrets::default());
        let error = mount.list().await.unwrap_err();
        assert_eq!(error.source_name, "the MCP server notes");
        assert_eq!(error.to_string(), "the MCP server notes is not available: its url is missing");
    }
}
