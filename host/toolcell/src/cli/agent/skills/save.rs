//! `toolcell skills save`, which makes a skill of a script in the journal.

use std::sync::Arc;

use clap::Args;
use serde::Deserialize;
use serde_json::json;
use toolcell_agent::home::{CONVERSION_RUN, Home, SavedScript, TEST_RUN};
use toolcell_runtime::journal::{Journal, Record};
use toolcell_runtime::{Language, Status};
use toolcell_store::archive::{Author, Origin};
use toolcell_store::{Retention, Store};

use crate::cli::printing::tell;
use crate::{Config, Error};

/// `last` is looked for among this many of the newest runs.
const MAX_RUNS_SEARCHED: usize = 200;

#[derive(Args)]
pub struct Arguments {
    /// The run's id, its first or last characters, or `last`
    run: String,
    /// The new skill's name
    #[arg(long)]
    pub name: String,
    /// When to use it, as the model reads it in the index [default: the name]
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The folder in skills/ to put it in
    #[arg(long, value_name = "NAME")]
    category: Option<String>,
    /// The module's name
    #[arg(long, value_name = "NAME", default_value = "main")]
    module: String,
}

fn has_own_script(record: &Record) -> bool {
    let is_ours = |name: &str| [TEST_RUN, CONVERSION_RUN].contains(&name);
    let start = &record.start;
    !(start.is_direct || start.is_relay || start.name.as_deref().is_some_and(is_ours))
}

/// Finds a run that has a script. `last` passes over a model's direct calls and toolcell's own runs.
async fn find(journal: &dyn Journal, run: &str) -> Result<Record, Error> {
    let ids = match run {
        "last" => {
            journal.list(MAX_RUNS_SEARCHED).await?.into_iter().map(|run| run.run_id).collect()
        }
        _ => vec![journal.find(run).await?],
    };
    for id in ids {
        let record = journal.load(&id).await?;
        if has_own_script(&record) {
            return Ok(record);
        }
    }
    Err(Error::invalid(format!("{run} is no run of a script; `toolcell runs list` shows them")))
}

fn check(record: &Record) -> Result<(), Error> {
    let secret = record.secrets.iter().find(|(_, value)| record.script.contains(value));
    let problem = if record.summary.status != Some(Status::Success) {
        "did not succeed".into()
    } else if Language::deserialize(&json!(record.start.request)["lang"])
        .is_ok_and(|language| language != Language::Python)
    {
        "is not in Python, so it cannot be imported".into()
    } else if let Some((name, _)) = secret {
        format!("has the secret {name} in its code")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the script of run {} {problem}", record.summary.run_id)))
}

/// The command is the user's own approval, so the proposal is applied at once.
pub async fn save(arguments: &Arguments, home: &Arc<Home>, config: &Config) -> Result<(), Error> {
    let journal = Store::new(config.storage()?, Retention::default());
    let record = find(&journal, &arguments.run).await?;
    check(&record)?;
    let Arguments { name, description, category, module, .. } = arguments;
    let origin = Origin {
        author: Author::User,
        conversation_id: record.start.conversation,
        task_id: None,
        run_id: Some(record.summary.run_id),
        workspace: record.start.workspace,
    };
    let saved = SavedScript {
        name,
        description: &description.clone().unwrap_or_else(|| name.replace(['-', '_'], " ")),
        category: category.as_deref(),
        module,
        code: &record.script,
        origin,
    };
    let (id, notes) = home.stage_script(saved).await?;
    for note in notes {
        tell(&note);
    }
    Ok(home.approve(id).await?)
}
