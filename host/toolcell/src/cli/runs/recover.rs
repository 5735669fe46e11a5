//! `runs approve`, `deny`, `resume`, `undo` and `apply`, which make the run's cell again.

use serde_json::json;
use toolcell_runtime::exit_codes::PENDING;
use toolcell_runtime::history::{self, NextStep};
use toolcell_runtime::journal::{CallScope, Record};
use toolcell_runtime::tags::exact_json;
use toolcell_runtime::{MODEL_TOOLS, RunError};

use super::{Asked, Resumption, Runs, text};
use crate::cli::console::{Console, user_name};
use crate::cli::printing::{print_diff, tell};
use crate::cli::run::run_and_report;
use crate::cli::{asks_for_preview, cell_builder};
use crate::config::Invocation;
use crate::with::With;
use crate::{Answer, Cell, CellBuilder, Config, Error, Finding, Status, folders};

const NOT_ALL_UNDONE: u8 = 1;
const APPROVAL_STANDS: &str = "The approval stands, so run the script again";

/// These flags are left out when no script will run, since what they name may no longer be at hand.
const ONLY_FOR_SCRIPTS: [&str; 4] = ["env", "secret", "package", "artifacts"];

/// Adds a line of advice to the reason why a run that waits on a call cannot be resumed.
fn with_advice(refusal: RunError, record: &Record, advice: &str) -> RunError {
    match refusal {
        RunError::Unsafe(why) if record.held_result.is_none() => {
            RunError::Unsafe(format!("{why}\n{advice}"))
        }
        other => other,
    }
}

/// Returns the command line that made the run. A run that a program made has none.
fn invocation_of(record: &Record) -> Option<Invocation> {
    serde_json::from_value((*record.start.options).clone()).ok()
}

fn check_folder(stored: &Invocation) -> Result<(), Error> {
    if stored.cwd.is_dir() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "the run's tools started in {}, which is gone",
        stored.cwd.display()
    )))
}

/// What the cell of a stored run is made again for.
#[derive(PartialEq)]
enum Purpose {
    RunScript,
    /// Undoing or applying the run needs its tools and rules, but no sandbox.
    ChangeFiles,
}

/// Returns a builder with a stored run's flags, and those given `now` on top. It moves this process
/// to the folder that the run was started in, if that still exists, since its tools started there.
fn builder_again(
    record: &Record,
    mut stored: Invocation,
    now: &Config,
    purpose: Purpose,
) -> Result<CellBuilder, Error> {
    if purpose == Purpose::ChangeFiles {
        stored.flags.retain(|flag, _| !ONLY_FOR_SCRIPTS.contains(&flag.as_str()));
    }
    // A run's own patterns were accepted when it was made, and must not keep it from being undone.
    let own_patterns = ["hide", "protect"].iter().filter_map(|flag| stored.flags.get(*flag));
    let own_patterns = Vec::from_iter(own_patterns.flatten().cloned());
    let folder = stored.cwd.clone();
    let mut config = stored.config_again(now)?;
    if purpose == Purpose::ChangeFiles {
        config.options.runtime_class = None;
    }
    let names_model_tool = |text: &str| MODEL_TOOLS.iter().any(|tool| text.contains(tool));
    let may_ask_model = match record.start.is_direct {
        true => names_model_tool(&record.script),
        false => config.options.tools.iter().flatten().any(|name| names_model_tool(name)),
    };
    config.asks_no_model = purpose == Purpose::ChangeFiles || !may_ask_model;
    let mut builder = cell_builder(&config)?.single_run(true);
    // The calls and the rules of a conversation's run may name the agent's own tools.
    #[cfg(feature = "agent")]
    if let Some(agent) = &mut builder.agent {
        agent.is_required |= record.start.conversation.is_some();
    }
    builder.rules.excused_patterns.extend(own_patterns);
    // The cache is found before the move, since its variable may hold a relative path.
    builder.cache = folders::cache();
    std::env::set_current_dir(folder).ok();
    Ok(builder)
}

impl Runs<'_> {
    async fn load(&self, run: &str) -> Result<Record, Error> {
        Ok(self.journal.load(&self.journal.find(run).await?).await?)
    }

    fn cell_to_resume(&self, record: &Record) -> Result<Cell, Error> {
        record.check_resumable()?;
        let stored = invocation_of(record).ok_or_else(|| {
            Error::invalid("a program made this run, and only it has the tools to resume it")
        })?;
        check_folder(&stored)?;
        builder_again(record, stored, self.config, Purpose::RunScript)?.build()
    }

    pub async fn answer(&self, asked: Asked, answer: Answer) -> Result<u8, Error> {
        let record = self.load(&asked.run).await?;
        let run = &record.summary;
        let question = record.open_question();
        let is_from_command_line = invocation_of(&record).is_some();
        let resumes = is_from_command_line
            && question.is_some()
            && answer != Answer::Deny
            && !run.is_claimed
            && record.check_resumable().is_ok();
        // The cell is built before the answer is recorded. If building fails, the answer can then
        // be given again once the cause is mended.
        let cell = match resumes.then(|| self.cell_to_resume(&record)) {
            Some(Err(failure)) if answer != Answer::Always => return Err(failure),
            cell => cell,
        };
        let check_resumable = |record: &Record| match &cell {
            Some(Ok(cell)) => cell.executor.check_resumable(record),
            _ => record.check_resumable(),
        };
        let check = |record: &Record| {
            let advice = "To approve the call for a new run of the script, add --for always";
            check_resumable(record).map_err(|refusal| with_advice(refusal, record, advice))
        };
        let digest = asked.digest.as_deref().or(question.map(|question| &*question.digest));
        let by = format!("{} on the command line", user_name());
        let (run_id, next_step) =
            history::answer(&self.journal, &run.run_id, digest, (answer, &by), check).await?;
        let verb = if answer == Answer::Deny { "denied" } else { "approved" };
        match question {
            Some(_) if record.held_result.is_some() => {
                tell(&format!("{verb} the changes to files"))
            }
            Some(question) => {
                tell(&format!("{verb} {} {}", question.tool, exact_json(&question.arguments)))
            }
            None => {}
        }
        #[cfg(feature = "bots")]
        if record.start.conversation.is_some() && self.config.is_of_bot() {
            tell(crate::cli::bots::working::LEFT_WAITING);
        }
        match next_step {
            NextStep::Resume if record.has_lost_its_page() => {
                tell(&format!("the page that the run waited on has closed. {APPROVAL_STANDS}"))
            }
            NextStep::Resume if is_from_command_line => {
                check_resumable(&record)
                    .map_err(|refusal| with_advice(refusal, &record, APPROVAL_STANDS))?;
                let cell = cell.unwrap_or_else(|| self.cell_to_resume(&record))?;
                return self.resume_run(&cell, &run_id, Vec::new(), asked.stdin).await;
            }
            NextStep::Undo if is_from_command_line => return self.undo(&run_id, false).await,
            NextStep::Nothing => {}
            _ => tell("the program that made the run can now go on with it"),
        }
        self.printer.print(&json!({"run_id": run_id, "answer": answer}), String::new)
    }

    pub async fn resume(&self, resumption: Resumption) -> Result<u8, Error> {
        let Resumption { run, mut done, not_done, stdin } = resumption;
        let record = self.load(&run).await?;
        done.extend(not_done.into_iter().map(|call| (call, Finding::NotDone)));
        self.resume_run(&self.cell_to_resume(&record)?, &record.summary.run_id, done, stdin).await
    }

    async fn resume_run(
        &self,
        cell: &Cell,
        run_id: &str,
        findings: Vec<(u64, Finding)>,
        has_stdin: bool,
    ) -> Result<u8, Error> {
        let mut script = cell.resumption(run_id, findings).await?;
        let console = Console::find();
        if has_stdin {
            script = console.feed(script);
        }
        run_and_report(cell, script, &console, self.printer.json).await
    }

    pub async fn apply(&self, run: &str) -> Result<u8, Error> {
        let record = self.load(run).await?;
        // The run's own flags come first, since they may exempt paths that it has changed.
        let stored = invocation_of(&record).unwrap_or_default();
        let mut now = self.config.clone();
        now.invocation.get_or_insert_default().flags.remove("dry-run");
        let cell = (builder_again(&record, stored, &now, Purpose::ChangeFiles)?.journal(true))
            .with(record.start.workspace.as_ref(), CellBuilder::workspace)
            .build()?;
        let is_preview = asks_for_preview(self.config);
        let report = cell.executor.apply_or_preview(&record.summary.run_id, is_preview).await;
        cell.close().await;
        let report = report?;
        if record.start.is_dry_run
            && record.result.is_some_and(|result| result.status != Status::Success)
        {
            tell("the dry run had failed, so these may be only some of the changes that it meant");
        }
        self.printer.print(&report, || text::apply(&report, is_preview))
    }

    pub async fn undo(&self, run: &str, keeps_edits: bool) -> Result<u8, Error> {
        let record = self.load(run).await?;
        let has_writes = record.has_descendant_write
            || record.calls.iter().any(|call| call.scope == CallScope::Write);
        let builder = match invocation_of(&record).filter(|_| has_writes) {
            Some(stored) => {
                check_folder(&stored)?;
                builder_again(&record, stored, self.config, Purpose::ChangeFiles)?
            }
            None if has_writes => cell_builder(self.config)?.single_run(true),
            None => {
                let mut builder = Cell::builder().home(self.config.home()?).single_run(true);
                builder.side_effects.storage = Some(self.config.storage()?);
                builder
            }
        };
        let cell = builder.journal(true).build()?;
        let run_id = &record.summary.run_id;
        let report = match asks_for_preview(self.config) {
            true => cell.executor.preview_undo(run_id, keeps_edits).await,
            false => cell.executor.undo(run_id, keeps_edits, Console::find().approver()).await,
        };
        cell.close().await;
        let report = report?;
        self.printer.print(&report, || text::undo(&report))?;
        if let Some(diff) = report.diff.as_ref().filter(|_| !self.printer.json) {
            print_diff(diff)?;
        }
        Ok(match &report.approval {
            Some(_) => PENDING,
            None if report.not_undone.is_empty() => 0,
            None => NOT_ALL_UNDONE,
        })
    }
}
