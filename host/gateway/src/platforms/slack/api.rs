//! Requests to Slack's Web API and to its file host. No other host may get a token or a file.

use std::fmt;

use reqwest::{Client, Response, StatusCode};
use serde_json::Value;
use toolcell_runtime::{clip, is_loopback, plain_text};
use url::Url;

use crate::PlatformError;
use crate::platforms::http;

/// Without any of these, a part of the adapter does not work.
const SCOPES: [&str; 11] = [
    "chat:write",
    "files:read",
    "files:write",
    "channels:history",
    "groups:history",
    "im:history",
    "mpim:history",
    "channels:read",
    "groups:read",
    "im:read",
    "mpim:read",
];

pub struct Api {
    client: Client,
    url: Url,
    bot_token: String,
    app_token: String,
}

/// The bot's own account.
pub struct Bot {
    pub user_id: String,
    name: String,
    missing_scopes: Vec<&'static str>,
}

impl fmt::Display for Bot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.missing_scopes.join(", ").as_str() {
            "" => write!(formatter, "{}", self.name),
            scopes => write!(formatter, "{} (which lacks the scopes {scopes})", self.name),
        }
    }
}

impl Api {
    pub fn new(url: &str, bot_token: &str, app_token: &str) -> Result<Self, String> {
        let token = |key: &str, text: &str, prefix: &str| match http::credential(key, text)? {
            token if token.starts_with(prefix) => Ok(token),
            _ => Err(format!("{key} must be the token that starts with {prefix}")),
        };
        Ok(Self {
            client: http::client()?,
            url: http::secure_url("api_url", url)?,
            bot_token: token("bot_token", bot_token, "xoxb-")?,
            app_token: token("app_token", app_token, "xapp-")?,
        })
    }

    /// Calls a method as the bot. Every method takes a form, but only some take JSON.
    pub async fn call(&self, method: &str, form: &[(&str, &str)]) -> Result<Value, PlatformError> {
        answer(self.post(method, &self.bot_token, form).await?, "bot_token").await
    }

    async fn post(
        &self,
        method: &str,
        token: &str,
        form: &[(&str, &str)],
    ) -> Result<Response, PlatformError> {
        let url = format!("{}/{method}", self.url.as_str().trim_end_matches('/'));
        successful(self.client.post(url).bearer_auth(token).form(form).send().await?)
    }

    pub async fn bot(&self) -> Result<Bot, PlatformError> {
        let response = self.post("auth.test", &self.bot_token, &[]).await?;
        let granted =
            response.headers().get("x-oauth-scopes").and_then(|value| value.to_str().ok());
        let lacks = |scope: &&str| {
            granted.is_some_and(|all| all.split(',').all(|given| given.trim() != *scope))
        };
        let missing_scopes = SCOPES.into_iter().filter(lacks).collect();
        let account = answer(response, "bot_token").await?;
        let name = format!("@{} in {}", field(&account, "user")?, field(&account, "team")?);
        Ok(Bot { user_id: field(&account, "user_id")?.into(), name, missing_scopes })
    }

    /// Returns the address for one connection in Socket Mode.
    pub async fn socket_url(&self) -> Result<String, PlatformError> {
        let response = self.post("apps.connections.open", &self.app_token, &[]).await?;
        match answer(response, "app_token").await {
            Err(PlatformError::Refused(why)) => Err(PlatformError::Unauthorized(why)),
            opened => Ok(field(&opened?, "url")?.into()),
        }
    }

    pub async fn download(&self, id: &str, max_bytes: u64) -> Result<Vec<u8>, PlatformError> {
        let info = self.call("files.info", &[("file", id)]).await?;
        let url = self.file_url(info["file"]["url_private"].as_str().unwrap_or_default())?;
        let response = self.client.get(url).bearer_auth(&self.bot_token).send().await?;
        http::body(successful(response)?, max_bytes).await
    }

    pub async fn upload(&self, url: &str, content: Vec<u8>) -> Result<(), PlatformError> {
        successful(self.client.post(self.file_url(url)?).body(content).send().await?).map(drop)
    }

    /// Accepts only an address on the file host. A member can share a file with any other address,
    /// also one that calls a method of the API.
    fn file_url(&self, text: &str) -> Result<Url, PlatformError> {
        let host = match is_loopback(&self.url) {
            true => self.url.origin().ascii_serialization(),
            false => format!("https://files.{}", self.url.host_str().unwrap_or_default()),
        };
        let url = Url::parse(text).ok().filter(|url| url.origin().ascii_serialization() == host);
        url.ok_or_else(|| PlatformError::Refused("the file is not stored by Slack".into()))
    }
}

/// Returns a text that the API's documentation promises.
pub fn field<'a>(answer: &'a Value, key: &str) -> Result<&'a str, PlatformError> {
    let missing = || PlatformError::Temporary(format!("Slack's answer has no {key}"));
    answer[key].as_str().ok_or_else(missing)
}

fn successful(response: Response) -> Result<Response, PlatformError> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(http::failure(status, http::retry_after(&response), "")),
    }
}

/// Reads an answer, which has the status 200 for most errors too. `key` is the setting whose token
/// has made the request.
async fn answer(response: Response, key: &str) -> Result<Value, PlatformError> {
    let pause = http::retry_after(&response);
    let answer: Value = http::json(response).await?;
    if answer["ok"] == true {
        return Ok(answer);
    }
    let shown = |text: &str| plain_text(&clip(text, 200));
    let code = shown(field(&answer, "error")?);
    let why = format!("Slack answers {code}");
    Err(match code.as_str() {
        "ratelimited" | "rate_limited" => http::failure(StatusCode::TOO_MANY_REQUESTS, pause, ""),
        "invalid_auth" | "not_authed" | "account_inactive" | "token_revoked" | "token_expired" => {
            PlatformError::Unauthorized(format!("Slack does not accept the {key}: {code}"))
        }
        "internal_error"
        | "fatal_error"
        | "service_unavailable"
        | "request_timeout"
        | "org_login_required"
        | "team_added_to_org" => PlatformError::Temporary(why),
        // A missing scope fails this request only, so that files cannot hold up the texts.
        "missing_scope" => {
            let scope = shown(answer["needed"].as_str().unwrap_or("that this request needs"));
            PlatformError::Refused(format!("the {key} lacks the scope {scope}"))
        }
        "not_in_channel" => PlatformError::Refused(format!("{why}: invite the app to the channel")),
        _ => PlatformError::Refused(why),
    })
}

#[cfg(test)]
mod tests {
    use super::Api;

    #[test]
    fn only_the_file_host_is_trusted_with_files() {
        let api = Api::new("https://slack.com/api", "xoxb-1", "xapp-1").unwrap();
        assert!(api.file_url("https://files.slack.com/files-pri/T1-F1/a.txt").is_ok());
        for url in [
            "http://files.slack.com/a",
            "https://files.slack.com:8443/a",
            "https://files.slack.com.example.org/a",
            "https://files.slack.com@example.org/a",
            "https://slack.com/api/chat.delete",
        ] {
            assert!(api.file_url(url).is_err(), "{url}");
        }
    }
}
