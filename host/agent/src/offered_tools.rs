//! The tools that a model is offered in a mode, under names that every provider accepts.

use std::collections::HashMap;

use serde_json::{Value, json};
use toolcell_runtime::{Catalog, ToolInfo};

use crate::model::ToolDefinition;
use crate::{Agent, Mode, ToolCall};

const MAX_NAME_CHARS: usize = 64;

#[derive(Clone)]
enum Target {
    Script,
    Tool(String),
    Search,
    AnyTool,
}

pub enum Action {
    Script(serde_json::Map<String, Value>),
    /// A tool's own name, and the arguments.
    Direct(String, Value),
    Search(String),
    Refuse(String),
}

#[derive(Default)]
pub struct OfferedTools {
    pub definitions: Vec<ToolDefinition>,
    targets: HashMap<String, Target>,
}

impl OfferedTools {
    /// `granted` has the tools that steer the agent.
    pub async fn new(agent: &Agent, granted: &Catalog) -> Self {
        let (mut offered_tools, mode) = (Self::default(), agent.settings.mode);
        if mode != Mode::Direct {
            offered_tools.add(
                "execute_code",
                agent.executor.description().await,
                agent.executor.execute_code_schema().into(),
                Target::Script,
            );
        }
        let for_scripts = agent.executor.settings.grant.tools.now();
        let is_the_agents = |tool: &ToolInfo| {
            tool.name == "skill_view" || for_scripts.describe(&tool.name).is_err()
        };
        let (mut listed, mut rest): (Vec<_>, Vec<_>) =
            granted.search("", usize::MAX).into_iter().partition(is_the_agents);
        // Only a script has a use for it.
        rest.retain(|tool| tool.name != "read_output");
        if mode != Mode::Code && listed.len() + rest.len() > agent.settings.max_listed_tools {
            let search = json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]});
            let call = json!({"type": "object", "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}, "required": ["name"]});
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
        for tool in listed {
            let mut schema = tool.input_schema;
            if let Some(keywords) = schema.as_object_mut() {
                keywords.retain(|key, _| !["$schema", "title"].contains(&key.as_str()));
                keywords.entry("type").or_insert("object".into());
                keywords.entry("properties").or_insert(json!({}));
            }
            offered_tools.add(
                &tool.name,
                tool.description,
                schema,
                Target::Tool(tool.name.clone()),
            );
        }
        offered_tools
    }

    fn add(&mut self, own_name: &str, description: String, schema: Value, target: Target) {
        let mut name = own_name
            .replace('.', "__")
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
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
            Some(Target::Tool(name)) => Action::Direct(name.clone(), call.arguments.clone()),
            Some(Target::Search) => Action::Search(text("query")),
            Some(Target::AnyTool) => {
                Action::Direct(text("name"), fields.get("arguments").cloned().unwrap_or(json!({})))
            }
            None => {
                let names = Vec::from_iter(self.definitions.iter().take(20).map(|it| &*it.name));
                Action::Refuse(format!("there is no such tool; call one of {}", names.join(", ")))
            }
        }
    }
}
