//! Logs in to a server with the authorization code flow and PKCE, and out again.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, InMemoryStateStore, OAuthAddressPolicy, OAuthClientConfig,
    StateStore, StoredAuthorizationState,
};
use tokio::net::TcpListener;
use toolcell_runtime::{cause, install_crypto_provider};

use super::Tokens;
use super::addresses::{check_endpoint, check_is_encrypted};
use super::callback::{parameter, wait_for_browser};
use super::store::{StoredLogin, VERSION};
use crate::McpServer;
use crate::excerpt::excerpt;

const REGISTER_ADVICE: &str = "register a client with its provider, and set oauth.client_id";
const NO_METADATA: &str = "no OAuth metadata was found for it. If it takes a key, put that in its \
                           headers; if its login is in a private network, set oauth.private_network";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoginError {
    /// The server's settings do not allow a login.
    #[error("{0}")]
    Settings(String),
    /// The server or its authorization server failed, or refused.
    #[error("{0}")]
    Server(String),
    #[error("the login cannot be stored: {0}")]
    Store(#[from] io::Error),
}

impl From<AuthError> for LoginError {
    fn from(error: AuthError) -> Self {
        Self::Server(excerpt(&cause(&error)))
    }
}

/// A login that waits for the user to agree in a browser.
pub struct Login {
    tokens: Tokens,
    /// The secret for PKCE, and what the answer must say of its issuer.
    request: StoredAuthorizationState,
    listener: TcpListener,
    address: Url,
    stored: StoredLogin,
}

fn tokens_of(state: &Path, name: &str, server: &McpServer) -> Result<Tokens, LoginError> {
    let no_url = || server.problem.clone().unwrap_or("only a server with a url has a login".into());
    Tokens::new(state, name, server).ok_or_else(|| LoginError::Settings(no_url()))
}

impl Login {
    /// Finds the server's authorization server, and registers with it unless the settings have a
    /// `client_id`. The login will be stored in the folder `state`.
    pub async fn begin(state: &Path, name: &str, server: &McpServer) -> Result<Self, LoginError> {
        let tokens = tokens_of(state, name, server)?;
        let settings = &server.oauth;
        if server.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
            let problem = "its Authorization header would be sent in place of the login; remove it";
            return Err(LoginError::Settings(problem.into()));
        }
        let url = check_is_encrypted(&tokens.file().url)?;
        // rmcp builds its own clients, which need a provider for TLS.
        install_crypto_provider();
        let policy = OAuthAddressPolicy::new(&url);
        let (mut manager, policy) = match settings.private_network {
            true => (
                AuthorizationManager::new_allowing_private_addresses(url).await?,
                policy.allowing_private_addresses(),
            ),
            false => (AuthorizationManager::new(url).await?, policy),
        };
        let requests = InMemoryStateStore::new();
        manager.set_state_store(requests.clone());
        let resolution = manager.resolve_metadata().await?;
        let metadata = resolution.metadata;
        check_endpoint(&metadata.token_endpoint, &policy).await?;
        manager.set_metadata(metadata.clone());

        let port = settings.callback_port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            LoginError::Settings(format!("cannot wait for the browser on port {port}: {error}"))
        })?;
        // A fixed port is for a client that was registered by hand, and such forms take `localhost`.
        let host = if port == 0 { "127.0.0.1" } else { "localhost" };
        let redirect = format!("http://{host}:{}/callback", listener.local_addr()?.port());

        let mut scopes = settings.scopes.clone();
        let offline = "offline_access".to_owned();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        } else if metadata.scopes_supported.iter().flatten().any(|scope| *scope == offline)
            && !scopes.contains(&offline)
        {
            // Without this scope, an OpenID provider issues no refresh token.
            scopes.push(offline);
        }
        let scopes = Vec::from_iter(scopes.iter().map(String::as_str));

        let (client_id, client_secret) = match &settings.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, &redirect);
                client.client_secret.clone_from(&settings.client_secret);
                manager.configure_client(client)?;
                (id.clone(), None)
            }
            None => {
                metadata.registration_endpoint.as_deref().map(check_is_encrypted).transpose()?;
                let registered = manager.register_client("toolcell", &redirect, &scopes).await;
                let client = registered.map_err(|error| {
                    LoginError::Server(match resolution.source.is_discovered() {
                        true => format!("{}; {REGISTER_ADVICE}", LoginError::from(error)),
                        false => NO_METADATA.into(),
                    })
                })?;
                (client.client_id, client.client_secret)
            }
        };
        let address = check_is_encrypted(&manager.get_authorization_url(&scopes).await?)?;
        let request = requests.load(&parameter(&address, "state").unwrap_or_default()).await?;
        let request = request.ok_or_else(|| {
            LoginError::Server("its authorization endpoint has a state of its own".into())
        })?;

        let more = |name: &str| metadata.additional_fields.get(name);
        let methods =
            more("token_endpoint_auth_methods_supported").and_then(|list| list.as_array());
        let takes = |method: &str| methods.into_iter().flatten().any(|known| known == method);
        let revocation = more("revocation_endpoint").and_then(|endpoint| endpoint.as_str());
        let revocation_endpoint = match revocation {
            Some(endpoint) => check_endpoint(endpoint, &policy).await.ok().map(String::from),
            None => None,
        };
        let stored = StoredLogin {
            version: VERSION,
            url: tokens.file().url.clone(),
            resource: parameter(&address, "resource").unwrap_or_default(),
            token_endpoint: metadata.token_endpoint.clone(),
            revocation_endpoint,
            client_id,
            client_secret,
            posts_secret: takes("client_secret_post") && !takes("client_secret_basic"),
            access_token: String::new(),
            refresh_token: None,
            renew_at: None,
        };
        Ok(Self { tokens, request, listener, address, stored })
    }

    /// Returns the address that the user must open.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Waits for the browser to come back, and stores the tokens. A browser on another machine
    /// cannot come back, so `pasted` may give the address at which it ended instead.
    pub async fn finish(mut self, pasted: impl Future<Output = String>) -> Result<(), LoginError> {
        let state = &self.request.csrf_token;
        let answer = tokio::select! {
            answer = wait_for_browser(&self.listener, state) => {
                answer.map_err(|error| LoginError::Server(format!("cannot wait for the browser: {error}")))?
            }
            pasted = pasted => {
                let is_answer = |url: &Url| parameter(url, "state").as_ref() == Some(state);
                Url::parse(pasted.trim()).ok().filter(is_answer).ok_or_else(|| {
                    LoginError::Server("that is not the address at which this login ended".into())
                })?
            }
        };
        let Some(code) = parameter(&answer, "code") else {
            let reasons = ["error", "error_description"].map(|name| parameter(&answer, name));
            let reason = excerpt(&Vec::from_iter(reasons.into_iter().flatten()).join(": "));
            return Err(LoginError::Server(format!("the login was refused: {reason}")));
        };
        // A code from another issuer must not go to this one (RFC 9207).
        let is_from_issuer = match parameter(&answer, "iss") {
            Some(issuer) => Some(issuer) == self.request.expected_issuer,
            None => !self.request.require_issuer,
        };
        if !is_from_issuer {
            let problem = "the answer does not name the issuer that the login was sent to";
            return Err(LoginError::Server(problem.into()));
        }
        let redirect = parameter(&self.address, "redirect_uri").unwrap_or_default();
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &self.request.pkce_verifier),
            ("redirect_uri", &redirect),
        ];
        let granted = self.tokens.request_tokens(&mut self.stored, &form).await;
        granted.map_err(|refusal| LoginError::Server(format!("it issued no token: {refusal}")))?;
        let _lock = self.tokens.file().lock().await?;
        Ok(self.tokens.file().write(&self.stored)?)
    }
}

/// Deletes a server's stored login, and asks its authorization server to revoke the tokens. Returns
/// whether there was a login.
pub async fn log_out(state: &Path, name: &str, server: &McpServer) -> Result<bool, LoginError> {
    let tokens = tokens_of(state, name, server)?;
    let file = tokens.file();
    if !file.exists() {
        return Ok(false);
    }
    let _lock = file.lock().await?;
    let login = file.read().ok().flatten();
    file.remove()?;
    if let Some(login) = login
        && let Err(problem) = tokens.revoke(&login).await
    {
        tracing::warn!(
            "the tokens of {name} are deleted here, but its provider did not revoke them: {problem}"
        );
    }
    Ok(true)
}
