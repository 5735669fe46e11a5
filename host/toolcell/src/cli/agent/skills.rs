//! `toolcell skills`, which shows, saves, tests and curates the agent's skills.

mod save;
mod text;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Subcommand;
use serde_json::json;
use toolcell_agent::AgentError;
use toolcell_agent::home::{Home, Skill, describe_tests};
use toolcell_runtime::parse_duration;
use toolcell_store::archive::SkillState;

use super::proposals::{self, with_sandbox};
use crate::cli::printing::{Printer, tell};
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// List them, with their state and uses
    #[command(after_help = "Example:\n  toolcell skills list")]
    List,
    /// Show one's origin, versions, uses and success rate
    #[command(after_help = "Example:\n  toolcell skills show audit-configs")]
    Show {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// Make a skill of a script that has worked, for scripts to import
    #[command(after_help = "Example:\n  toolcell skills save last --name audit-configs")]
    Save(save::Arguments),
    /// Write all of them, and the memory files, to a new folder
    #[command(after_help = "Example:\n  toolcell skills export copy")]
    Export {
        /// The folder, which must be new or empty
        folder: PathBuf,
    },
    /// Test and release the skills and memory files that are different in a folder
    #[command(after_help = "Example:\n  toolcell skills import copy")]
    Import {
        /// A folder as `skills export` writes it, or a home folder
        folder: PathBuf,
    },
    /// Run one's tests in the sandbox, as a dry run
    #[command(after_help = "Example:\n  toolcell skills test audit-configs")]
    Test {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// Go back to one's previous version
    #[command(after_help = "Example:\n  toolcell skills rollback audit-configs")]
    Rollback {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// List those that are duplicates, in conflict or never used
    #[command(after_help = "Example:\n  toolcell skills report --json")]
    Report,
    /// Mark unused ones stale, and later archived, and give the report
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
    /// Retire one; scripts can still import it
    #[command(after_help = "Example:\n  toolcell skills deprecate audit-configs")]
    Deprecate {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
    /// Make one active, whatever its state
    #[command(visible_alias = "unpin")]
    #[command(after_help = "Example:\n  toolcell skills restore audit-configs")]
    Restore {
        /// The skill's name, as `skills list` shows it
        name: String,
    },
}

impl Action {
    pub fn has_no_preview(&self) -> bool {
        !matches!(
            self,
            Self::List | Self::Show { .. } | Self::Test { .. } | Self::Report | Self::Curate { .. }
        )
    }
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let is_dry_run = config.options.dry_run == Some(true);
    let set = |name: &str, state| {
        home.archive.set_skill_state(&home.skill_named(name)?, state).map_err(AgentError::from)?;
        Ok::<_, Error>(vec![find(home, name)?])
    };
    let skills = match action {
        Action::Show { name } => return show(home, &name, printer),
        Action::Save(arguments) => {
            with_sandbox(home, config, save::save(&arguments, home, config)).await?;
            return show(home, &arguments.name, printer);
        }
        Action::Export { folder } => {
            let files = home.export(&folder)?;
            let text = || format!("Wrote {files} files to {}\n", folder.display());
            return printer.print(&json!({"folder": folder, "files": files}), text);
        }
        Action::Import { folder } => {
            let ids = telling_notices(|notices| home.stage_import(&folder, notices))?;
            let release = async {
                for id in &ids {
                    home.approve(*id).await?;
                }
                Ok::<_, Error>(())
            };
            with_sandbox(home, config, release).await?;
            let line = |id| format!("Applied proposal {id}.\n");
            return printer.print(&json!({"proposals": ids}), || match ids.is_empty() {
                true => "Nothing is different.\n".into(),
                false => ids.iter().map(line).collect(),
            });
        }
        Action::Test { name } => {
            let report = with_sandbox(home, config, home.test_skill(&name)).await?;
            let text = report.as_ref().map_or("It has no scripts or tests.".into(), describe_tests);
            printer.print(&report, || text + "\n")?;
            return Ok(report.is_some_and(|report| !report.has_passed).into());
        }
        Action::Rollback { name } => {
            let id = home.last_release(&name)?;
            home.roll_back(id)?;
            return proposals::show(&home.proposal(id)?, printer);
        }
        Action::Report => {
            let findings = telling_notices(|notices| home.findings(notices))?;
            let lines = || findings.iter().map(|finding| format!("{finding}\n")).collect();
            return printer.print(&findings, lines);
        }
        Action::Curate { stale_after } => {
            let changed = telling_notices(|notices| home.curate(stale_after, is_dry_run, notices))?;
            for finding in home.findings(&mut Vec::new())? {
                tell(&finding.to_string());
            }
            changed
        }
        Action::List => telling_notices(|notices| home.skills(notices))?,
        Action::Pin { name } => set(&name, SkillState::Pinned)?,
        Action::Archive { name } => set(&name, SkillState::Archived)?,
        Action::Deprecate { name } => set(&name, SkillState::Deprecated)?,
        Action::Restore { name } => set(&name, SkillState::Active)?,
    };
    let records = home.records(skills)?;
    printer.print(&records, || records.iter().map(text::line).collect())
}

fn telling_notices<T>(work: impl FnOnce(&mut Vec<String>) -> T) -> T {
    let mut notices = Vec::new();
    let done = work(&mut notices);
    for notice in &notices {
        tell(notice);
    }
    done
}

fn find(home: &Home, name: &str) -> Result<Skill, Error> {
    let name = home.skill_named(name)?;
    let skills = telling_notices(|notices| home.skills(notices))?;
    let found = skills.into_iter().find(|skill| skill.name == name);
    found.ok_or_else(|| Error::invalid(format!("the skill {name} cannot be read")))
}

fn show(home: &Home, name: &str, printer: Printer) -> Result<u8, Error> {
    let record = home.records(vec![find(home, name)?])?.remove(0);
    printer.print(&record, || text::details(&record))
}
