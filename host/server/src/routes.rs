//! The table of routes, and the small handlers for tools, access, health and metrics.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_runtime::{CheckReport, ToolInfo};

use crate::body::json_object;
use crate::credentials::Credentials;
use crate::execute::execute;
use crate::problem::{self, Problem};
use crate::{
    App, approvals, audit, batches, conversations, mcp, page, recovery, run_code, runs, sessions,
};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Returns one tenant's routes. One that only an approver may call must also be in
/// `credentials::needs_approver`.
pub fn router(app: App, peer_routes: Option<Router>, end_streams: CancellationToken) -> Router {
    let openapi = ([(header::CONTENT_TYPE, "application/json")], include_str!("../openapi.json"));
    let router = Router::new();
    #[cfg(feature = "bots")]
    let router = router.merge(crate::bots::routes());
    router
        .route("/v1/execute", post(execute))
        .route("/v1/tools", get(tools))
        .route("/v1/tools/{*name}", get(tool))
        .route("/v1/check", post(check))
        .route("/v1/access", get(access))
        .route("/v1/audit", get(audit::list))
        .route("/v1/sessions", get(sessions::list))
        .route("/v1/sessions/{name}", delete(sessions::end))
        .route("/v1/sessions/{name}/fork", post(sessions::fork))
        .route("/v1/sessions/{name}/apply", post(sessions::apply))
        .route("/v1/sessions/{name}/snapshot", get(sessions::snapshot).put(sessions::restore))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{id}", get(runs::show))
        .route("/v1/runs/{id}/diff", get(runs::diff))
        .route("/v1/runs/{id}/files/{*path}", get(runs::file))
        .route("/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/v1/runs/{id}/approve", post(approvals::approve))
        .route("/v1/runs/{id}/deny", post(approvals::deny))
        .route("/v1/runs/{id}/apply", post(recovery::apply))
        .route("/v1/runs/{id}/undo", post(recovery::undo))
        .route("/v1/runs/{id}/resume", post(recovery::resume))
        .merge(batches::routes())
        .merge(conversations::routes())
        .route(run_code::PATH, post(run_code::run_code))
        .layer(middleware::map_response(problem::of_rejection))
        .merge(peer_routes.unwrap_or_default().with_state(()))
        .merge(page::routes())
        .route("/health", get(health))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(openapi))
        .route("/mcp", mcp::route(app.clone(), end_streams))
        .fallback(async || Problem::not_found("route; /openapi.json lists them"))
        .with_state(app)
}

#[derive(Deserialize)]
struct ToolSearch {
    #[serde(default)]
    query: String,
    limit: Option<usize>,
}

async fn tools(
    State(app): State<App>,
    Query(ToolSearch { query, limit }): Query<ToolSearch>,
) -> Json<Value> {
    let executor = &app.dispatcher.executor;
    let description = executor.description().await;
    let toolbox = &executor.settings.grant.tools;
    let input_schema = executor.execute_code_schema();
    Json(json!({
        "execute_code": {"description": description, "input_schema": input_schema},
        "tools": toolbox.now().search(&query, limit.unwrap_or(usize::MAX)),
        "unavailable": executor.problems(),
    }))
}

async fn tool(State(app): State<App>, Path(name): Path<String>) -> Result<Json<ToolInfo>, Problem> {
    let catalog = app.dispatcher.executor.settings.grant.tools.complete().await;
    catalog.describe(&name).map(Json).map_err(|problem| Problem(StatusCode::NOT_FOUND, problem))
}

async fn check(State(app): State<App>, body: Body) -> Result<Json<CheckReport>, Problem> {
    // A check starts a process, so it takes a place in the queue as a run does.
    let _place = app.reserve_place()?;
    match json_object(&app.read_body(body).await?)?.get("code") {
        Some(Value::String(code)) => Ok(Json(app.dispatcher.executor.check_code(code).await?)),
        _ => Err(Problem::bad_body("the script goes in \"code\"")),
    }
}

/// Says what a request's tokens are good for, so that a page can offer only that.
async fn access(State(app): State<App>, Extension(tokens): Extension<Credentials>) -> Json<Value> {
    Json(json!({
        "tenant": &*app.tenant,
        "name": tokens.holders().last().map(|holder| &holder.name),
        "is_admin": tokens.is_admin(),
        "may_execute": tokens.may_execute(),
        "may_approve": tokens.may_approve(),
        "has_model": app.conversations.service().is_ok(),
        "has_bots": cfg!(feature = "bots"),
    }))
}

async fn health(State(app): State<App>) -> impl IntoResponse {
    if app.dispatcher.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "draining"})))
    } else if app.storage.as_ref().is_some_and(toolcell_store::Storage::lacks_lease) {
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "no_database"})))
    } else {
        (StatusCode::OK, Json(json!({"status": "ok"})))
    }
}

async fn metrics(State(app): State<App>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPENMETRICS)], app.metrics.text(&app.dispatcher))
}
