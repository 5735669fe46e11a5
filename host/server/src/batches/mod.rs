//! The routes under `/v1/batches`. They only change and read the queue, from which the worker of
//! every node takes its jobs.

mod reading;
mod submitting;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::future::BoxFuture;
use toolcell_runtime::{RunResult, Slots};
use toolcell_store::queue::{BatchView, Queue, QueueError};

use crate::App;
use crate::problem::Problem;

/// A tenant's queue of batches, and the function that makes this node's worker for it.
pub struct Batches {
    pub queue: Arc<Queue>,
    pub worker: Box<dyn FnOnce(Slots, OnResult) -> BoxFuture<'static, ()> + Send>,
}

/// A worker calls this with each job's result, for the metrics.
pub type OnResult = Box<dyn Fn(&RunResult) + Send + Sync>;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/v1/batches", get(reading::list).post(submitting::create))
        .route("/v1/batches/{id}", get(reading::show).delete(delete))
        .route("/v1/batches/{id}/jobs", post(submitting::add))
        .route("/v1/batches/{id}/results", get(reading::results))
        .route("/v1/batches/{id}/file", get(reading::file))
        .route("/v1/batches/{id}/cancel", post(cancel))
        .route("/v1/batches/{id}/resume", post(resume))
}

impl From<QueueError> for Problem {
    fn from(error: QueueError) -> Self {
        let status = match error {
            QueueError::NotFound => StatusCode::NOT_FOUND,
            QueueError::Refused(_) => StatusCode::CONFLICT,
            QueueError::Failed(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

/// Does blocking work on the queue. It goes on to its end even if the client leaves.
async fn with_queue<T: Send + 'static>(
    app: &App,
    work: impl FnOnce(&Queue) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let why = "this server has no batches, since its journal is off";
    let queue = app.queue.clone().ok_or_else(|| Problem(StatusCode::NOT_FOUND, why.into()))?;
    let outcome = app.detached_tasks.spawn_blocking(move || work(&queue)).await;
    outcome.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

/// Has a node go on with the job that waits for a run, and returns whether there is such a job.
pub async fn wake_job(app: &App, run_id: &str) -> bool {
    let run_id = run_id.to_owned();
    with_queue(app, move |queue| Ok(queue.wake(&run_id)?)).await.unwrap_or(false)
}

async fn cancel(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<BatchView>, Problem> {
    with_queue(&app, move |queue| Ok(Json(queue.cancel(&id).and_then(|()| queue.show(&id))?))).await
}

async fn resume(
    State(app): State<App>,
    Path(id): Path<String>,
) -> Result<Json<BatchView>, Problem> {
    with_queue(&app, move |queue| Ok(Json(queue.resume(&id).and_then(|()| queue.show(&id))?))).await
}

async fn delete(State(app): State<App>, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    with_queue(&app, move |queue| Ok(queue.delete(&id).map(|()| StatusCode::NO_CONTENT)?)).await
}
