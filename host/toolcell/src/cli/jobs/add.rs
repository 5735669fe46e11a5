//! `toolcell jobs add`, which stores a script or a prompt with its options and its schedule.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{ArgGroup, Args};
use toolcell_jobs::{Body, JobFields, Jobs, ScriptFacts};
use toolcell_runtime::MAX_WASM_BYTES;
use toolcell_store::archive::deliveries::Destination;

use crate::cli::printing::tell;
use crate::source::{language_of, name_in_workspace, read_at_most, read_text};
use crate::{Config, Error, Language};

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("work").required(true).multiple(true)))]
#[command(after_help = "Examples:
  toolcell jobs add --schedule 'every 2h' --script audit.py --workspace services
  toolcell jobs add --schedule '0 9 * * mon' --prompt 'Sum up last week' --deliver telegram:12345")]
pub struct Arguments {
    /// 30m (once), 'every 2h', five cron fields, or an ISO time
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    schedule: String,
    /// The script to run, or - to read it from stdin. Its text is stored now
    #[arg(long, value_name = "FILE", group = "work")]
    script: Option<PathBuf>,
    /// The agent's task. With --script, the agent also gets the script's output
    #[arg(long, value_name = "TEXT", group = "work", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A name to use in place of the job's id
    #[arg(long)]
    name: Option<String>,
    /// The chat that gets the output and the failures
    #[arg(long, value_name = "PLATFORM:CHAT")]
    deliver: Option<Destination>,
    /// The IANA zone of the schedule, such as Europe/Berlin [default: the system's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Stop after this many runs
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroU32>,
    /// A skill that the agent is to read first
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skill: Vec<String>,
    /// The script's own arguments
    #[arg(last = true, requires = "script")]
    args: Vec<String>,
}

fn read_script(path: &Path, config: &Config) -> io::Result<(ScriptFacts, Vec<u8>)> {
    let mut facts = ScriptFacts {
        language: config.options.lang.or(language_of(path)),
        ..ScriptFacts::default()
    };
    if path == Path::new("-") {
        return Ok((facts, read_text(io::stdin())?.into_bytes()));
    }
    facts.name = Some(name_in_workspace(path, config.options.workspace.as_deref()));
    let code = match facts.language {
        Some(Language::Wasm) => read_at_most(File::open(path)?, MAX_WASM_BYTES)?,
        _ => read_text(File::open(path)?)?.into_bytes(),
    };
    Ok((facts, code))
}

/// Returns the id of the new job.
pub async fn add(jobs: &Arc<Jobs>, arguments: Arguments, config: &Config) -> Result<String, Error> {
    let Arguments { schedule, script, prompt, name, deliver, timezone, repeat, skill, args } =
        arguments;
    let mut body = Body::default();
    if let Some(path) = script {
        let (facts, code) = read_script(&path, config)
            .map_err(|error| Error::invalid(format!("cannot run {}: {error}", path.display())))?;
        (body.work.script, body.code) = (Some(ScriptFacts { args, ..facts }), code);
    }
    body.work.prompt = prompt;
    body.work.skills = skill.iter().map(|name| name.trim().to_owned()).collect();
    let fields = JobFields {
        name,
        schedule: Some(schedule),
        timezone,
        repeat: repeat.map(u32::from),
        deliver: Some(deliver),
        body: Some(body),
    };
    let id = jobs.add(fields, None).await?;

    let stored = config.invocation.clone().unwrap_or_default().without_secrets();
    let settings =
        ["env", "secret"].into_iter().filter_map(|flag| stored["flags"][flag].as_array());
    let names = Vec::from_iter(
        settings
            .flatten()
            .filter_map(|setting| setting.as_str())
            .filter(|setting| !setting.contains('=')),
    );
    if !names.is_empty() {
        tell(&format!(
            "no value of {} is stored; set it where the scheduler runs",
            names.join(" or ")
        ));
    }
    Ok(id)
}
