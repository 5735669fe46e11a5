//! `toolcell batch --server`, which submits the jobs to a server and fetches their results.
//!
//! The server has an empty batch first, the `.resume` file has its id second, and only then are jobs
//! sent. So whenever this command is killed, a later one can find whatever may have run.

mod client;
mod collected;
mod limits;
mod upload;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolcell_runtime::as_text;
use toolcell_runtime::exit_codes::INTERRUPTED;
use toolcell_store::queue::{BatchView, State};

use self::client::{Client, ClientError};
use self::collected::Collected;
use super::Arguments;
use crate::batch::checkpoint::{Checkpoint, ServerBatch};
use crate::batch::lines::{self, Source};
use crate::batch::results::ResultSummary;
use crate::cli::signals::asked_to_stop;
use crate::{Config, Error, Status};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// After Ctrl-C, the client waits this long for the server to stop the batch.
const STOPPING_TIME: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Page {
    batch: BatchView,
    last: u64,
    more: bool,
    results: Vec<Box<RawValue>>,
}

struct Remote {
    client: Client,
    limits: Value,
    out: Option<PathBuf>,
    collected: Collected,
    /// The batch on the server, from its creation to its deletion.
    batch: Option<String>,
    /// The number of the last result that was fetched.
    last_result: u64,
    /// The results of the jobs that wait for approval. They are written last, unless a later result
    /// has replaced them by then.
    pending: BTreeMap<String, (Box<RawValue>, ResultSummary)>,
    approval_timeout: Duration,
}

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let Arguments { file, out, resume, server } = arguments;
    let (limits, client) = (limits::limits_of(config)?, Client::new(&server)?);
    let source = lines::open(&file)?;
    let earlier = out.as_deref().map(|out| Checkpoint::server_batch(out, resume, &limits));
    let earlier = earlier.transpose()?.flatten();
    let prefix = earlier.as_ref().map(|batch| batch.run_id_prefix.as_str());
    let artifacts = config.options.artifacts.clone();
    let mut remote = Remote {
        collected: Collected::open(out.as_deref(), resume, prefix, artifacts)?,
        client,
        limits,
        out: out.filter(|out| out.is_file()),
        batch: None,
        last_result: 0,
        pending: BTreeMap::new(),
        approval_timeout: config.options.approval_timeout.unwrap_or_default(),
    };

    let signal = asked_to_stop()?;
    let folder = file.parent().unwrap_or(Path::new(""));
    let outcome = tokio::select! {
        state = remote.work(earlier, source, folder) => state,
        () = signal => Ok(State::Cancelled),
    };
    if !matches!(outcome, Ok(State::Finished | State::Waiting)) {
        remote.stop(outcome.is_ok()).await?;
    }
    let kept = remote.keep_pending();

    let Collected { display, progress, scores, has_lost_files, .. } = &remote.collected;
    // A submission that has failed has no progress to sum up.
    let outcome = match outcome {
        Err(cause) if remote.batch.is_none() && progress.finished == progress.earlier => {
            return Err(cause);
        }
        outcome => outcome,
    };
    display.finish(*progress, matches!(outcome, Ok(State::Finished)), remote.out.is_some());
    if !scores.is_empty() {
        display.tell(&scores.to_string());
    }
    if let Some(id) = remote.batch.as_ref().filter(|_| remote.out.is_none()) {
        display.tell(&format!("the server has the batch under the id {id}"));
    }
    if kept.and(outcome)? == State::Cancelled {
        return Ok(INTERRUPTED);
    }
    Ok((display.has_failures(*progress, scores.not_passed) || *has_lost_files).into())
}

impl Remote {
    /// Finishes the earlier batch, and then submits the jobs that still have no result. Returns the
    /// state in which the server has left the last of those batches.
    async fn work(
        &mut self,
        earlier: Option<ServerBatch>,
        source: Source,
        folder: &Path,
    ) -> Result<State, Error> {
        if let Some(ServerBatch { id, .. }) = earlier {
            self.batch = Some(id.clone());
            let batch =
                match self.client.json::<BatchView>(Method::GET, &format!("/{id}"), "").await {
                    Err(error) if error.is_not_found() => {
                        self.batch = None;
                        let out = self.out.as_deref().unwrap_or(folder);
                        return Err(Checkpoint::lost_server_batch(out, &id));
                    }
                    Err(error @ ClientError::Refused(..)) => {
                        self.batch = None;
                        return Err(error.into());
                    }
                    batch => batch?,
                };
            if batch.state != State::Open {
                self.client.bytes(Method::POST, &format!("/{id}/resume"), "").await?;
                self.collected.display.start(self.collected.progress, || Some(batch.jobs as u64));
                let state = self.follow(&id).await?;
                if state != State::Finished {
                    return Ok(state);
                }
            }
            self.close(&id, batch.state == State::Open).await?;
        }

        let id = format!("{:032x}", rand::random::<u128>());
        let request = json!({"id": id, "limits": self.limits, "jobs": [], "more": true});
        let batch: BatchView = self.client.json(Method::POST, "", &request.to_string()).await?;
        self.batch = Some(id.clone());
        if let Some(out) = &self.out {
            let BatchView { id, run_id_prefix, .. } = batch;
            let batch = ServerBatch { id, run_id_prefix, limits: self.limits.clone() };
            Checkpoint::save_server_batch(out, batch)?;
        }
        let jobs = self.upload(&id, source, folder).await?.jobs as u64;
        if jobs > 0 {
            let progress = self.collected.progress;
            self.collected.display.start(progress, || Some(progress.earlier + jobs));
        }
        let state = self.follow(&id).await?;
        if state == State::Finished {
            self.close(&id, false).await?;
        }
        Ok(state)
    }

    /// Fetches results until no more are to be expected, and returns the batch's state then.
    async fn follow(&mut self, id: &str) -> Result<State, Error> {
        let mut problem = None;
        let mut last_change = Instant::now();
        loop {
            let path = format!("/{id}/results?after={}", self.last_result);
            let Page { batch, last, more, results } =
                self.client.json(Method::GET, &path, "").await?;
            for line in results {
                self.take(id, line).await?;
                last_change = Instant::now();
            }
            self.last_result = last;
            if let Some(why) = batch.problem.filter(|why| problem.as_ref() != Some(why)) {
                let shown = toolcell_runtime::plain_text(&why);
                self.collected.display.tell(&format!("a job is held up, since {shown}"));
                problem = Some(why);
            }
            let is_over = match batch.state {
                _ if more => continue,
                State::Open | State::Running => false,
                State::Waiting => last_change.elapsed() >= self.approval_timeout,
                State::Cancelled => batch.running == 0,
                State::Finished => true,
            };
            if is_over {
                return Ok(batch.state);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn take(&mut self, batch: &str, line: Box<RawValue>) -> Result<(), Error> {
        let result: ResultSummary = serde_json::from_str(line.get()).map_err(Error::failed)?;
        let job = as_text(&result.id);
        self.pending.remove(&job);
        if self.collected.index.has_result(&job).map_err(Error::failed)? {
            return Ok(());
        }
        if result.status == Status::PendingApproval {
            let news = format!("job {} waits for approval, as run {}", result.id, result.run_id);
            self.collected.display.tell(&news);
            self.pending.insert(job, (line, result));
            return Ok(());
        }
        self.collected.fetch_files(&self.client, batch, &result).await?;
        self.collected.add(&line, &result)
    }

    fn keep_pending(&mut self) -> Result<(), Error> {
        for (line, result) in std::mem::take(&mut self.pending).into_values() {
            self.collected.add(&line, &result)?;
        }
        self.collected.sync()
    }

    /// Deletes a batch that has given all its results, or that `is_open` and so has run nothing.
    async fn close(&mut self, id: &str, is_open: bool) -> Result<(), Error> {
        let forget = || self.out.as_deref().map_or(Ok(()), Checkpoint::remove_beside);
        self.collected.sync()?;
        // The server refuses to delete an open batch whose last part has just arrived after all.
        if !is_open {
            forget()?;
        }
        match self.client.bytes(Method::DELETE, &format!("/{id}"), "").await {
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => forget()?,
        }
        (self.batch, self.last_result) = (None, 0);
        Ok(())
    }

    /// Cancels the batch, as a local one ends with its command. With `fetches`, the results of the
    /// jobs that end meanwhile are kept.
    async fn stop(&mut self, fetches: bool) -> Result<(), Error> {
        let Some(id) = self.batch.clone() else { return Ok(()) };
        let mut is_stopped = false;
        let stopping = async {
            let batch: BatchView = self.client.json(Method::GET, &format!("/{id}"), "").await?;
            if batch.state == State::Open && self.close(&id, true).await.is_ok() {
                is_stopped = true;
                return Ok(());
            }
            self.client.bytes(Method::POST, &format!("/{id}/cancel"), "").await?;
            is_stopped = true;
            if fetches { self.follow(&id).await.map(drop) } else { Ok(()) }
        };
        tokio::select! {
            _ = tokio::time::timeout(STOPPING_TIME, stopping) => {}
            () = asked_to_stop()? => {}
        }
        if !is_stopped {
            let news = format!("the batch {id} could not be cancelled, and may still be running");
            self.collected.display.tell(&news);
        }
        Ok(())
    }
}
