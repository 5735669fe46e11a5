//! Every option, with a row for each.
//!
//! A row makes a field of [`Options`], a config key, a `TOOLCELL_*` variable, a keyword of Python's
//! `Cell`, and a flag with its help. The only other place that a new option needs is the line that
//! acts on it, which for an option of runs is in `to_builder.rs`.

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use toolcell_runtime::Language;
use tracing::level_filters::LevelFilter;

use super::option_info::{Group, OptionInfo};
use super::storage::Lease;
use super::values::{AgentMode, Api, ContextTokens, Field, LogFormat, ProfileName, TenantName};
use crate::backends::BackendKind;
use crate::database::Database;

/// Declares [`Options`] and [`OPTIONS`] from rows of the form `name "VALUE": Type [modifiers],`.
/// The doc comment is the help, `VALUE` names the value in it, and the modifiers are methods of
/// [`OptionInfo`].
macro_rules! options {
    ($($group:ident { $(
        #[doc = $help:literal] $name:ident $value_name:literal: $type:ty $([$($modifier:ident),*])?,
    )* })*) => {
        /// The value of each option, or nothing for one that was not given.
        #[derive(Clone, Default)]
        pub struct Options {
            $($(#[doc = $help] pub $name: $type,)*)*
        }

        pub static OPTIONS: &[OptionInfo] = &[$($(
            OptionInfo::new::<$type>(stringify!($name), $value_name, $help, Group::$group)
                $($(.$modifier())*)?,
        )*)*];

        impl Options {
            /// Parses the words that were given for an option.
            pub(super) fn set(&mut self, option: &OptionInfo, words: &[OsString]) -> Result<(), String> {
                match option.name {
                    $($(stringify!($name) => self.$name = Field::parse(words)?,)*)*
                    _ => unreachable!("every option has a field"),
                }
                Ok(())
            }

            /// Drops every option that `keeps` does not accept.
            pub(super) fn only(mut self, keeps: impl Fn(&OptionInfo) -> bool) -> Self {
                let mut is_kept = OPTIONS.iter().map(keeps);
                $($(if is_kept.next() == Some(false) {
                    self.$name = Default::default();
                })*)*
                self
            }

            /// Takes over each option that `stronger` sets.
            pub(super) fn merge(&mut self, stronger: Self) {
                let mut adds_up = OPTIONS.iter().map(|option| option.adds_up);
                $($(self.$name.merge(stronger.$name, adds_up.next() == Some(true));)*)*
            }
        }
    };
}

options! {
    Sandbox {
        /// Where scripts run [default: wasi]
        backend "NAME": Option<&'static BackendKind>,
        /// Where `terminal` and the file tools work [default: the script's backend]
        terminal "NAME": Option<&'static BackendKind>,
        /// python, javascript, typescript or wasm [default: by extension, else python]
        lang "NAME": Option<Language>,
        /// For wasi: a pure-Python wheel, or a folder of packages, that scripts can import
        package "WHEEL_OR_DIR": Vec<PathBuf>,
        /// Install a package for every script, such as rich or 'rich>=13'
        with "PACKAGE": Vec<String>,
        /// Packages that a script's PEP 723 block may add; a last * matches any ending
        allow_package "NAMES": Vec<String> [with_commas],
        /// Refuse a script whose tool calls the type checker finds wrong
        check "BOOL": Option<bool>,
    }
    Files {
        /// A file to put in /mnt/data
        file "PATH": Vec<PathBuf>,
        /// A folder to be the script's current directory [default: /mnt/data]
        workspace "DIR": Option<PathBuf>,
        /// For ssh, command and a named sandbox: work in place in this folder there, instead of on a copy
        remote_workspace "DIR": Option<String>,
        /// Let the script change the workspace
        write "BOOL": Option<bool>,
        /// Keep the files of the private folder here
        artifacts "DIR": Option<PathBuf>,
        /// Treat more paths as credential files (.gitignore syntax; "!" exempts one)
        hide "PATTERN": Vec<String> [restricts],
        /// Keep paths read-only despite --write (.gitignore syntax)
        protect "PATTERN": Vec<String> [restricts],
        /// Let the script change .git, whose hooks later run on the host
        allow_git_writes "BOOL": Option<bool>,
    }
    Limits {
        /// Wall time [default: 300s]
        timeout "TIME": Option<Duration>,
        /// CPU time [default: 60s]
        cpu_time "TIME": Option<Duration>,
        /// Memory [default: 512MiB]
        memory "SIZE": Option<ByteSize>,
        /// Disk space that the script may add [default: 1GiB]
        disk "SIZE": Option<ByteSize>,
        /// Processes and threads [default: 256]
        max_processes "N": Option<u64>,
        /// Tool calls [default: 10000]
        max_tool_calls "N": Option<u64>,
        /// Tool calls that have side effects and, if you set it, changed files [default: 1000]
        max_writes "N": Option<u64>,
        /// Stdout kept in the result; streamed output is not cut [default: 50000]
        max_output "SIZE": Option<ByteSize>,
    }
    Grants {
        /// The tools to grant, with commas; '' grants none [default: all]
        tools "NAMES": Option<Vec<String>> [with_commas],
        /// Mount the MCP servers of a client's JSON config
        mcp_config "FILE": Vec<PathBuf>,
        /// A host for the web tools and browser: example.com, *.example.com, * or 10.0.0.0/8
        allow_host "HOST": Vec<String> [with_commas],
        /// Set a global variable of the script, to JSON or else to text
        var "NAME=VALUE": Vec<String>,
        /// Set a variable in the sandbox, or pass the host's on
        env "NAME[=VALUE]": Vec<String>,
        /// Like --env, and mask the value in what is shown or logged
        secret "NAME": Vec<String> [restricts],
        /// Let the script open sockets (on wasi, only its terminal)
        network "BOOL": Option<bool>,
    }
    Browser {
        /// Tell models of the browser tools that --allow-host adds; =false removes those
        browser "BOOL": Option<bool>,
        /// The browser's program [default: chromium or google-chrome]
        chromium "PATH": Option<PathBuf>,
        /// With =false, turn off Chromium's own sandbox, which does not work for root
        browser_sandbox "BOOL": Option<bool>,
        /// Browsers at once; further runs wait [default: 4]
        max_browsers "N": Option<NonZeroU16>,
        /// Memory of one browser [default: 2GiB]
        browser_memory "SIZE": Option<ByteSize>,
    }
    SideEffects {
        /// Show the diff and list other writes, and keep nothing
        dry_run "BOOL": Option<bool>,
        /// Tools or groups whose calls need approval
        ask "NAMES": Vec<String> [with_commas, restricts],
        /// Tools or groups whose calls are refused
        deny "NAMES": Vec<String> [with_commas, restricts],
        /// Tools or groups whose calls need no approval, unless a rule asks for it
        allow "NAMES": Vec<String> [with_commas],
        /// How long a question stays open before the run ends as pending [default: 10m]
        approval_timeout "TIME": Option<Duration>,
    }
    Journal {
        /// With =false, store nothing of a run: no resume, dry run or undo
        journal "BOOL": Option<bool>,
        /// With =false, keep no copies of the files that a run changes
        undo "BOOL": Option<bool>,
        /// How long the journal keeps a run [default: 30d]
        keep_runs "TIME": Option<Duration>,
        /// Past this the journal forgets its oldest runs [default: 2GiB]
        journal_size "SIZE": Option<ByteSize>,
    }
    Database {
        /// Keep the state in PostgreSQL, which nodes can share [default: SQLite in the home]
        database "URL": Option<Database>,
        /// With --database: a node that is silent for this long counts as dead [default: 30s]
        lease "TIME": Option<Lease>,
    }
    NativeBackends {
        /// The Python or virtualenv of a native backend [default: python3]
        python "PATH": Option<String>,
        /// For containers and hosted backends [default: python:3.14-slim, or the maker's own]
        image "IMAGE": Option<String>,
        /// For ssh: [USER@]HOST, or a name from your SSH config
        ssh_host "HOST": Option<String>,
        /// For ssh: a file to use instead of ~/.ssh/config
        ssh_config "FILE": Option<PathBuf>,
        /// For kubernetes: where pods go [default: the context's own]
        namespace "NAME": Option<String>,
        /// For kubernetes: a context of your kubeconfig [default: the current one]
        kube_context "NAME": Option<String>,
        /// For kubernetes: the pods' runtimeClassName, such as gvisor
        runtime_class "NAME": Option<String>,
        /// For command: a command line whose stdin and stdout lead to sh
        command "WORDS": Option<String>,
        /// For local, ssh, command and hosted backends: give the script all of that account's access
        unconfined "BOOL": Option<bool>,
        /// For hosted backends: the Python here that has the maker's SDK [default: toolcell's own]
        sdk_python "PATH": Option<PathBuf>,
        /// For hosted backends: use the sandbox of this name, and keep its disk
        sandbox_name "NAME": Option<String>,
        /// The longest that a hosted sandbox lives [default: --timeout and 1h; 24h with sessions]
        sandbox_lifetime "TIME": Option<Duration>,
    }
    Concurrency {
        /// Runs at once [default: 4 for each core, in a batch as memory allows]
        jobs "N": Option<NonZeroU16>,
        /// Runs that may wait; more are refused [default: 64]
        queue "N": Option<u16>,
        /// Sessions [default: 20000 of Python on wasi, and 16 of others]
        max_sessions "N": Option<usize>,
        /// A session ends after this long without a call [default: 30m]
        session_timeout "TIME": Option<Duration>,
        /// Let sessions of Python on wasi survive a restart [default: true for serve and mcp]
        keep_sessions "BOOL": Option<bool>,
    }
    Http {
        /// The address to serve on, with port 0 for any [default: 127.0.0.1:8722]
        listen "HOST:PORT": Option<String>,
        /// A name that clients reach the server by, beside its addresses and localhost
        host_name "NAME": Vec<String> [with_commas],
        /// Also answer other agents, by the A2A protocol
        a2a "BOOL": Option<bool>,
        /// How long runs may go on after SIGTERM [default: 25s]
        drain_timeout "TIME": Option<Duration>,
        /// Entries of each kind that the audit log keeps for a tenant [default: 100000]
        audit_entries "N": Option<NonZeroU32>,
    }
    Model {
        /// The model's name [default: claude-sonnet-5-6 with ANTHROPIC_API_KEY, else gpt-6.2-sol]
        model "NAME": Option<String>,
        /// The API to speak [default: anthropic for claude models, else openai]
        provider "NAME": Option<Api>,
        /// Such as http://localhost:11434/v1 [default: the provider's own]
        base_url "URL": Option<String>,
        /// The variable with the key [default: ANTHROPIC_API_KEY or OPENAI_API_KEY]
        api_key_env "NAME": Option<String>,
        /// How the model reaches tools [default: code]
        mode "NAME": Option<AgentMode>,
        /// Replies of the model for one answer [default: 30]
        max_turns "N": Option<NonZeroU32>,
        /// The model's window; the history is compressed to fit [default: 128000]
        context_tokens "N": Option<ContextTokens>,
        /// Tokens for one answer or script, with all of its children [default: no limit]
        max_tokens_total "N": Option<NonZeroU64>,
        /// Model requests at once [default: 16 for a script's ask_model, else no limit]
        max_concurrency "N": Option<NonZeroU16>,
        /// Child agents of one run that work at once [default: 8]
        max_children "N": Option<NonZeroU16>,
        /// How long a child agent may work [default: 10m]
        child_timeout "TIME": Option<Duration>,
        /// Text to add to the system prompt
        system "TEXT": Option<String>,
        /// After a task, look for facts and skills to propose
        review "BOOL": Option<bool>,
        /// Add the agent's events to this file, as JSON lines
        events "FILE": Option<PathBuf>,
    }
    Setup {
        /// Settings in TOML [default: config.toml in toolcell's home folder]
        config "FILE": Option<PathBuf> [finds_the_file],
        /// Use a separate home: its own config, journal, conversations, memory and skills
        profile "NAME": Option<ProfileName> [finds_the_file],
        /// Act on this tenant of the server [default: default]
        tenant "NAME": Option<TenantName> [finds_the_file],
    }
    Logging {
        /// Log each run and tool call to stderr
        log_format "FORMAT": Option<LogFormat>,
        /// off, error, warn, info or debug [default: warn, or info with --log-format]
        log_level "LEVEL": Option<LevelFilter>,
    }
}
