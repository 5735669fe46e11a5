//! Who a request is from, and which routes that opens.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio_util::sync::CancellationToken;
use toolcell_store::access::Role;

use crate::page;
use crate::problem::Problem;

/// The health checks need no token, since they reveal nothing and an orchestrator's probe has none.
const OPEN_PATHS: [&str; 2] = ["/health", "/healthz"];
/// The endings of the routes of a run or a conversation that are for a person, and not for the agent.
///
/// The router matches the fixed parts of a route against the same raw path that is checked here. It
/// does not decode or normalize them, so another spelling of an ending reaches no handler.
const APPROVER_ROUTES: [&str; 4] = ["/approve", "/deny", "/apply", "/undo"];

/// The holder of one token.
pub struct Holder {
    pub tenant: Arc<str>,
    pub role: Role,
    pub name: String,
    /// The server's two own tokens have no id.
    pub token_id: Option<String>,
    pub revoked: CancellationToken,
}

/// The tokens that a request has shown, all of one tenant. Handlers find this among the request's
/// extensions.
#[derive(Clone, Default)]
pub struct Credentials {
    pub runner: Option<Arc<Holder>>,
    pub approver: Option<Arc<Holder>>,
}

impl Credentials {
    pub fn may_execute(&self) -> bool {
        self.runner.is_some()
    }

    pub fn may_approve(&self) -> bool {
        self.approver.is_some()
    }

    /// A request with both of the server's own tokens is the owner's, and so an admin's too.
    pub fn is_admin(&self) -> bool {
        self.holders().any(|holder| holder.role == Role::Admin)
            || (self.may_execute() && self.may_approve() && !self.has_stored_token())
    }

    pub fn holders(&self) -> impl Iterator<Item = &Arc<Holder>> {
        self.runner.iter().chain(&self.approver)
    }

    pub fn has_stored_token(&self) -> bool {
        self.holders().any(|holder| holder.token_id.is_some())
    }

    /// Returns the name under which the journal records this request's answer to a question.
    pub fn approver_name(&self) -> String {
        self.approver.as_ref().expect("the guard has checked the role").name.clone()
    }

    /// Whether both requests have shown the same stored tokens, if any.
    pub fn has_same_stored_tokens(&self, other: &Self) -> bool {
        fn ids(credentials: &Credentials) -> impl Iterator<Item = &String> {
            credentials.holders().filter_map(|holder| holder.token_id.as_ref())
        }
        ids(self).eq(ids(other))
    }

    /// Completes when one of the tokens is revoked.
    pub async fn revoked(self) {
        let wait = async |holder: Option<Arc<Holder>>| match holder {
            Some(holder) => holder.revoked.cancelled().await,
            None => std::future::pending().await,
        };
        tokio::select! {
            () = wait(self.runner) => {}
            () = wait(self.approver) => {}
        }
    }

    /// Refuses a request that lacks the token which `path` needs.
    pub fn check_rights(&self, path: &str) -> Result<(), Problem> {
        let is_for_both = matches!(
            Vec::from_iter(path.splitn(4, '/'))[..],
            ["", "v1", "runs" | "conversations" | "bots" | "rooms", ..] | ["", "v1", "access"]
        );
        let needs_approver = needs_approver(path);
        let (status, why) = match path {
            _ if is_open(path) => return Ok(()),
            _ if !self.may_execute() && !self.may_approve() => {
                (StatusCode::UNAUTHORIZED, "send the server's token as Authorization: Bearer TOKEN")
            }
            crate::audit::PATH if !self.is_admin() => {
                (StatusCode::FORBIDDEN, "only an admin's token can read the audit log")
            }
            _ if needs_approver && !self.may_approve() => {
                (StatusCode::FORBIDDEN, "only the approval token can approve, deny, apply or undo")
            }
            _ if !is_for_both && !needs_approver && !self.may_execute() => (
                StatusCode::FORBIDDEN,
                "the approval token is only for /v1/runs and /v1/conversations, and for bots and rooms",
            ),
            _ => return Ok(()),
        };
        Err(Problem(status, why.into()))
    }
}

/// Whether a path needs no token.
pub fn is_open(path: &str) -> bool {
    OPEN_PATHS.contains(&path) || page::has_path(path)
}

pub fn needs_approver(path: &str) -> bool {
    match &Vec::from_iter(path.splitn(6, '/'))[..] {
        // A script may give a file any name.
        ["", "v1", "runs", _, "files", _] => false,
        // A bot or a room may have any name.
        ["", "v1", "runs" | "conversations", ..] | ["", "v1", "bots" | "rooms", _, _, ..] => {
            APPROVER_ROUTES.iter().any(|ending| path.ends_with(ending))
        }
        ["", "v1", "sessions", _, _, ..] => path.ends_with("/apply"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRANGER: &[Role] = &[];
    const AGENT: &[Role] = &[Role::Run];
    const APPROVER: &[Role] = &[Role::Approve];
    const BOTH: &[Role] = &[Role::Run, Role::Approve];

    /// The status of the refusal, or 200 if a request with these of the server's own tokens is let
    /// through.
    fn status(roles: &[Role], path: &str) -> u16 {
        let holder = |role| {
            let (tenant, name, revoked) = Default::default();
            roles
                .contains(&role)
                .then(|| Arc::new(Holder { tenant, role, name, token_id: None, revoked }))
        };
        let credentials =
            Credentials { runner: holder(Role::Run), approver: holder(Role::Approve) };
        credentials.check_rights(path).map_or_else(|problem| problem.0.as_u16(), |()| 200)
    }

    #[test]
    fn only_health_and_the_page_are_open_without_a_token() {
        for path in ["/health", "/healthz", "/", "/runs", "/page/main.js", "/page/page.css"] {
            assert_eq!(status(STRANGER, path), 200, "{path}");
        }
        for path in ["/v1/execute", "/v1/runs", "/v1/runs/1/undo", "/mcp", "/health/", "/runs/1"] {
            assert_eq!(status(STRANGER, path), 401, "{path}");
        }
    }

    #[test]
    fn only_the_approval_token_decides_about_a_run() {
        for action in ["approve", "deny", "apply", "undo"] {
            let path = format!("/v1/runs/last/{action}");
            assert_eq!(status(AGENT, &path), 403, "{path}");
            assert_eq!(status(APPROVER, &path), 200, "{path}");
            assert_eq!(status(BOTH, &path), 200, "{path}");
        }
    }

    #[test]
    fn only_the_approval_token_answers_a_conversations_question() {
        for path in [
            "/v1/conversations/1/approve",
            "/v1/conversations/1/deny",
            "/v1/bots/ada/approve",
            "/v1/rooms/r/members/ada/deny",
        ] {
            assert_eq!(status(STRANGER, path), 401, "{path}");
            assert_eq!(status(AGENT, path), 403, "{path}");
            assert_eq!(status(APPROVER, path), 200, "{path}");
        }
    }

    #[test]
    fn only_the_approval_token_applies_a_fork_and_any_name_suits_a_file_or_a_session() {
        assert_eq!(status(AGENT, "/v1/sessions/a/apply"), 403);
        assert_eq!(status(APPROVER, "/v1/sessions/a/apply"), 200);
        assert_eq!(status(APPROVER, "/v1/sessions/a/fork"), 403);
        assert_eq!(status(AGENT, "/v1/sessions/apply"), 200);
        assert_eq!(status(AGENT, "/v1/runs/1/files/a/undo"), 200);
        assert_eq!(status(AGENT, "/v1/runs/files/undo"), 403);
    }

    #[test]
    fn either_token_shows_cancels_and_resumes_a_run() {
        for ending in ["", "/1", "/1/diff", "/1/cancel", "/1/resume"] {
            let path = format!("/v1/runs{ending}");
            assert_eq!(status(AGENT, &path), 200, "{path}");
            assert_eq!(status(APPROVER, &path), 200, "{path}");
        }
    }

    #[test]
    fn the_approval_token_works_only_for_runs_and_conversations() {
        for path in ["/v1/execute", "/mcp", "/metrics", "/v1/runs2", "/v1/tools/undo"] {
            assert_eq!(status(APPROVER, path), 403, "{path}");
            assert_eq!(status(AGENT, path), 200, "{path}");
        }
    }
}
