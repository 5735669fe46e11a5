//! Reduces a JSON Schema to the part that a Python or TypeScript type can express.

use serde_json::Value;

use crate::tools::stubs::{is_required, properties};

/// Types nest no deeper than this, since more structure costs a model more tokens than it is worth,
/// and since a schema may refer to itself.
const MAX_DEPTH: usize = 4;

pub enum Type<'a> {
    Any,
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Literals(Vec<&'a Value>),
    Union(Vec<Self>),
    List(Box<Self>),
    Map(Box<Self>),
    Record(Vec<Field<'a>>),
}

pub struct Field<'a> {
    pub key: &'a str,
    pub is_required: bool,
    pub description: Option<&'a str>,
    pub kind: Type<'a>,
}

impl<'a> Type<'a> {
    pub fn of(schema: &'a Value) -> Self {
        Self::within(schema, schema, 0)
    }

    /// Converts `schema`, which is `depth` levels inside `root`. References are resolved in `root`.
    pub fn within(schema: &'a Value, root: &'a Value, depth: usize) -> Self {
        let nested = |schema| Self::within(schema, root, depth + 1);
        if depth > MAX_DEPTH {
            return Self::Any;
        }
        if let Some(target) =
            schema["$ref"].as_str().and_then(|link| root.pointer(link.strip_prefix('#')?))
        {
            return nested(target);
        }
        if let Some(values) = literals(schema).filter(|values| !values.is_empty()) {
            return Self::Literals(values);
        }
        if let Some(choices) = choices(schema) {
            return Self::Union(
                choices.iter().map(|choice| Self::within(choice, root, depth.max(1))).collect(),
            );
        }
        let field = |(key, field): (&'a String, &'a Value)| Field {
            key,
            is_required: is_required(schema, key),
            description: field["description"].as_str(),
            kind: nested(field),
        };
        let named = |name: &Value| match name.as_str().unwrap_or_default() {
            "string" => Self::String,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "null" => Self::Null,
            "array" => Self::List(nested(&schema["items"]).into()),
            "object" if properties(schema).next().is_some() => {
                Self::Record(properties(schema).map(field).collect())
            }
            "object" => Self::Map(nested(&schema["additionalProperties"]).into()),
            _ => Self::Any,
        };
        match &schema["type"] {
            Value::Array(names) if !names.is_empty() => {
                Self::Union(names.iter().map(named).collect())
            }
            name => named(name),
        }
    }
}

fn choices(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array()).filter(|choices| !choices.is_empty())
}

fn literals(schema: &Value) -> Option<Vec<&Value>> {
    if let Some(choices) = choices(schema) {
        return choices.iter().map(literals).collect::<Option<Vec<_>>>().map(|all| all.concat());
    }
    let listed = schema["enum"].as_array().map(|values| values.iter().collect());
    listed.or(schema.get("const").map(|value| vec![value]))
}
