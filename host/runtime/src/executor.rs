//! One run, from its request to its result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use toolcell_core::workspace::Grant;
use toolcell_core::{Backend, BackendError, Ending, Limit, Mechanism, Stop};
use tracing::Instrument;

use crate::report::Report;
use crate::sessions::Turn;
use crate::started::{Interrupt, Started};
use crate::{
    MAX_SCRIPT_BYTES, Overflow, RunResult, Script, Secrets, SessionState, Sessions, Terms,
    artifacts, description,
};

pub struct Settings {
    /// The most that a run gets.
    pub terms: Terms,
    pub env: BTreeMap<String, String>,
    pub secrets: Arc<Secrets>,
    /// Where the files of the private folder are kept.
    pub artifacts: Option<Grant>,
    pub overflow: Option<Arc<Overflow>>,
}

/// The run could not take place. A script that fails is a [`RunResult`] instead.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}")]
    Invalid(String),
    /// The request asked for more than the host grants.
    #[error("{0}")]
    Widened(String),
    /// It may work later.
    #[error("{0}")]
    Busy(String),
    #[error("the server is shutting down")]
    Draining,
    #[error("the {backend} backend cannot enforce {} here ({how}); leave it out or use another backend", .limit.option())]
    Unenforceable { backend: String, limit: Limit, how: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl RunError {
    pub fn to_result(&self) -> RunResult {
        let is_bad_usage = matches!(self, Self::Invalid(_) | Self::Widened(_));
        RunResult::not_run(self.to_string(), if is_bad_usage { 2 } else { 125 })
    }
}

pub struct Executor {
    pub backend: Arc<dyn Backend>,
    pub settings: Settings,
    pub sessions: Sessions,
}

impl Executor {
    /// The description of `execute_code` that a model reads.
    pub async fn description(&self) -> String {
        let Settings { terms, secrets, .. } = &self.settings;
        let catalog = terms.tools.complete().await;
        secrets.mask(&description::write(terms, &catalog, &self.backend.capabilities())).0
    }

    /// Why some sources of tools have none.
    pub fn problems(&self) -> Vec<String> {
        let Settings { terms, secrets, .. } = &self.settings;
        terms.tools.problems().iter().map(|problem| secrets.mask(problem).0).collect()
    }

    /// Runs an empty script, to learn that the backend works and what holds it to each limit.
    pub async fn probe(&self) -> Result<BTreeMap<Limit, Mechanism>, RunError> {
        let (settings, mut never) = (&self.settings, std::future::pending().boxed().fuse());
        let mut started = Started::new(&*self.backend, settings, &settings.terms).await?;
        let report =
            started.run(Script::new("pass"), &mut never, settings, &settings.terms).await?;
        match report.into_result("", settings, &settings.terms).error {
            Some(error) => Err(BackendError::while_trying("run an empty script")(error).into()),
            None => Ok(started.mechanisms),
        }
    }

    /// Whatever can be refused before anything is started or waited for.
    pub(crate) fn check(&self, script: &Script) -> Result<Terms, RunError> {
        let problem = match script {
            _ if script.code.len() > MAX_SCRIPT_BYTES => {
                format!("the script is larger than the limit of {MAX_SCRIPT_BYTES} bytes")
            }
            _ if script.code.trim().is_empty() && !script.only_ends_session() => {
                "the script is empty".into()
            }
            _ => return self.settings.terms.tightened(&script.restrictions),
        };
        Err(RunError::Invalid(problem))
    }

    pub async fn execute(&self, script: Script) -> Result<RunResult, RunError> {
        let terms = self.check(&script)?;
        let (run_id, started) = (script.id.clone(), Instant::now());
        let span = tracing::info_span!("run", id = run_id, backend = self.backend.name());
        let mut result = self.run(script, terms).instrument(span.clone()).await?;
        result.run_id = run_id;
        result.backend = self.backend.name().to_owned();
        result.duration_seconds = started.elapsed().as_micros() as f64 / 1e6;
        tracing::info!(
            parent: &span,
            status = ?result.status,
            exit_code = result.exit_code,
            calls = result.tool_calls_made,
            seconds = result.duration_seconds,
            "run ended",
        );
        Ok(result)
    }

    async fn run(&self, mut script: Script, mut terms: Terms) -> Result<RunResult, RunError> {
        let (settings, id, session) = (&self.settings, script.id.clone(), script.session.clone());
        let state =
            |is_new, is_alive| session.clone().map(|name| SessionState { name, is_new, is_alive });
        if let Some(name) = session.as_ref().filter(|_| script.only_ends_session()) {
            self.sessions.end(name).await;
            let result =
                Report::of(Ending::Finished(Default::default())).into_result(&id, settings, &terms);
            return Ok(RunResult { session: state(false, false), ..result });
        }
        let mut interrupt: Interrupt = script.take_interrupt().fuse();
        let obtained = tokio::select! {
            biased;
            () = &mut interrupt => None,
            obtained = self.obtain(session.as_deref(), script.reset, &mut terms) => Some(obtained?),
        };
        let Some((mut started, turn)) = obtained else {
            return Ok(
                Report::of(Ending::Stopped(Stop::Interrupted)).into_result(&id, settings, &terms)
            );
        };
        let earlier_loss = turn.as_ref().and_then(Turn::take_loss).filter(|_| !script.reset);
        let mut report = started.run(script, &mut interrupt, settings, &terms).await?;

        let is_alive = turn.is_some() && matches!(report.exit.ending, Ending::Finished(_));
        let warnings = &mut report.exit.warnings;
        warnings.extend(
            earlier_loss.map(|cause| format!("The session started afresh, since {cause}.")),
        );
        if turn.is_some() && !is_alive {
            warnings
                .push("The session has ended: its variables and private files are lost.".into());
        }
        if let Some(target) = &settings.artifacts {
            warnings
                .extend(artifacts::keep(&started.workspace, target, terms.limits.disk_bytes).await);
        }
        let session = state(started.runs == 1, is_alive);
        let (kept, ended) = if is_alive { (Some(started), None) } else { (None, Some(started)) };
        turn.into_iter().zip([kept]).for_each(|(mut turn, kept)| turn.give_back(kept));
        futures::future::OptionFuture::from(ended.map(Started::discard)).await;
        Ok(RunResult { session, ..report.into_result(&id, settings, &terms) })
    }

    /// The session's sandbox if it has one, or else a fresh one.
    async fn obtain(
        &self,
        session: Option<&str>,
        reset: bool,
        terms: &mut Terms,
    ) -> Result<(Started, Option<Turn>), RunError> {
        let mut turn = match session {
            Some(name) => Some(self.sessions.enter(name).await?),
            None => None,
        };
        if let Some(turn) = &mut turn {
            if let Some(kept) = turn.peek().filter(|_| !reset) {
                terms.join(&kept.terms)?;
            } else if let Some(old) = turn.take() {
                turn.give_back(None);
                old.discard().await;
            }
        }
        let started = match turn.as_mut().and_then(Turn::take) {
            Some(kept) => kept,
            None => Started::new(&*self.backend, &self.settings, terms).await?,
        };
        Ok((started, turn))
    }
}
