//! Flags and variables, and the form in which the journal keeps them with each run, so that
//! `toolcell runs` can make the same cell again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toolcell_runtime::looks_secret;
use toolcell_store::access::DEFAULT_TENANT;

use super::{Config, Group, OPTIONS, OptionInfo, Options};
use crate::Error;
use crate::source::resolve;

/// The words that were given for each option, by its flag without the dashes.
pub type Flags = BTreeMap<String, Vec<OsString>>;

/// How the command was called. It is stored, so a change needs a migration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// The flags and variables that shape a run, by flag without the dashes. Paths are absolute.
    pub flags: BTreeMap<String, Vec<String>>,
    /// The folder in which tools and mounted servers started.
    pub cwd: PathBuf,
    /// Whether the flags are an agent's, and may name its tools, although the run is a job's script.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_agent: bool,
}

/// Parses the words of each option. `spelling` gives an option's name as the user wrote it.
pub(super) fn parse(
    flags: &Flags,
    spelling: impl Fn(&OptionInfo) -> String,
) -> Result<Options, String> {
    let mut options = Options::default();
    for (flag, words) in flags {
        let option =
            OptionInfo::named(flag).ok_or_else(|| format!("there is no option --{flag}"))?;
        options.set(option, words).map_err(|problem| format!("{}: {problem}", spelling(option)))?;
    }
    Ok(options)
}

/// Lays `flags` over this process's `TOOLCELL_*` variables, and parses the result.
pub(super) fn read_over_variables(flags: Flags) -> Result<(Options, Invocation), Error> {
    check_variable_names().map_err(Error::Invalid)?;
    let mut merged = flags.clone();
    let tenant = flags.get("tenant").and_then(|words| words.last().cloned());
    let tenant = tenant.or_else(|| std::env::var_os("TOOLCELL_TENANT"));
    // The variables are the owner's settings, so what they grant is not for another tenant.
    let is_for_owner = tenant.is_none_or(|name| name == DEFAULT_TENANT);
    for option in OPTIONS.iter().filter(|option| is_for_owner || option.is_inherited()) {
        let Some(value) = std::env::var_os(option.variable()) else { continue };
        let words = merged.entry(option.flag()).or_default();
        // An empty flag, as in `--deny=`, is how a user drops the rules that a run remembers.
        let keeps_variable = option.adds_up && words.iter().any(|word| !word.is_empty());
        if words.is_empty() || keeps_variable {
            words.splice(..0, option.split(&value));
        }
    }
    let spelling = |option: &OptionInfo| match flags.contains_key(&option.flag()) {
        true => format!("--{}", option.flag()),
        false => option.variable(),
    };
    Ok((parse(&merged, spelling).map_err(Error::Invalid)?, Invocation::of(&merged)))
}

/// Refuses a variable that differs from an option's only in its case or underscores, such as
/// `TOOLCELL_DRYRUN`, since ignoring it would drop what the user meant to set. Other names that start
/// with `TOOLCELL_` are left alone, because Kubernetes sets some for a service called toolcell.
fn check_variable_names() -> Result<(), String> {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let Some(typed) = name.strip_prefix("TOOLCELL") else { continue };
        let letters = typed.replace(['_', '-'], "");
        let option = OPTIONS
            .iter()
            .find(|option| option.name.replace('_', "").eq_ignore_ascii_case(&letters));
        if let Some(meant) = option.map(OptionInfo::variable).filter(|meant| *meant != name) {
            return Err(format!("there is no variable {name}; write {meant}"));
        }
    }
    Ok(())
}

/// Returns the `NAME` of `NAME=VALUE`.
fn name_of(setting: &str) -> &str {
    setting.split('=').next().unwrap_or_default()
}

impl Invocation {
    fn of(given: &Flags) -> Self {
        let cwd = std::env::current_dir().unwrap_or_default();
        let mut flags = BTreeMap::new();
        for (flag, words) in given {
            let is_stored =
                |option: &&OptionInfo| option.shapes_runs() || option.group == Group::Model;
            let Some(option) = OptionInfo::named(flag).filter(is_stored) else {
                continue;
            };
            let stored = words.iter().map(|word| match word.to_string_lossy() {
                path if option.is_path => resolve(&path, &cwd),
                text => text.into_owned(),
            });
            flags.insert(flag.clone(), stored.collect());
        }
        Self { flags, cwd, has_agent: false }
    }

    /// Leaves out the options of the model, which mean nothing to a cell that has none.
    pub fn without_model(mut self) -> Self {
        self.flags.retain(|flag, _| OptionInfo::named(flag).is_some_and(OptionInfo::shapes_runs));
        self
    }

    /// Returns what the journal stores. Of a secret that is only its name, so that its value comes
    /// from the environment when the run is resumed.
    pub fn without_secrets(mut self) -> serde_json::Value {
        for flag in ["env", "secret"] {
            for setting in self.flags.get_mut(flag).into_iter().flatten() {
                if let Some((name, value)) = setting.split_once('=')
                    && (flag == "secret" || looks_secret(name, value))
                {
                    *setting = name.to_owned();
                }
            }
        }
        serde_json::to_value(self).unwrap_or_default()
    }

    /// Returns the settings with which a stored run goes on: its own flags, with those of the
    /// command that is running `now` on top, and the config file as it is now beneath.
    pub fn config_again(mut self, now: &Config) -> Result<Config, Error> {
        self.add_flags_of(&now.invocation.clone().unwrap_or_default());
        // The home is fixed here, since its variable may hold a path that is relative to this folder.
        self.config_in(crate::folders::home(), now)
    }

    /// Returns these flags over the config file as it is now. No variable bears on the result, whose
    /// state is kept where that of `now` is.
    pub(super) fn config_in(self, home: Option<PathBuf>, now: &Config) -> Result<Config, Error> {
        let to_words = |(flag, texts): (&String, &Vec<String>)| {
            (flag.clone(), texts.iter().map(OsString::from).collect())
        };
        let flags = self.flags.iter().map(to_words).collect();
        let options =
            parse(&flags, |option| format!("--{}", option.flag())).map_err(Error::Invalid)?;
        let stored = Config { options, home, invocation: Some(self), ..Config::default() };
        stored.merge(now.only_storage()).over_its_file()
    }

    /// Lists are added to, so that giving one `--env` again does not drop the others.
    fn add_flags_of(&mut self, now: &Self) {
        for (flag, values) in &now.flags {
            let is_list = OptionInfo::named(flag).is_some_and(|option| option.is_list);
            let kept = self.flags.entry(flag.clone()).or_default();
            kept.retain(|old| is_list && values.iter().all(|new| name_of(new) != name_of(old)));
            kept.extend_from_slice(values);
            // This is the way out for a run whose rule names a tool that is there no longer.
            if ["allow", "ask", "deny"].contains(&flag.as_str())
                && values.iter().all(String::is_empty)
            {
                kept.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn invocation(flags: serde_json::Value) -> Invocation {
        serde_json::from_value(json!({"flags": flags, "cwd": "/"})).unwrap()
    }

    #[test]
    fn a_secret_is_stored_by_its_name_alone() {
        let flags = json!({"secret": ["PIN=1234"], "env": ["API_KEY=plum-7731", "REGION=eu"]});
        let stored = invocation(flags).without_secrets();
        assert_eq!(stored["flags"], json!({"env": ["API_KEY", "REGION=eu"], "secret": ["PIN"]}));
    }

    #[test]
    fn new_flags_replace_single_values_and_add_to_lists() {
        let mut then = invocation(json!({"timeout": ["1"], "env": ["A=1", "B=1"], "ask": ["pay"]}));
        then.add_flags_of(&invocation(json!({"timeout": ["2"], "env": ["A=2"], "ask": [""]})));
        assert_eq!(json!(then.flags), json!({"ask": [], "env": ["B=1", "A=2"], "timeout": ["2"]}));
    }
}
