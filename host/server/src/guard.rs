//! Checks each request's `Host`, `Origin` and token, and hands it to its tenant's own router.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use toolcell_agent::Service;
use toolcell_store::access::Role;

use crate::audit::RequestEntry;
use crate::body::discard;
use crate::connections::Connection;
use crate::credentials::{Credentials, Holder, is_open};
use crate::keyring::Keyring;
use crate::problem::Problem;
use crate::run_code;
use crate::tenants::Tenants;

/// An MCP client both runs scripts and asks its user for approval, so it needs both tokens. It
/// sends the approval token in this header.
const APPROVAL_HEADER: &str = "toolcell-approval-token";

pub struct Guard {
    pub keyring: Keyring,
    pub tenants: Arc<Tenants>,
    pub host_names: Vec<String>,
}

/// Routes for other agents, which have credentials of their own and so check them themselves.
pub struct PeerRoutes {
    /// The exact paths that `router` serves.
    pub paths: &'static [&'static str],
    pub router: Router,
    /// Says whether a request has a peer's credential. Its connection may then stay open for long.
    pub is_peer: Box<dyn Fn(&HeaderMap) -> bool + Send + Sync>,
    /// Marks a request as having a stored token of this tenant, whose holder has the given name.
    pub vouch_for: fn(&mut Request, &str),
    /// The agent that works on the peers' tasks. It shares the server's slots, and stops with it.
    pub agent: Service,
}

impl Guard {
    /// Answers a request. No handler is reached in any other way.
    pub async fn respond(&self, connection: Arc<Connection>, mut request: Request) -> Response {
        request.extensions_mut().insert(connection.clone());
        let mut entry = RequestEntry::new(&request, self.tenants.audit.clone());
        if let Err(problem) = self.check_address(request.headers()) {
            connection.note_refusal("its Host or Origin is not this server's");
            return refuse(&entry, problem, request, false);
        }
        let offered = offered_tokens(&request);
        let offers_token = offered.iter().any(Option::is_some);
        let credentials = match self.credentials(offered, &mut entry).await {
            Ok(credentials) => credentials,
            Err(problem) => return refuse(&entry, problem, request, false),
        };
        let peer_routes = self.tenants.default.peer_routes.as_ref();
        if peer_routes.is_some_and(|peers| peers.paths.contains(&request.uri().path())) {
            return self.respond_to_peer(&connection, &credentials, request).await;
        }
        let has_token = credentials.holders().next().is_some();
        let rights = match credentials.check_rights(request.uri().path()) {
            Err(Problem(status @ StatusCode::UNAUTHORIZED, _)) if offers_token => {
                Err(Problem(status, "the token is not accepted; it is wrong or was revoked".into()))
            }
            rights => rights,
        };
        let mut tenant = self.tenants.of(&credentials).await;
        if let Ok(tenant) = &tenant
            && has_token
        {
            connection.authenticate(&tenant.app, &credentials);
            entry.set_tenant(&tenant.app);
        }
        if is_open(request.uri().path()) {
            // These routes hold no tenant's data, and must work while a tenant cannot be opened.
            tenant = Ok(self.tenants.default.clone());
        }
        if rights.is_err() {
            connection.note_refusal("it has no token for what it asked");
        }
        let tenant = match rights.and(tenant) {
            Ok(tenant) => tenant,
            Err(problem) => return refuse(&entry, problem, request, has_token),
        };
        if let Err(problem) = entry.admit().await {
            return refuse(&entry, problem, request, has_token);
        }
        let entry = Arc::new(entry);
        request.extensions_mut().insert(credentials);
        request.extensions_mut().insert(entry.clone());
        let response = tenant.handle(request).await;
        entry.end(response.status(), response.extensions().get().cloned()).await;
        response
    }

    /// A peer belongs to the tenant whose settings name its token. Whoever may run a tenant's scripts
    /// is a peer of that tenant too.
    async fn respond_to_peer(
        &self,
        connection: &Connection,
        credentials: &Credentials,
        mut request: Request,
    ) -> Response {
        let tenant = match credentials.runner.as_ref().filter(|holder| holder.token_id.is_some()) {
            Some(holder) => match self.tenants.of(credentials).await {
                Ok(tenant) => {
                    if let Some(peers) = &tenant.peer_routes {
                        (peers.vouch_for)(&mut request, &holder.name);
                    }
                    Some(tenant)
                }
                Err(problem) => return closing(problem.into_response()),
            },
            None => self.tenants.of_peer(request.headers()),
        };
        if let Some(tenant) = &tenant {
            connection.authenticate(&tenant.app, credentials);
        }
        let response = tenant.as_ref().unwrap_or(&self.tenants.default).handle(request).await;
        if response.status().is_client_error() { closing(response) } else { response }
    }

    /// Finds the holders of a request's tokens, and names them in its entry.
    async fn credentials(
        &self,
        offered: [Option<String>; 3],
        entry: &mut RequestEntry,
    ) -> Result<Credentials, Problem> {
        let mut holders = [const { None::<Arc<Holder>> }; 3];
        for (holder, offered) in holders.iter_mut().zip(offered) {
            if let Some(offered) = offered {
                *holder = self.keyring.holder_of(&offered).await?;
            }
            if let Some(revoked) = holder.take_if(|holder| holder.revoked.is_cancelled()) {
                entry.set_revoked(&revoked);
            }
        }
        let [bearer, in_url, in_header] = holders;
        let credentials = Credentials {
            runner: bearer
                .iter()
                .chain(&in_url)
                .find(|holder| holder.role != Role::Approve)
                .cloned(),
            approver: bearer
                .iter()
                .chain(&in_header)
                .find(|holder| holder.role != Role::Run)
                .cloned(),
        };
        entry.set_caller(&credentials);
        match &credentials {
            Credentials { runner: Some(runner), approver: Some(approver) }
                if runner.tenant != approver.tenant =>
            {
                let why = "the request's two tokens belong to different tenants";
                Err(Problem(StatusCode::FORBIDDEN, why.into()))
            }
            _ => Ok(credentials),
        }
    }

    /// Keeps other sites' pages from calling the server through a user's browser.
    fn check_address(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header(header::HOST).unwrap_or_default();
        let is_foreign =
            |origin: &str| origin.split_once("://").is_none_or(|(_, from)| from != host);
        let why = if !host.parse().is_ok_and(|host| is_ours(&host, &self.host_names)) {
            "the Host header is not this server's; see --host-name"
        } else if header(header::ORIGIN).is_some_and(is_foreign) {
            "a page of another origin may not call this server"
        } else {
            return Ok(());
        };
        Err(Problem(StatusCode::FORBIDDEN, why.into()))
    }
}

/// Logs a refusal, and answers with it. A client that has a token goes on to use its connection.
fn refuse(entry: &RequestEntry, problem: Problem, request: Request, has_token: bool) -> Response {
    entry.note_status(problem.0);
    if has_token {
        discard(request.into_body());
    } else if !request.body().is_end_stream() {
        return closing(problem.into_response());
    }
    problem.into_response()
}

/// Marks the refusal of a request whose body may be unread. Its connection then ends, and a client
/// that is not told so would lose its next request on it.
fn closing(response: Response) -> Response {
    ([(header::CONNECTION, "close")], response).into_response()
}

/// Returns a request's bearer token, the token in its URL, and its approval token.
fn offered_tokens(request: &Request) -> [Option<String>; 3] {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let bearer = (header(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' ')))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.into());
    [bearer, token_in_url(request), header(APPROVAL_HEADER).map(String::from)]
}

/// Returns the token of a client that can be given only a URL: `?token=TOKEN`, or the password of
/// `http://user:TOKEN@host`. URLs end up in logs, so only the route for such clients takes it.
fn token_in_url(request: &Request) -> Option<String> {
    if request.uri().path() != run_code::PATH {
        return None;
    }
    let mut query =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    query.find(|(name, _)| name == "token").map(|(_, token)| token.into()).or_else(|| {
        let basic =
            request.headers().get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(basic).ok()?).ok()?;
        Some(pair.split_once(':')?.1.to_owned())
    })
}

/// Whether a `Host` header names this server. The check is against DNS rebinding, which needs a
/// domain name, so every IP address is accepted.
fn is_ours(authority: &Authority, host_names: &[String]) -> bool {
    let host = authority.host();
    let mut names = host_names.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|name| name.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_is_ours_if_it_is_an_address_localhost_or_a_given_name() {
        let is_ours = |host: &str| super::is_ours(&host.parse().unwrap(), &["cell.test".into()]);
        for host in ["127.0.0.1:8722", "192.0.2.7", "[::1]:8722", "localhost", "CELL.test:80"] {
            assert!(is_ours(host), "{host}");
        }
        for host in ["other.test", "a.cell.test", "localhost.other.test", "127.0.0.1.other.test"] {
            assert!(!is_ours(host), "{host}");
        }
    }
}
