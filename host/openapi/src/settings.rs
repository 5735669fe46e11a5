//! The settings of a mounted API.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use toolcell_runtime::optional_duration;

/// An HTTP API, by its OpenAPI 3 document. The document is read when a script first needs it.
///
/// `GET`, `HEAD` and `OPTIONS` count as reads, and all others as writes. Credentials are added on
/// the host, only to requests for the API's own origin, and are masked in what comes back.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[must_use]
pub struct OpenApi {
    pub(crate) spec: String,
    pub(crate) base_url: Option<String>,
    pub(crate) server_variables: BTreeMap<String, String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) query: BTreeMap<String, String>,
    pub(crate) token: Option<String>,
    pub(crate) api_key: Option<String>,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) credentials: BTreeMap<String, String>,
    pub(crate) enabled_tools: Option<Vec<String>>,
    pub(crate) disabled_tools: Vec<String>,
    pub(crate) read_only: Vec<String>,
    pub(crate) extra_fields: bool,
    pub(crate) full_response: bool,
    #[serde(deserialize_with = "optional_duration")]
    pub(crate) call_timeout: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    pub(crate) startup_timeout: Option<Duration>,
    /// Why the settings cannot be used, if they cannot.
    #[serde(skip)]
    pub(crate) problem: Option<String>,
}

impl OpenApi {
    /// Uses the JSON or YAML document at a path, or at an `http` or `https` URL.
    pub fn new(spec: impl Into<String>) -> Self {
        Self { spec: spec.into(), ..Self::default() }
    }

    /// Sends every request to this URL, followed by the operation's path. By default requests go to
    /// the first of the document's `servers`.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: Some(url.into()), ..self }
    }

    /// Sets a variable in the URL of the document's server. By default it has the document's value.
    pub fn server_variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.server_variables.insert(name.into(), value.into());
        self
    }

    /// Adds a header to every request. A script cannot replace it.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Adds a query parameter to every request. A script cannot replace it.
    pub fn query(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.insert(name.into(), value.into());
        self
    }

    /// Sends a bearer token with every request.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Sets the key of the document's `apiKey` security scheme, of which it must have exactly one.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Sends a name and a password with every request, by HTTP's basic authentication.
    pub fn basic_auth(self, username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: Some(password.into()), ..self }
    }

    /// Sets the secret of one of the document's security schemes: a token, a key or `name:password`.
    /// It is sent with the operations that ask for that scheme.
    pub fn credential(mut self, scheme: impl Into<String>, secret: impl Into<String>) -> Self {
        self.credentials.insert(scheme.into(), secret.into());
        self
    }

    /// Mounts only these operations. A `*` in a name stands for any text. By default all are mounted.
    pub fn enabled_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { enabled_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Leaves these operations out. A `*` in a name stands for any text.
    pub fn disabled_tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.disabled_tools.extend(names.into_iter().map(Into::into));
        self
    }

    /// Declares that an operation changes nothing whatever its method, as a search by `POST` does.
    pub fn read_only(mut self, tool: impl Into<String>) -> Self {
        self.read_only.push(tool.into());
        self
    }

    /// Lets a body have fields that the document does not list. By default they are refused, since
    /// most are misspelt arguments.
    pub fn extra_fields(self, extra_fields: bool) -> Self {
        Self { extra_fields, ..self }
    }

    /// Makes each result `{status, headers, body}`. By default a result is the body alone.
    pub fn full_response(self, full_response: bool) -> Self {
        Self { full_response, ..self }
    }

    /// Fails a call that takes longer than `timeout`. By default only the run's time limit applies.
    pub fn call_timeout(self, timeout: Duration) -> Self {
        Self { call_timeout: Some(timeout), ..self }
    }

    /// Sets how long fetching the document may take. The default is 60 seconds.
    pub fn startup_timeout(self, timeout: Duration) -> Self {
        Self { startup_timeout: Some(timeout), ..self }
    }
}

/// Replaces the document's place, for a config whose relative paths start from its own folder.
pub fn with_spec(api: OpenApi, spec: String) -> OpenApi {
    OpenApi { spec, ..api }
}

/// Returns a stand-in for an API whose settings cannot be used. A script that needs the API is told
/// the `problem`. The document is still named, since it must stay protected for later runs.
pub fn broken_api(spec: String, problem: String) -> OpenApi {
    OpenApi { problem: Some(problem), ..OpenApi::new(spec) }
}

/// It shows no value, since even a URL may hold a credential.
impl fmt::Debug for OpenApi {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("OpenApi").finish_non_exhaustive()
    }
}
