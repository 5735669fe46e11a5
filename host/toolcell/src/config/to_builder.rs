//! Makes a cell's builder from the settings. Each option of a run has its line here.

use bytesize::ByteSize;
use serde_json::Value;
use toolcell_runtime::parse_exact;

use super::Config;
use crate::backends::{BACKENDS, BackendKind, Target};
use crate::source::read_files;
use crate::with::With;
use crate::{BackendChoice, Cell, CellBuilder, Error, Limits, Rule};

pub const DEFAULT_IMAGE: &str = "python:3.14-slim";

impl Config {
    /// Returns a builder with these settings, to which tools and further settings can be added.
    ///
    /// Fails with [`Error::Invalid`] for a bad table, a variable that is not set, or a backend that
    /// lacks an option that it needs.
    pub fn builder(&self) -> Result<CellBuilder, Error> {
        let builder = self.builder_on(self.choose(self.script_backend())?)?;
        if self.terminal_backend() == self.script_backend() {
            return Ok(builder);
        }
        Ok(builder.terminal(self.choose(self.terminal_backend())?))
    }

    /// Returns a builder on `backend`, with every setting except those that choose a backend.
    pub(crate) fn builder_on(&self, backend: BackendChoice) -> Result<CellBuilder, Error> {
        let options = &self.options;
        let mut builder = (self.apply_tables(self.apply_browser_options(Cell::builder())?)?)
            .backend(backend)
            .with(options.lang, CellBuilder::language)
            .with(&options.package, CellBuilder::package)
            .with(&options.with, CellBuilder::with_package)
            .with(names(&options.allow_package), CellBuilder::allow_package)
            .with(options.check, CellBuilder::check)
            .with(read_files(&options.file)?, |cell, (name, content)| cell.file(&name, content))
            .with(globals(&options.var)?, |cell, (name, value)| cell.var(name, value))
            .with(&options.workspace, CellBuilder::workspace)
            .with(&options.remote_workspace, CellBuilder::remote_workspace)
            .with(options.write, CellBuilder::writable)
            .with(&options.artifacts, CellBuilder::artifacts)
            .with(&options.hide, CellBuilder::hide)
            .with(&options.protect, CellBuilder::protect)
            .with(options.allow_git_writes, CellBuilder::allow_git_writes)
            .limits(self.limits())
            .with(options.tools.as_deref().map(names), CellBuilder::only_tools)
            .with(&options.allow_host, CellBuilder::allow_host)
            .with(self.named_values("env", &options.env)?, |cell, (name, value)| {
                cell.env(name, value)
            })
            .with(self.named_values("secret", &options.secret)?, |cell, (name, value)| {
                cell.secret(name, value)
            })
            .with(options.network, CellBuilder::network)
            .with(options.dry_run, CellBuilder::dry_run)
            .with(self.rules_of_options(), CellBuilder::rule)
            .with(options.approval_timeout, CellBuilder::approval_timeout)
            .with(options.journal, CellBuilder::journal)
            .with(options.undo, CellBuilder::undo)
            .with(options.keep_runs, CellBuilder::keep_runs)
            .with(bytes(options.journal_size), CellBuilder::journal_size)
            .with(options.max_sessions, CellBuilder::max_sessions)
            .with(options.session_timeout, CellBuilder::session_timeout)
            .with(options.keep_sessions, CellBuilder::keep_sessions)
            .with(&options.config, CellBuilder::reserve)
            .with(&options.events, CellBuilder::reserve)
            .with(self.home().ok(), CellBuilder::home);
        builder.batch_concurrency = options.jobs.map(|jobs| jobs.get().into());
        builder.side_effects.storage = self.storage_for_builder();
        // A tenant has no way to the database's password, and could confirm a guess at it by its mask.
        if let (Some(database), None) = (&options.database, self.owning_tenant()) {
            database.mask_password(&mut builder.secrets);
        }
        builder.offers_skills = true;
        builder.rules.patterns_for_any_workspace.clone_from(&self.file_patterns);
        if let Some(invocation) = self.invocation.clone() {
            builder.side_effects.audit = self.audit().ok();
            #[cfg(feature = "agent")]
            {
                builder.invocation_with_model = Some(invocation.clone().without_secrets());
            }
            builder.side_effects.invocation = invocation.without_model().without_secrets();
        }
        #[cfg(feature = "agent")]
        {
            let mut agent = self.agent_setup();
            agent.is_required |= self.invocation.as_ref().is_some_and(|command| command.has_agent);
            builder.agent = Some(agent);
            // One config file serves plain scripts too, which have no agent and so none of its tools.
            if self.invocation.as_ref().is_some_and(|command| !command.flags.contains_key("tools"))
            {
                builder.excused_tools = &toolcell_runtime::AGENT_TOOLS;
            }
        }
        #[cfg(feature = "jobs")]
        builder.optional_tools.push(self.cronjob_tool());
        Ok(builder)
    }

    pub(super) fn rules_of_options(&self) -> impl Iterator<Item = Rule> {
        let options = &self.options;
        (names(&options.ask).map(Rule::ask))
            .chain(names(&options.deny).map(Rule::deny))
            .chain(names(&options.allow).map(Rule::allow))
    }

    fn limits(&self) -> Limits {
        let options = &self.options;
        Limits::default()
            .with(options.timeout, Limits::timeout)
            .with(options.cpu_time, Limits::cpu_time)
            .with(bytes(options.memory), Limits::memory_bytes)
            .with(bytes(options.disk), Limits::disk_bytes)
            .with(options.max_processes, Limits::max_processes)
            .with(options.max_tool_calls, Limits::max_tool_calls)
            .with(options.max_writes, Limits::max_writes)
            .with(options.max_output.map(|size| size.0 as usize), Limits::max_output_bytes)
    }

    pub(crate) fn script_backend(&self) -> &'static BackendKind {
        self.options.backend.unwrap_or(&BACKENDS[0])
    }

    pub(crate) fn terminal_backend(&self) -> &'static BackendKind {
        self.options.terminal.unwrap_or(self.script_backend())
    }

    pub(crate) fn chosen_backends(&self) -> [&'static BackendKind; 2] {
        [self.script_backend(), self.terminal_backend()]
    }

    /// Returns a backend of this kind, with the options that are for backends.
    pub(crate) fn choose(&self, kind: &'static BackendKind) -> Result<BackendChoice, Error> {
        let options = &self.options;
        let needed = |value: &Option<String>, flag: &str| {
            let missing = || Error::invalid(format!("the {} backend needs {flag}", kind.name));
            value.clone().filter(|value| !value.is_empty()).ok_or_else(missing)
        };
        let target = match kind.target {
            Target::Nothing => Vec::new(),
            Target::Image => vec![options.image.as_deref().unwrap_or(DEFAULT_IMAGE).into()],
            Target::OptionalImage => Vec::from_iter(options.image.clone()),
            Target::SshHost => vec![needed(&options.ssh_host, "--ssh-host HOST")?],
            Target::CommandLine => shlex::split(&needed(&options.command, "--command WORDS")?)
                .ok_or_else(|| Error::invalid("--command has an unclosed quote"))?,
        };
        // One runtime class serves the script's backend and the terminal's. If neither would apply
        // it, both get it all the same, so that the cell refuses to be built.
        let chosen = self.chosen_backends();
        let nobody_applies_it = !chosen.iter().any(|chosen| chosen.has_runtime_class);
        let gets_runtime_class =
            kind.has_runtime_class || (nobody_applies_it && chosen.contains(&kind));
        let runtime_class =
            options.runtime_class.iter().filter(|name| gets_runtime_class && !name.is_empty());
        if let Some((lifetime, timeout)) = options.sandbox_lifetime.zip(options.timeout)
            && lifetime < timeout
            && (kind.is_hosted || kind.name == "command")
        {
            return Err(Error::invalid(format!(
                "--sandbox-lifetime is {lifetime:?}, which would end a run before its --timeout of \
                 {timeout:?}; raise the first or lower the second"
            )));
        }
        // A named sandbox keeps what its runs leave, so no two tenants may share one.
        let tenant = self.owning_tenant().map(|tenant| format!("--{tenant}")).unwrap_or_default();
        let sandbox_name = options.sandbox_name.as_ref().filter(|name| !name.is_empty());
        let sandbox_name = sandbox_name.map(|name| format!("{name}{tenant}"));
        Ok(BackendChoice::of(kind, target)
            .with(options.unconfined, BackendChoice::unconfined)
            .with(&options.python, BackendChoice::python)
            .with(&options.ssh_config, BackendChoice::ssh_config)
            .with(&options.sdk_python, BackendChoice::sdk_python)
            .with(sandbox_name, BackendChoice::sandbox_name)
            .with(options.sandbox_lifetime, BackendChoice::sandbox_lifetime)
            .with(&options.namespace, BackendChoice::namespace)
            .with(&options.kube_context, BackendChoice::kube_context)
            .with(runtime_class, BackendChoice::runtime_class))
    }
}

fn bytes(size: Option<ByteSize>) -> Option<u64> {
    size.map(|size| size.0)
}

/// Returns the names of a list that was typed with commas, without spaces or empty ones.
fn names(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
}

impl Config {
    /// Reads each `NAME=VALUE`. For a bare `NAME`, the value is that of the host's own variable.
    fn named_values(
        &self,
        option: &str,
        settings: &[String],
    ) -> Result<Vec<(String, String)>, Error> {
        let read = |setting: &String| match setting.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => match std::env::var(setting) {
                Ok(value) => Ok((setting.clone(), value)),
                Err(_) if self.tenant_name().is_some() => Err(Error::invalid(format!(
                    "the tenant's {option} {setting} has no value; add {setting}=VALUE to {}",
                    self.home()?.join(super::variables::FILE_NAME).display()
                ))),
                Err(error) => Err(Error::invalid(format!("--{option} {setting}: {error}"))),
            },
        };
        settings.iter().map(read).collect()
    }
}

/// Reads each `NAME=VALUE`. A value that is not JSON is text, so that `city=Oslo` needs no quotes.
fn globals(settings: &[String]) -> Result<Vec<(String, Value)>, Error> {
    let read = |setting: &String| {
        let (name, text) = (setting.split_once('='))
            .ok_or_else(|| Error::invalid(format!("--var {setting}: expected NAME=VALUE")))?;
        let value = match parse_exact(text) {
            // A list or dict with a mistake in it must not quietly become text.
            Err(why) if text.trim_start().starts_with(['[', '{']) => {
                return Err(Error::invalid(format!("--var {name} is not valid JSON: {why}")));
            }
            parsed => parsed.unwrap_or_else(|_| match text {
                "True" | "False" => (text == "True").into(),
                "None" => Value::Null,
                _ => text.into(),
            }),
        };
        Ok((name.trim().to_owned(), value))
    };
    settings.iter().map(read).collect()
}
