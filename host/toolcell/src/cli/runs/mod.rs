//! `toolcell runs`, which looks at the runs in the journal and acts on them.

mod files;
mod recover;
mod tenant_of_run;
pub mod text;

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use toolcell_runtime::journal::{Journal, RunView};
use toolcell_runtime::{Secrets, history};
use toolcell_store::{Retention, Store};

use super::printing::{Printer, print_diff};
use super::{asks_for_preview, audit};
use crate::{Answer, Config, Error, Finding};

/// Without `--json`, `runs show` cuts each call's arguments and result to this length.
const MAX_VALUE_BYTES: usize = 200;

#[derive(Args)]
#[command(
    after_help = "RUN is a run's id, its first or last characters, or `last`. With --workspace it must be a run in
that folder.

Examples:
  toolcell runs diff last --stat
  toolcell runs apply last
  toolcell runs undo last
  toolcell runs approve 4f1c --for run"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Subcommand)]
enum Action {
    /// List the runs in the journal, newest first
    #[command(after_help = "Example:\n  toolcell runs list -n 5")]
    List {
        /// How many runs to list
        #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Show a run's script, calls and result
    #[command(after_help = "Example:\n  toolcell runs show last --json")]
    Show {
        /// The run's id, its first or last characters, or `last`
        run: String,
    },
    /// Show what a run changed in its workspace
    #[command(after_help = "Example:\n  toolcell runs diff last --stat")]
    Diff {
        /// The run's id, its first or last characters, or `last`
        run: String,
        /// Show only how many lines of each file changed
        #[arg(long)]
        stat: bool,
    },
    /// List or save the files that a run made in /mnt/data, and its images
    #[command(after_help = "Example:\n  toolcell runs files last --out results")]
    Files {
        /// The run's id, its first or last characters, or `last`
        run: String,
        /// Save them in this folder
        #[arg(long, short, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Make the changes to files that a dry run showed, without running its script again
    #[command(after_help = "Example:\n  toolcell runs apply last")]
    Apply {
        /// The run's id, its first or last characters, or `last`
        run: String,
    },
    /// Restore a run's files, and compensate its other writes; with --dry-run, only show how
    #[command(after_help = "Example:\n  toolcell runs undo last --dry-run")]
    Undo {
        /// The run's id, its first or last characters, or `last`
        run: String,
        /// Leave files that were edited since as they are, instead of refusing
        #[arg(long)]
        keep_edits: bool,
    },
    /// Approve the call that a run waits for, and go on with the run
    #[command(after_help = "Example:\n  toolcell runs approve last --for run")]
    Approve {
        #[command(flatten)]
        question: Asked,
        /// How long it holds, for exactly these arguments
        #[arg(long = "for", default_value = "once")]
        scope: Scope,
    },
    /// Refuse the call that a run waits for
    #[command(after_help = "Example:\n  toolcell runs deny last")]
    Deny(Asked),
    /// Go on with a run that crashed or was stopped, repeating no finished write
    #[command(after_help = "Example:\n  toolcell runs resume last --not-done 3")]
    Resume(Resumption),
    /// List the approvals that hold for every run
    #[command(after_help = "Example:\n  toolcell runs approvals --json")]
    Approvals,
    /// Withdraw an approval that holds for every run
    #[command(after_help = "Example:\n  toolcell runs revoke 9c41e07b2a6d48f3b15e0c7d8a2f6e94")]
    Revoke {
        /// The approval's digest, as `runs approvals` lists it
        digest: String,
    },
}

#[derive(Args)]
struct Asked {
    /// The run's id, its first or last characters, or `last`
    run: String,
    /// Only if this is still the open question
    #[arg(long)]
    digest: Option<String>,
    /// The run reads more of its stdin than was recorded: give it ours, which must start the same
    #[arg(long)]
    stdin: bool,
}

#[derive(Args)]
struct Resumption {
    /// The run's id, its first or last characters, or `last`
    run: String,
    /// A write whose outcome was unknown took effect, with this result in JSON [default: null]
    #[arg(long, value_name = "CALL[=RESULT]", value_parser = parse_done)]
    done: Vec<(u64, Finding)>,
    /// It did not, so make it again
    #[arg(long, value_name = "CALL")]
    not_done: Vec<u64>,
    /// The run reads more of its stdin than was recorded: give it ours, which must start the same
    #[arg(long)]
    stdin: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    Once,
    Run,
    Always,
}

fn parse_done(text: &str) -> Result<(u64, Finding), String> {
    let (call, result) = text.split_once('=').unwrap_or((text, "null"));
    let result =
        serde_json::from_str(result).map_err(|error| format!("the result is not JSON: {error}"))?;
    Ok((call.parse().map_err(|_| "expected a call's number")?, Finding::Done(result)))
}

impl Arguments {
    /// Whether the command changes something, and cannot keep the promise of `--dry-run`. `resume`
    /// is not among these, since it checks that its grants are those of the run.
    pub fn has_no_preview(&self) -> bool {
        matches!(
            self.action,
            Action::Approve { .. }
                | Action::Deny(_)
                | Action::Revoke { .. }
                | Action::Files { out: Some(_), .. }
        )
    }

    /// Whether even a failure should be printed as a result.
    pub fn wants_result(&self) -> bool {
        self.printer.json && matches!(self.action, Action::Approve { .. } | Action::Resume(_))
    }
}

impl Action {
    fn run_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Show { run }
            | Self::Diff { run, .. }
            | Self::Files { run, .. }
            | Self::Apply { run }
            | Self::Undo { run, .. }
            | Self::Approve { question: Asked { run, .. }, .. }
            | Self::Deny(Asked { run, .. })
            | Self::Resume(Resumption { run, .. }) => Some(run),
            Self::List { .. } | Self::Approvals | Self::Revoke { .. } => None,
        }
    }
}

/// Resolves `run` among the runs of the workspace that was named with the command. If none was
/// named, it returns `run` as it is.
async fn find_in_workspace(store: &Store, run: &str, config: &Config) -> Result<String, Error> {
    let named = config.options.workspace.as_ref().filter(|_| super::was_given(config, "workspace"));
    let Some(named) = named else { return Ok(run.to_owned()) };
    let folder = named.canonicalize().unwrap_or_else(|_| named.clone()).display().to_string();
    if run.trim().eq_ignore_ascii_case("last") {
        return Ok(store.last_in(folder).await?);
    }
    let record = store.load(&store.find(run).await?).await?;
    match record.start.workspace {
        Some(own) if own == folder => Ok(record.summary.run_id),
        own => Err(Error::invalid(format!(
            "that run had {}, and not {folder}",
            own.map_or("no workspace".into(), |own| format!("the workspace {own}"))
        ))),
    }
}

struct Runs<'a> {
    journal: Arc<dyn Journal>,
    config: &'a Config,
    printer: Printer,
}

fn open_store(config: &Config) -> Result<Arc<Store>, Error> {
    Ok(Arc::new(Store::new(config.storage()?, Retention::default()).audited(config.audit()?)))
}

pub async fn act(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let mut store = open_store(config)?;
    let Arguments { mut action, printer } = arguments;
    let of_tenant = match action.run_mut() {
        Some(run) => tenant_of_run::config_for(&store, run, config).await?,
        None => None,
    };
    let config = of_tenant.as_ref().unwrap_or(config);
    if of_tenant.is_some() {
        store = open_store(config)?;
    }
    if let Some(run) = action.run_mut() {
        *run = find_in_workspace(&store, run, config).await?;
    }
    // The journal itself logs approvals and denials.
    let decision = match &action {
        _ if asks_for_preview(config) => None,
        Action::Apply { run } => Some(("runs.apply", store.find(run).await?)),
        Action::Undo { run, .. } => Some(("runs.undo", store.find(run).await?)),
        Action::Resume(Resumption { run, .. }) => Some(("runs.resume", store.find(run).await?)),
        Action::Revoke { digest } => Some(("approvals.revoke", digest.clone())),
        _ => None,
    };
    let performing = perform(action, store, config, printer);
    match decision {
        Some((action, object)) => audit::decide(config, action, &object, performing).await,
        None => performing.await,
    }
}

async fn perform(
    action: Action,
    store: Arc<Store>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let runs = Runs { journal: store.clone(), config, printer };
    // The journal knows the secrets that occur in each run.
    let secrets = Secrets::default();
    match action {
        Action::List { limit } => {
            let list = Vec::from_iter(store.list(limit).await?.into_iter().map(RunView::from));
            printer.print(&list, || text::list(&list))
        }
        Action::Show { run } => {
            let max_bytes = if printer.json { usize::MAX } else { MAX_VALUE_BYTES };
            let view = history::show(&*store, &run, &secrets, max_bytes).await?;
            printer.print(&view, || text::run(&view))
        }
        Action::Diff { run, stat } => {
            let diff = history::diff(store, &run, &secrets, usize::MAX).await?;
            match (stat, printer.json) {
                (true, _) => {
                    printer.print(&json!({"files": diff.files}), || text::stat(&diff.files))
                }
                (false, true) => printer.print(&json!({"diff": diff.text}), String::new),
                (false, false) => Ok(print_diff(&diff.text).map(|()| 0)?),
            }
        }
        Action::Files { run, out } => {
            files::list_or_save(store, &run, out.as_deref(), printer).await
        }
        Action::Apply { run } => runs.apply(&run).await,
        Action::Undo { run, keep_edits } => runs.undo(&run, keep_edits).await,
        Action::Approve { question, scope } => {
            let answer = match scope {
                Scope::Once => Answer::Once,
                Scope::Run => Answer::Run,
                Scope::Always => Answer::Always,
            };
            runs.answer(question, answer).await
        }
        Action::Deny(question) => runs.answer(question, Answer::Deny).await,
        Action::Resume(resumption) => runs.resume(resumption).await,
        Action::Approvals => {
            let saved = store.approvals().await?;
            let each = saved.iter().map(|(question, by)| {
                json!({
                    "digest": question.digest,
                    "tool": question.tool,
                    "arguments": question.arguments,
                    "approved_by": by,
                })
            });
            printer.print(&Vec::from_iter(each), || text::approvals(&saved))
        }
        Action::Revoke { digest } => match store.revoke(digest.trim()).await? {
            true => printer.print(&json!({"revoked": digest}), String::new),
            false => Err(Error::invalid(
                "no approval has that digest; `toolcell runs approvals` lists them",
            )),
        },
    }
}
