//! The user's rules, which allow, ask about or deny calls by their tool and arguments.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::condition::Condition;
use super::shell;
use crate::tools::ToolRule;
use crate::tools::catalog::is_within;
use crate::tools::{ArgumentKind, Effect, PreparedCall, Tool};

/// What a rule does. The variants are ordered from the strongest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    Deny,
    Ask,
    Allow,
}

/// A rule allows, asks about or denies the calls of a tool, of a group, or of all tools (`*`).
///
/// Of the rules that match a call, deny wins over ask, and ask wins over allow. Any matching rule
/// wins over what the tool declares. By default a rule matches every call of its tools, and
/// [`when`](Self::when) narrows it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Rule {
    action: Action,
    tool: String,
    #[serde(default)]
    when: Map<String, Value>,
    #[serde(skip)]
    is_inherited: bool,
}

impl Rule {
    /// Makes a rule that lets the calls of `tool` run without approval.
    pub fn allow(tool: impl Into<String>) -> Self {
        Self { action: Action::Allow, tool: tool.into(), when: Map::new(), is_inherited: false }
    }

    /// Makes a rule that has each call of `tool` wait for approval.
    pub fn ask(tool: impl Into<String>) -> Self {
        Self { action: Action::Ask, ..Self::allow(tool) }
    }

    /// Makes a rule that refuses the calls of `tool`. The script gets an error.
    pub fn deny(tool: impl Into<String>) -> Self {
        Self { action: Action::Deny, ..Self::allow(tool) }
    }

    /// Narrows the rule to calls whose `argument` meets `condition`. A string is a glob, an object
    /// is a JSON Schema, and any other value must be equal. A call must meet all of a rule's
    /// conditions.
    pub fn when(mut self, argument: impl Into<String>, condition: impl Into<Value>) -> Self {
        self.when.insert(argument.into(), condition.into());
        self
    }

    /// Returns the owner's rule as it binds a tenant, which may lack the tool that it names. A rule
    /// that allows is a grant, and so is not handed down.
    #[doc(hidden)]
    pub fn inherited(self) -> Option<Self> {
        (self.action != Action::Allow).then_some(Self { is_inherited: true, ..self })
    }

    /// If this rule denies or asks by a glob on `path`, returns a copy of the rule for each glob
    /// that `translate` makes from that one.
    #[doc(hidden)]
    pub fn for_other_paths(&self, translate: impl FnOnce(&str) -> Vec<String>) -> Vec<Self> {
        let glob = self.when.get("path").and_then(Value::as_str);
        let others = glob.filter(|_| self.action != Action::Allow).map(translate);
        others.into_iter().flatten().map(|other| self.clone().when("path", other)).collect()
    }
}

/// What the rules decide about one call. `Ask` and `Deny` carry the reason.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Ask(String),
    Deny(String),
}

/// The user's rules, sorted from the strongest to the weakest.
#[derive(Default)]
pub struct Policy(Vec<Arc<CompiledRule>>);

pub(crate) struct CompiledRule {
    rule: Rule,
    /// The rule's conditions, by the name of the argument that each tests.
    conditions: BTreeMap<String, Condition>,
}

impl CompiledRule {
    fn new(rule: Rule) -> Result<Self, String> {
        let mut conditions = BTreeMap::new();
        for (name, given) in &rule.when {
            let condition =
                Condition::new(given, rule.action != Action::Allow).map_err(|problem| {
                    format!("a rule for {} has a bad {name}: {problem}", rule.tool)
                })?;
            conditions.insert(name.clone(), condition);
        }
        Ok(Self { rule, conditions })
    }

    pub fn covers(&self, tool: &Tool) -> bool {
        self.target() == "*" || is_within(&tool.name, self.target())
    }

    pub(crate) fn action(&self) -> Action {
        self.rule.action
    }

    pub(crate) fn tests(&self, argument: &str) -> bool {
        self.conditions.contains_key(argument)
    }

    pub(crate) fn tested_arguments(&self) -> impl Iterator<Item = &str> {
        self.conditions.keys().map(String::as_str)
    }

    /// Whether the rule has a condition on `argument`, and `call` meets it.
    pub(crate) fn holds_for(&self, call: &PreparedCall, argument: &str) -> bool {
        self.conditions.get(argument).is_some_and(|condition| condition.holds(call, argument))
    }

    /// Whether the rule matches `call` if its condition on the argument `unknown` is ignored.
    pub(crate) fn matches_but_for(&self, call: &PreparedCall, unknown: &str) -> bool {
        self.conditions
            .iter()
            .all(|(name, condition)| name == unknown || condition.holds(call, name))
    }

    pub(crate) fn matches(&self, call: &PreparedCall) -> bool {
        self.conditions.iter().all(|(name, condition)| condition.holds(call, name))
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let reason = || format!("the user has a rule for {}", self.describe());
        match self.rule.action {
            Action::Deny => Verdict::Deny(reason()),
            Action::Ask => Verdict::Ask(reason()),
            Action::Allow => Verdict::Allow,
        }
    }
}

impl ToolRule for CompiledRule {
    fn target(&self) -> &str {
        &self.rule.tool
    }

    fn check_can_match(&self, tool: &Tool) -> Result<(), String> {
        self.conditions
            .iter()
            .try_for_each(|(name, condition)| condition.check_can_hold(tool, name))
    }

    fn describe(&self) -> String {
        match &self.rule {
            Rule { tool, when, .. } if when.is_empty() => tool.clone(),
            Rule { tool, when, .. } => format!("{tool} when {}", json!(when)),
        }
    }
}

impl Policy {
    pub fn new(mut rules: Vec<Rule>) -> Result<Self, String> {
        rules.sort_by_key(|rule| rule.action);
        let compiled = rules.into_iter().map(|rule| CompiledRule::new(rule).map(Arc::new));
        compiled.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &CompiledRule> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Returns each rule that asks or denies, in words.
    pub fn restricting_rules(&self) -> impl Iterator<Item = String> {
        self.rules().filter_map(|rule| match rule.action() {
            Action::Deny => Some(format!("deny {}", rule.describe())),
            Action::Ask => Some(format!("ask {}", rule.describe())),
            Action::Allow => None,
        })
    }

    /// Returns the rules in the form in which the registry checks that each can match.
    pub fn tool_rules(&self) -> Vec<Arc<dyn ToolRule>> {
        self.0
            .iter()
            .filter(|entry| !entry.rule.is_inherited)
            .map(|rule| rule.clone() as _)
            .collect()
    }

    fn rules_for(&self, tool: &Tool) -> impl Iterator<Item = &CompiledRule> {
        self.rules().filter(|rule| rule.covers(tool))
    }

    pub(crate) fn has_rules_for(&self, tool: &Tool) -> bool {
        self.rules_for(tool).next().is_some()
    }

    /// Whether the verdict on a call of `tool` can depend on where its path leads.
    pub(crate) fn judges_path_of(&self, tool: &Tool) -> bool {
        tool.path_argument().is_some_and(|(name, _)| {
            self.rules_for(tool).any(|rule| rule.conditions.contains_key(name))
        })
    }

    /// Whether a rule asks about calls of `tool` by an argument of this kind.
    pub(crate) fn asks_by(&self, tool: &Tool, kind: ArgumentKind) -> bool {
        let asking = self.rules_for(tool).filter(|rule| rule.rule.action == Action::Ask);
        asking.flat_map(|rule| rule.conditions.keys()).any(|name| tool.kind_of(name) == kind)
    }

    /// Decides about a call by the strongest matching rule, or else by what its tool declares.
    /// `has_lasting_effects` says whether a shell command could change something that outlives the
    /// run.
    pub(crate) fn judge(&self, call: &PreparedCall, has_lasting_effects: bool) -> Verdict {
        let tool = call.tool();
        if let Some(rule) = self.rules_for(tool).find(|rule| rule.matches(call)) {
            return rule.verdict();
        }
        let command =
            call.arguments["command"].as_str().filter(|_| tool.uses_shell && has_lasting_effects);
        let is_guarded = tool.writes_need_approval && call.effect == Effect::Write;
        match tool.effects.approval.or(is_guarded.then_some(true)) {
            Some(true) => Verdict::Ask("it is declared to need it".into()),
            Some(false) => Verdict::Allow,
            None => (command.and_then(shell::danger))
                .map_or(Verdict::Allow, |danger| Verdict::Ask(format!("the command {danger}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{Effects, Registry};

    fn judge(rules: &[Rule], arguments: Value) -> Verdict {
        let schema = json!({"properties": {"amount": {}, "to": {"default": "self"}}});
        let tool = Tool::from_schema("bank.pay", "", schema, |arguments| async { Ok(arguments) });
        let mut registry = Registry::default();
        registry.add(tool.effects(Effects::default().approval(true))).unwrap();
        let call =
            PreparedCall::new(registry.tools["bank.pay"].clone(), (arguments, None), true).unwrap();
        Policy::new(rules.to_vec()).unwrap().judge(&call, true)
    }

    #[test]
    fn deny_wins_over_ask_and_ask_over_allow() {
        let rules = [
            Rule::allow("bank").when("amount", json!({"maximum": 10})),
            Rule::ask("*").when("to", "new-*"),
            Rule::deny("bank.pay").when("to", "*thief*").when("amount", 5),
        ];
        assert_eq!(judge(&rules, json!({"amount": 5})), Verdict::Allow);
        for arguments in
            [json!({"amount": 11}), json!({"amount": "1e9"}), json!({"amount": 5, "to": "new-a"})]
        {
            assert!(matches!(judge(&rules, arguments), Verdict::Ask(_)));
        }
        assert!(matches!(
            judge(&rules, json!({"amount": 5.0, "to": "new-\nthief/"})),
            Verdict::Deny(_)
        ));
    }

    #[test]
    fn a_default_counts_and_a_misspelt_keyword_is_refused() {
        assert!(matches!(
            judge(&[Rule::deny("bank").when("to", "self")], json!({})),
            Verdict::Deny(_)
        ));
        assert!(Policy::new(vec![Rule::allow("a").when("b", json!({"max": 1}))]).is_err());
    }
}
