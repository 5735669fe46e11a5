//! Gives out a server's access token, and renews it with the stored refresh token.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;
use toolcell_runtime::{Secrets, bounded_body, cause, client_builder};
use url::form_urlencoded::byte_serialize;

use super::login_command;
use super::store::{LoginFile, StoredLogin};
use crate::McpServer;
use crate::excerpt::excerpt;
use crate::settings::OAuthSettings;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Why the token endpoint issued no token.
#[derive(Debug, thiserror::Error)]
pub enum NoToken {
    /// The code or the refresh token will never work again.
    #[error("{0}")]
    InvalidGrant(String),
    #[error("{0}")]
    Other(String),
}

/// The file is read for each request, so a login or logout takes effect in hosts that are running.
#[derive(Clone)]
pub struct Tokens(Arc<Shared>);

struct Shared {
    name: String,
    file: LoginFile,
    settings: OAuthSettings,
    /// Only one task of this process waits for the file's lock, since waiting takes a thread.
    renewing: tokio::sync::Mutex<()>,
}

impl Tokens {
    /// Returns nothing for a server that has no URL.
    pub fn new(state: &Path, name: &str, server: &McpServer) -> Option<Self> {
        Some(Self(Arc::new(Shared {
            name: name.into(),
            file: LoginFile::new(state, name, server.url.as_ref()?),
            settings: server.oauth.clone(),
            renewing: Default::default(),
        })))
    }

    pub(super) fn file(&self) -> &LoginFile {
        &self.0.file
    }

    pub fn add_secrets(&self, secrets: &mut Secrets) {
        let Ok(Some(login)) = self.0.file.read() else { return };
        secrets.add_setting("access_token", &login.access_token);
        secrets.add_setting("refresh_token", &login.refresh_token.unwrap_or_default());
        secrets.add_setting("client_secret", &login.client_secret.unwrap_or_default());
    }

    fn unusable(&self, error: io::Error) -> String {
        format!("its stored login cannot be used ({error}); run `{}`", login_command(&self.0.name))
    }

    /// Returns the token to send, or nothing if nobody has logged in.
    pub async fn access_token(&self) -> Result<Option<String>, String> {
        let Some(login) = self.0.file.read().map_err(|error| self.unusable(error))? else {
            return Ok(None);
        };
        // If renewing fails, the token may still be good. If it is not, the server says so.
        if login.is_due()
            && let Ok(Some(renewed)) = self.renew(&login.access_token).await
        {
            return Ok(Some(renewed));
        }
        Ok(Some(login.access_token))
    }

    /// Returns a token to use in place of `stale`, or nothing if the user must log in again.
    pub async fn renew(&self, stale: &str) -> Result<Option<String>, String> {
        // This is a task of its own, so that a cancelled call cannot lose a rotated refresh token.
        let (tokens, stale) = (self.clone(), stale.to_owned());
        let renewing = tokio::spawn(async move { tokens.renew_under_lock(&stale).await });
        renewing.await.unwrap_or_else(|_| Err("renewing its login was interrupted".into()))
    }

    /// Waits until no renewal is under way, so that the process can exit without losing a token.
    pub async fn settle(&self) {
        drop(self.0.renewing.lock().await);
    }

    async fn renew_under_lock(&self, stale: &str) -> Result<Option<String>, String> {
        let Shared { file, renewing, .. } = &*self.0;
        let _renewing = renewing.lock().await;
        let _lock = file.lock().await.map_err(|error| self.unusable(error))?;
        let Some(mut login) = file.read().map_err(|error| self.unusable(error))? else {
            return Ok(None);
        };
        if login.access_token != stale {
            return Ok(Some(login.access_token));
        }
        let Some(refresh_token) = login.refresh_token.clone() else { return Ok(None) };
        let form = [("grant_type", "refresh_token"), ("refresh_token", &refresh_token)];
        let renewed = match self.request_tokens(&mut login, &form).await {
            Ok(()) => Some(login.access_token.clone()),
            Err(NoToken::InvalidGrant(_)) => {
                login.refresh_token = None;
                None
            }
            Err(NoToken::Other(problem)) => {
                let command = login_command(&self.0.name);
                return Err(format!(
                    "its login could not be renewed: {problem}; if that lasts, run `{command}`"
                ));
            }
        };
        file.write(&login).map_err(|error| self.unusable(error))?;
        Ok(renewed)
    }

    /// Sends a grant to the token endpoint, and puts the tokens that it issues in `login`.
    pub(super) async fn request_tokens(
        &self,
        login: &mut StoredLogin,
        grant: &[(&str, &str)],
    ) -> Result<(), NoToken> {
        let resource = login.resource.clone();
        let form = [grant, &[("resource", &resource)]].concat();
        let endpoint = login.token_endpoint.clone();
        let mut reply = self.post(login, &endpoint, &form).await.map_err(NoToken::Other)?;
        // A server that takes secrets both in a header and in the form may allow each client only
        // one of the two ways, and its metadata does not say which.
        if self.secret_of(login).is_some()
            && matches!(reply.1["error"].as_str(), Some("invalid_client" | "unauthorized_client"))
        {
            login.posts_secret = !login.posts_secret;
            reply = self.post(login, &endpoint, &form).await.map_err(NoToken::Other)?;
        }
        let (status, answer) = reply;
        if status.is_success() && login.take_tokens(&answer) {
            return Ok(());
        }
        let [error, description] =
            ["error", "error_description"].map(|name| answer[name].as_str().unwrap_or_default());
        let mut problem = format!("HTTP {status} {error} {description}");
        // A description may quote the token or code that was refused.
        for (_, value) in grant.iter().filter(|(name, _)| matches!(*name, "code" | "refresh_token"))
        {
            problem = problem.replace(value, "[secret]");
        }
        Err(match error {
            "invalid_grant" => NoToken::InvalidGrant(excerpt(&problem)),
            _ => NoToken::Other(excerpt(&problem)),
        })
    }

    fn secret_of<'a>(&'a self, login: &'a StoredLogin) -> Option<&'a str> {
        let settings = &self.0.settings;
        let is_configured = settings.client_id.as_ref() == Some(&login.client_id);
        let secret = if is_configured { &settings.client_secret } else { &login.client_secret };
        secret.as_deref()
    }

    /// Asks the authorization server to end the login, if it offers that.
    pub(super) async fn revoke(&self, login: &StoredLogin) -> Result<(), String> {
        let Some(endpoint) = &login.revocation_endpoint else { return Ok(()) };
        let token = login.refresh_token.as_ref().unwrap_or(&login.access_token);
        let mut form = vec![("token", token.as_str())];
        // An empty parameter counts as absent (RFC 6749), but version 1 of the Python SDK needs it.
        form.extend(self.secret_of(login).is_none().then_some(("client_secret", "")));
        match self.post(login, endpoint, &form).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, _) => Err(format!("HTTP {status}")),
        }
    }

    /// Sends a form to the authorization server in the client's name. rmcp's own requests are not
    /// used: they keep the resource's exact name only in the process that logged in, and leave out
    /// the `client_id` that some servers need beside a secret in the header.
    async fn post(
        &self,
        login: &StoredLogin,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<(StatusCode, Value), String> {
        let failed = |error: reqwest::Error| cause(&error.without_url());
        let client = client_builder().timeout(REQUEST_TIMEOUT).build().map_err(failed)?;
        let mut request = client.post(endpoint).header("accept", "application/json");
        let mut form = [form, &[("client_id", &login.client_id)]].concat();
        match self.secret_of(login) {
            Some(secret) if login.posts_secret => form.push(("client_secret", secret)),
            Some(secret) => {
                let encoded = |text: &str| {
                    // Not every server reads a plus sign as a space.
                    String::from_iter(byte_serialize(text.as_bytes())).replace('+', "%20")
                };
                request = request.basic_auth(encoded(&login.client_id), Some(encoded(secret)));
            }
            None => {}
        }
        let mut response = request.form(&form).send().await.map_err(failed)?;
        let body = bounded_body(&mut response, MAX_ANSWER_BYTES).await.map_err(failed)?;
        let answer = body.and_then(|body| serde_json::from_slice(&body).ok());
        Ok((response.status(), answer.unwrap_or_default()))
    }
}
