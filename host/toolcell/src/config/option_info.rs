//! What is known about an option apart from its value: its names, its help, and how it is read.

use std::ffi::{OsStr, OsString};

use super::options::OPTIONS;
use super::values::{Field, OptionValue};

/// The options that a command's help shows under one heading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Sandbox,
    NativeBackends,
    Files,
    Limits,
    Grants,
    Browser,
    SideEffects,
    Journal,
    Database,
    Concurrency,
    Http,
    Model,
    Setup,
    Logging,
}

pub struct OptionInfo {
    /// The config key, such as `cpu_time`.
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub group: Group,
    pub is_list: bool,
    /// Whether the flag needs no value, and then means true.
    pub is_switch: bool,
    /// Whether the value is a path of this machine. One in a config file starts from its folder.
    pub is_path: bool,
    /// Returns the words that the option takes, or none if it takes others too.
    pub choices: fn() -> Vec<&'static str>,
    splits_at_commas: bool,
    /// Whether the values of a stronger source are added to those of a weaker, and do not replace them.
    pub adds_up: bool,
    pub may_be_in_file: bool,
}

impl OptionInfo {
    pub(super) const fn new<F: Field>(
        name: &'static str,
        value_name: &'static str,
        help: &'static str,
        group: Group,
    ) -> Self {
        Self {
            name,
            value_name,
            help: help.trim_ascii(),
            group,
            is_list: F::IS_LIST,
            is_switch: F::Item::IS_SWITCH,
            is_path: F::Item::IS_PATH,
            choices: F::Item::choices,
            splits_at_commas: false,
            adds_up: false,
            may_be_in_file: true,
        }
    }

    /// Lets one word hold several values, as in `--ask pay,refund`.
    pub(super) const fn with_commas(self) -> Self {
        Self { splits_at_commas: true, ..self }
    }

    /// Marks an option that only takes something away from scripts, so that a flag must not drop
    /// what a variable or the file has set.
    pub(super) const fn restricts(self) -> Self {
        Self { adds_up: true, ..self }
    }

    /// Marks an option that says which config file is read, and so cannot be in one.
    pub(super) const fn finds_the_file(self) -> Self {
        Self { may_be_in_file: false, ..self }
    }

    /// Finds an option by its config key or by its flag without the dashes.
    pub fn named(name: &str) -> Option<&'static Self> {
        let key = name.replace('-', "_");
        OPTIONS.iter().find(|option| option.name == key)
    }

    /// Returns the flag without its dashes, such as `cpu-time`.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("TOOLCELL_{}", self.name.to_ascii_uppercase())
    }

    /// Returns the values that one word stands for.
    pub fn split(&self, word: &OsStr) -> Vec<OsString> {
        match word.to_str().filter(|_| self.splits_at_commas) {
            Some(text) => text.split(',').map(OsString::from).collect(),
            None => vec![word.to_owned()],
        }
    }

    /// Whether the option bears on what a run may do, and so is stored with the run.
    pub fn shapes_runs(&self) -> bool {
        !matches!(
            self.group,
            Group::Database | Group::Concurrency | Group::Http | Group::Model | Group::Logging
        )
    }
}
