//! Where a mail server is, how the connection to it is encrypted, and who logs in.

use std::net::IpAddr;
use std::time::Duration;

use toolcell_runtime::{clip, plain_text};
use url::Url;

use crate::PlatformError;

/// A server that is silent for this long counts as gone.
pub const ANSWER_TIME: Duration = Duration::from_secs(60);
/// This is the time for a whole mail, which may be large.
pub const TRANSFER_TIME: Duration = Duration::from_secs(10 * 60);

pub struct Protocol {
    name: &'static str,
    tls_port: u16,
    starttls_port: u16,
}

pub const IMAP: Protocol = Protocol { name: "imap", tls_port: 993, starttls_port: 143 };
pub const SMTP: Protocol = Protocol { name: "smtp", tls_port: 465, starttls_port: 587 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encryption {
    Tls,
    /// The connection starts in the clear, and fails unless the server agrees to encrypt it.
    StartTls,
    None,
}

pub struct Server {
    pub host: String,
    pub port: u16,
    pub encryption: Encryption,
    pub username: String,
    pub password: String,
}

impl Server {
    /// `address` is a URL, or a host with an optional port, which then gets TLS.
    pub fn new(
        protocol: &Protocol,
        address: &str,
        username: &str,
        password: &str,
    ) -> Result<Self, String> {
        let (name, address) = (protocol.name, address.trim().to_ascii_lowercase());
        let forms = format!("{name} must be HOST, {name}s://HOST or {name}+starttls://HOST");
        let (scheme, rest) = address.split_once("://").unwrap_or(("", &address));
        let url = (Url::parse(&format!("{name}://{rest}")).ok())
            .filter(|url| url.username().is_empty() && url.password().is_none())
            .filter(|url| url.has_host() && matches!(url.path(), "" | "/"))
            .ok_or_else(|| format!("{forms}, with an optional :PORT and nothing else"))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let encryption = match scheme.strip_prefix(name) {
            Some("s") => Encryption::Tls,
            Some("+starttls") => Encryption::StartTls,
            Some("") if is_local => Encryption::None,
            Some("") => return Err(format!("{forms}; only this machine needs no encryption")),
            _ if !scheme.is_empty() => return Err(forms),
            _ if url.port() == Some(protocol.starttls_port) => Encryption::StartTls,
            _ => Encryption::Tls,
        };
        let usual_port = match encryption {
            Encryption::Tls => protocol.tls_port,
            _ => protocol.starttls_port,
        };
        let [username, password] = [username, password].map(|text| text.trim().to_owned());
        if [&username, &password]
            .iter()
            .any(|text| text.is_empty() || text.contains(char::is_control))
        {
            return Err(format!("the {name} username or password is empty, or has a line break"));
        }
        Ok(Self { host, port: url.port().unwrap_or(usual_port), encryption, username, password })
    }

    /// Words an error for the log, without any password that the server has echoed.
    pub fn says(&self, error: impl ToString) -> String {
        let why = error.to_string().replace(&self.password, "[password]");
        format!("{}:{}: {}", self.host, self.port, plain_text(&clip(&why, 300)))
    }

    pub async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = Result<T, PlatformError>>,
    ) -> Result<T, PlatformError> {
        let silent = |_| PlatformError::Temporary(self.says(format!("no answer within {time:?}")));
        tokio::time::timeout(time, work).await.map_err(silent)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_encryption() {
        let parse = |text| {
            Server::new(&SMTP, text, "a", "b").map(|server| (server.port, server.encryption))
        };
        assert_eq!(parse(" Mail.example.org\n"), Ok((465, Encryption::Tls)));
        assert_eq!(parse("mail.example.org:587"), Ok((587, Encryption::StartTls)));
        assert_eq!(parse("smtp+starttls://mail.example.org:25"), Ok((25, Encryption::StartTls)));
        assert_eq!(parse("smtp://[::1]:25"), Ok((25, Encryption::None)));
        for wrong in
            ["smtp://mail.example.org", "imaps://example.org", "smtps://a:b@example.org", ""]
        {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
