//! Finds the holder of a token: one of the server's two own, or one that is stored for a tenant.
//!
//! The stored tokens are kept in memory, so that a request costs no query. That copy is never used
//! once it is older than [`REVOCATION_DELAY`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use subtle::ConstantTimeEq;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolcell_store::access::{
    AccessError, DEFAULT_TENANT, Role, TOKEN_PREFIX, Token, Tokens, hash_of,
};

use crate::credentials::Holder;
use crate::problem::Problem;

/// No server accepts a token for longer than this after it was revoked.
pub const REVOCATION_DELAY: Duration = Duration::from_millis(500);
const READ_INTERVAL: Duration = Duration::from_millis(200);
/// An unknown token has the store read at once, since it may be new. Strangers can send those, so
/// two readings are at least this far apart.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(10);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Keyring {
    own: [(String, Arc<Holder>); 2],
    store: Option<Arc<Tokens>>,
    table: watch::Sender<Table>,
    read_now: Notify,
}

#[derive(Default)]
struct Table {
    version: i64,
    by_hash: HashMap<String, Arc<Holder>>,
    /// When the last successful reading began.
    read_at: Option<Instant>,
}

impl Table {
    fn take_in(&mut self, tokens: Vec<Token>) {
        let mut old = std::mem::take(&mut self.by_hash);
        for Token { id, hash, tenant, role, name, revoked_at, .. } in tokens {
            let holder = old.remove(&hash).unwrap_or_else(|| {
                let (tenant, revoked) = (tenant.into(), CancellationToken::new());
                Arc::new(Holder { tenant, role, name, token_id: Some(id), revoked })
            });
            if revoked_at.is_some() {
                holder.revoked.cancel();
            }
            self.by_hash.insert(hash, holder);
        }
        old.values().for_each(|gone| gone.revoked.cancel());
    }
}

impl Keyring {
    pub fn new(token: String, approval_token: String, store: Option<Tokens>) -> Self {
        let own = |role, name: &str| {
            let (tenant, revoked) = (DEFAULT_TENANT.into(), CancellationToken::new());
            Arc::new(Holder { tenant, role, name: name.into(), token_id: None, revoked })
        };
        Self {
            own: [
                (token, own(Role::Run, "the token's holder")),
                (approval_token, own(Role::Approve, "the approval token's holder")),
            ],
            store: store.map(Arc::new),
            table: watch::Sender::default(),
            read_now: Notify::new(),
        }
    }

    /// Returns a token's holder, even if the token is revoked. It fails with 503 if the stored
    /// tokens cannot be read.
    pub async fn holder_of(&self, offered: &str) -> Result<Option<Arc<Holder>>, Problem> {
        let offered = offered.trim();
        // The comparison takes constant time, so that the delay of a refusal does not reveal a token.
        let is_offered = |token: &String| bool::from(offered.as_bytes().ct_eq(token.as_bytes()));
        if let Some((_, holder)) = self.own.iter().find(|(token, _)| is_offered(token)) {
            return Ok(Some(holder.clone()));
        }
        if self.store.is_none() || !offered.starts_with(TOKEN_PREFIX) {
            return Ok(None);
        }
        let (hash, asked_at) = (hash_of(offered), Instant::now());
        let can_tell = |table: &Table| {
            let is_known = table.by_hash.contains_key(&hash);
            let good_for = if is_known { REVOCATION_DELAY } else { Duration::ZERO };
            table.read_at.is_some_and(|read_at| read_at + good_for >= asked_at)
        };
        if !can_tell(&self.table.borrow()) {
            self.read_now.notify_one();
            let mut changes = self.table.subscribe();
            let read = async { changes.wait_for(can_tell).await.is_ok() };
            if timeout(READ_TIMEOUT, read).await.is_err() {
                let why = "the server cannot read its tokens now; try again shortly";
                return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, why.into()));
            }
        }
        Ok(self.table.borrow().by_hash.get(&hash).cloned())
    }

    /// Keeps the table up to date for ever. After each reading, `on_tenant` is called for every
    /// tenant that has ever had a token.
    pub async fn follow_store(&self, on_tenant: impl Fn(&Arc<str>)) {
        let Some(store) = &self.store else { return std::future::pending().await };
        let (mut tenants, mut is_failing) = (BTreeSet::new(), false);
        loop {
            let began_at = Instant::now();
            let (store, known) = (store.clone(), self.table.borrow().version);
            let read = tokio::task::spawn_blocking(move || read_if_changed(&store, known)).await;
            match read {
                Ok(Ok(changed)) => {
                    self.table.send_modify(|table| {
                        if let Some((version, tokens)) = changed {
                            table.version = version;
                            table.take_in(tokens);
                            tenants
                                .extend(table.by_hash.values().map(|holder| holder.tenant.clone()));
                        }
                        table.read_at = Some(began_at);
                    });
                    is_failing = false;
                    tenants.iter().for_each(&on_tenant);
                }
                Ok(Err(error)) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::warn!("only the server's own two tokens work for now: {error}");
                }
                _ => {}
            }
            sleep(MIN_READ_INTERVAL).await;
            timeout(READ_INTERVAL, self.read_now.notified()).await.ok();
        }
    }
}

fn read_if_changed(store: &Tokens, known: i64) -> Result<Option<(i64, Vec<Token>)>, AccessError> {
    let version = store.version()?;
    Ok(if version == known { None } else { Some((version, store.list()?)) })
}
