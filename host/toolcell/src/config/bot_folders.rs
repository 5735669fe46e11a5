//! Tells the folders of bots from those of other profiles, without opening the roster.

use std::path::Path;

use super::{file, variables};
use crate::folders;

/// Whether a profile's folder is that of a present or a removed bot.
pub fn is_bots(folder: &Path) -> bool {
    match file::read_if_present(&folder.join(folders::CONFIG)) {
        Ok(config) => config.tables.iter().any(|tables| tables.all.contains_key("bot")),
        // A bot whose config has a mistake still has its file of variables.
        Err(_) => folder.join(variables::FILE_NAME).exists(),
    }
}

/// Returns the name of the bot that `name` spells in another letter case. A profile that exists
/// under exactly that name comes first, so then there is none.
pub fn respelled(profiles: &Path, name: &str) -> Option<String> {
    if profiles.join(name).exists() {
        return None;
    }
    let names =
        profiles.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names
        .filter(|found| {
            found.to_lowercase() == name.to_lowercase() && is_bots(&profiles.join(found))
        })
        .min()
}
