//! `toolcell tokens`, which makes, lists and revokes the tokens of a server's tenants.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use toolcell_runtime::word;
use toolcell_server::REVOCATION_DELAY;
use toolcell_store::access::{DEFAULT_TENANT, Role, Token, Tokens};

use super::console::user_name;
use super::printing::{Printer, tell};
use crate::{Config, Error};

const MAX_NAME_BYTES: usize = 100;

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell tokens create --tenant acme --role run --name 'the support bot'
  toolcell tokens list
  toolcell tokens revoke 9c41e07b2a6d")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token, and print it this once
    #[command(
        after_help = "Example:\n  toolcell tokens create --tenant acme --role approve --name Ada"
    )]
    Create {
        /// What its holder may do within the tenant
        #[arg(long)]
        role: RoleName,
        /// The holder's name, which approvals and the audit log show
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,
    },
    /// List the tokens of all tenants, or of one
    #[command(after_help = "Example:\n  toolcell tokens list --tenant acme")]
    List,
    /// Withdraw a token on every server, and close its connections
    #[command(after_help = "Example:\n  toolcell tokens revoke 9c41e07b2a6d")]
    Revoke {
        /// The token's id, as `tokens list` shows it, or the token itself
        id: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum RoleName {
    /// Run scripts and send messages
    Run,
    /// Approve, deny, apply and undo
    Approve,
    /// Both, and read the tenant's audit log
    Admin,
}

fn parse_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("expected 1 to {MAX_NAME_BYTES} bytes of text on one line"));
    }
    Ok(name.into())
}

impl Arguments {
    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Create { .. })
    }

    pub fn has_no_preview(&self) -> bool {
        !matches!(self.action, Action::List)
    }
}

fn line(token: &Token) -> String {
    let Token { id, tenant, role, name, created_at, revoked_at, .. } = token;
    let revoked = revoked_at.as_ref().map(|at| format!(" (revoked {at:.10})")).unwrap_or_default();
    format!("{id}  {created_at:.10}  {tenant:<12}  {:<7}  {name}{revoked}\n", word(role))
}

pub async fn act(Arguments { action, printer }: Arguments, config: &Config) -> Result<u8, Error> {
    let tokens = Tokens::new(config.default_storage()?);
    let tenant = config.options.tenant.as_ref().map(|name| &*name.0);
    match action {
        Action::Create { role, name } => {
            let role = match role {
                RoleName::Run => Role::Run,
                RoleName::Approve => Role::Approve,
                RoleName::Admin => Role::Admin,
            };
            let made = tokens.create(
                tenant.unwrap_or(DEFAULT_TENANT),
                role,
                name.as_deref(),
                &user_name(),
            );
            let (token, text) = made.map_err(Error::failed)?;
            let Token { id, tenant, .. } = &token;
            tell(&format!("this is token {id} of the tenant {tenant}; it is not shown again"));
            let mut shown = json!(token);
            shown["token"] = text.as_str().into();
            printer.print(&shown, || format!("{text}\n"))
        }
        Action::List => {
            let mut all = tokens.list().map_err(Error::failed)?;
            all.retain(|token| tenant.is_none_or(|tenant| token.tenant == tenant));
            printer.print(&all, || all.iter().map(line).collect())
        }
        Action::Revoke { id } => {
            let revoked = tokens.revoke(id.trim(), tenant, &user_name()).map_err(Error::failed)?;
            let token = revoked.ok_or_else(|| {
                Error::invalid("there is no such token; `toolcell tokens list` shows their ids")
            })?;
            // Once this command has ended, no server accepts the token.
            tokio::time::sleep(REVOCATION_DELAY).await;
            printer.print(&token, || line(&token))
        }
    }
}
