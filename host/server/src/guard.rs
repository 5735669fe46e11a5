//! Who may talk to the server at all.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::problem::Problem;

/// They tell nothing, and an orchestrator's probe has no token.
const OPEN_PATHS: [&str; 2] = ["/health", "/healthz"];

pub struct Guard {
    pub token: String,
    pub host_names: Vec<String>,
}

pub async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    admit(&guard, &request)?;
    Ok(next.run(request).await)
}

fn admit(guard: &Guard, request: &Request) -> Result<(), Problem> {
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
    let offered = header(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let is_known = offered.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && token.trim().as_bytes().ct_eq(guard.token.as_bytes()).into()
    });
    if !is_known && !OPEN_PATHS.contains(&request.uri().path()) {
        return Err(Problem(
            StatusCode::UNAUTHORIZED,
            "send the server's token as Authorization: Bearer TOKEN".into(),
        ));
    }
    Ok(())
}

impl Guard {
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
