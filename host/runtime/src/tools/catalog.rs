//! The tools that a run is granted, and the ways to find them.

mod ranking;
mod short_form;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use toolcell_protocol::{CallError, CallErrorKind, Entry, Stub};

pub(crate) use self::ranking::words;
use crate::tools::{Effect, Registered, Registry};
use crate::util::clip;

const MAX_NAMES_IN_MESSAGE: usize = 20;
/// The agent's tool that reads the rest of a message which was too long for one request.
const READ_INPUT: &str = "read_input";

/// A snapshot of the registry, seen through one run's allow-lists.
#[derive(Clone)]
pub struct Catalog {
    registry: Arc<Registry>,
    allow_lists: Arc<[Vec<String>]>,
    withheld: Arc<BTreeSet<String>>,
    /// Whether the tools that steer the agent are granted, as they are to a model's direct calls.
    may_steer: bool,
}

/// A tool as it is shown to people and models.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToolInfo {
    /// The tool's exact name, by which rules and grants refer to it.
    pub name: String,
    /// The tool's signature in Python, such as `read_file(path: str, ...) -> {content: str, ...}`.
    pub signature: String,
    /// The tool's own description.
    pub description: String,
    /// The tool's description, followed by the description of each parameter.
    pub doc: String,
    /// Whether the tool only reads, or may write.
    pub effect: Effect,
    /// The JSON Schema that arguments are checked against.
    pub input_schema: Value,
    /// The JSON Schema that describes the tool's result.
    pub output_schema: Value,
}

/// Whether `name` is `group`, or a name in it.
pub(crate) fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// In an allow-list, this stands for every tool that is granted by default.
pub(crate) const ALL_TOOLS: &str = "*";

/// Whether an entry of an allow-list covers the tool or group `name`.
pub(crate) fn allows(entry: &str, name: &str) -> bool {
    entry == ALL_TOOLS || is_within(name, entry)
}

impl Catalog {
    pub(crate) fn new(
        registry: Arc<Registry>,
        allow_lists: Arc<[Vec<String>]>,
        withheld: Arc<BTreeSet<String>>,
        may_steer: bool,
    ) -> Self {
        Self { registry, allow_lists, withheld, may_steer }
    }

    fn grants(&self, name: &str) -> bool {
        let steers = self
            .registry
            .tools
            .get(name)
            .is_some_and(|entry| entry.tool.effects.steers_agent == Some(true));
        // This tool only returns more of the model's own prompt, so no list needs to name it.
        if steers && self.may_steer && name == READ_INPUT {
            return true;
        }
        let is_named = self.registry.granted_by_name.iter().any(|allowed| allowed == name);
        (is_named || self.may_steer || !steers)
            && !self.withheld.contains(name)
            && self.allow_lists.iter().all(|list| list.iter().any(|allowed| allows(allowed, name)))
    }

    pub(crate) fn knows(&self, name: &str) -> bool {
        self.registry.tools.contains_key(name)
            || self.registry.paths.contains_key(name)
            || self.group(name).is_some()
    }

    /// Whether a model is told of this tool in advance, and need not search for it.
    pub fn is_listed(&self, name: &str) -> bool {
        self.registry.tools.get(name).is_none_or(|entry| entry.tool.is_listed)
    }

    pub(crate) fn keeps_state(&self, name: &str) -> bool {
        self.registry.tools.get(name).is_some_and(|entry| entry.tool.keeps_state)
    }

    /// Whether a call of this tool means nothing without the state that earlier calls have left.
    pub(crate) fn acts_on_state(&self, name: &str) -> bool {
        self.registry.tools.get(name).is_some_and(|entry| entry.tool.find_target.is_some())
    }

    /// Returns the tools that take a URL, whether or not they are granted.
    pub(crate) fn url_tools(&self) -> Vec<Arc<Registered>> {
        self.registry.tools.values().filter(|entry| entry.tool.takes_url()).cloned().collect()
    }

    /// Whether a call of this name could need the sandbox's files, shell or kept state, itself or
    /// through its fallback. A source's tool may not be listed yet, so the user's declarations count
    /// too.
    pub(crate) fn may_use_sandbox(&self, name: &str) -> bool {
        let Registry { tools, declared, .. } = &*self.registry;
        let own = tools.get(name).map(|entry| &entry.tool.effects);
        let declared = declared.iter().filter(|(group, _)| is_within(name, group));
        let effects = own.into_iter().chain(declared.map(|(_, effects)| effects));
        let fallbacks = effects.filter_map(|effects| effects.fallback.as_deref());
        let mut candidates = fallbacks.chain([name]).filter_map(|name| tools.get(name));
        candidates
            .any(|entry| entry.tool.uses_files || entry.tool.uses_shell || entry.tool.keeps_state)
    }

    /// Returns a source's import path, given either that path or the source's name.
    fn group(&self, name: &str) -> Option<&str> {
        let groups = || self.registry.groups.iter();
        let found = groups()
            .find(|(_, path)| path == name)
            .or_else(|| groups().find(|(own, _)| own == name));
        found.map(|(_, path)| path.as_str())
    }

    /// Describes a granted tool, given its exact name or its import path.
    pub fn describe(&self, name: &str) -> Result<ToolInfo, String> {
        self.admit(self.exact_name(name)).map(|entry| info(entry)).map_err(|error| error.message)
    }

    fn exact_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.registry.paths.get(name).map_or(name, String::as_str)
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = &Arc<Registered>> {
        self.registry.tools.values().filter(|entry| self.grants(&entry.tool.name))
    }

    /// Lists the names of the granted tools, for an error message.
    pub(crate) fn names(&self) -> String {
        let listed = self.tools().filter(|entry| entry.tool.is_listed);
        let names = listed.map(|entry| entry.tool.name.as_str());
        match names.take(MAX_NAMES_IN_MESSAGE + 1).collect::<Vec<_>>() {
            names if names.is_empty() => "none".into(),
            names if names.len() <= MAX_NAMES_IN_MESSAGE => names.join(", "),
            _ => "too many to list; use host_tools.search(words)".into(),
        }
    }

    /// Returns the tool with this exact name, or refuses it if it is unknown or not granted.
    pub(crate) fn admit(&self, name: &str) -> Result<&Arc<Registered>, CallError> {
        match self.registry.tools.get(name) {
            Some(entry) if self.grants(name) => Ok(entry),
            Some(_) => Err(CallError::new(
                CallErrorKind::Denied,
                format!("{name} is not granted to this run. Granted tools: {}", self.names()),
            )),
            None => Err(self.unknown(name)),
        }
    }

    fn unknown(&self, name: &str) -> CallError {
        let name = clip(name, 200);
        let member = format!(".{name}");
        let in_group = self.tools().find(|entry| entry.path.ends_with(&member));
        let guess = closest(&name, self.tools().map(|entry| entry.tool.name.as_str()));
        let guess = match &*name {
            _ if let Some(Registered { path, .. }) = in_group.map(Arc::as_ref) => {
                let group = path.split('.').next().unwrap_or_default();
                format!(" Did you mean {path}? Import {group}, and call {path}(...).")
            }
            "terminal" | "process" => {
                " The user can add it with --terminal local or docker.".into()
            }
            "web_extract" | "http_request" => " The user can add it with --allow-host.".into(),
            "browser_navigate" => {
                " The user can add it with --allow-host, unless --browser is off.".into()
            }
            "web_search" => " The user can add it with a [search] table in the config.".into(),
            _ => guess.map(|guess| format!(" Did you mean {guess}?")).unwrap_or_default(),
        };
        let message =
            format!("there is no tool named {name}.{guess} Granted tools: {}", self.names());
        CallError::new(CallErrorKind::UnknownTool, message)
    }

    pub(crate) fn lookup(&self, name: &str) -> Result<Entry, CallError> {
        let exact_name = self.exact_name(name);
        let holds_tools = self.registry.has_paths_under(name);
        if !holds_tools && let Some(entry) = self.registry.tools.get(exact_name) {
            // The import succeeds, so that the refusal comes from the gate like any other.
            let withheld = || Stub { name: exact_name.to_owned(), ..Stub::default() };
            return Ok(Entry::Tool(if self.grants(exact_name) {
                entry.stub().clone()
            } else {
                withheld()
            }));
        }
        let group = self.group(name);
        let prefix =
            if name.is_empty() { String::new() } else { format!("{}.", group.unwrap_or(name)) };
        if !name.is_empty() && group.is_none() && !holds_tools {
            return Err(self.unknown(name));
        }
        let below = self.tools().filter_map(|entry| entry.path.strip_prefix(&prefix));
        let members: BTreeSet<_> = below.filter_map(|rest| rest.split('.').next()).collect();
        Ok(Entry::Group(members.into_iter().map(str::to_owned).collect()))
    }

    /// Returns the granted tools that share a word with the query, best first. An empty query
    /// matches every tool.
    ///
    /// A search with words and a limit is a model's, so long signatures and descriptions are
    /// shortened in its hits. With a limit of `usize::MAX` they are whole.
    pub fn search(&self, query: &str, limit: usize) -> Vec<ToolInfo> {
        let mut ranked = ranking::rank(query, self.tools().map(Arc::as_ref));
        ranked.truncate(limit);
        let mut hits = Vec::from_iter(ranked.iter().map(|entry| info(entry)));
        if limit != usize::MAX && !query.trim().is_empty() {
            short_form::shorten(&mut hits, &ranked);
        }
        hits
    }
}

fn info(entry: &Registered) -> ToolInfo {
    ToolInfo {
        name: entry.tool.name.clone(),
        signature: entry.signature(),
        description: entry.tool.description.clone(),
        doc: entry.stub().doc.clone(),
        effect: entry.tool.effects.effect(),
        input_schema: entry.tool.input_schema.clone(),
        output_schema: entry.tool.output_schema.clone(),
    }
}

/// Returns the candidate that `typed` is most likely a misspelling of.
pub(crate) fn closest<'a>(
    typed: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let similarity = |candidate: &str| {
        let contains = typed.contains(candidate) || candidate.contains(typed);
        strsim::jaro_winkler(typed, candidate).max(if contains { 0.85 } else { 0.0 })
    };
    (candidates.map(|candidate| (similarity(candidate), candidate)))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
