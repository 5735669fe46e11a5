//! Makes the cells of scheduled jobs from their stored flags, and reads the settings for jobs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use serde::Deserialize;
use serde_json::Value;
use toolcell_agent::AgentError;
use toolcell_jobs::{CellSettings, CellSource, JobCell, Jobs};
use toolcell_runtime::{Executor, MODEL_TOOLS};
use toolcell_store::archive::deliveries::Destination;

use super::ENTRANCES;
use crate::config::{Config, Invocation};
use crate::source::resolve;
use crate::{Cell, Error, Tool, folders};

/// The entrances that have `cronjob` by default. A person is there to approve its calls.
const USUAL_ENTRANCES: [&str; 4] = ["terminal", "http", "gateway", "bot"];

/// Makes the cells of one home folder's jobs.
struct JobCells {
    /// The settings of this process, which only the jobs that it makes itself get.
    own: Config,
    /// Whether new jobs come from the model, and so have the agent's flags.
    is_for_agent: bool,
}

fn invalid(error: Error) -> AgentError {
    AgentError::Invalid(error.to_string())
}

impl CellSource for JobCells {
    fn for_new_job(&self, asks_model: bool) -> Result<(JobCell, CellSettings), AgentError> {
        let mut config = self.own.clone();
        let Some(invocation) = &mut config.invocation else {
            return Err(AgentError::Invalid(
                "only the toolcell command can make jobs, since a program's settings cannot be stored".into(),
            ));
        };
        invocation.has_agent = asks_model || self.is_for_agent;
        // Unlike other paths, this one may be a bare name, or a path on another machine.
        for python in invocation.flags.get_mut("python").into_iter().flatten() {
            if python.contains('/') && invocation.cwd.join(&*python).exists() {
                *python = resolve(python, &invocation.cwd);
            }
        }
        let settings =
            CellSettings { invocation: invocation.clone().without_secrets(), asks_model };
        Ok((config.job_cell(asks_model).map_err(invalid)?, settings))
    }

    fn for_stored_job(&self, settings: &CellSettings) -> Result<JobCell, AgentError> {
        // A job belongs to the home folder that it is stored in, however that was named at the time.
        let mut stored = Invocation::deserialize(&settings.invocation)?;
        stored.flags.remove("profile");
        stored
            .flags
            .extend(self.own.options.profile.clone().map(|name| ("profile".into(), vec![name.0])));
        stored.flags.remove("tenant");
        stored
            .flags
            .extend(self.own.tenant_name().map(|name| ("tenant".into(), vec![name.into()])));
        let config = stored.config_in(self.own.home.clone(), &self.own);
        config.and_then(|config| config.job_cell(settings.asks_model)).map_err(invalid)
    }

    fn for_syntax_check(&self) -> Result<Option<Arc<Executor>>, AgentError> {
        // Such a backend has a Python of its own, whose syntax may be newer.
        if self.own.script_backend().has_shell {
            return Ok(None);
        }
        let cell = Cell::builder().journal(false).single_run(true).build().map_err(invalid)?;
        Ok(Some(cell.executor.clone()))
    }

    fn changed_at(&self, settings: &CellSettings) -> Option<SystemTime> {
        let file = match settings.invocation["flags"]["config"][0].as_str() {
            Some(named) => named.into(),
            None => self.own.owners_home().ok()?.join(folders::CONFIG),
        };
        file.metadata().ok()?.modified().ok()
    }
}

impl Config {
    /// Returns the jobs of this home folder.
    pub(crate) fn jobs(&self) -> Result<Jobs, Error> {
        self.jobs_with(JobCells { own: self.clone(), is_for_agent: false })
    }

    /// Returns `cronjob`, with the entrances that have it unless `[entrances]` says otherwise.
    pub(in crate::config) fn cronjob_tool(&self) -> (Tool, Vec<String>) {
        let is_named = self.options.tools.iter().flatten().any(|name| name.trim() == "cronjob");
        let entrances = if is_named { &ENTRANCES[..] } else { &USUAL_ENTRANCES };
        let own = self.clone();
        let open = move || {
            own.jobs_with(JobCells { own: own.clone(), is_for_agent: true }).map_err(invalid)
        };
        (Jobs::tool(open), entrances.iter().map(|name| name.to_string()).collect())
    }

    fn jobs_with(&self, cells: JobCells) -> Result<Jobs, Error> {
        let mut jobs = Jobs::new(self.agent_home()?, self.storage()?, Arc::new(cells));
        // The rest of the table is left unread, since only the gateway has its credentials.
        let Some(tables) = self.tables.iter().rfind(|tables| tables.all.contains_key("gateway"))
        else {
            return Ok(jobs);
        };
        for (key, value) in tables.entries("gateway").map_err(Error::Invalid)? {
            if value.is_object() {
                let check = match value["platform"].as_str().unwrap_or(&key) {
                    #[cfg(feature = "gateway")]
                    kind if kind.eq_ignore_ascii_case("email") => {
                        toolcell_gateway::platforms::email::check_chat
                    }
                    _ => |_: &str| Ok(()),
                };
                jobs.platforms.push((key, check));
            } else if key == "notify" {
                let chat = self
                    .reader(tables)
                    .read::<String>(value)
                    .and_then(|text| text.parse::<Destination>());
                jobs.notify =
                    Some(chat.map_err(|why| Error::Invalid(format!("[gateway] notify: {why}")))?);
            }
        }
        Ok(jobs)
    }

    fn job_cell(mut self, asks_model: bool) -> Result<JobCell, Error> {
        let names_model_tool =
            self.options.tools.iter().flatten().any(|name| MODEL_TOOLS.contains(&name.trim()));
        self.asks_no_model = !asks_model && !names_model_tool;
        let folder = self.invocation.as_ref().map(|invocation| invocation.cwd.clone());
        self.start_programs_in(&folder.unwrap_or_default());
        let mut declared_approvals = BTreeMap::new();
        for (tool, effects) in self.table::<Value>("effects").map_err(Error::Invalid)? {
            declared_approvals
                .extend(effects["approval"].as_bool().map(|is_needed| (tool, is_needed)));
        }
        // A pool of instances takes so much address space that only a few cells could have one.
        let is_all_wasi = self.chosen_backends().iter().all(|kind| !kind.has_shell);
        let cell = self.builder()?.single_run(is_all_wasi && !asks_model).build()?;
        Ok(JobCell {
            executor: cell.executor.clone(),
            agent: cell.agent.clone(),
            declared_approvals,
            close: Box::new(move || {
                let cell = cell.clone();
                async move { cell.close().await }.boxed()
            }),
        })
    }

    /// Has the programs of tools and servers start in `folder` instead of this process's own.
    fn start_programs_in(&mut self, folder: &Path) {
        let tables = self.tables.iter_mut().flat_map(|tables| &mut tables.all);
        let with_programs = tables.filter(|(name, _)| ["tool", "mcp"].contains(&name.as_str()));
        let entries = with_programs.filter_map(|(_, table)| table.as_object_mut()).flatten();
        for entry in entries.filter_map(|(_, entry)| entry.as_object_mut()) {
            if entry.contains_key("command") {
                entry.entry("cwd").or_insert(folder.to_string_lossy().into());
            }
        }
    }
}
