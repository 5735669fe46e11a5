//! The A2A protocol for toolcell's agent: a server, and tools that call other agents.
//!
//! The one thing that this crate must never allow is that another agent counts as the owner. What it
//! sends or answers is data: it approves no call, and reaches neither the owner's memory nor the
//! tasks of another peer. The server enforces that in `Peer::conversation_options` and `task_of`.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | the tools that call other agents |
//! | `server` | the card, and the tasks that other agents give to this one |

pub mod client;
pub mod server;

const CARD_PATH: &str = "/.well-known/agent-card.json";
/// The number of agents that have passed a message on is in its metadata under this name.
const HOPS: &str = "toolcell.hops";
