//! Shows batches, and sends their results and files.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_store::queue::{self, Page};

use super::with_queue;
use crate::App;
use crate::problem::Problem;
use crate::runs::download;

/// A list or a page has this many items, unless the client asks for fewer.
const MAX_ITEMS: u32 = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    #[serde(default)]
    after: u32,
    limit: Option<u32>,
}

impl PageQuery {
    fn limit(&self) -> u32 {
        self.limit.unwrap_or(MAX_ITEMS).min(MAX_ITEMS)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileQuery {
    job: String,
    path: String,
}

pub async fn list(
    State(app): State<App>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Value>, Problem> {
    with_queue(&app, move |queue| Ok(Json(json!({"batches": queue.list(query.limit())?})))).await
}

pub async fn show(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Problem> {
    with_queue(&app, move |queue| {
        let batch = queue.show(&id)?;
        let mut shown = json!(batch);
        // Counting reads every result, which is too much for a client that watches the progress.
        if batch.state != queue::State::Running {
            let scores = queue.scores(&id)?;
            if !scores.is_empty() {
                shown["scores"] = scores.to_json();
            }
        }
        Ok(Json(shown))
    })
    .await
}

/// The results are stored as JSON, and are sent as they are so that no number is rounded.
pub async fn results(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Response, Problem> {
    with_queue(&app, move |queue| {
        let Page { batch, lines, last } = queue.results(&id, query.after.into(), query.limit())?;
        let (more, batch, results) = (last < batch.last_result, json!(batch), lines.join(","));
        let body =
            format!(r#"{{"batch":{batch},"last":{last},"more":{more},"results":[{results}]}}"#);
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    })
    .await
}

pub async fn file(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(FileQuery { job, path }): Query<FileQuery>,
) -> Result<Response, Problem> {
    with_queue(&app, move |queue| {
        let bytes = queue.file(&id, &job, &path)?;
        let bytes = bytes.ok_or_else(|| Problem::not_found("file in that job's result"))?;
        Ok(download(&path, "application/octet-stream".into(), bytes))
    })
    .await
}
