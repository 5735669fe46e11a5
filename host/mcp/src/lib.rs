//! MCP in both directions. A [`Mount`] makes another program's MCP server a group of tools, and a
//! [`Server`] offers `execute_code` to an MCP client.
//!
//! The one thing that this crate must never allow is that a lost connection or a repeated request
//! makes a write happen twice. `Mount::call` sends a call again only if the server did not get it or
//! it may be repeated, and `Executions::continue_parked` never starts a script.

mod client;
mod elicitation;
mod excerpt;
mod execute;
mod limits;
mod mount;
mod oauth;
mod results;
mod server;
mod settings;
mod stdio;

pub use execute::{CLIENTS_USER, Clients, Executions};
pub use limits::{check_message, is_tool_call};
pub use mount::Mount;
pub use oauth::{Login, LoginError, log_out};
pub use server::{Server, serve_stdio};
pub use settings::{McpServer, broken_server};

fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("toolcell", env!("CARGO_PKG_VERSION"))
}
