use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_mcp::Executions;
use toolcell_runtime::ToolInfo;

use crate::execute::{MAX_BODY_BYTES, execute};
use crate::guard::{self, Credentials, Guard};
use crate::problem::Problem;
use crate::{App, page, runs};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(app: App, guard: Guard, streams_end: CancellationToken) -> Router {
    // The guard checks Host and Origin for every route.
    let settings = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .with_cancellation_token(streams_end);
    let executions = Executions::new(app.dispatcher.clone(), |context| {
        let credentials =
            context.extensions.get::<Parts>().and_then(|it| it.extensions.get::<Credentials>());
        credentials.is_some_and(|it| it.may_approve)
    });
    let server = move || Ok(toolcell_mcp::Server::new(executions.clone()));
    let openapi = ([(header::CONTENT_TYPE, "application/json")], include_str!("../openapi.json"));
    Router::new()
        .route("/v1/execute", post(execute))
        .route("/v1/tools", get(tools))
        .route("/v1/tools/{*name}", get(tool))
        .route("/v1/sessions", get(sessions))
        .route("/v1/sessions/{name}", delete(end_session))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{id}", get(runs::show))
        .route("/v1/runs/{id}/diff", get(runs::diff))
        .route("/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/v1/runs/{id}/approve", post(runs::approve))
        .route("/v1/runs/{id}/deny", post(runs::deny))
        .merge(page::routes())
        .route("/health", get(health))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(openapi))
        .route_service(
            "/mcp",
            StreamableHttpService::new(server, Arc::new(LocalSessionManager::default()), settings),
        )
        .fallback(async || Problem::not_found("route; /openapi.json lists them"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::check))
        .with_state(app)
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    query: String,
    limit: Option<usize>,
}

async fn tools(
    State(app): State<App>,
    Query(Search { query, limit }): Query<Search>,
) -> Json<Value> {
    let executor = &app.dispatcher.executor;
    let (description, toolbox) = (executor.description().await, &executor.settings.terms.tools);
    Json(json!({
        "execute_code": {"description": description, "input_schema": toolcell_runtime::execute_code_schema()},
        "tools": toolbox.now().search(&query, limit.unwrap_or(usize::MAX)),
        "unavailable": executor.problems(),
    }))
}

async fn tool(State(app): State<App>, Path(name): Path<String>) -> Result<Json<ToolInfo>, Problem> {
    let catalog = app.dispatcher.executor.settings.terms.tools.complete().await;
    catalog.describe(&name).map(Json).map_err(|problem| Problem(StatusCode::NOT_FOUND, problem))
}

async fn sessions(State(app): State<App>) -> Json<Value> {
    Json(json!({"sessions": app.dispatcher.executor.sessions.list()}))
}

async fn end_session(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let existed = app.dispatcher.executor.sessions.end(&name).await;
    existed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| Problem::not_found("session"))
}

async fn health(State(app): State<App>) -> impl IntoResponse {
    match app.dispatcher.is_draining() {
        true => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "draining"}))),
        false => (StatusCode::OK, Json(json!({"status": "ok"}))),
    }
}

async fn metrics(State(app): State<App>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPENMETRICS)], app.metrics.text(&app.dispatcher))
}
