//! Calls that arrive as text. A local server whose chat template does not fit its model passes on
//! the model's `<tool_call>` tags, which are no answer for the user.

use serde_json::Value;
use toolcell_runtime::parse_exact;

use super::ToolDefinition;
use crate::ToolCall;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
/// A call that is no valid JSON is recognised if it names its tool within this many bytes.
const NAME_WITHIN_BYTES: usize = 100;

/// Whether a reply that starts like this may turn out to be such calls.
pub fn may_begin(start: &str) -> bool {
    let start = start.trim_start();
    OPEN.starts_with(start) || start.starts_with(OPEN)
}

/// Returns the calls of a reply that has nothing but tagged calls of offered tools. A reply that has
/// other text too may only be quoting one.
pub fn parse(text: &str, tools: &[ToolDefinition]) -> Option<Vec<ToolCall>> {
    let blocks = text.trim().strip_prefix(OPEN)?.split(OPEN).map(str::trim);
    // Some servers take the closing tag for the end of the reply, and leave it out.
    let insides = blocks.map(|block| block.strip_suffix(CLOSE).unwrap_or(block).trim());
    insides.map(|inside| call_in(inside, tools)).collect()
}

fn call_in(inside: &str, tools: &[ToolDefinition]) -> Option<ToolCall> {
    let (tool, arguments) = match parse_exact(inside) {
        Ok(Value::Object(mut fields)) => {
            let tool = tools
                .iter()
                .find(|tool| fields.get("name").is_some_and(|name| *name == *tool.name))?;
            let arguments = match fields.remove("arguments").or_else(|| fields.remove("parameters"))
            {
                Some(Value::String(json)) => parse_exact(&json).unwrap_or(json.into()),
                None | Some(Value::Null) => Value::Object(Default::default()),
                Some(arguments) => arguments,
            };
            (tool, arguments)
        }
        _ if inside.contains(CLOSE) => return None,
        // The loop tells the model that these arguments are malformed.
        _ => {
            let start = &inside[..inside.floor_char_boundary(NAME_WITHIN_BYTES)];
            (tools.iter().find(|tool| start.contains(&tool.name))?, inside.into())
        }
    };
    Some(ToolCall::new(String::new(), tool.name.clone(), arguments))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn arguments_in(text: &str) -> Option<Vec<Value>> {
        let tools =
            [ToolDefinition { name: "ping".into(), description: String::new(), schema: json!({}) }];
        Some(parse(text, &tools)?.into_iter().map(|call| call.arguments).collect())
    }

    #[test]
    fn tagged_calls_of_offered_tools_are_calls() {
        let text = r#" <tool_call>{"name": "ping", "arguments": {"n": 1}}</tool_call>
            <tool_call>{"name": "ping", "arguments": "{\"n\": 2}"}"#;
        assert_eq!(arguments_in(text), Some(vec![json!({"n": 1}), json!({"n": 2})]));
        let broken = r#"<tool_call>{"name": "ping", "argu</tool_call>"#;
        assert_eq!(arguments_in(broken), Some(vec![json!(r#"{"name": "ping", "argu"#)]));
    }

    #[test]
    fn a_quoted_call_or_one_of_another_tool_is_text() {
        let call = r#"<tool_call>{"name": "ping"}</tool_call>"#;
        for text in [
            format!("Like so: {call}"),
            format!("{call} is the form."),
            call.replace("ping", "pong"),
        ] {
            assert_eq!(arguments_in(&text), None, "{text}");
        }
    }
}
