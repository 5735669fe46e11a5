//! The tool `cronjob`, which has the arguments and the actions of Hermes Agent's.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolcell_agent::{AgentError, TaskOrigin};
use toolcell_runtime::{
    Call, CallInternals, Effect, Effects, Tool, ToolError, ToolInternals, clip,
};
use toolcell_store::archive::deliveries::Destination;

use crate::TOOL_NAME;
use crate::jobs::{JobFields, JobView, Jobs, NO_SCHEDULER};
use crate::work::{Body, ScriptFacts};

/// Every request to the model pays for the tool's definition, so it is as short as it can be.
const DESCRIPTION: &str = "Schedule a prompt, or a script's code.";
const MAX_JOBS_LISTED: usize = 100;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Action {
    Create,
    List,
    Update,
    Pause,
    Resume,
    Remove,
    Run,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    job_id: Option<String>,
    name: Option<String>,
    prompt: Option<String>,
    /// 30m, every 2h, cron or ISO time
    schedule: Option<String>,
    repeat: Option<u32>,
    deliver: Option<String>,
    skills: Option<Vec<String>>,
    script: Option<String>,
    no_agent: Option<bool>,
}

/// Some models fill in every argument, and leave those empty that they do not mean.
fn given(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.trim().is_empty())
}

fn summary(job: &JobView) -> Value {
    let last = job.last_run.as_ref();
    let mut summary = json!({
        "job_id": job.id,
        "name": job.name,
        "kind": job.kind,
        "state": job.state,
        "schedule": job.schedule,
        "next_run_at": job.next_run_local,
        "repeat": job.repeat,
        "deliver": job.deliver,
        "last_status": last.map(|run| run.status),
        "last_error": last.and_then(|run| Some(clip(run.result.error.as_ref()?.lines().last()?, 300))),
        "deliveries": (job.deliveries.waiting + job.deliveries.failed > 0).then_some(&job.deliveries),
    });
    summary
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    summary
}

impl Arguments {
    /// Lays the work that the call gives over `body`, and holds it to what the calling run may do.
    fn over(&self, mut body: Body, call: &Call) -> Result<Body, AgentError> {
        if let Some(code) = given(&self.script) {
            let is_path = !code.trim().contains([' ', '\n', '(']);
            if is_path {
                return Err(AgentError::Invalid(
                    "script is the code itself, and not a file's path".into(),
                ));
            }
            (body.work.script, body.code) = (Some(ScriptFacts::default()), code.into_bytes());
        }
        body.work.prompt = given(&self.prompt).or(body.work.prompt);
        body.work.skills = self.skills.clone().unwrap_or(body.work.skills);
        if self.no_agent == Some(true) {
            if body.work.script.is_none() {
                return Err(AgentError::Invalid("no_agent needs a script".into()));
            }
            (body.work.prompt, body.work.skills) = (None, Vec::new());
        }
        body.work.restrictions = call.restrictions();
        Ok(body)
    }

    fn changes_work(&self) -> bool {
        let has_text = given(&self.script).or(given(&self.prompt)).is_some();
        has_text || self.skills.iter().flatten().next().is_some() || self.no_agent == Some(true)
    }
}

impl Jobs {
    /// Returns the tool. `open` is called at each of its calls, so a cell that makes none pays nothing.
    pub fn tool(open: impl Fn() -> Result<Self, AgentError> + Send + Sync + 'static) -> Tool {
        Tool::with_call(TOOL_NAME, DESCRIPTION, move |arguments, call| {
            let jobs = open().map(Arc::new);
            async move {
                let answered = async { jobs?.answer(arguments, &call).await };
                answered.await.map_err(|error| match error {
                    AgentError::Storage(_) => ToolError::new(error),
                    _ => ToolError::new(error).not_made(),
                })
            }
        })
        .effects(Effects::default().steers_agent(true).idempotent(true).resource("jobs"))
        .asks_before_writes(|arguments| match arguments["action"] == "list" {
            true => Effect::Read,
            false => Effect::Write,
        })
    }

    async fn answer(
        self: Arc<Self>,
        arguments: Arguments,
        call: &Call,
    ) -> Result<Value, AgentError> {
        let mut answer = match arguments.action {
            Action::List => {
                let jobs = self.list().await?;
                let listed = Vec::from_iter(jobs.iter().rev().take(MAX_JOBS_LISTED).map(summary));
                json!({"count": jobs.len(), "jobs": listed})
            }
            _ => self.act(&arguments, call).await?,
        };
        if self.has_scheduler().await == Ok(false) {
            answer["warning"] = NO_SCHEDULER.into();
        }
        Ok(answer)
    }

    async fn act(
        self: &Arc<Self>,
        arguments: &Arguments,
        call: &Call,
    ) -> Result<Value, AgentError> {
        let key = call.idempotency_key.clone();
        let id = if arguments.action == Action::Create {
            let body = arguments.over(Body::default(), call)?;
            self.add(self.fields(arguments, Some(body), call).await?, Some(key.clone())).await?
        } else {
            let job = given(&arguments.job_id).or(given(&arguments.name));
            let job =
                job.ok_or_else(|| AgentError::Invalid("this action needs a job_id".into()))?;
            self.show(&job).await?.job.id
        };
        match arguments.action {
            Action::Create | Action::List => {}
            Action::Update => {
                let body = match arguments.changes_work() {
                    true => Some(arguments.over(self.body(&id).await?, call)?),
                    false => None,
                };
                self.update(&id, self.fields(arguments, body, call).await?).await?
            }
            Action::Pause => self.pause(&id).await?,
            Action::Resume => self.resume(&id).await?,
            Action::Run => self.queue_run(&id, key).await?,
            Action::Remove => {
                let mut answer = json!({"removed": id});
                if let Some(run_id) = self.remove(&id).await?.denied_run_id {
                    answer["note"] = format!("the open question of run {run_id} is denied").into();
                }
                return Ok(answer);
            }
        }
        Ok(summary(&self.show(&id).await?.job))
    }

    async fn fields(
        &self,
        arguments: &Arguments,
        body: Option<Body>,
        call: &Call,
    ) -> Result<JobFields, AgentError> {
        let deliver = match given(&arguments.deliver).as_deref().map(str::trim) {
            None if arguments.action != Action::Create => None,
            None | Some("origin") => Some(self.calling_chat(call).await?),
            Some("local") => Some(None),
            Some(chat) => Some(Some(chat.parse().map_err(AgentError::Invalid)?)),
        };
        let (name, schedule) = (given(&arguments.name), given(&arguments.schedule));
        Ok(JobFields { name, schedule, timezone: None, repeat: arguments.repeat, deliver, body })
    }

    /// Returns the chat whose message the call serves, if there is one.
    async fn calling_chat(&self, call: &Call) -> Result<Option<Destination>, AgentError> {
        let origin = TaskOrigin::of_call(&self.home, call).await?;
        let chat = origin.and_then(|mut origin| origin.metadata.remove("reply_to"));
        let chat = chat.and_then(|chat| serde_json::from_value::<Destination>(chat).ok());
        // The job's messages answer nothing.
        Ok(chat.map(|chat| Destination { context: Value::Null, hops: 0, ..chat }))
    }
}
