//! Refuses a rule or a declaration of effects that can match nothing.
//!
//! Such a rule is a typing mistake, and the user believes in a protection that is not there. Names
//! of fixed tools are checked when the host starts, and those of a source whenever it lists its
//! tools, which is before any call to it.

use std::sync::Arc;

use crate::tools::catalog::{closest, is_within};
use crate::tools::{Effects, Registry, RegistryError, Tool};
use crate::util::clip;

/// What the registry needs to know of one of the user's rules, to check that it can match.
pub trait ToolRule: Send + Sync {
    /// Returns the tool or group that the rule names, or `*`.
    fn target(&self) -> &str;
    /// Fails, with the reason, if the rule matches no call that `tool` could get.
    fn check_can_match(&self, tool: &Tool) -> Result<(), String>;
    /// Returns words that complete "a rule for ...".
    fn describe(&self) -> String;
}

/// The tools that a cell has only together with an agent.
pub const AGENT_TOOLS: [&str; 9] = [
    "memory",
    "skill_manage",
    "skill_view",
    "session_search",
    "todo",
    "delegate_task",
    "read_input",
    "cronjob",
    "message_agent",
];
/// The tools that give a script the use of a model. They cost money, so they are granted by name.
pub const MODEL_TOOLS: [&str; 2] = ["ask_model", "delegate_task"];
/// These further built-in tools are present only on some backends or with some options.
const OCCASIONAL_TOOLS: [&str; 22] = [
    "terminal",
    "process",
    "web_extract",
    "web_search",
    "http_request",
    "read_output",
    "a2a_call",
    "a2a_history",
    "a2a_discover",
    "a2a_list",
    "a2a_orchestrate",
    "browser_navigate",
    "browser_snapshot",
    "browser_extract",
    "browser_click",
    "browser_type",
    "browser_press",
    "browser_scroll",
    "browser_back",
    "browser_console",
    "browser_get_images",
    "browser_vision",
];
const MAX_KNOWN_NAMES_BYTES: usize = 200;

/// Whether this is a built-in tool that only some cells have. A rule may always name those.
fn is_occasional(name: &str) -> bool {
    [&OCCASIONAL_TOOLS[..], &AGENT_TOOLS, &MODEL_TOOLS].iter().any(|list| list.contains(&name))
}

impl Registry {
    /// Checks every rule and declaration that does not depend on the tools of a source.
    pub(crate) fn check_names_and_rules(&mut self) -> Result<(), RegistryError> {
        self.check_source(None)?;
        match self.check_wildcards() {
            Err(error) if self.groups.is_empty() => return Err(error),
            checked => self.unmatched_wildcard = checked.err().map(|error| error.to_string()),
        }
        Ok(())
    }

    /// Checks the rules and declarations for a source. Call it whenever that source's tools have
    /// been replaced.
    pub(crate) fn check_listed_group(&mut self, group: &str) {
        let problem = self.check_source(Some(group)).err().map(|error| error.to_string());
        self.listed.insert(group.to_owned(), problem);
        self.unmatched_wildcard = self.check_wildcards().err().map(|error| error.to_string());
    }

    /// Returns why the tools of a source, or the fixed tools if `group` is `None`, must not be
    /// called.
    pub(crate) fn why_unusable(&self, group: Option<&str>) -> Option<String> {
        if let Some(group) = group
            && let Some(Some(problem)) = self.listed.get(group)
        {
            return Some(format!(
                "{group} is not used until its settings are corrected: {problem}"
            ));
        }
        self.unmatched_wildcard.clone().filter(|_| self.listed.len() == self.groups.len())
    }

    /// Checks the rules and declarations that name this source's tools or, if `group` is `None`,
    /// that name no source's.
    fn check_source(&self, group: Option<&str>) -> Result<(), RegistryError> {
        let is_in_source = |name: &str| self.source_named_by(name) == group;
        let all_effects = self.tools.values().map(|entry| &entry.tool.effects);
        let referenced = all_effects.chain(self.declared.values()).flat_map(Effects::tools);
        // One config serves all runs, so it may declare the effects of a tool that this one lacks.
        let declared = self.declared.keys().filter(|name| !is_occasional(name));
        for name in declared.chain(referenced).filter(|name| is_in_source(name)) {
            if Some(name.as_str()) != group && self.tools_within(name).next().is_none() {
                let known = self.suggestions_for(name, group);
                return Err(RegistryError::Unknown { name: name.clone(), known });
            }
        }
        for rule in &self.rules {
            let name = rule.target();
            if name == "*" || !is_in_source(name) {
                continue;
            }
            if self.tools_within(name).next().is_some() {
                check_matches_some(rule, self.tools_within(name))?;
            } else if Some(name) != group && !is_occasional(name) {
                let known = self.suggestions_for(name, group);
                let problem = format!("there is no tool named {name:?}; the tools are: {known}");
                return Err(RegistryError::UnmatchedRule { rule: rule.describe(), problem });
            }
        }
        Ok(())
    }

    fn check_wildcards(&self) -> Result<(), RegistryError> {
        for rule in self.rules.iter().filter(|rule| rule.target() == "*") {
            let present = self.tools.values().map(|entry| &entry.tool);
            check_matches_some(rule, present).or_else(|error| {
                let occasional = self.occasional_tools.map(|make| make()).unwrap_or_default();
                check_matches_some(rule, occasional.iter()).or(Err(error))
            })?;
        }
        Ok(())
    }

    fn source_named_by(&self, name: &str) -> Option<&str> {
        self.groups.iter().map(|(group, _)| group.as_str()).find(|group| is_within(name, group))
    }

    fn tools_within(&self, name: &str) -> impl Iterator<Item = &Tool> {
        self.tools.values().map(|entry| &entry.tool).filter(move |tool| is_within(&tool.name, name))
    }

    /// Lists the names of a source's tools, or else of all tools and sources. The name that was
    /// most likely meant comes first.
    fn suggestions_for(&self, name: &str, group: Option<&str>) -> String {
        let sources = self.groups.iter().map(|(source, _)| source);
        let all = self.tools.keys().chain(sources.filter(|_| group.is_none())).map(String::as_str);
        let mut known =
            Vec::from_iter(all.filter(|known| group.is_none_or(|group| is_within(known, group))));
        let likeliest = closest(name, known.iter().copied());
        known.sort_by_key(|known| Some(*known) != likeliest);
        let known = clip(&known.join(", "), MAX_KNOWN_NAMES_BYTES).into_owned();
        let is_import_path = self.paths.contains_key(name)
            || self.groups.iter().any(|(source, path)| source != path && is_within(name, path));
        match is_import_path {
            true => format!("{known} (use the exact name, not the one that scripts import)"),
            false => known,
        }
    }
}

fn check_matches_some<'a>(
    rule: &Arc<dyn ToolRule>,
    tools: impl Iterator<Item = &'a Tool>,
) -> Result<(), RegistryError> {
    let mut first_problem = None;
    for tool in tools {
        match rule.check_can_match(tool) {
            Ok(()) => return Ok(()),
            Err(problem) => first_problem = first_problem.or(Some(problem)),
        }
    }
    let problem = first_problem.unwrap_or_else(|| "there are no tools".into());
    Err(RegistryError::UnmatchedRule { rule: rule.describe(), problem })
}
