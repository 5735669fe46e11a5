//! `toolcell skills`, which lists the agent's skills and changes their state.

use std::sync::Arc;
use std::time::Duration;

use clap::Subcommand;
use toolcell_agent::home::{Home, Skill};
use toolcell_agent::timestamp;
use toolcell_runtime::{parse_duration, word};
use toolcell_store::archive::SkillState;

use crate::cli::printing::{Printer, tell};
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// List them, with their state and uses
    #[command(after_help = "Example:\n  toolcell skills list")]
    List,
    /// Mark unused ones stale, and later archived; with --dry-run, only list them
    #[command(after_help = "Example:\n  toolcell skills curate --stale-after 60d --dry-run")]
    Curate {
        /// For a skill used at most once. Each doubling of its uses adds as much again
        #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30d")]
        stale_after: Duration,
    },
    /// Keep one in the index whether or not it is used
    #[command(after_help = "Example:\n  toolcell skills pin audit-configs")]
    Pin {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// Leave one out of the index; its files stay
    #[command(after_help = "Example:\n  toolcell skills archive audit-configs")]
    Archive {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// Make a pinned, stale or archived one active
    #[command(visible_alias = "unpin")]
    #[command(after_help = "Example:\n  toolcell skills restore audit-configs")]
    Restore {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
}

impl Action {
    pub fn has_no_preview(&self) -> bool {
        !matches!(self, Self::List | Self::Curate { .. })
    }
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let is_dry_run = config.options.dry_run == Some(true);
    let mut notices = Vec::new();
    let mut set = |name: &str, state| {
        let name = home.skill_named(name)?;
        home.archive.set_skill_state(&name, state)?;
        Ok(home.skills(&mut notices)?.into_iter().filter(|skill| skill.name == name).collect())
    };
    let skills: Vec<Skill> = match action {
        Action::Pin { name } => set(&name, SkillState::Pinned),
        Action::Archive { name } => set(&name, SkillState::Archived),
        Action::Restore { name } => set(&name, SkillState::Active),
        Action::List => home.skills(&mut notices),
        Action::Curate { stale_after } => home.curate(stale_after, is_dry_run, &mut notices),
    }?;
    for notice in &notices {
        tell(notice);
    }
    let line = |skill: &Skill| {
        format!(
            "{:24}  {:8}  {:>4} uses  {}  {}\n",
            skill.name,
            word(skill.state),
            skill.uses,
            timestamp(skill.used_at),
            skill.description
        )
    };
    printer.print(&skills, || skills.iter().map(line).collect())
}
