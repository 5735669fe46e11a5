//! Checks a model's reply against a schema that a script has written.

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;
use toolcell_runtime::{clip, parse_exact};

/// A schema may have this many parts once its references are followed. Without a limit, a few lines
/// of references could keep the host busy for years.
const MAX_PARTS: usize = 5000;
const MAX_DEPTH: usize = 64;

pub struct ReplySchema {
    validator: Validator,
    takes_text: bool,
}

/// Counts the parts of `value` off `parts_left`, as often as references lead to them.
fn measure(
    value: &Value,
    root: &Value,
    depth: usize,
    parts_left: &mut usize,
) -> Result<(), String> {
    *parts_left = parts_left.checked_sub(1).filter(|_| depth <= MAX_DEPTH).ok_or_else(|| {
        format!("it refers to itself, or has over {MAX_PARTS} parts or {MAX_DEPTH} levels")
    })?;
    let mut inner = Vec::from_iter(value.as_array().into_iter().flatten());
    for (name, field) in value.as_object().into_iter().flatten() {
        inner.push(match (name.as_str(), field.as_str()) {
            ("$ref", Some(target)) => (target.strip_prefix('#'))
                .filter(|pointer| !pointer.contains('%'))
                .and_then(|pointer| root.pointer(pointer))
                .ok_or_else(|| format!("it has no part {:?}", clip(target, 100)))?,
            // These change where a reference leads, so the count would not hold.
            ("$id", Some(_)) if depth == 0 => field,
            ("$id" | "$dynamicRef" | "$recursiveRef", Some(_)) => {
                return Err(format!("{name} is not supported"));
            }
            _ => field,
        });
    }
    inner.into_iter().try_for_each(|value| measure(value, root, depth + 1, parts_left))
}

impl ReplySchema {
    pub fn new(schema: Value) -> Result<Self, String> {
        let unusable = |why: String| format!("schema cannot be used: {}", clip(&why, 300));
        measure(&schema, &schema, 0, &mut { MAX_PARTS }).map_err(unusable)?;
        // This engine takes linear time for any pattern.
        let options =
            jsonschema::draft202012::options().with_pattern_options(PatternOptions::regex());
        let validator = options.build(&schema).map_err(|error| unusable(error.to_string()))?;
        let lists_texts =
            schema["enum"].as_array().is_some_and(|all| all.iter().all(Value::is_string));
        Ok(Self { validator, takes_text: schema["type"] == "string" || lists_texts })
    }

    /// Returns the data in a reply, or what is wrong with it. Models often put JSON in a code fence,
    /// and leave the quotes off a lone string.
    pub fn read(&self, reply: &str) -> Result<Value, String> {
        let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(reply, |inside| inside.trim_start_matches("json").trim());
        let value = match parse_exact(json) {
            Ok(value) if value.is_string() || !self.takes_text => value,
            Err(why) if !self.takes_text => return Err(format!("it is not JSON ({why})")),
            _ => json.into(),
        };
        if let Err(error) = self.validator.validate(&value) {
            return Err(clip(&error.to_string(), 300).into_owned());
        }
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn fenced_json_and_a_bare_label_are_read() {
        let object = json!({"$defs": {"n": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/n"}}});
        let object = ReplySchema::new(object).unwrap();
        assert_eq!(object.read("```json\n{\"n\": 3}\n```"), Ok(json!({"n": 3})));
        assert!(object.read(r#"{"n": "3"}"#).unwrap_err().contains("integer"));
        let label = ReplySchema::new(json!({"enum": ["spam", "1"]})).unwrap();
        assert_eq!(
            ["spam", "\"spam\"", "1"].map(|reply| label.read(reply).unwrap()),
            ["spam", "spam", "1"]
        );
        assert!(label.read("ham").is_err());
    }

    #[test]
    fn a_schema_that_would_take_long_or_reach_out_is_refused() {
        let level = |n: u32| {
            let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
            (n.to_string(), if n < 14 { json!({"allOf": [next, next]}) } else { json!({}) })
        };
        let doubling = json!({"$ref": "#/$defs/0", "$defs": Map::from_iter((0..15).map(level))});
        for schema in
            [doubling, json!({"$ref": "#"}), json!({"$ref": "other.json"}), json!({"type": 3})]
        {
            assert!(ReplySchema::new(schema.clone()).is_err(), "{schema}");
        }
    }
}
