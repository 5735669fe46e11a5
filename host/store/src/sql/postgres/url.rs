//! A PostgreSQL URL, which is never shown with its password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::statement::quoted;

const DEFAULT_SCHEMA: &str = "toolcell";
const MAX_SCHEMA_CHARS: usize = 30;
/// PostgreSQL silently cuts a longer name, which would give two tenants one schema.
const MAX_NAME_BYTES: usize = 63;
const HASH_CHARS: usize = 24;

#[derive(Debug, thiserror::Error)]
#[error("the database's URL is invalid: {0}")]
pub struct InvalidUrl(String);

/// `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, with libpq's options and `schema`.
#[derive(Clone, PartialEq)]
pub struct DatabaseUrl {
    pub(super) config: Config,
    schema: String,
    pub(super) checks_certificate: bool,
    pub(super) root_certificates: Option<PathBuf>,
}

impl FromStr for DatabaseUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let invalid = |why: &str| InvalidUrl(why.into());
        let rest = (text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")))
            .ok_or_else(|| invalid("it must start with postgres://"))?;
        // A part of such a password would be taken for the host, which messages show.
        if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?'])) {
            return Err(invalid("write @, / and ? in a password as %40, %2F and %3F"));
        }
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut schema, mut mode, mut roots) = (DEFAULT_SCHEMA.into(), "prefer".into(), None);
        let mut others = Vec::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match key {
                "schema" => schema = value,
                "sslmode" => mode = value,
                "sslrootcert" => roots = Some(value),
                _ => others.push(option),
            }
        }
        let mut config = Config::from_str(&format!("{address}?{}", others.join("&")))
            .map_err(|error| InvalidUrl(super::session::with_causes(&error)))?;
        config.ssl_mode(match &*mode {
            "disable" => SslMode::Disable,
            "prefer" if roots.is_none() => SslMode::Prefer,
            "prefer" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err(invalid("sslmode must be disable, prefer, require or verify-full")),
        });
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(invalid("it names no host"));
        }
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if !(1..=MAX_SCHEMA_CHARS).contains(&schema.len()) || !schema.bytes().all(is_plain) {
            let why = format!("schema must be 1 to {MAX_SCHEMA_CHARS} of a-z, 0-9 and _");
            return Err(InvalidUrl(why));
        }
        Ok(Self {
            config,
            schema,
            checks_certificate: mode != "disable"
                && (mode.starts_with("verify") || roots.is_some()),
            root_certificates: roots.filter(|file| file != "system").map(PathBuf::from),
        })
    }
}

impl DatabaseUrl {
    /// Returns the password, so that it can be masked wherever it turns up.
    pub fn password(&self) -> Option<String> {
        self.config.get_password().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// Gives the URL this password, unless it has one.
    pub fn or_password(mut self, password: Option<String>) -> Self {
        if let (None, Some(password)) = (self.config.get_password(), password) {
            self.config.password(password);
        }
        self
    }

    /// Returns the name of a namespace's schema.
    pub(super) fn schema_of(&self, namespace: &str) -> String {
        let name = format!("{}{namespace}", self.schema);
        if name.len() <= MAX_NAME_BYTES {
            return name;
        }
        let start = &name[..name.floor_char_boundary(MAX_NAME_BYTES - HASH_CHARS - 1)];
        format!("{start}#{}", &blake3::hash(name.as_bytes()).to_hex()[..HASH_CHARS])
    }

    /// Returns the schema of the leases, which belong to no tenant.
    pub(super) fn nodes_schema(&self) -> String {
        self.schema_of(":nodes")
    }

    /// Returns a search path on which no other tenant's table can be found.
    pub(super) fn search_path(&self, schema: &str) -> String {
        format!("{}, {}", quoted(schema), quoted(&self.nodes_schema()))
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.config;
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let ports = config.get_ports().iter().chain([&5432]).cycle();
        let hosts = config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => folder.display().to_string().replace('/', "%2F"),
        });
        let hosts = Vec::from_iter(hosts).join(",");
        write!(formatter, "postgres://{user}{hosts}/{}", config.get_dbname().unwrap_or_default())?;
        if self.schema != DEFAULT_SCHEMA {
            write!(formatter, "?schema={}", self.schema)?;
        }
        Ok(())
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> DatabaseUrl {
        text.parse().unwrap()
    }

    #[test]
    fn a_url_is_shown_without_its_password() {
        for text in
            ["postgres://ann:hun%40ter@db/work", "postgresql://ann@db/work?password=hun%40ter"]
        {
            let url = parsed(text);
            assert_eq!(url.password().as_deref(), Some("hun@ter"));
            assert_eq!(format!("{url} {url:?}"), ["postgres://ann@db:5432/work"; 2].join(" "));
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_the_cause_and_without_the_password() {
        for (text, cause) in [
            ("mysql://ann:hunter@db/work", "must start with postgres://"),
            ("postgres://ann:x@hunter@db/work", "%40"),
            ("postgres://db/work?password=x@hunter", "%40"),
            ("postgres://ann:hunter@/work", "no host"),
            ("postgres://ann:hunter@db:port/work", "port"),
            ("postgres://ann:hunter@db/work?sslmode=yes", "sslmode"),
            ("postgres://ann:hunter@db/work?colour=red", "colour"),
            ("postgres://ann:hunter@db/work?schema=a%22b", "schema"),
        ] {
            let message = text.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter"), "{message}");
        }
    }

    #[test]
    fn long_names_that_start_alike_get_schemas_of_their_own() {
        let url = parsed("postgres://db/work");
        let [one, other] =
            ["a", "b"].map(|end| url.schema_of(&format!("/{}{end}", "é".repeat(40))));
        assert!(one != other && one.len() <= MAX_NAME_BYTES, "{one}");
        assert_eq!(url.schema_of("/tenants/acme"), "toolcell/tenants/acme");
    }
}
