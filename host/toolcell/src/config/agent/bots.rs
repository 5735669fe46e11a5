//! Reads the settings of bots, and gives a bot's agent its role and the `message_agent` tool.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use toolcell_agent::home::Home;
use toolcell_bots::{CHAT_ENTRANCE, Profile, Profiles, Roster};
use toolcell_runtime::Secrets;
use toolcell_runtime::journal::Journal;
use toolcell_store::{Retention, Storage, Store};

use crate::agent::AgentBuilder;
use crate::config::values::ProfileName;
use crate::config::{Config, Invocation, PROFILES, bot_folders, variables};
use crate::{Error, folders};

/// The `[bot]` table, which makes a profile's config a bot's.
#[derive(Deserialize)]
struct BotTable {
    role: String,
    /// Whether a server's token for agents may use the bot.
    #[serde(default)]
    open: bool,
}

/// The profiles in a main home folder.
#[derive(Clone)]
pub(crate) struct BotConfigs {
    pub main_home: PathBuf,
    storage: Storage,
    /// Settings that say only where the owner keeps its state.
    owner: Config,
}

impl BotConfigs {
    pub fn folder(&self, bot: &str) -> PathBuf {
        self.main_home.join(PROFILES).join(bot)
    }

    /// Whether this name is that of a profile that has files, and has never been a bot's. A `.env`
    /// alone does not count, since it is of use only to a bot.
    pub fn is_ordinary_profile(&self, name: &str) -> bool {
        let folder = self.folder(name);
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != variables::FILE_NAME)
            && !bot_folders::is_bots(&folder)
    }

    /// Reads a bot's settings from its own files. No flag and no `TOOLCELL_*` variable bears on them.
    pub fn load(&self, bot: &str) -> Result<Config, Error> {
        let mut config = Config { home: Some(self.main_home.clone()), ..self.owner.clone() };
        config.owners_storage = Some(self.storage.clone());
        config.options.profile = Some(ProfileName(bot.into()));
        let flags = [("profile".into(), vec![bot.into()])].into();
        let cwd = std::env::current_dir().unwrap_or_default();
        config.invocation = Some(Invocation { flags, cwd, has_agent: false });
        let config = config.over_its_file()?;
        // Without the table, the profile would get the keys of the process.
        if config.variables.own.is_none() {
            let file = self.folder(bot).join(folders::CONFIG);
            return Err(Error::Invalid(format!("{} has no [bot] table", file.display())));
        }
        Ok(config)
    }
}

impl Profiles for BotConfigs {
    fn exist(&self) -> bool {
        self.storage.is_shared() || self.main_home.join(PROFILES).exists()
    }

    fn spelling(&self, name: &str) -> String {
        bot_folders::respelled(&self.main_home.join(PROFILES), name).unwrap_or(name.into())
    }

    fn journal(&self, bot: &str) -> Arc<dyn Journal> {
        Arc::new(Store::new(self.storage.of_profile(bot), Retention::default()))
    }

    fn home(&self, bot: &str) -> Arc<Home> {
        folders::agent_home(self.folder(bot), self.storage.of_profile(bot))
    }

    fn read(&self, bot: &str) -> Result<Profile, String> {
        if self.is_elsewhere(bot) {
            return Err(format!("this node lacks its folder, {}", self.folder(bot).display()));
        }
        let config = self.load(bot).map_err(|error| error.to_string())?;
        let BotTable { role, open } = config.bot_table()?.ok_or("it has no [bot] table")?;
        Ok(Profile { role, model: config.options.model, is_open: open })
    }

    fn why_no_model(&self, bot: &str) -> Option<String> {
        Some(self.load(bot).ok()?.agent_builder().err()?.to_string())
    }

    fn is_elsewhere(&self, bot: &str) -> bool {
        self.storage.is_shared() && !self.folder(bot).join(folders::CONFIG).exists()
    }

    fn version(&self, bot: &str) -> String {
        let version = |file| {
            let metadata = self.folder(bot).join(file).metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len()))
        };
        format!("{:?}", [folders::CONFIG, variables::FILE_NAME].map(version))
    }
}

impl Config {
    fn bot_table(&self) -> Result<Option<BotTable>, String> {
        self.read_table("bot").map(|(table, _)| table).map_err(|error| error.to_string())
    }

    /// Returns the bots of this home folder, with the limits that these settings give their rooms.
    pub(crate) fn roster(&self) -> Result<(Roster, BotConfigs), Error> {
        // A user with no home folder has no bots, and can run a server all the same.
        let main_home = self.home().unwrap_or("/dev/null".into());
        let storage = self.storage().unwrap_or_else(|_| main_home.join(folders::STATE).into());
        let configs = BotConfigs { main_home, storage, owner: self.only_storage() };
        let limits = self.read_table("rooms")?.0.unwrap_or_default();
        let owner = folders::agent_home(configs.main_home.clone(), configs.storage.clone());
        Ok((Roster::new(owner, Arc::new(configs.clone()), limits), configs))
    }
}

pub fn apply(config: &Config, builder: AgentBuilder) -> Result<AgentBuilder, String> {
    let Some(BotTable { role, .. }) = config.bot_table()? else { return Ok(builder) };
    let Some(ProfileName(name)) = &config.options.profile else {
        return Err("[bot] belongs in a bot's own config, which `toolcell bots add` writes".into());
    };
    let system = config.options.system.as_deref().unwrap_or_default();
    let mut builder =
        builder.system(format!("You are the bot {name}. Your role: {role}\n\n{system}"));
    let mut secrets = Secrets::default();
    let declared = config.options.secret.iter().filter_map(|setting| setting.split_once('='));
    for (name, value) in
        config.variables.secrets().map(|(name, value)| (&**name, &**value)).chain(declared)
    {
        secrets.add(name, value);
    }
    let owner = Config { home: config.home.clone(), ..config.only_storage() };
    let (roster, _) = owner.roster().map_err(|error| error.to_string())?;
    builder.optional_tools.push((roster.message_tool(name, secrets), vec![CHAT_ENTRANCE.into()]));
    Ok(builder)
}
