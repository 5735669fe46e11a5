//! Who may talk to the server, and about what.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::connections::Connection;
use crate::page;
use crate::problem::Problem;

/// They tell nothing, and an orchestrator's probe has no token.
const OPEN_PATHS: [&str; 2] = ["/health", "/healthz"];
/// The endings of the routes under `/v1/runs` that are for a person, and not for the agent.
const DECISIONS: [&str; 3] = ["/approve", "/deny", "/apply"];
/// For an MCP client, which executes and whose user approves.
const APPROVAL_HEADER: &str = "toolcell-approval-token";

pub struct Guard {
    pub token: String,
    pub approval_token: String,
    pub host_names: Vec<String>,
}

/// What a request has proved. Handlers find it among its extensions.
#[derive(Clone, Copy)]
pub struct Credentials {
    pub may_execute: bool,
    pub may_approve: bool,
}

pub async fn check(
    State(guard): State<Arc<Guard>>,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check_address(&guard, &request)
        .inspect_err(|_| connection.note_refusal("its Host or Origin is not this server's"))?;
    let credentials = guard.credentials(&request);
    check_rights(credentials, request.uri().path())
        .inspect_err(|_| connection.note_refusal("it has no token for what it asked"))?;
    if credentials.may_execute || credentials.may_approve {
        connection.authenticate();
    }
    request.extensions_mut().insert(credentials);
    Ok(next.run(request).await)
}

fn check_address(guard: &Guard, request: &Request) -> Result<(), Problem> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(header::HOST).unwrap_or_default();
    if !host.parse().is_ok_and(|host| guard.is_ours(&host)) {
        return Err(Problem(
            StatusCode::FORBIDDEN,
            "the Host header is not this server's; see --host-name".into(),
        ));
    }
    if header(header::ORIGIN)
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host))
    {
        return Err(Problem(
            StatusCode::FORBIDDEN,
            "a page of another origin may not call this server".into(),
        ));
    }
    Ok(())
}

fn check_rights(
    Credentials { may_execute, may_approve }: Credentials,
    path: &str,
) -> Result<(), Problem> {
    let is_about_runs = path == "/v1/runs" || path.starts_with("/v1/runs/");
    let is_decision = is_about_runs && DECISIONS.iter().any(|ending| path.ends_with(ending));
    let (status, why) = match path {
        _ if OPEN_PATHS.contains(&path) || page::PATHS.contains(&path) => return Ok(()),
        _ if !may_execute && !may_approve => {
            (StatusCode::UNAUTHORIZED, "send the server's token as Authorization: Bearer TOKEN")
        }
        _ if is_decision && !may_approve => {
            (StatusCode::FORBIDDEN, "only the approval token can approve, deny or apply")
        }
        _ if !is_about_runs && !may_execute => {
            (StatusCode::FORBIDDEN, "the approval token is only for /v1/runs")
        }
        _ => return Ok(()),
    };
    Err(Problem(status, why.into()))
}

impl Guard {
    fn credentials(&self, request: &Request) -> Credentials {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let offered =
            header(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = offered
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token);
        let is = |given: Option<&str>, token: &str| {
            given.is_some_and(|it| it.trim().as_bytes().ct_eq(token.as_bytes()).into())
        };
        Credentials {
            may_execute: is(bearer, &self.token),
            may_approve: is(bearer, &self.approval_token)
                || is(header(APPROVAL_HEADER), &self.approval_token),
        }
    }

    /// DNS rebinding needs a name, so any address will do.
    fn is_ours(&self, authority: &Authority) -> bool {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self
                .host_names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    }
}
