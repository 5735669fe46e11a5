//! Where toolcell keeps its own files.

use std::path::PathBuf;

/// Returns the folder that `variable` names, or else `toolcell` inside the platform's `usual` one.
fn folder(variable: &str, usual: Option<PathBuf>) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable).filter(|path| !path.is_empty());
    let path = chosen.map(PathBuf::from).or(usual.map(|path| path.join("toolcell")))?;
    std::path::absolute(path).ok()
}

/// The name of the config file in a home folder.
pub const CONFIG: &str = "config.toml";
/// The name of the folder, in a home folder, that holds the journal and other stored state.
pub const STATE: &str = "state";
/// The name of the folder, in a home folder, that holds the home of each tenant.
pub const TENANTS: &str = "tenants";

pub fn home() -> Option<PathBuf> {
    folder("TOOLCELL_HOME", dirs::config_dir())
}

pub fn cache() -> Option<PathBuf> {
    folder("TOOLCELL_CACHE", dirs::cache_dir())
}

/// Returns where the command looks for its config: in `TOOLCELL_HOME`, or else in the platform's
/// usual folder.
pub fn config_file() -> Option<PathBuf> {
    home().map(|home| home.join(CONFIG))
}

/// Opens what the agent keeps in a home folder: its memory, skills and conversations.
#[cfg(feature = "agent")]
pub fn agent_home(
    folder: PathBuf,
    storage: toolcell_store::Storage,
) -> std::sync::Arc<toolcell_agent::home::Home> {
    std::sync::Arc::new(toolcell_agent::home::Home::new(folder, storage))
}
