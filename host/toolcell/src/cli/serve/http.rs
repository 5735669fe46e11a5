//! `toolcell serve`, which reads the server's own tokens, and opens the default tenant.

use std::io::Write;

use futures::FutureExt;
use toolcell_runtime::Slots;
use toolcell_server::ServerOptions;
use toolcell_store::access::{Tokens, looks_like_stored_token};

use super::tenant::{self, OwnTokens};
use super::warm_up;
use crate::cli::background::listen_for_signals;
use crate::cli::runs_at_once;
use crate::{Config, Error, backends};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8722";

/// Returns the server's two tokens, and the lines that tell the user of those that it has made up.
fn own_tokens() -> Result<(OwnTokens, String), Error> {
    let mut generated = String::new();
    let mut read_or_generate = |variable: &str, name: &str| {
        let given = std::env::var(variable)
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        // A client reads the same variable, so a tenant's token is easily left in a shell.
        if given.as_deref().is_some_and(looks_like_stored_token) {
            return Err(Error::invalid(format!(
                "{variable} holds a token from `toolcell tokens create`, which would get the tenant \
                 default here and could not be revoked; unset it, or set it to the server's own token"
            )));
        }
        Ok(given.unwrap_or_else(|| {
            let token = tenant::random_token();
            generated += &format!("toolcell: {name} is {token}\n");
            token
        }))
    };
    let token = read_or_generate(tenant::TOKEN_VARIABLE, "the token")?;
    let approval_token = read_or_generate(tenant::APPROVAL_TOKEN_VARIABLE, "the approval token")?;
    if token == approval_token {
        return Err(Error::invalid("TOOLCELL_APPROVAL_TOKEN must differ from TOOLCELL_TOKEN"));
    }
    Ok(([token, approval_token], generated))
}

/// Fails with the cause if the settings have a database that cannot be used.
#[cfg(feature = "postgres")]
async fn check_database(config: &Config) -> Result<(), Error> {
    let shared = config.storage().ok().filter(toolcell_store::Storage::is_shared);
    let Some(storage) = shared else { return Ok(()) };
    let check = move || {
        toolcell_store::check_formats(&storage)
            .map_err(|why| Error::failed(format!("the database {storage:?} cannot be used: {why}")))
    };
    tokio::task::spawn_blocking(check).await.map_err(Error::failed)?
}

pub async fn http(config: &Config) -> Result<u8, Error> {
    if config.tenant_name().is_some() {
        return Err(Error::invalid("a server serves every tenant; leave out --tenant"));
    }
    if config.options.a2a == Some(true) && cfg!(not(feature = "a2a")) {
        return Err(Error::missing_feature("A2A server", "a2a"));
    }
    config.check_tenants()?;
    let (tokens, generated) = own_tokens()?;
    let address = config.options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    backends::share_wasi_engine();
    let stages = listen_for_signals(config)?;
    // One thread writes all of this server's entries, so that they are stored in their order.
    let audit = config.audit().ok();
    let config = &config.clone().with_audit(audit.clone());
    let shared = tenant::Shared {
        owner: config.clone(),
        slots: Slots::new(runs_at_once(config)),
        stages: stages.clone(),
    };
    #[cfg(feature = "postgres")]
    check_database(config).await?;
    let prepared = tenant::prepare(config.clone(), Some(&tokens))?;
    let listener = (toolcell_server::listen(address).await)
        .map_err(|error| Error::invalid(format!("cannot listen on {address}: {error}")))?;

    let cell = prepared.cell.clone();
    let host_names = config.options.host_name.iter().cloned().chain(prepared.public_host());
    let [token, approval_token] = tokens;
    let options = ServerOptions {
        token,
        approval_token,
        host_names: host_names.collect(),
        tokens: config.default_storage().ok().map(Tokens::new),
        audit,
        default_tenant: prepared.start(&shared).await?,
        open_tenant: Box::new(move |name| {
            let opening = tenant::open(shared.clone(), name.to_owned());
            opening.map(|opened| opened.map_err(|error| error.to_string())).boxed()
        }),
    };
    let address = listener.local_addr()?;
    write!(std::io::stderr(), "toolcell: listening on http://{address}\n{generated}").ok();
    warm_up(&cell);
    toolcell_server::serve(listener, options, stages).await?;
    Ok(0)
}
