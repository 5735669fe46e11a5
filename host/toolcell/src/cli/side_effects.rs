//! The options for approvals, the journal and dry runs.

use std::time::Duration;

use clap::Args;
use toolcell_runtime::{parse_duration, parse_size};

use super::options::With;
use crate::{CellBuilder, Rule};

#[derive(Args, Clone, Debug, Default)]
pub struct SideEffectOptions {
    /// Show the diff and list other writes, and keep nothing
    #[arg(long, env = "TOOLCELL_DRY_RUN", help_heading = "Side effects")]
    pub dry_run: Option<bool>,
    /// Tools or groups whose calls need approval
    #[arg(
        long,
        env = "TOOLCELL_ASK",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Side effects"
    )]
    ask: Vec<String>,
    /// Tools or groups whose calls are refused
    #[arg(
        long,
        env = "TOOLCELL_DENY",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Side effects"
    )]
    deny: Vec<String>,
    /// Tools or groups whose calls need no approval, unless a rule asks for it
    #[arg(
        long,
        env = "TOOLCELL_ALLOW",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Side effects"
    )]
    allow: Vec<String>,
    /// How long a question stays open before the run ends as pending [default: 10m]
    #[arg(long, env = "TOOLCELL_APPROVAL_TIMEOUT", value_name = "TIME", value_parser = parse_duration, help_heading = "Side effects")]
    approval_timeout: Option<Duration>,
    /// With =false, store nothing of a run: no resume, dry run or undo
    #[arg(long, env = "TOOLCELL_JOURNAL", help_heading = "Side effects")]
    pub journal: Option<bool>,
    /// With =false, keep no copies of the files that a run changes
    #[arg(long, env = "TOOLCELL_UNDO", help_heading = "Side effects")]
    undo: Option<bool>,
    /// How long the journal keeps a run [default: 30d]
    #[arg(long, env = "TOOLCELL_KEEP_RUNS", value_name = "TIME", value_parser = parse_duration, help_heading = "Side effects")]
    keep_runs: Option<Duration>,
    /// Past this the journal forgets its oldest runs [default: 2GiB]
    #[arg(long, env = "TOOLCELL_JOURNAL_SIZE", value_name = "SIZE", value_parser = parse_size, help_heading = "Side effects")]
    pub journal_size: Option<u64>,
}

fn rules(names: &[String], rule: fn(String) -> Rule) -> impl Iterator<Item = Rule> {
    names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).map(rule)
}

impl SideEffectOptions {
    pub fn apply(&self, builder: CellBuilder) -> CellBuilder {
        builder
            .with(self.dry_run, CellBuilder::dry_run)
            .with(rules(&self.ask, Rule::ask), CellBuilder::rule)
            .with(rules(&self.deny, Rule::deny), CellBuilder::rule)
            .with(rules(&self.allow, Rule::allow), CellBuilder::rule)
            .with(self.approval_timeout, CellBuilder::approval_timeout)
            .with(self.journal, CellBuilder::journal)
            .with(self.undo, CellBuilder::undo)
            .with(self.keep_runs, CellBuilder::keep_runs)
            .with(self.journal_size, CellBuilder::journal_size)
    }

    pub fn keep_restrictions_of(&mut self, config: Self) {
        self.ask.splice(..0, config.ask);
        self.deny.splice(..0, config.deny);
    }
}
