//! `toolcell mcp install` and `uninstall`, which put toolcell in a client's config and take it out.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde_json::{Map, Value, json};
use similar::TextDiff;
use toolcell_runtime::{Secrets, looks_secret};

use super::config_edit::{ENTRY_NAME, with_entry};
use crate::cli::asks_for_preview;
use crate::cli::printing::{print_diff, tell};
use crate::config::mcp_servers::{Client, read_fields, variables_to_pass};
use crate::config::{Flags, OptionInfo};
use crate::own_program::own_program;
use crate::source::resolve;
use crate::{Config, Error, folders};

/// Codex gives a server 10 seconds to start, in which toolcell starts the others.
const CODEX_STARTUP_SECONDS: u64 = 90;
/// Codex gives a call 60 seconds. A run ends by its own limit, and may first wait for an approval.
const CODEX_CALL_SECONDS: u64 = 3600;

#[derive(clap::Args)]
pub struct Target {
    /// The client whose config to change
    client: Client,
    /// Change the config of the project in this folder, and not your own
    #[arg(long)]
    project: bool,
}

/// A client's config as it stands before the change.
struct ClientConfig {
    client: Client,
    path: PathBuf,
    /// The text is `None` if there is no such file yet.
    text: Option<String>,
    /// The file's fields that concern servers.
    fields: Value,
    /// The folder with the earlier versions of this file. It is in toolcell's home, since a copy
    /// beside the file could be committed, or read by a script.
    backups: PathBuf,
}

pub fn install(target: &Target, config: &Config, flags: &Flags) -> Result<u8, Error> {
    let file = ClientConfig::open(target, config)?;
    let entry = new_entry(&file, flags)?;
    // A mistake in the options would otherwise show only in the client's log. Only the client can
    // judge options that have its placeholders.
    if !entry["args"].to_string().contains("${") {
        config.builder()?.journal(false).build()?;
    }
    match file.entry() {
        Some(present) if *present == entry => {
            tell(&format!("{} already has this entry", file.path.display()))
        }
        Some(_) => {
            let uninstall = target.command("uninstall");
            return Err(file.refusal(format!(
                "it has another entry named {ENTRY_NAME}; `{uninstall}` removes that"
            )));
        }
        None => {
            let edited = file.edited(Some(&entry))?;
            let next = format!(
                "Restart the client to use it. `{}` takes it back.",
                target.command("uninstall")
            );
            file.change_to(Some(&edited), config, &next)?;
        }
    }
    Ok(0)
}

pub fn uninstall(target: &Target, config: &Config) -> Result<u8, Error> {
    let file = ClientConfig::open(target, config)?;
    let Some(entry) = file.entry() else {
        tell(&format!("{} has no entry named {ENTRY_NAME}", file.path.display()));
        return Ok(0);
    };
    // If nothing else has changed since the install, the file gets back its very bytes, or its absence.
    let backup = file.backup_paths().last().map(fs::read_to_string).transpose()?;
    let original =
        [backup.filter(|text| Some(text) != file.text.as_ref()), None].into_iter().find(|text| {
            with_entry(text.as_deref().unwrap_or_default(), file.client, Some(entry)).ok()
                == file.text
        });
    let edited = match original {
        Some(original) => original,
        None => Some(file.edited(None)?),
    };
    file.change_to(edited.as_deref(), config, "Restart the client to stop using toolcell.")?;
    Ok(0)
}

impl Target {
    fn command(&self, action: &str) -> String {
        let project = if self.project { " --project" } else { "" };
        format!("toolcell mcp {action} {}{project}", name_of(self.client))
    }
}

impl ValueEnum for Client {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(name_of(*self).into())
    }
}

fn name_of(client: Client) -> &'static str {
    match client {
        Client::ClaudeCode => "claude-code",
        Client::ClaudeDesktop => "claude-desktop",
        Client::Cursor => "cursor",
        Client::VsCode => "vscode",
        Client::Codex => "codex",
    }
}

/// Returns the entry that starts this toolcell with these flags, and mounts the file's other servers.
fn new_entry(file: &ClientConfig, flags: &Flags) -> Result<Value, Error> {
    let mut arguments = vec!["mcp".to_owned()];
    if !flags.contains_key("mcp-config") {
        arguments.extend(["--mcp-config".into(), file.path.display().to_string()]);
    }
    arguments.extend(passed_on(flags)?);
    // The path is absolute, since a desktop client does not have the shell's `PATH`.
    let command = own_program().map_err(Error::invalid)?.display().to_string();
    let mut entry = json!({"command": command, "args": arguments});
    if matches!(file.client, Client::ClaudeCode | Client::VsCode) {
        entry["type"] = "stdio".into();
    }
    // The client's toolcell must share this one's journal, or `toolcell runs` would not see its runs.
    let mut env = Map::new();
    for (name, folder) in [("TOOLCELL_HOME", folders::home()), ("TOOLCELL_CACHE", folders::cache())]
    {
        env.extend(
            std::env::var_os(name)
                .and(folder)
                .map(|folder| (name.into(), folder.display().to_string().into())),
        );
    }
    let mut inherited = Vec::new();
    if file.text.is_some() {
        for (name, placeholder) in variables_to_pass(&file.path).map_err(|why| file.refusal(why))? {
            match placeholder {
                Some(placeholder) => drop(env.insert(name, placeholder.into())),
                None => inherited.push(name),
            }
        }
    }
    if file.client == Client::Codex {
        entry["startup_timeout_sec"] = CODEX_STARTUP_SECONDS.into();
        entry["tool_timeout_sec"] = CODEX_CALL_SECONDS.into();
        // Codex passes a server only the variables that its entry names.
        let named = ["env", "secret"].iter().filter_map(|flag| flags.get(*flag)).flatten();
        inherited.extend(
            named
                .map(|word| word.to_string_lossy().into_owned())
                .filter(|word| !word.contains('=')),
        );
        inherited.extend(["XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(String::from));
        entry["env_vars"] = inherited.into();
    }
    if !env.is_empty() {
        entry["env"] = env.into();
    }
    Ok(entry)
}

fn has_password(url: &str) -> bool {
    let user = url.split_once("//").and_then(|(_, rest)| rest.rsplit_once('@'));
    url.contains("password=") || user.is_some_and(|(user, _)| user.contains(':'))
}

/// Returns the flags for the entry. Paths become absolute, since a client starts its servers anywhere.
fn passed_on(flags: &Flags) -> Result<Vec<String>, Error> {
    let here = std::env::current_dir()?;
    let mut arguments = Vec::new();
    for (flag, words) in flags.iter().filter(|(flag, _)| *flag != "dry-run") {
        let is_path = OptionInfo::named(flag).is_some_and(|option| option.is_path);
        if words.is_empty() {
            arguments.push(format!("--{flag}="));
        }
        for word in words {
            let word =
                word.to_str().ok_or_else(|| Error::invalid(format!("--{flag} must be UTF-8")))?;
            let value = match word {
                _ if flag == "secret" && word.contains('=') => {
                    return Err(Error::invalid(
                        "give --secret only a variable's name, so that no secret is written to the client's config",
                    ));
                }
                _ if flag == "database" && has_password(word) => {
                    return Err(Error::invalid(
                        "put the database's URL in toolcell's config file, so that its password is not written to the client's config",
                    ));
                }
                _ if flag == "env" && is_credential(word) => {
                    return Err(Error::invalid(
                        "give --env only the name of a credential, so that its value is not written to the client's config",
                    ));
                }
                _ if flag == "python" && word.contains('/') && here.join(word).is_file() => {
                    std::path::absolute(word)?.display().to_string()
                }
                _ if is_path && !word.starts_with("${") => {
                    std::path::absolute(resolve(word, &here))?.display().to_string()
                }
                _ => word.to_owned(),
            };
            arguments.push(format!("--{flag}={value}"));
        }
    }
    Ok(arguments)
}

fn is_credential(setting: &str) -> bool {
    setting
        .split_once('=')
        .is_some_and(|(name, value)| looks_secret(name, value) && !value.contains("${"))
}

impl ClientConfig {
    fn open(target: &Target, config: &Config) -> Result<Self, Error> {
        let client = target.client;
        let path = match target.project {
            true => client
                .project_file()
                .map(Path::to_owned)
                .ok_or("this client has no config for a project; leave out --project"),
            false => client.user_file().ok_or("this user has no home folder"),
        };
        let path = std::path::absolute(path.map_err(Error::invalid)?)?;
        let digest = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
        let backups =
            config.home()?.join("backups").join(format!("{}-{}", name_of(client), &digest[..8]));
        let mut file = Self { client, path, text: None, fields: Value::Null, backups };
        if file.path.try_exists()? {
            file.fields = read_fields(&file.path).map_err(|why| file.refusal(why))?;
            file.text = file.read().map_err(|error| file.refusal(error))?;
        }
        Ok(file)
    }

    fn read(&self) -> io::Result<Option<String>> {
        match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{} was not changed: {why}", self.path.display()))
    }

    fn entry(&self) -> Option<&Value> {
        self.fields[self.client.servers_key()].get(ENTRY_NAME)
    }

    fn edited(&self, entry: Option<&Value>) -> Result<String, Error> {
        with_entry(self.text.as_deref().unwrap_or_default(), self.client, entry)
            .map_err(|why| self.refusal(why))
    }

    fn backup_path(&self, number: usize) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.backups.join(format!("{number}-{}", name.trim_start_matches('.')))
    }

    /// Returns the backups of this file, oldest first.
    fn backup_paths(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| self.backup_path(number)).take_while(|path| path.exists())
    }

    /// Shows the change and, unless this is a dry run, makes it. `None` removes the file.
    fn change_to(&self, new: Option<&str>, config: &Config, next_step: &str) -> Result<(), Error> {
        let name = self.path.display().to_string();
        let mut secrets = Secrets::default();
        add_secrets("", &self.fields, &mut secrets);
        let diff =
            TextDiff::from_lines(self.text.as_deref().unwrap_or_default(), new.unwrap_or_default());
        // The lines around the change are left out, since they belong to other servers.
        print_diff(
            &secrets
                .mask(&diff.unified_diff().context_radius(0).header(&name, &name).to_string())
                .0,
        )?;
        if asks_for_preview(config) {
            tell("this was a dry run, so nothing was changed");
            return Ok(());
        }
        let backup = self
            .back_up()
            .map_err(|error| self.refusal(format!("cannot keep a backup: {error}")))?;
        self.replace(new).map_err(|error| self.refusal(error))?;
        let backup = backup.map(|path| format!(" The earlier version is in {}.", path.display()));
        let done = if new.is_some() { "wrote" } else { "removed" };
        tell(&format!("{done} {name}.{} {next_step}", backup.unwrap_or_default()));
        Ok(())
    }

    fn back_up(&self) -> io::Result<Option<PathBuf>> {
        let Some(text) = &self.text else { return Ok(None) };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.backups)?;
        let path = self.backup_path(self.backup_paths().count() + 1);
        draft(&self.backups, text)?.persist_noclobber(&path)?;
        Ok(Some(path))
    }

    /// Replaces the file in one step. A link stays a link, and the file keeps its mode and owner.
    fn replace(&self, new: Option<&str>) -> io::Result<()> {
        let real = match self.path.symlink_metadata() {
            Ok(_) => self.path.canonicalize()?,
            Err(_) => self.path.clone(),
        };
        let folder = real.parent().unwrap_or(&real);
        fs::create_dir_all(folder)?;
        let draft = draft(folder, new.unwrap_or_default())?;
        if let Ok(old) = real.metadata() {
            if old.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
            draft.as_file().set_permissions(old.permissions())?;
        }
        // Claude Code rewrites its file all the time that it runs.
        if self.read()? != self.text {
            return Err(io::Error::other("another program has just changed it; try again"));
        }
        match new {
            Some(_) => Ok(draft.persist(&real).map(drop)?),
            None => fs::remove_file(&self.path),
        }
    }
}

/// Writes a temporary file that only this user can read.
fn draft(folder: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Adds the credentials in a config. One that is written on a single line shows whole in the diff.
fn add_secrets(name: &str, value: &Value, secrets: &mut Secrets) {
    match value {
        Value::String(text) if !text.contains("${") => secrets.add_setting(name, text),
        Value::Array(words) => {
            for pair in words.windows(2).filter(|_| name == "args") {
                let option =
                    pair[0].as_str().filter(|word| word.starts_with('-') && !word.contains('='));
                add_secrets(option.unwrap_or_default(), &pair[1], secrets);
            }
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| add_secrets(name, field, secrets))
        }
        _ => {}
    }
}
