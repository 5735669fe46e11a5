//! Python signatures and docstrings from JSON Schemas.

use serde_json::Value;
use toolcell_protocol::{Parameter, Stub};

use crate::Tool;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield";
/// What `host_tools` defines itself.
const TAKEN: [&str; 5] = ["call", "search", "describe", "ToolError", "ToolArgumentError"];
/// Deeper structure costs a model more than it tells, and a schema may refer to itself.
const MAX_DEPTH: usize = 4;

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
    if TAKEN.contains(&parts[0].as_str()) {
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
            annotation: annotation(property, schema, 1),
            required: is_required(schema, key),
            default: property["default"].clone(),
        });
    }
    let heading = if notes.is_empty() { "" } else { "\n\nArgs:" };
    Stub {
        name: tool.name.clone(),
        doc: format!("{}{heading}{notes}", tool.description),
        parameters,
        returns: annotation(&tool.output_schema, &tool.output_schema, 0),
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
    format!("{path}({}) -> {}", join(parameters, ", "), stub.returns)
}

/// A dict of known keys is written `{key: type, optional_key?: type}`.
fn annotation(schema: &Value, root: &Value, depth: usize) -> String {
    let nested = |schema: &Value| annotation(schema, root, depth + 1);
    if depth > MAX_DEPTH {
        return "Any".into();
    }
    if let Some(target) =
        schema["$ref"].as_str().and_then(|link| root.pointer(link.strip_prefix('#')?))
    {
        return nested(target);
    }
    if let Some(values) = literals(schema) {
        return format!("Literal[{}]", join(values.into_iter().map(literal), ", "));
    }
    if let Some(choices) = choices(schema) {
        return join(choices.iter().map(|choice| annotation(choice, root, depth.max(1))), " | ");
    }
    let of_type = |name: &Value| match name.as_str().unwrap_or_default() {
        "string" => "str".into(),
        "integer" => "int".into(),
        "number" => "float".into(),
        "boolean" => "bool".into(),
        "null" => "None".into(),
        "array" => format!("list[{}]", nested(&schema["items"])),
        "object" if properties(schema).next().is_some() => {
            let fields = properties(schema).map(|(key, field)| {
                format!(
                    "{key}{}: {}",
                    if is_required(schema, key) { "" } else { "?" },
                    nested(field)
                )
            });
            format!("{{{}}}", join(fields, ", "))
        }
        "object" => format!("dict[str, {}]", nested(&schema["additionalProperties"])),
        _ => "Any".into(),
    };
    match &schema["type"] {
        Value::Array(names) => join(names.iter().map(of_type), " | "),
        name => of_type(name),
    }
}

fn choices(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array())
}

fn literals(schema: &Value) -> Option<Vec<&Value>> {
    if let Some(choices) = choices(schema) {
        return choices.iter().map(literals).collect::<Option<Vec<_>>>().map(|all| all.concat());
    }
    let listed = schema["enum"].as_array().map(|values| values.iter().collect());
    listed.or(schema.get("const").map(|value| vec![value]))
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Array(items) => format!("[{}]", join(items.iter().map(literal), ", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key:?}: {}", literal(value)));
            format!("{{{}}}", join(fields, ", "))
        }
        Value::Number(_) | Value::String(_) => value.to_string(),
    }
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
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
