//! What the program must supply about each bot. It comes from configs, which this crate does not read.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use toolcell_agent::Service;
use toolcell_agent::home::Home;
use toolcell_runtime::journal::Journal;

/// What others may know of a bot's settings.
pub struct Profile {
    pub role: String,
    pub model: Option<String>,
    /// Whether the holder of a server's token for agents may read the bot's chat and give it work.
    pub is_open: bool,
}

/// The bots' profiles. The methods may block, and an error says why a bot cannot be used.
pub trait Profiles: Send + Sync {
    /// Whether there is any profile. If there is none, the archive is not even opened.
    fn exist(&self) -> bool;

    /// Returns `name` as the folder of a present or a removed bot spells it, or else as it is.
    fn spelling(&self, name: &str) -> String;

    fn home(&self, bot: &str) -> Arc<Home>;

    fn journal(&self, bot: &str) -> Arc<dyn Journal>;

    fn read(&self, bot: &str) -> Result<Profile, String>;

    /// Returns why a bot whose settings can be read has no model, as when its key is missing.
    fn why_no_model(&self, bot: &str) -> Option<String>;

    /// Whether other nodes share the roster, and this one lacks the bot's settings and keys.
    fn is_elsewhere(&self, bot: &str) -> bool;

    /// Returns a value that changes whenever the bot's settings or credentials do.
    fn version(&self, bot: &str) -> String;
}

pub struct BotAgent {
    pub service: Service,
    /// This suspends the agent's work, and ends its sandboxes and servers.
    pub close: BoxFuture<'static, ()>,
}

/// Starts what works for a bot. The methods may block.
pub trait Agents: Send + Sync {
    fn build(&self, bot: &str) -> Result<BotAgent, String>;

    /// Runs the bot's jobs, if this process is to. The tokens ask to finish, and to stop at once.
    fn start_jobs(&self, bot: &str, stages: [CancellationToken; 2]) -> Option<JoinHandle<()>>;
}
