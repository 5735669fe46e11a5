//! The options that apply wherever scripts run. Each is also a config key and a variable.

use std::path::PathBuf;
use std::time::Duration;

use crate::{BackendChoice, Cell, CellBuilder, Language, Limits};
use clap::builder::BoolishValueParser;
use clap::{Arg, Args, ValueEnum, ValueHint};
use toolcell_runtime::{parse_duration, parse_size};
use tracing_subscriber::filter::LevelFilter;

use crate::cli::agent::options::AgentOptions;
use crate::cli::backends::BackendOptions;
use crate::cli::failure::Failure;
use crate::cli::invocation::Invocation;
use crate::cli::progress;
use crate::cli::serve::ServeOptions;
use crate::cli::side_effects::SideEffectOptions;
use crate::cli::tables::{self, Tables};

#[derive(Args, Clone, Debug, Default)]
#[command(mut_args = share)]
pub struct Options {
    #[command(flatten)]
    pub backends: BackendOptions,
    /// For wasi: a pure-Python wheel, or a folder of packages, that scripts can import
    #[arg(long, env = "TOOLCELL_PACKAGE", value_name = "WHEEL_OR_DIR", value_hint = ValueHint::FilePath, help_heading = "Sandbox")]
    package: Vec<PathBuf>,
    /// python, javascript, typescript or wasm [default: by extension, else python]
    #[arg(long, env = "TOOLCELL_LANG", value_parser = parse_language, help_heading = "Sandbox")]
    pub lang: Option<Language>,

    /// A folder to be the script's current directory [default: an empty private one]
    #[arg(long, env = "TOOLCELL_WORKSPACE", value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Files")]
    pub workspace: Option<PathBuf>,
    /// For ssh and command: work in place in this folder there, instead of on a copy
    #[arg(long, env = "TOOLCELL_REMOTE_WORKSPACE", value_name = "DIR", help_heading = "Files")]
    remote_workspace: Option<String>,
    /// Let the script change the workspace
    #[arg(long, env = "TOOLCELL_WRITE", help_heading = "Files")]
    write: Option<bool>,
    /// Keep the files of the private folder here
    #[arg(long, env = "TOOLCELL_ARTIFACTS", value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Files")]
    artifacts: Option<PathBuf>,
    /// Treat more paths as credential files (.gitignore syntax; "!" exempts one)
    #[arg(long, env = "TOOLCELL_HIDE", value_name = "PATTERN", help_heading = "Files")]
    hide: Vec<String>,
    /// Keep paths read-only despite --write (.gitignore syntax)
    #[arg(long, env = "TOOLCELL_PROTECT", value_name = "PATTERN", help_heading = "Files")]
    protect: Vec<String>,
    /// Those of `hide` and `protect` that come from the config file.
    #[arg(skip)]
    config_patterns: Vec<String>,
    /// Let the script change .git, whose hooks later run on the host
    #[arg(long, env = "TOOLCELL_ALLOW_GIT_WRITES", help_heading = "Files")]
    allow_git_writes: Option<bool>,

    /// Wall time [default: 300s]
    #[arg(long, env = "TOOLCELL_TIMEOUT", value_name = "TIME", value_parser = parse_duration, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// CPU time [default: 60s]
    #[arg(long, env = "TOOLCELL_CPU_TIME", value_name = "TIME", value_parser = parse_duration, help_heading = "Limits")]
    cpu_time: Option<Duration>,
    /// Memory [default: 512MiB]
    #[arg(long, env = "TOOLCELL_MEMORY", value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    memory: Option<u64>,
    /// Disk space that the script may add [default: 1GiB]
    #[arg(long, env = "TOOLCELL_DISK", value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    disk: Option<u64>,
    /// Processes and threads [default: 256]
    #[arg(long, env = "TOOLCELL_MAX_PROCESSES", value_name = "N", help_heading = "Limits")]
    max_processes: Option<u64>,
    /// Tool calls [default: 10000]
    #[arg(long, env = "TOOLCELL_MAX_TOOL_CALLS", value_name = "N", help_heading = "Limits")]
    max_tool_calls: Option<u64>,
    /// Tool calls that have side effects and, if you set it, changed files [default: 1000]
    #[arg(long, env = "TOOLCELL_MAX_WRITES", value_name = "N", help_heading = "Limits")]
    max_writes: Option<u64>,
    /// Stdout kept in the result; streamed output is not cut [default: 50000]
    #[arg(long, env = "TOOLCELL_MAX_OUTPUT", value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    max_output: Option<u64>,

    /// The tools to grant, with commas; '' grants none [default: all]
    #[arg(
        long,
        env = "TOOLCELL_TOOLS",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Grants"
    )]
    tools: Option<Vec<String>>,
    /// Set a variable in the sandbox, or pass the host's on
    #[arg(
        long,
        env = "TOOLCELL_ENV",
        hide_env_values = true,
        value_name = "NAME[=VALUE]",
        help_heading = "Grants"
    )]
    env: Vec<String>,
    /// Like --env, and mask the value in what is shown or logged
    #[arg(
        long,
        env = "TOOLCELL_SECRET",
        hide_env_values = true,
        value_name = "NAME",
        help_heading = "Grants"
    )]
    secret: Vec<String>,
    /// Let the script open sockets (on wasi, only its terminal)
    #[arg(long, env = "TOOLCELL_NETWORK", help_heading = "Grants")]
    network: Option<bool>,
    /// A host that the web tools may reach: example.com, *.example.com, * or 10.0.0.0/8
    #[arg(
        long,
        env = "TOOLCELL_ALLOW_HOST",
        value_name = "HOST",
        value_delimiter = ',',
        help_heading = "Grants"
    )]
    allow_host: Vec<String>,
    /// Mount the MCP servers of a client's JSON config
    #[arg(long, env = "TOOLCELL_MCP_CONFIG", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Grants")]
    mcp_config: Vec<PathBuf>,

    #[command(flatten)]
    pub side_effects: SideEffectOptions,
    #[command(flatten)]
    pub serving: ServeOptions,
    #[command(flatten)]
    pub agent: AgentOptions,
    #[arg(skip)]
    pub tables: Tables,
    #[arg(skip)]
    pub invocation: Invocation,

    /// Settings in TOML [default: config.toml in toolcell's home folder]
    #[arg(long, env = "TOOLCELL_CONFIG", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Setup")]
    pub config: Option<PathBuf>,
    /// Use a separate home: its own config, journal, conversations, memory and skills
    #[arg(long, env = "TOOLCELL_PROFILE", value_name = "NAME", value_parser = parse_profile, help_heading = "Setup")]
    profile: Option<String>,
    /// Log each run and tool call to stderr
    #[arg(long, env = "TOOLCELL_LOG_FORMAT", value_name = "FORMAT", help_heading = "Setup")]
    pub log_format: Option<LogFormat>,
    /// off, error, warn, info or debug [default: warn, or info with --log-format]
    #[arg(long, env = "TOOLCELL_LOG_LEVEL", value_name = "LEVEL", help_heading = "Setup")]
    pub log_level: Option<LevelFilter>,
}

/// Makes an option usable on either side of the subcommand, and `--write=false` able to undo a config.
fn share(option: Arg) -> Arg {
    let is_switch = option.get_value_parser().type_id() == clap::value_parser!(bool).type_id();
    let option = option.global(true).hide_env(true);
    if !is_switch {
        return option;
    }
    (option.value_parser(BoolishValueParser::new()).value_name("BOOL").hide_possible_values(true))
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
}

fn parse_language(name: &str) -> Result<Language, &'static str> {
    serde_json::from_value(name.to_lowercase().into())
        .map_err(|_| "expected python, javascript, typescript or wasm")
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn parse_profile(name: &str) -> Result<String, &'static str> {
    let is_plain =
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_plain.then(|| name.into()).ok_or("expected letters, digits, - and _")
}

fn variable(flag: &str, text: &str) -> Result<(String, String), Failure> {
    let value = match text.split_once('=') {
        Some((name, value)) => return Ok((name.into(), value.into())),
        None => std::env::var(text),
    };
    Ok((text.into(), value.map_err(|error| Failure::usage(format!("{flag} {text}: {error}")))?))
}

/// Applies a builder's method for each value that was given: none, one or many.
pub trait With: Sized {
    fn with<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }
}

impl With for Limits {}
impl With for CellBuilder {}

impl Options {
    /// Whether `--dry-run` came with this command. In the config it is about scripts alone.
    pub fn asks_for_preview(&self) -> bool {
        self.side_effects.dry_run == Some(true) && self.invocation.flags.contains_key("dry-run")
    }

    pub fn home(&self) -> Result<PathBuf, Failure> {
        let home = crate::folders::home()
            .ok_or_else(|| Failure::usage("this user has no home folder; set TOOLCELL_HOME"))?;
        Ok(self.profile.iter().fold(home, |home, name| home.join("profiles").join(name)))
    }

    pub fn builder(&self) -> Result<CellBuilder, Failure> {
        let (script, terminal) = (self.backends.for_script(), self.backends.for_terminal());
        let terminal = (terminal != script).then(|| self.backends.choose(terminal)).transpose()?;
        Ok(self.builder_on(self.backends.choose(script)?)?.with(terminal, CellBuilder::terminal))
    }

    pub fn limits(&self) -> Limits {
        Limits::default()
            .with(self.timeout, Limits::timeout)
            .with(self.cpu_time, Limits::cpu_time)
            .with(self.memory, Limits::memory_bytes)
            .with(self.disk, Limits::disk_bytes)
            .with(self.max_processes, Limits::max_processes)
            .with(self.max_tool_calls, Limits::max_tool_calls)
            .with(self.max_writes, Limits::max_writes)
            .with(self.max_output.map(|bytes| bytes as usize), Limits::max_output_bytes)
    }

    /// With every option but those that choose a backend.
    pub fn builder_on(&self, backend: BackendChoice) -> Result<CellBuilder, Failure> {
        let tools = self
            .tools
            .as_ref()
            .map(|names| names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()));
        let variables = |flag, texts: &[String]| {
            texts.iter().map(|text| variable(flag, text)).collect::<Result<Vec<_>, _>>()
        };
        let mut builder = self.tables.apply(Cell::builder()).map_err(Failure::usage)?;
        for path in &self.mcp_config {
            // A client starts us without a shell, which would have expanded it.
            let path = PathBuf::from(super::config::resolve(&path.to_string_lossy(), "".as_ref()));
            builder = tables::mount_from_json(builder, &path, &self.tables)
                .map_err(|problem| Failure::usage(format!("{}: {problem}", path.display())))?;
        }
        builder.side_effects.home = self.home().ok();
        // A config speaks for every run, and one without a workspace has nothing to hide.
        if self.workspace.is_none() && self.remote_workspace.is_none() {
            builder.rules.excused_patterns.clone_from(&self.config_patterns);
        }
        builder.offers_skills = true;
        builder.side_effects.options = self.invocation.clone().without_secrets();
        Ok((self.side_effects.apply(builder))
            .with(&self.package, CellBuilder::package)
            .with(&self.allow_host, CellBuilder::allow_host)
            .with(self.serving.max_sessions, CellBuilder::max_sessions)
            .with(self.serving.session_timeout, CellBuilder::session_timeout)
            .backend(backend)
            .with(self.lang, CellBuilder::language)
            .limits(self.limits())
            .with(&self.remote_workspace, CellBuilder::remote_workspace)
            .with(&self.workspace, CellBuilder::workspace)
            .with(self.write, CellBuilder::writable)
            .with(&self.artifacts, CellBuilder::artifacts)
            .with(&self.hide, CellBuilder::hide)
            .with(&self.protect, CellBuilder::protect)
            .with(self.allow_git_writes, CellBuilder::allow_git_writes)
            .with(&self.config, CellBuilder::reserve)
            .with(tools, CellBuilder::only_tools)
            .with(variables("--env", &self.env)?, |builder, (name, value)| builder.env(name, value))
            .with(variables("--secret", &self.secret)?, |builder, (name, value)| {
                builder.secret(name, value)
            })
            .with(self.network, CellBuilder::network)
            .on_progress(progress::reporter(self.log_format.is_some())))
    }

    /// Rules and masks only restrict, so a flag adds to those of the config and does not drop them.
    pub fn keep_restrictions_of(&mut self, config: Self) {
        self.config_patterns = [&config.hide[..], &config.protect[..]].concat();
        self.hide.splice(..0, config.hide);
        self.protect.splice(..0, config.protect);
        self.secret.splice(..0, config.secret);
        self.side_effects.keep_restrictions_of(config.side_effects);
    }
}
