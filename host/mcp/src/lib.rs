//! MCP both ways: servers mounted as groups of tools, and `execute_code` served to a client.

mod connection;
mod elicitation;
mod execute;
mod limits;
mod mount;
mod results;
mod server;
mod settings;
mod stdio;

pub use execute::Executions;
pub use limits::{check_message, is_tool_call};
pub use mount::Mount;
pub use server::{Server, serve_stdio};
pub use settings::{McpServer, broken_server};

fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("toolcell", env!("CARGO_PKG_VERSION"))
}
