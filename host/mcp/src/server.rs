//! Serves `execute_code`, `search_tools` and `describe_tool` to an MCP client, and the files that
//! runs have made as its resources.

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, JsonObject,
    ListResourceTemplatesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ResourceContents,
    ResourceTemplate, ServerCapabilities, ServerConfig, SubscriptionFilter, Tool, ToolAnnotations,
    object,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use toolcell_runtime::{Dispatcher, Toolbox};

use crate::execute::{Executions, OwnClient};
use crate::stdio::StdioTransport;

const RUNS_URI: &str = "toolcell://runs/";
const RUN_ID_BYTES: usize = 36;
const MAX_HITS: usize = 50;
const MAX_SUMMARY_CHARS: usize = 200;

/// The handler of one client's requests. Each client has its own.
pub struct Server {
    executions: Arc<Executions>,
    list_change_task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Deserialize)]
struct SearchArguments {
    #[serde(default)]
    query: String,
    limit: Option<usize>,
}

#[derive(Deserialize)]
struct DescribeArguments {
    name: String,
}

/// Serves one client on stdin and stdout, until that client leaves.
pub async fn serve_stdio(dispatcher: Arc<Dispatcher>) -> Result<(), String> {
    let transport = StdioTransport::new();
    // The client may approve calls, because it started this process and its model cannot answer an
    // elicitation.
    match Server::new(Executions::new(dispatcher, OwnClient)).serve(transport).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

fn parse<T: for<'a> Deserialize<'a>>(arguments: JsonObject) -> Result<T, String> {
    serde_json::from_value(arguments.into()).map_err(|error| format!("bad arguments: {error}"))
}

impl Server {
    pub fn new(executions: Arc<Executions>) -> Self {
        Self { executions, list_change_task: OnceLock::new() }
    }

    fn tools(&self) -> &Toolbox {
        &self.executions.dispatcher.executor.settings.grant.tools
    }

    async fn search(&self, SearchArguments { query, limit }: SearchArguments) -> String {
        let hits = self.tools().complete().await.search(&query, limit.unwrap_or(10).min(MAX_HITS));
        let mut lines = Vec::from_iter(hits.iter().map(|tool| {
            let summary =
                tool.description.lines().next().unwrap_or_default().chars().take(MAX_SUMMARY_CHARS);
            format!("{}\n    {}", tool.signature, String::from_iter(summary))
        }));
        if hits.is_empty() {
            lines.push("No tool matches. Try other words.".into());
        }
        lines.extend(self.tools().problems());
        lines.join("\n")
    }

    async fn describe(
        &self,
        DescribeArguments { name }: DescribeArguments,
    ) -> Result<String, String> {
        let tool =
            self.tools().with(&name).await.map_err(|error| error.message)?.describe(&name)?;
        let import = tool.signature.split(['.', '(']).next().unwrap_or_default();
        Ok(format!(
            "from host_tools import {import}\n{}\n\n{}\n\nSchema of the arguments: {}",
            tool.signature, tool.doc, tool.input_schema
        ))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_resources()
            .build();
        ServerConfig::new(capabilities).with_server_info(crate::implementation())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let search = json!({
            "type": "object",
            "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}},
            "required": ["query"],
        });
        let describe = json!({
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        });
        let executor = &self.executions.dispatcher.executor;
        let mut execute =
            Tool::new("execute_code", executor.description().await, executor.execute_code_schema());
        // Without this key, Claude Code shows its model only the name until the model searches for it.
        execute.meta = serde_json::from_value(json!({"anthropic/alwaysLoad": true})).ok();
        let harmless = || ToolAnnotations::new().read_only(true);
        Ok(ListToolsResult::with_all_items(vec![
            execute,
            Tool::new(
                "search_tools",
                "Find tools that scripts can call, by keywords, best first.",
                object(search),
            )
            .annotate(harmless()),
            Tool::new(
                "describe_tool",
                "Show a tool's signature and documentation.",
                object(describe),
            )
            .annotate(harmless()),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name == "execute_code" {
            return Ok(self.executions.call(request, context).await);
        }
        let arguments = request.arguments.unwrap_or_default();
        let answer = match &*request.name {
            "search_tools" => async { Ok(self.search(parse(arguments)?).await) }.await,
            "describe_tool" => async { self.describe(parse(arguments)?).await }.await,
            _ => {
                return Err(ErrorData::invalid_params(
                    "unknown tool; scripts call the rest, through execute_code",
                    None,
                ));
            }
        };
        let masked = |text: String| {
            vec![ContentBlock::text(
                self.executions.dispatcher.executor.settings.secrets.mask(&text).0,
            )]
        };
        let result = match answer {
            Ok(text) => CallToolResult::success(masked(text)),
            Err(why) => CallToolResult::error(masked(why)),
        };
        Ok(result.into())
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let template = ResourceTemplate::new(
            format!("{RUNS_URI}{{run_id}}/files/{{+path}}"),
            "A file that a run made in /mnt/data",
        );
        Ok(ListResourceTemplatesResult::with_all_items(vec![template]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let missing = |why: String| ErrorData::resource_not_found(why, None);
        let parts = request.uri.strip_prefix(RUNS_URI).and_then(|rest| rest.split_once("/files/"));
        let (run, path) =
            parts.ok_or_else(|| missing(format!("expected {RUNS_URI}ID/files/PATH")))?;
        // The journal also has the runs of other hosts, which `last` or part of an id could reach.
        if run.len() != RUN_ID_BYTES {
            return Err(missing("the whole run_id is needed".into()));
        }
        let path = percent_decode_str(path).decode_utf8_lossy();
        let found = self.executions.dispatcher.read_file(run, &path).await;
        let found = found.map_err(|error| missing(error.to_string()))?;
        let (bytes, mime) =
            found.ok_or_else(|| missing("the run's result has no such file".into()))?;
        let contents = ResourceContents::blob(BASE64_STANDARD.encode(bytes), &request.uri);
        Ok(ReadResourceResult::new(vec![contents.with_mime_type(mime)]).into())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.tools().changes();
        let announce = async move {
            while changes.changed().await.is_ok()
                && context.peer.notify_tool_list_changed().await.is_ok()
            {}
        };
        self.list_change_task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(announce)));
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.tools().changes();
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                Ok(()) = changes.changed() => drop(context.sink().notify_tool_list_changed().await),
            }
        }
    }
}
