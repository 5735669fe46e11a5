//! Allow, ask and deny, by tool and argument.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::shell;
use crate::Tool;
use crate::catalog::is_within;

const NUMBER_KEYWORDS: [&str; 5] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const STRING_KEYWORDS: [&str; 3] = ["pattern", "minLength", "maxLength"];
const OTHER_KEYWORDS: &str = "type const enum not allOf anyOf oneOf items contains minItems \
    maxItems properties required additionalProperties";

/// From the strongest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Deny,
    Ask,
    Allow,
}

/// What to do with the calls of a tool, a group or `*`. Of the rules that match a call, deny wins
/// over ask, and ask over allow. Any wins over what the tool declares.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Rule {
    action: Action,
    tool: String,
    #[serde(default)]
    when: Map<String, Value>,
}

impl Rule {
    pub fn allow(tool: impl Into<String>) -> Self {
        Self { action: Action::Allow, tool: tool.into(), when: Map::new() }
    }

    pub fn ask(tool: impl Into<String>) -> Self {
        Self { action: Action::Ask, ..Self::allow(tool) }
    }

    pub fn deny(tool: impl Into<String>) -> Self {
        Self { action: Action::Deny, ..Self::allow(tool) }
    }

    /// Narrows it by an argument. Text is a glob, an object is a JSON Schema, and any other value
    /// must be equal.
    pub fn when(mut self, argument: impl Into<String>, condition: impl Into<Value>) -> Self {
        self.when.insert(argument.into(), condition.into());
        self
    }
}

enum Condition {
    Glob(GlobMatcher),
    Schema(Validator),
}

impl Condition {
    fn new(given: &Value, action: Action) -> Result<Self, String> {
        let schema = match given {
            Value::String(glob) => {
                let glob = GlobBuilder::new(glob).backslash_escape(true).build();
                return Ok(Self::Glob(glob.map_err(|it| it.to_string())?.compile_matcher()));
            }
            Value::Object(keywords) => {
                let known = NUMBER_KEYWORDS.into_iter().chain(STRING_KEYWORDS);
                let known = Vec::from_iter(known.chain(OTHER_KEYWORDS.split(' ')));
                // A schema ignores a misspelt keyword, and would then match everything.
                if let Some(key) = keywords.keys().find(|key| !known.contains(&key.as_str())) {
                    return Err(format!("{key:?} is none of {}", known.join(", ")));
                }
                let uses = |names: &[&str]| names.iter().any(|name| keywords.contains_key(*name));
                let kind = (uses(&NUMBER_KEYWORDS).then_some("number"))
                    .or(uses(&STRING_KEYWORDS).then_some("string"));
                // A maximum holds for any text, which must not let "1e9" be allowed.
                match kind.filter(|_| action == Action::Allow) {
                    Some(kind) => json!({"allOf": [{"type": kind}, given]}),
                    None => given.clone(),
                }
            }
            other => json!({"const": other}),
        };
        let built = jsonschema::options().offline().build(&schema);
        built.map(Self::Schema).map_err(|error| error.to_string())
    }

    fn holds(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Glob(glob), Value::String(text)) => glob.is_match(text),
            (Self::Glob(glob), other) => glob.is_match(other.to_string()),
            (Self::Schema(schema), value) => schema.is_valid(value),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// With the reason.
    Ask(String),
    Deny(String),
}

#[derive(Default)]
pub struct Policy(Vec<(Rule, BTreeMap<String, Condition>)>);

impl Policy {
    pub fn new(mut rules: Vec<Rule>) -> Result<Self, String> {
        rules.sort_by_key(|rule| rule.action);
        let compile = |rule: Rule| {
            let condition = |(name, given): (&String, _)| {
                let bad = |problem| format!("a rule for {} has a bad {name}: {problem}", rule.tool);
                Ok((name.clone(), Condition::new(given, rule.action).map_err(bad)?))
            };
            let conditions = rule.when.iter().map(condition).collect::<Result<_, String>>()?;
            Ok((rule, conditions))
        };
        rules.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// The tools and groups that the rules name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(rule, _)| rule.tool.as_str()).filter(|name| *name != "*")
    }

    /// `has_stakes` says whether a shell command could change something that outlives the run.
    pub(crate) fn judge(&self, tool: &Tool, arguments: &Value, has_stakes: bool) -> Verdict {
        let name = &tool.name;
        let named = self.0.iter().filter(|(it, _)| it.tool == "*" || is_within(name, &it.tool));
        for (rule, conditions) in named {
            let declared = |argument: &str| &tool.input_schema["properties"][argument];
            let lists_arguments = || tool.input_schema["properties"].is_object();
            // A rule with a misspelt argument would never match.
            if let Some(argument) = conditions.keys().find(|it| declared(it).is_null())
                && (rule.tool == *name && lists_arguments())
            {
                return Verdict::Deny(format!(
                    "a rule names {argument}, which is no argument of it"
                ));
            }
            let holds = |(argument, condition): (&String, &Condition)| {
                let given = arguments.get(argument).filter(|value| !value.is_null());
                given.or(declared(argument).get("default")).is_some_and(|it| condition.holds(it))
            };
            if conditions.iter().all(holds) {
                let narrowed =
                    (!rule.when.is_empty()).then(|| format!(" when {}", json!(rule.when)));
                let reason = format!(
                    "the user has a rule for {}{}",
                    rule.tool,
                    narrowed.unwrap_or_default()
                );
                return match rule.action {
                    Action::Deny => Verdict::Deny(reason),
                    Action::Ask => Verdict::Ask(reason),
                    Action::Allow => Verdict::Allow,
                };
            }
        }
        let command = arguments["command"].as_str().filter(|_| tool.uses_shell && has_stakes);
        match tool.effects.approval {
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
    use crate::Effects;

    fn judge(rules: &[Rule], arguments: Value) -> Verdict {
        let schema = json!({"properties": {"amount": {}, "to": {"default": "self"}}});
        let tool = Tool::from_schema("bank.pay", "", schema, |it| async { Ok(it) });
        let tool = tool.effects(Effects::default().approval(true));
        Policy::new(rules.to_vec()).unwrap().judge(&tool, &arguments, true)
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
    fn a_default_counts_and_a_misspelling_fails_closed() {
        assert!(matches!(
            judge(&[Rule::deny("bank").when("to", "self")], json!({})),
            Verdict::Deny(_)
        ));
        assert!(matches!(
            judge(&[Rule::ask("bank.pay").when("amuont", 1)], json!({})),
            Verdict::Deny(_)
        ));
        assert!(Policy::new(vec![Rule::allow("a").when("b", json!({"max": 1}))]).is_err());
    }
}
