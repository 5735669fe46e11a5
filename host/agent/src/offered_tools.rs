//! The tools that a model is offered in a mode, under names that every provider accepts.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use toolcell_runtime::{AGENT_TOOLS, ToolInfo};
use toolcell_store::archive::ConversationKind;

use crate::model::ToolDefinition;
use crate::model::tool_schema::{MAX_NAME_CHARS, OfferedSchema, is_name_char, offered_schema};
use crate::options::{TOOLS_OF_GUESTS, TaskGrant};
use crate::{Agent, Mode, ToolCall};

/// Takes out of a schema what is derived from Rust's types and tells a model nothing. Every request
/// pays for the agent's own tools, and the gate still checks the whole schema.
fn drop_needless_keywords(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    fields.retain(|keyword, value| match keyword.as_str() {
        "format" => false,
        "additionalProperties" | "default" => *value != false && !value.is_null(),
        "minimum" => *value != 0,
        _ => true,
    });
    for (keyword, value) in fields {
        match (keyword.as_str(), &mut *value) {
            ("type", Value::Array(types)) if types.len() == 2 && types[1] == "null" => {
                *value = types.remove(0)
            }
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("properties", Value::Object(properties)) => {
                properties.values_mut().for_each(drop_needless_keywords)
            }
            ("items", items) => drop_needless_keywords(items),
            _ => {}
        }
    }
}

/// What an offered name stands for.
#[derive(Clone)]
enum Target {
    Script,
    /// The tool has this name in the runtime. The map has its own names for the arguments that are
    /// offered under others.
    Tool(String, HashMap<String, String>),
    Search,
    AnyTool,
}

/// What must be done for one of the model's calls.
pub enum Action {
    Script(serde_json::Map<String, Value>),
    /// Call the tool that has this name in the runtime, with these arguments.
    Direct(String, Value),
    Search(String),
    Refuse(String),
}

#[derive(Default)]
pub struct OfferedTools {
    pub definitions: Vec<ToolDefinition>,
    targets: HashMap<String, Target>,
    /// The granted tools that this conversation must not call, even through `call_tool`.
    withheld: HashSet<String>,
}

impl OfferedTools {
    /// Chooses the tools for a task. `is_useless` names the tools that would only cost tokens now.
    /// Those are not listed, but a call of one is still made.
    pub async fn new(
        agent: &Agent,
        grant: &TaskGrant,
        kind: ConversationKind,
        is_useless: impl Fn(&str) -> bool,
    ) -> Self {
        let mut offered_tools = Self::default();
        let mode = grant.mode;
        let granted = grant.runs.tools.for_model().complete().await;
        if mode != Mode::Direct {
            offered_tools.add(
                "execute_code",
                agent.executor.description_for(&grant.runs).await,
                agent.executor.execute_code_schema().into(),
                Target::Script,
            );
        }
        let for_scripts = grant.runs.tools.now();
        let steers = |tool: &ToolInfo| for_scripts.describe(&tool.name).is_err();
        let is_always_listed = |tool: &ToolInfo| {
            ["skill_view", "delegate_task"].contains(&&*tool.name) || steers(tool)
        };
        let (withheld, all): (Vec<_>, Vec<_>) =
            granted.search("", usize::MAX).into_iter().partition(|tool| {
                let is_for_children = TOOLS_OF_GUESTS.contains(&&*tool.name);
                kind == ConversationKind::Child && steers(tool) && !is_for_children
            });
        offered_tools.withheld = withheld.into_iter().map(|tool| tool.name).collect();
        let (mut listed, mut rest): (Vec<_>, Vec<_>) = all.into_iter().partition(is_always_listed);
        // Only a script has a use for `read_output`.
        rest.retain(|tool| tool.name != "read_output" && granted.is_listed(&tool.name));
        if mode != Mode::Code && listed.len() + rest.len() > agent.settings.max_listed_tools {
            let search = json!({
                "type": "object",
                "properties": {"query": {"type": "string"}},
                "required": ["query"],
            });
            let call = json!({
                "type": "object",
                "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
                "required": ["name"],
            });
            offered_tools.add(
                "search_tools",
                format!("Find some of the {} tools by keywords.", rest.len()),
                search,
                Target::Search,
            );
            offered_tools.add(
                "call_tool",
                "Call a tool that search_tools found.".into(),
                call,
                Target::AnyTool,
            );
        } else if mode != Mode::Code {
            listed.extend(rest);
        }
        for mut tool in listed {
            if AGENT_TOOLS.contains(&&*tool.name) {
                drop_needless_keywords(&mut tool.input_schema);
            }
            let OfferedSchema { schema, hint, own_names } = offered_schema(&tool.input_schema);
            let target = Target::Tool(tool.name.clone(), own_names);
            offered_tools.add(&tool.name, tool.description + hint.as_str(), schema, target);
        }
        offered_tools.definitions.retain(|definition| !is_useless(&definition.name));
        offered_tools
    }

    /// Offers a tool. If its name is too long or is taken, the offered name ends in a hash.
    fn add(&mut self, own_name: &str, description: String, schema: Value, target: Target) {
        let mut name = own_name.replace('.', "__").replace(|c| !is_name_char(c), "_");
        // Gemini wants a name to start with a letter or an underscore.
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            name.insert(0, '_');
        }
        if name.len() > MAX_NAME_CHARS || self.targets.contains_key(&name) {
            name.truncate(MAX_NAME_CHARS - 9);
            name += &format!("_{}", &blake3::hash(own_name.as_bytes()).to_hex()[..8]);
        }
        self.targets.insert(name.clone(), target);
        self.definitions.push(ToolDefinition { name, description, schema });
    }

    pub fn action(&self, call: &ToolCall) -> Action {
        let Value::Object(fields) = &call.arguments else {
            return Action::Refuse("the arguments are not a valid JSON object".into());
        };
        let text = |name: &str| call.arguments[name].as_str().unwrap_or_default().to_owned();
        match self.targets.get(&call.tool) {
            Some(Target::Script) => Action::Script(fields.clone()),
            Some(Target::Tool(name, own_names)) => {
                let arguments = fields.iter().map(|(argument, value)| {
                    (own_names.get(argument).unwrap_or(argument).clone(), value.clone())
                });
                Action::Direct(name.clone(), arguments.collect())
            }
            Some(Target::Search) => Action::Search(text("query")),
            Some(Target::AnyTool) if self.withheld.contains(&text("name")) => {
                Action::Refuse("a child agent does not have that tool".into())
            }
            Some(Target::AnyTool) => {
                Action::Direct(text("name"), fields.get("arguments").cloned().unwrap_or(json!({})))
            }
            None => {
                let names = Vec::from_iter(
                    self.definitions.iter().take(20).map(|definition| &*definition.name),
                );
                Action::Refuse(format!("there is no such tool; call one of {}", names.join(", ")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(own_names: &[&str]) -> OfferedTools {
        let mut tools = OfferedTools::default();
        for name in own_names {
            tools.add(name, String::new(), json!({}), Target::Tool((*name).into(), HashMap::new()));
        }
        tools
    }

    fn offered_names(tools: &OfferedTools) -> Vec<&str> {
        tools.definitions.iter().map(|definition| &*definition.name).collect()
    }

    fn call(tool: &str, arguments: Value) -> ToolCall {
        ToolCall::new("1".into(), tool.into(), arguments)
    }

    #[test]
    fn a_name_has_only_characters_that_every_provider_accepts() {
        let tools = offer(&["read_file", "github.list-issues", "café menu", "7z"]);
        assert_eq!(offered_names(&tools), ["read_file", "github__list-issues", "caf__menu", "_7z"]);
    }

    #[test]
    fn long_and_clashing_names_still_lead_to_their_own_tools() {
        let long = "x".repeat(MAX_NAME_CHARS);
        let own_names = ["a.b", "a__b", &long, &format!("{long}1"), &format!("{long}2")];
        let tools = offer(&own_names);
        for (offered, own) in offered_names(&tools).into_iter().zip(own_names) {
            assert!(offered.len() <= MAX_NAME_CHARS, "{offered}");
            let action = tools.action(&call(offered, json!({})));
            assert!(matches!(action, Action::Direct(name, _) if name == own), "{own}");
        }
    }

    #[test]
    fn an_unknown_name_or_malformed_arguments_are_refused() {
        let tools = offer(&["a.b"]);
        let refusal = |call| match tools.action(&call) {
            Action::Refuse(why) => why,
            _ => panic!("the call was accepted"),
        };
        assert_eq!(refusal(call("a.b", json!({}))), "there is no such tool; call one of a__b");
        assert_eq!(refusal(call("a__b", json!("{"))), "the arguments are not a valid JSON object");
    }
}
