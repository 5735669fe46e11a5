//! One call of `execute_code`, with its progress and its questions.

mod response;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitRequest, ElicitRequestParams, Extensions,
    InputRequest, InputRequiredResult, ProgressNotificationParam, ProtocolVersion,
};
use rmcp::service::RequestContext;
use tokio::sync::{mpsc, oneshot};
use toolcell_runtime::ScriptInternals;
use toolcell_runtime::{Answer, Approver, Dispatcher, RunError, Ticket};

use self::response::respond;
use crate::elicitation;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// The name of an approver who has no other.
pub const CLIENTS_USER: &str = "the MCP client's user";
const INPUT_KEY: &str = "approval";
/// How long after its question has expired a client can still collect a run's result.
const RESULT_GRACE_PERIOD: Duration = Duration::from_secs(60);

type Context = RequestContext<RoleServer>;

/// What a transport knows of who sends its messages. The defaults are for a client that is the user's own.
pub trait Clients: Send + Sync + 'static {
    /// Returns the name under which the sender's answers are recorded, if its user may be asked.
    fn approver_name(&self, _message: &Extensions) -> Option<String> {
        Some(CLIENTS_USER.into())
    }

    /// Learns the id of the run that a message has started, or why none was.
    fn note_run(&self, _message: &Extensions, _started: Result<&str, &RunError>) {}
}

/// The one client on stdin and stdout.
pub(crate) struct OwnClient;

impl Clients for OwnClient {}

/// The runs that MCP clients have started. All clients share them, since the newer protocol has no
/// connection to keep a run on.
pub struct Executions {
    pub dispatcher: Arc<Dispatcher>,
    clients: Box<dyn Clients>,
    /// The runs that wait for an answer, keyed by the request state that the client sends back with
    /// its user's answer.
    parked: Mutex<HashMap<String, (ActiveRun, oneshot::Sender<Answer>)>>,
}

struct ActiveRun {
    ticket: Ticket,
    approver_name: Option<String>,
    questions: mpsc::UnboundedReceiver<(ElicitRequestParams, oneshot::Sender<Answer>)>,
}

impl Executions {
    pub fn new(dispatcher: Arc<Dispatcher>, clients: impl Clients) -> Arc<Self> {
        Arc::new(Self { dispatcher, clients: Box::new(clients), parked: Mutex::default() })
    }

    pub(crate) async fn call(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        context: Context,
    ) -> CallToolResponse {
        let running = match request.request_state {
            Some(_) => self.continue_parked(request, &context),
            None => {
                let started = self.start(request, &context);
                let run_id = started.as_ref().map(|run| run.ticket.run_id.as_str());
                self.clients.note_run(&context.extensions, run_id);
                started
            }
        };
        match running {
            Ok(running) => self.follow(running, context).await,
            Err(error) => respond(Err(error), &context),
        }
    }

    fn start(
        &self,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Result<ActiveRun, RunError> {
        let (asker, questions) = mpsc::unbounded_channel();
        let ask = move |question| {
            let (reply, answer) = oneshot::channel();
            if let Some(form) = elicitation::form(&question) {
                asker.send((form, reply)).ok();
            }
            async { answer.await.unwrap_or(Answer::Later) }
        };
        let approver_name = self.clients.approver_name(&context.extensions);
        let approver = (approver_name.as_ref().filter(|_| elicitation::shows_forms(context)))
            .map(|name| Approver::new(name, ask));
        let arguments = request.arguments.unwrap_or_default().into();
        let script = self.dispatcher.executor.script_from_model(arguments)?.approver(approver);
        Ok(ActiveRun {
            ticket: self.dispatcher.reserve()?.submit(script)?,
            approver_name,
            questions,
        })
    }

    /// Gives the user's answer to a parked run. If the run is gone, this fails, so that a script is
    /// never started a second time.
    fn continue_parked(
        &self,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Result<ActiveRun, RunError> {
        let gone = "this question is no longer open, and the script was not run again; \
                    `toolcell runs list` shows how it ended";
        let parked = self.parked.lock().remove(&request.request_state.unwrap_or_default());
        let (running, reply) = parked.ok_or_else(|| RunError::Invalid(gone.into()))?;
        let given = request
            .input_responses
            .and_then(|mut responses| responses.remove(INPUT_KEY))
            .filter(|_| self.clients.approver_name(&context.extensions) == running.approver_name);
        reply
            .send(elicitation::answer(
                given.and_then(|response| serde_json::from_value(response).ok()),
            ))
            .ok();
        Ok(running)
    }

    async fn follow(
        self: &Arc<Self>,
        mut running: ActiveRun,
        context: Context,
    ) -> CallToolResponse {
        let asks_by_result = context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        let token = context.meta.get_progress_token();
        let mut asking = FuturesUnordered::new();
        let mut ticks = 0;
        loop {
            tokio::select! {
                result = running.ticket.result() => return respond(result, &context),
                () = context.ct.cancelled() => break,
                Some((form, mut reply)) = running.questions.recv() => {
                    if asks_by_result {
                        return self.park(running, form, reply);
                    }
                    let asked = context.peer.create_elicitation(form);
                    asking.push(async move {
                        let given = tokio::select! {
                            given = asked => given.ok(),
                            () = reply.closed() => None,
                        };
                        reply.send(elicitation::answer(given)).ok();
                    });
                }
                Some(()) = asking.next() => {}
                () = tokio::time::sleep(PROGRESS_INTERVAL), if token.is_some() => {
                    // Progress must grow with each notification, and a script may work for long
                    // without a call, so it is measured in seconds.
                    ticks += 1;
                    if let Some(token) = token.clone() {
                        let seconds = (PROGRESS_INTERVAL * ticks).as_secs_f64();
                        let progress = ProgressNotificationParam::new(token, seconds);
                        let message = format!("{} tool calls so far", running.ticket.calls_made());
                        context.peer.notify_progress(progress.with_message(message)).await.ok();
                    }
                }
            }
        }
        running.ticket.cancel();
        respond(running.ticket.result().await, &context)
    }

    /// Keeps a run for the client's next request, and returns its question as this request's
    /// result.
    fn park(
        self: &Arc<Self>,
        running: ActiveRun,
        form: ElicitRequestParams,
        reply: oneshot::Sender<Answer>,
    ) -> CallToolResponse {
        let state = format!("{:032x}", rand::random::<u128>());
        self.parked.lock().insert(state.clone(), (running, reply));
        let executions = self.clone();
        let key = state.clone();
        tokio::spawn(async move {
            tokio::time::sleep(
                executions
                    .dispatcher
                    .executor
                    .settings
                    .approval_timeout
                    .saturating_add(RESULT_GRACE_PERIOD),
            )
            .await;
            let abandoned =
                executions.parked.lock().remove(&key).map(|(running, _)| running.ticket);
            // The run may have been approved another way, and dropping its ticket would cancel it.
            if let Some(mut ticket) = abandoned {
                ticket.result().await.ok();
            }
        });
        let requests =
            [(INPUT_KEY.to_owned(), InputRequest::Elicitation(ElicitRequest::new(form)))];
        InputRequiredResult::new(Some(requests.into()), Some(state)).into()
    }
}
