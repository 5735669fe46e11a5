//! Turns a question for approval into a form that the client shows to its user.

use rmcp::RoleServer;
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use rmcp::service::RequestContext;
use serde_json::json;
use toolcell_runtime::{Answer, Question};

/// A client may cut a longer message, and an approval covers only what was shown.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub fn shows_forms(context: &RequestContext<RoleServer>) -> bool {
    let offered = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    offered.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

/// Returns `None` if the question is too long to be shown whole.
pub fn form(question: &Question) -> Option<ElicitRequestParams> {
    let message = Some(question.describe()).filter(|message| message.len() <= MAX_MESSAGE_BYTES)?;
    let scope = json!({
        "type": "string",
        "title": "Approve for",
        "description": "For exactly these arguments: once, for this run, or always.",
        "enum": ["once", "run", "always"],
        "default": "once",
    });
    let requested_schema =
        serde_json::from_value(json!({"type": "object", "properties": {"scope": scope}}));
    Some(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema: requested_schema.ok()?,
    })
}

/// Reads the user's reply to a form. Anything but a clear answer leaves the run pending.
pub fn answer(reply: Option<ElicitResult>) -> Answer {
    let Some(reply) = reply else { return Answer::Later };
    let scope =
        reply.content.as_ref().map(|content| &content["scope"]).filter(|scope| !scope.is_null());
    match (reply.action, scope.map_or(Some("once"), |scope| scope.as_str())) {
        (ElicitationAction::Accept, Some("once")) => Answer::Once,
        (ElicitationAction::Accept, Some("run")) => Answer::Run,
        (ElicitationAction::Accept, Some("always")) => Answer::Always,
        (ElicitationAction::Decline, _) => Answer::Deny,
        _ => Answer::Later,
    }
}
