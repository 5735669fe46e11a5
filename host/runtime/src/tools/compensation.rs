//! The call that undoes a write, and how its arguments are made from that write.

use regex::Captures;
use serde::Deserialize;
use serde_json::Value;

use crate::tools::effects::PLACEHOLDER;
use crate::util::as_text;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Declared")]
pub struct Compensation {
    pub tool: String,
    /// The template for the arguments. Null means that the write's own arguments are passed.
    pub arguments: Value,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "compensate must be a tool's name, or a table with tool and arguments")]
enum Declared {
    Name(String),
    Call {
        tool: String,
        #[serde(default)]
        arguments: Value,
    },
}

impl From<Declared> for Compensation {
    fn from(declared: Declared) -> Self {
        match declared {
            Declared::Name(tool) => Self { tool, arguments: Value::Null },
            Declared::Call { tool, arguments } => Self { tool, arguments },
        }
    }
}

impl Compensation {
    /// Fills in the template from a write's arguments (`given`), result and idempotency key.
    pub fn arguments(
        &self,
        given: &Value,
        schema: &Value,
        result: Option<&Value>,
        key: &str,
    ) -> Result<Value, String> {
        let key = Value::from(key);
        let lookup = |path: &str| {
            let (first, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
            let root = match first {
                "result" => result,
                "idempotency_key" => Some(&key),
                name => given.get(name).or(schema["properties"][name].get("default")),
            };
            let found = root.and_then(|root| root.pointer(&rest.replace('.', "/")));
            found
                .cloned()
                .ok_or(format!("its compensation needs {{{path}}}, which it does not have"))
        };
        if self.arguments.is_null() { Ok(given.clone()) } else { fill(&self.arguments, &lookup) }
    }
}

/// Replaces the placeholders in a template. A placeholder that is a whole string keeps its value's
/// type. Text that was filled in is not searched for more placeholders.
fn fill(template: &Value, lookup: &dyn Fn(&str) -> Result<Value, String>) -> Result<Value, String> {
    match template {
        Value::Array(items) => items.iter().map(|item| fill(item, lookup)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| Ok((name.clone(), fill(field, lookup)?))).collect()
        }
        Value::String(text) => {
            if let Some(whole) = PLACEHOLDER.captures(text).filter(|found| &found[0] == text) {
                return lookup(&whole[1]);
            }
            let mut outcome = Ok(());
            let filled =
                PLACEHOLDER.replace_all(text, |found: &Captures<'_>| match lookup(&found[1]) {
                    Ok(value) => as_text(&value),
                    Err(missing) => {
                        outcome = Err(missing);
                        String::new()
                    }
                });
            outcome.map(|()| filled.into())
        }
        other => Ok(other.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_keep_their_types_and_stay_data() {
        let arguments = json!({"id": "{result.ids.0}", "note": "for {to}, {cents}", "tags": ["{idempotency_key}"]});
        let declared = Compensation { tool: "refund".into(), arguments };
        let given = json!({"to": "{result}"});
        let schema = json!({"properties": {"cents": {"default": 5}}});
        let filled = declared.arguments(&given, &schema, Some(&json!({"ids": [7]})), "k");
        assert_eq!(filled, Ok(json!({"id": 7, "note": "for {result}, 5", "tags": ["k"]})));
        assert!(
            declared.arguments(&given, &schema, None, "k").unwrap_err().contains("result.ids.0")
        );
    }
}
