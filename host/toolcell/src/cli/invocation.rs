//! How the command was called. The journal keeps it, so that `runs` can make the same cell again.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use serde::{Deserialize, Serialize};
use toolcell_runtime::looks_secret;

use super::config;
use super::failure::Failure;
use super::options::Options;
use crate::{CellBuilder, folders};

/// It is stored, so a change needs a migration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// By long name, from the command line or a variable.
    pub flags: BTreeMap<String, Vec<String>>,
    /// Where tools and mounted servers started.
    pub cwd: PathBuf,
}

fn name_of(setting: &str) -> &str {
    setting.split('=').next().unwrap_or_default()
}

impl Invocation {
    pub fn of(command: &Command, matches: &ArgMatches) -> Self {
        let cwd = std::env::current_dir().unwrap_or_default();
        let shapes_runs = |option: &&clap::Arg| {
            option.is_global_set()
                && !matches!(option.get_help_heading(), Some("Serving" | "Agent"))
                && !option.get_id().as_str().starts_with("log_")
        };
        let flags = command.get_arguments().filter(shapes_runs).filter_map(|option| {
            let id = option.get_id().as_str();
            matches.value_source(id).filter(|source| *source != ValueSource::DefaultValue)?;
            let is_path =
                matches!(option.get_value_hint(), ValueHint::DirPath | ValueHint::FilePath);
            let word = |word: &std::ffi::OsStr| match word.to_string_lossy() {
                path if is_path => config::resolve(&path, &cwd),
                text => text.into_owned(),
            };
            Some((option.get_long()?.to_owned(), matches.get_raw(id)?.map(word).collect()))
        });
        Self { flags: flags.collect(), cwd }
    }

    /// For the journal. A secret is kept by name, and then comes from the environment.
    pub fn without_secrets(mut self) -> serde_json::Value {
        for (flag, settings) in
            self.flags.iter_mut().filter(|(flag, _)| ["env", "secret"].contains(&flag.as_str()))
        {
            for setting in settings {
                if setting
                    .split_once('=')
                    .is_some_and(|(name, value)| flag == "secret" || looks_secret(name, value))
                {
                    *setting = name_of(setting).to_owned();
                }
            }
        }
        serde_json::to_value(self).unwrap_or_default()
    }

    /// These flags with those of `now` on top, and the config as it is now. It moves this process
    /// to the folder that it was in then, if that still exists.
    pub fn again(mut self, now: &Invocation) -> Result<CellBuilder, Failure> {
        let command = Options::augment_args(Command::new("runs").no_binary_name(true));
        // A run's own patterns were accepted when it was made, and must not keep it from being undone.
        let own_patterns = ["hide", "protect"].iter().filter_map(|flag| self.flags.get(*flag));
        let own_patterns = Vec::from_iter(own_patterns.flatten().cloned());
        for (flag, values) in &now.flags {
            let is_list = command.get_arguments().any(|it| {
                it.get_long() == Some(flag) && matches!(it.get_action(), ArgAction::Append)
            });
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
        let words = self
            .flags
            .iter()
            .flat_map(|(flag, values)| values.iter().map(move |it| format!("--{flag}={it}")));
        let matches = command.try_get_matches_from(words).map_err(Failure::usage)?;
        let options = config::beneath(
            Options::from_arg_matches(&matches).map_err(Failure::usage)?,
            &matches,
        )?;
        let mut builder = options.builder()?.single_run(true);
        builder.rules.excused_patterns.extend(own_patterns);
        // Before the move, since its variable may hold a relative path.
        builder.cache = folders::cache();
        std::env::set_current_dir(&self.cwd).ok();
        Ok(builder)
    }
}
