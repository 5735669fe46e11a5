//! Makes a tenant's settings from the owner's.
//!
//! A tenant gets what says where scripts run, and all that restricts them. It gets nothing that the
//! owner has granted: only what its own table `[tenants.NAME]`, or `[tenants."*"]`, grants it.

mod workspaces;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use toolcell_runtime::MODEL_TOOLS;
use toolcell_store::access::DEFAULT_TENANT;

use super::tables::Tables;
use super::values::{OptionValue, TenantName};
use super::variables::Variables;
use super::{Config, Group, OptionInfo, Options, file};
use crate::with::With;
use crate::{Cell, CellBuilder, Error, Rule};

const TABLE: &str = "tenants";
const EVERY_TENANT: &str = "*";
/// In a tenant's table, this stands for the tenant's name.
const PLACEHOLDER: &str = "{tenant}";
/// The owner's tables that hold for tenants too, since they grant nothing.
const INHERITED_TABLES: [&str; 5] = ["input", "memory", "prices", "rooms", "scheduler"];
/// The tables that cannot be a tenant's.
const OWNERS_TABLES: [&str; 3] = [TABLE, "bot", "gateway"];

/// What a tenant's settings keep of the owner's, beside options and tables.
#[derive(Clone)]
pub(super) struct FromOwner {
    tenant: String,
    /// The tenant's own options, whose limits bind its bots.
    limits: Box<Options>,
    rules: Vec<Rule>,
    /// The owner's patterns of `hide` and `protect`, which need not fit the tenant's workspace.
    patterns: Vec<String>,
    /// Whether `tools` is the owner's list, which may name tools that the tenant lacks.
    has_owners_tools: bool,
    /// The workspaces, artifacts folders and files of events of the owner and of all tenants, and
    /// the owner's config.
    paths: Vec<PathBuf>,
    /// The files that the owner's tools run or read on the host, which a tenant must not change.
    trusted_files: Vec<PathBuf>,
    pub names_model: bool,
}

impl OptionInfo {
    /// Whether the owner's value of this option holds for tenants too.
    pub(super) fn is_inherited(&self) -> bool {
        let among = |names: &str| names.split(' ').any(|name| name == self.name);
        match self.group {
            Group::Sandbox => among("backend terminal lang check"),
            Group::NativeBackends => !among("unconfined sandbox_name"),
            Group::Files => among("hide protect"),
            Group::Grants => among("tools"),
            Group::SideEffects => !among("allow"),
            Group::Model => {
                among("max_turns max_tokens_total max_concurrency max_children child_timeout")
            }
            Group::Limits | Group::Journal | Group::Concurrency | Group::Browser => true,
            Group::Database | Group::Http | Group::Setup | Group::Logging => true,
        }
    }

    /// Whether the option is about the whole server, so that a tenant cannot have its own value.
    fn is_servers(&self) -> bool {
        matches!(self.group, Group::Database | Group::Http | Group::Setup | Group::Logging)
    }
}

/// Lowers each of a tenant's limits to the owner's, where the owner has set one.
fn keep_within(options: &mut Options, owner: &Options) {
    macro_rules! lower {
        ($($name:ident)*) => {$(
            options.$name = options.$name.into_iter().chain(owner.$name).min();
        )*};
    }
    lower!(timeout cpu_time memory disk max_processes max_tool_calls max_writes max_output);
    lower!(keep_runs journal_size jobs queue max_sessions session_timeout);
    lower!(max_turns max_tokens_total max_concurrency max_children child_timeout);
    lower!(max_browsers browser_memory);
    options.dry_run = options.dry_run.max(owner.dry_run);
    options.check = options.check.max(owner.check);
}

fn fill_in_name(value: &mut Value, name: &str) {
    match value {
        Value::String(text) => *text = text.replace(PLACEHOLDER, name),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in_name(item, name)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in_name(field, name)),
        _ => {}
    }
}

/// Refuses a word in braces that is left in an option's value. A misspelt `{tenant}` would give all
/// tenants the same folder. Tables and the backend's `command` have other uses for braces.
fn check_placeholders(keys: &Map<String, Value>) -> Result<(), String> {
    static WORD_IN_BRACES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[^$](\{ *[A-Za-z][\w-]* *\})").expect("the pattern is valid")
    });
    for (key, value) in keys {
        if OptionInfo::named(key).is_some_and(|option| option.name != "command")
            && let Some(found) = WORD_IN_BRACES.captures(&value.to_string())
        {
            let unknown = &found[1];
            return Err(format!(
                "{key} has the placeholder {unknown}; the only one is {PLACEHOLDER}"
            ));
        }
    }
    Ok(())
}

fn read_entry(entry: &Value, folder: &Path, name: &str) -> Result<Config, String> {
    let mut entry = entry.clone();
    fill_in_name(&mut entry, name);
    let Value::Object(keys) = entry else { return Err("it must be a table".into()) };
    check_placeholders(&keys)?;
    let is_servers = |key: &&String| {
        OWNERS_TABLES.contains(&key.as_str())
            || OptionInfo::named(key).is_some_and(OptionInfo::is_servers)
    };
    match keys.keys().find(is_servers) {
        Some(key) => Err(format!("{key} is for the whole server, and cannot be a tenant's")),
        None => file::from_table(keys, folder),
    }
}

impl Config {
    /// Returns the name of the tenant that these settings are for, unless that is the default one.
    pub(crate) fn tenant_name(&self) -> Option<&str> {
        self.options.tenant.as_ref().map(|name| &*name.0).filter(|name| *name != DEFAULT_TENANT)
    }

    /// Works like [`tenant_name`](Self::tenant_name), and also names the tenant of a tenant's bot.
    pub(super) fn owning_tenant(&self) -> Option<&str> {
        self.from_owner.as_ref().map(|owner| &*owner.tenant)
    }

    /// Returns the settings with which a server that has these runs a tenant. The config file is
    /// read again, so that a tenant can be added without a restart.
    pub(crate) fn of_tenant(&self, name: &str) -> Result<Self, Error> {
        let file = self.file()?;
        // A pipe would be empty now, and so would drop the owner's rules.
        let mut owner =
            if file.is_file() { Self::of_command(self.typed_flags.clone())? } else { self.clone() };
        // The owner's tables say which files the tenant must not touch.
        drop(owner.apply_tables(Cell::builder())?);
        let is_inherited =
            |flag: &str| OptionInfo::named(flag).is_some_and(OptionInfo::is_inherited);
        owner.audit.clone_from(&self.audit);
        owner.options.tenant = Some(TenantName::from_text(name).map_err(Error::Invalid)?);
        owner.typed_flags.retain(|flag, _| is_inherited(flag));
        owner.typed_flags.insert("tenant".into(), vec![name.into()]);
        if let Some(invocation) = &mut owner.invocation {
            invocation.flags.retain(|flag, _| is_inherited(flag));
            invocation.flags.insert("tenant".into(), vec![name.into()]);
        }
        let config = owner.into_tenants(name, Options::default())?;
        config.own_folders().try_for_each(|folder| self.check_is_hidden(folder))?;
        Ok(config)
    }

    /// Turns the owner's settings into a tenant's. `granted` is what the owner's command gives this
    /// very tenant, as `--workspace` does beside `--tenant`.
    pub(super) fn into_tenants(self, name: &str, granted: Options) -> Result<Self, Error> {
        let mut own = Self::default();
        for key in [EVERY_TENANT, name] {
            for tables in &self.tables {
                let Some(entry) = tables.all.get(TABLE).and_then(|all| all.get(key)) else {
                    continue;
                };
                let read = read_entry(entry, &tables.folder, name);
                own = own
                    .merge(read.map_err(|why| Error::Invalid(format!("[{TABLE}.{key}]: {why}")))?);
            }
        }
        let mut from_owner = FromOwner {
            tenant: name.into(),
            limits: Box::default(),
            rules: self.rules_for_tenants().map_err(Error::Invalid)?,
            patterns: [&self.options.hide[..], &self.options.protect].concat(),
            has_owners_tools: own.options.tools.is_none(),
            paths: self.folders_of_all(),
            trusted_files: Vec::new(),
            names_model: own.options.model.is_some()
                || own.options.base_url.is_some()
                || own.options.provider.is_some(),
        };
        from_owner.paths.extend(self.options.config.iter().chain(&self.options.events).cloned());
        // A server has checked these tables already. The owner's own command may lack their
        // variables, and still has to reach the tenant.
        if let Ok(owners) = self.apply_tables(Cell::builder()) {
            from_owner.paths.extend(owners.rules.reserved);
            from_owner.trusted_files = owners.rules.trusted;
        }
        let file_patterns = [&own.options.hide[..], &own.options.protect].concat();

        let mut options = self.options.clone().only(OptionInfo::is_inherited);
        (options.ask, options.deny) = Default::default();
        if let Some(tools) = options.tools.as_mut().filter(|_| !from_owner.names_model) {
            tools.retain(|tool| !MODEL_TOOLS.contains(&tool.trim()));
        }
        options.merge(own.options);
        options.merge(granted);
        keep_within(&mut options, &self.options);
        *from_owner.limits = options.clone();

        let inherited = self.tables.iter().map(|tables| {
            let is_inherited = |(name, _): &(&String, _)| INHERITED_TABLES.contains(&name.as_str());
            let all = tables.all.iter().filter(is_inherited);
            let all = Map::from_iter(all.map(|(name, table)| (name.clone(), table.clone())));
            Tables { all, folder: tables.folder.clone() }
        });
        let tables = inherited.chain(own.tables).collect();
        let (from_owner, audit) = (Some(from_owner), Some(self.audit()?.of_tenant(name)));
        let mut config = Self { options, tables, file_patterns, from_owner, audit, ..self };
        config.variables = Variables::in_folder(&config.home()?, "tenant")?;
        config.variables.fill_in(&mut config.options.env);
        config.variables.fill_in(&mut config.options.secret);
        Ok(config)
    }

    /// Holds a tenant's bot to that tenant's limits, and to the owner's `hide` and `protect`.
    pub(super) fn keep_within_tenant(&mut self) {
        let Some(owner) = &self.from_owner else { return };
        keep_within(&mut self.options, &owner.limits);
        // An exemption is left out, since it would undo a pattern of the bot's own.
        let binds =
            |pattern: &&String| owner.patterns.contains(pattern) && !pattern.starts_with('!');
        self.options.hide.extend(owner.limits.hide.iter().filter(binds).cloned());
        self.options.protect.extend(owner.limits.protect.iter().filter(binds).cloned());
    }

    /// Returns the owner's rules that ask or deny. A tool that is declared to need approval has one.
    fn rules_for_tenants(&self) -> Result<Vec<Rule>, String> {
        let mut rules = Vec::from_iter(self.rules_of_options());
        for tables in &self.tables {
            rules.extend(tables.rules(&mut self.reader(tables))?);
            let effects = tables.entries("effects")?.into_iter();
            let needing_approval = effects.filter(|(_, effects)| effects["approval"] == true);
            rules.extend(needing_approval.map(|(tool, _)| Rule::ask(tool)));
        }
        Ok(rules.into_iter().filter_map(Rule::inherited).collect())
    }

    /// Binds a tenant's cell to the owner's rules, and keeps any cell out of other tenants' folders.
    pub(super) fn keep_tenants_apart(&self, builder: CellBuilder) -> CellBuilder {
        let mut builder = builder.with(self.folders_to_reserve(), CellBuilder::reserve);
        let Some(owner) = &self.from_owner else { return builder };
        builder.tenant = Some(owner.tenant.clone());
        builder.excuses_any_tool = owner.has_owners_tools;
        builder.rules.excused_patterns.extend_from_slice(&owner.patterns);
        builder.rules.trusted.extend_from_slice(&owner.trusted_files);
        builder.with(owner.rules.clone(), CellBuilder::rule)
    }

    /// Fails for a mistake in any tenant's table, so that a server reports that when it starts.
    pub(crate) fn check_tenants(&self) -> Result<(), Error> {
        for tables in &self.tables {
            for key in tables.entries(TABLE).map_err(Error::Invalid)?.keys() {
                let invalid = |why| Error::Invalid(format!("[{TABLE}.{key}]: {why}"));
                let name = match key.as_str() {
                    DEFAULT_TENANT => {
                        return Err(invalid("its settings are the file's own".into()));
                    }
                    EVERY_TENANT => "any".into(),
                    name => TenantName::from_text(name).map_err(invalid)?.0,
                };
                self.clone().into_tenants(&name, Options::default())?;
            }
        }
        self.check_parents_of_folders()
    }
}
