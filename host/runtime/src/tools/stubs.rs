//! Makes Python signatures and docstrings from JSON Schemas.

use serde_json::Value;
use toolcell_protocol::{Parameter, Stub};

use crate::tools::Tool;
use crate::tools::declarations::python::{literal, short_form};
use crate::tools::declarations::types::Type;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield";
/// The module `host_tools` defines these names itself, so no import path may start with one.
const RESERVED_NAMES: [&str; 5] = ["call", "search", "describe", "ToolError", "ToolArgumentError"];

pub fn identifier(name: &str) -> String {
    let mut identifier = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if !identifier.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        identifier.insert(0, '_');
    }
    if KEYWORDS.split(' ').any(|keyword| keyword == identifier) {
        identifier.push('_');
    }
    identifier
}

pub fn import_path(name: &str) -> String {
    let mut parts: Vec<_> = name.split('.').map(identifier).collect();
    if RESERVED_NAMES.contains(&parts[0].as_str()) {
        parts[0].push('_');
    }
    parts.join(".")
}

pub fn is_required(object_schema: &Value, key: &str) -> bool {
    object_schema["required"].as_array().is_some_and(|keys| keys.iter().any(|known| known == key))
}

pub fn properties(object_schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object_schema["properties"].as_object().into_iter().flatten()
}

pub fn stub(tool: &Tool) -> Stub {
    let schema: &Value = &tool.input_schema;
    let mut ordered: Vec<_> = properties(schema).collect();
    ordered.sort_by_key(|(key, _)| !is_required(schema, key));

    let mut parameters: Vec<Parameter> = Vec::new();
    let mut notes = String::new();
    for (key, property) in ordered {
        let mut identifier = identifier(key);
        // A key that is already an identifier keeps it.
        while identifier != *key
            && (schema["properties"].get(&identifier).is_some()
                || parameters.iter().any(|earlier| earlier.identifier == identifier))
        {
            identifier.push('_');
        }
        if let Some(description) = property["description"].as_str() {
            notes += &format!("\n    {identifier}: {}", description.replace('\n', " "));
        }
        parameters.push(Parameter {
            key: key.clone(),
            identifier,
            annotation: short_form(&Type::within(property, schema, 1)),
            required: is_required(schema, key),
            default: property["default"].clone(),
        });
    }
    let heading = if notes.is_empty() { "" } else { "\n\nArgs:" };
    Stub {
        name: tool.name.clone(),
        doc: format!("{}{heading}{notes}", tool.description),
        parameters,
        returns: short_form(&Type::of(&tool.output_schema)),
        granted: true,
    }
}

pub fn signature(path: &str, stub: &Stub) -> String {
    let parameters = stub.parameters.iter().map(|parameter| {
        let Parameter { identifier, annotation, default, .. } = parameter;
        let default =
            if parameter.required { String::new() } else { format!(" = {}", literal(default)) };
        format!("{identifier}: {annotation}{default}")
    });
    format!("{path}({}) -> {}", Vec::from_iter(parameters).join(", "), stub.returns)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn signature_of(schema: Value) -> String {
        let tool = Tool::from_schema("t", "", schema, |value| async { Ok(value) });
        signature("t", &stub(&tool))
    }

    #[test]
    fn required_parameters_come_first_and_odd_keys_become_identifiers() {
        let schema = json!({"type": "object", "required": ["from"], "properties": {
            "a-b": {"type": ["integer", "null"]},
            "a_b": {"enum": ["x", "y"], "default": "x"},
            "from": {"type": "array", "items": {"type": "boolean"}},
        }});
        assert_eq!(
            signature_of(schema),
            r#"t(from_: list[bool], a_b_: int | None = None, a_b: Literal["x", "y"] = "x") -> Any"#
        );
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        let schema = json!({"type": "object", "properties": {"next": {"$ref": "#"}}});
        assert_eq!(signature_of(schema), "t(next: {next?: {next?: Any}} = None) -> Any");
    }

    #[test]
    fn import_paths_avoid_keywords_and_the_modules_own_names() {
        assert_eq!(import_path("my-server.3d.import"), "my_server._3d.import_");
        assert_eq!(import_path("search"), "search_");
    }
}
