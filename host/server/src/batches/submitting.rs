//! Takes a batch's jobs, in one request or in several parts.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use toolcell_runtime::{Executor, JobRequest, Restrictions, RunError, parse_job};
use toolcell_store::queue::{BatchView, NewJob, Part};

use super::with_queue;
use crate::problem::Problem;
use crate::{App, audit};

const MAX_ID_BYTES: usize = 128;
/// A part is stored in one transaction, which must stay short.
const MAX_JOBS_IN_PART: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FirstPart<'a> {
    id: Option<String>,
    #[serde(default)]
    limits: Map<String, Value>,
    #[serde(borrow)]
    jobs: Vec<&'a RawValue>,
    #[serde(default)]
    more: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NextPart<'a> {
    first: u32,
    #[serde(borrow)]
    jobs: Vec<&'a RawValue>,
    #[serde(default)]
    more: bool,
}

pub async fn create(State(app): State<App>, body: Body) -> Result<Response, Problem> {
    let body = app.read_body(body).await?;
    let room = app.reserve_for_message(body.len())?;
    let executor = app.dispatcher.executor.clone();
    with_queue(&app, move |queue| {
        let _room = room;
        let FirstPart { id, limits, jobs, more } =
            serde_json::from_slice(&body).map_err(Problem::bad_body)?;
        let id = checked_id(id)?;
        check_limits(&executor, &limits)?;
        let is_new = queue.create(&id, &json!(limits).to_string(), &part(0, &jobs, more)?)?;
        let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
        let batch = Json(queue.show(&id)?);
        Ok((status, Extension(audit::Object(id)), batch).into_response())
    })
    .await
}

pub async fn add(
    State(app): State<App>,
    Path(id): Path<String>,
    body: Body,
) -> Result<Json<BatchView>, Problem> {
    let body = app.read_body(body).await?;
    let room = app.reserve_for_message(body.len())?;
    with_queue(&app, move |queue| {
        let _room = room;
        queue.show(&id)?;
        let NextPart { first, jobs, more } =
            serde_json::from_slice(&body).map_err(Problem::bad_body)?;
        queue.add(&id, &part(first as usize, &jobs, more)?)?;
        Ok(Json(queue.show(&id)?))
    })
    .await
}

/// The client chooses the id, since only that tells a repeated request from a second batch.
fn checked_id(id: Option<String>) -> Result<String, Problem> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let is_valid = |id: &String| {
        id.len() <= MAX_ID_BYTES
            && id.starts_with(|first: char| first.is_ascii_alphanumeric())
            && id.chars().all(is_allowed)
    };
    id.filter(is_valid).ok_or_else(|| {
        Problem::bad_body(format!(
            "give the batch an \"id\" of your own, by which a repeated request is recognised: a \
             letter or a digit, and up to {} more of those, '.', '_' and '-'",
            MAX_ID_BYTES - 1
        ))
    })
}

fn check_limits(executor: &Executor, limits: &Map<String, Value>) -> Result<(), Problem> {
    executor.grant_within(&Restrictions::from_json(limits.clone())?)?;
    // The limits become the bounds of each run, and bounds could name a tool that steers the agent.
    if let Some(names) = limits.get("tools").and_then(|names| Vec::deserialize(names).ok()) {
        let known = executor.settings.grant.tools.only(&names);
        known.map_err(|error| RunError::Widened(error.to_string()))?;
    }
    Ok(())
}

/// Refuses a job that could have no result of its own. One with any other mistake gets an error as
/// its result, as it does in `toolcell batch`.
fn part(first: usize, jobs: &[&RawValue], has_more: bool) -> Result<Part, Problem> {
    if jobs.len() > MAX_JOBS_IN_PART {
        let why = format!(
            "one request may bring at most {MAX_JOBS_IN_PART} jobs; send them in parts, with \"more\""
        );
        return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    let read = |(index, job): (usize, &&RawValue)| {
        let refuse = |why: &str| Problem::bad_body(format!("jobs[{index}]: {why}"));
        match parse_job(job.get().as_bytes()).map_err(|why| refuse(&why))? {
            (_, _, Ok(JobRequest { file: Some(_), .. })) => {
                Err(refuse("a server reads no \"file\"; send the script as \"code\""))
            }
            (id, ..) => Ok(NewJob { id, line: job.get().into() }),
        }
    };
    Ok(Part { first, jobs: jobs.iter().enumerate().map(read).collect::<Result<_, _>>()?, has_more })
}
