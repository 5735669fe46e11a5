//! Lists, ends, forks, applies, exports and imports the sessions under `/v1/sessions`.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use crate::App;
use crate::body::json_object;
use crate::problem::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForkRequest {
    #[serde(rename = "as")]
    name: String,
}

pub async fn list(State(app): State<App>) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"sessions": app.dispatcher.executor.sessions.list().await?})))
}

pub async fn end(State(app): State<App>, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    if app.dispatcher.executor.sessions.end(&name).await? {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(Problem::not_found("session"))
    }
}

pub async fn fork(
    State(app): State<App>,
    Path(parent): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let request = json_object(&app.read_body(body).await?)?;
    let ForkRequest { name } = serde_json::from_value(request.into()).map_err(Problem::bad_body)?;
    app.dispatcher.executor.fork_session(&parent, &name).await?;
    Ok(Json(json!({"name": name})))
}

pub async fn apply(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Problem> {
    let executor = app.dispatcher.executor.clone();
    let applied = app.run_detached(async move { Ok(executor.apply_session(&name).await?) }).await?;
    Ok(Json(json!({"applied": applied})))
}

pub async fn snapshot(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let file = tokio::fs::File::from_std(app.dispatcher.executor.export_session(&name).await?);
    let body = Body::from_stream(ReaderStream::with_capacity(file, 256 << 10));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body))
}

pub async fn restore(
    State(app): State<App>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let executor = app.dispatcher.executor.clone();
    let limits = &executor.settings.grant.limits;
    let file = app.spool_body(body, limits.memory_bytes.saturating_add(limits.disk_bytes)).await?;
    let import = async move {
        executor.import_session(&name, file).await?;
        Ok(Json(json!({"name": name})))
    };
    app.run_detached(import).await
}
