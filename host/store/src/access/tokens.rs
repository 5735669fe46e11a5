//! The tokens that the owner has made for tenants.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{now, timestamp};
use toolcell_runtime::word;

use super::audit_rows::{self, Stamped};
use super::{AccessError, Database, Event, EventKind};
use crate::Storage;
use crate::columns::VariantName;
use crate::sql::{self, Connection, Row};

/// Every token starts with this, by which scanners and people can tell what it is.
pub const TOKEN_PREFIX: &str = "toolcell_";
const COLUMNS: &str = "id, hash, tenant, role, name, created_at, revoked_at";

/// What a token's holder may do, always within the token's tenant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Runs scripts and sends messages, and never decides about them.
    Run,
    /// Approves, denies, applies and undoes, and starts no work.
    Approve,
    /// Does both, and reads the tenant's audit log.
    Admin,
}

/// What is stored of a token.
#[derive(Clone, Debug, Serialize)]
pub struct Token {
    /// The part of the token that is no secret, and that lists and the audit log show.
    pub id: String,
    #[serde(skip)]
    pub hash: String,
    pub tenant: String,
    pub role: Role,
    /// The holder's name.
    pub name: String,
    pub created_at: String,
    pub revoked_at: Option<String>,
}

/// The stored tokens. Every method blocks.
pub struct Tokens(Mutex<Database>);

/// A token has 256 random bits, so a fast hash is enough to keep it from being found.
pub fn hash_of(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}

/// Whether a text has the form of a token that [`Tokens::create`] makes.
pub fn looks_like_stored_token(text: &str) -> bool {
    let is_hex = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let parts = text.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split_once('_'));
    parts.is_some_and(|(id, secret)| is_hex(id, 12) && is_hex(secret, 64))
}

fn read_token(row: &Row<'_>) -> sql::Result<Token> {
    Ok(Token {
        id: row.get(0)?,
        hash: row.get(1)?,
        tenant: row.get(2)?,
        role: row.get::<_, VariantName<Role>>(3)?.0,
        name: row.get(4)?,
        created_at: timestamp(row.get(5)?),
        revoked_at: row.get::<_, Option<i64>>(6)?.map(timestamp),
    })
}

fn find(connection: &Connection, id: &str) -> sql::Result<Option<Token>> {
    connection.first(&format!("SELECT {COLUMNS} FROM tokens WHERE id = ?"), [id], read_token)
}

/// Logs a change of a token, in the transaction that makes it.
fn log(connection: &Connection, action: &str, token: &Token, by: &str) -> sql::Result<()> {
    let event = (Event::new(EventKind::Decision, action).by(by).via("cli").on(&token.id))
        .with("role", &word(token.role))
        .with("name", &token.name);
    audit_rows::insert(connection, &Stamped::now(token.tenant.as_str().into(), event)).map(drop)
}

impl Tokens {
    pub fn new(storage: Storage) -> Self {
        Self(Mutex::new(Database::new(storage)))
    }

    /// Makes a token, and returns it with its text, which cannot be had again. A holder without a
    /// name is called by the token's id. `by` is who the audit log names.
    pub fn create(
        &self,
        tenant: &str,
        role: Role,
        name: Option<&str>,
        by: &str,
    ) -> Result<(Token, String), AccessError> {
        let id = format!("{:012x}", rand::random::<u64>() >> 16);
        let [high, low] = rand::random::<[u128; 2]>();
        let text = format!("{TOKEN_PREFIX}{id}_{high:032x}{low:032x}");
        let created_at = now();
        let token = Token {
            hash: hash_of(&text),
            tenant: tenant.into(),
            role,
            name: name.map_or_else(|| format!("the holder of token {id}"), String::from),
            created_at: timestamp(created_at),
            revoked_at: None,
            id,
        };
        self.0.lock().with(|connection| {
            connection.write(true, || {
                let sql = format!("INSERT INTO tokens ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, NULL)");
                let Token { id, hash, name, .. } = &token;
                connection.run(&sql, (id, hash, tenant, VariantName(role), name, created_at))?;
                log(connection, "tokens.create", &token, by)
            })
        })?;
        Ok((token, text))
    }

    /// Lists all tokens, revoked ones too, with the oldest first.
    pub fn list(&self) -> Result<Vec<Token>, AccessError> {
        let mut database = self.0.lock();
        if database.is_absent() {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT {COLUMNS} FROM tokens ORDER BY created_at, id");
        database.with(|connection| connection.all(&sql, (), read_token))
    }

    /// Returns a number that grows whenever a token is made or revoked.
    pub fn version(&self) -> Result<i64, AccessError> {
        let mut database = self.0.lock();
        if database.is_absent() {
            return Ok(0);
        }
        let sql = "SELECT count(*) + count(revoked_at) FROM tokens";
        database.with(|connection| Ok(connection.first(sql, (), |row| row.get(0))?.unwrap_or(0)))
    }

    /// Revokes the token that has this id or text, unless it is of another tenant than `tenant`.
    /// Returns `None` if there is no such token.
    pub fn revoke(
        &self,
        id_or_text: &str,
        tenant: Option<&str>,
        by: &str,
    ) -> Result<Option<Token>, AccessError> {
        let id = id_or_text.trim_start_matches(TOKEN_PREFIX).split('_').next().unwrap_or_default();
        self.0.lock().with(|connection| {
            connection.write(true, || {
                let is_meant = |token: &Token| tenant.is_none_or(|tenant| token.tenant == tenant);
                let Some(token) = find(connection, id)?.filter(is_meant) else { return Ok(None) };
                if token.revoked_at.is_none() {
                    connection.run("UPDATE tokens SET revoked_at = ? WHERE id = ?", (now(), id))?;
                    log(connection, "tokens.revoke", &token, by)?;
                }
                find(connection, id)
            })
        })
    }
}
