//! What a tool is, how it is declared, and how a run finds the ones that it is granted.

pub mod arguments;
pub mod catalog;
pub mod compensation;
mod context;
pub mod declarations;
pub mod effects;
mod loose_schema;
pub mod paths;
pub mod prepared_call;
mod rate_limiter;
mod registry;
mod rule_check;
mod state;
pub mod stubs;
mod tagged_arguments;
pub mod terminal;
mod tool;
mod tool_error;
mod toolbox;
pub mod urls;

pub use self::catalog::{Catalog, ToolInfo};
pub use self::context::{CallContext, OrderPermit, RedirectCheck, RequestRules, ResultSink};
pub use self::effects::Effects;
pub use self::prepared_call::{ArgumentKind, CallScope, HTTP_METHODS, Location, PreparedCall};
pub use self::rate_limiter::RateLimiter;
pub(crate) use self::registry::Registered;
pub use self::registry::{Registry, RegistryError};
pub use self::rule_check::{AGENT_TOOLS, MODEL_TOOLS, ToolRule};
pub use self::state::{KeptState, ToolState, ToolStateOwner};
pub use self::tagged_arguments::ExactValues;
pub use self::terminal::Terminal;
pub use self::tool::{Call, Effect, Tool, ToolInternals};
pub use self::tool_error::{ToolError, ToolErrorInternals};
pub use self::toolbox::{READ_OUTPUT, SourceError, ToolSource, Toolbox};
