//! The changes that are made to one schema after its keywords have been converted.

use serde_json::{Value, json};

use super::Schema;

/// This keyword marks a field that is `readOnly` in a request or `writeOnly` in a result. The field
/// is removed only at the end, since another part of an `allOf` may be the one that requires it.
pub const ONE_WAY: &str = "x-one-way";

/// Adds a part of an `allOf` to a schema. Where both have a keyword, the schema's own is kept.
pub fn merge(schema: &mut Schema, mut part: Schema) {
    if schema.is_empty() {
        *schema = part;
        return;
    }
    // Documents use `allOf` for inheritance, so a part that forbids other fields does not mean
    // those of the other parts.
    let has_fields = |one: &Schema| one.contains_key("properties") || one.contains_key("anyOf");
    if has_fields(schema) && has_fields(&part) {
        for one in [&mut *schema, &mut part] {
            one.retain(|keyword, value| keyword != "additionalProperties" || *value != false);
        }
    }
    for (keyword, value) in part {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, property) in more {
                    match (own.get_mut(&name), property) {
                        (Some(Value::Object(own)), Value::Object(more)) => merge(own, more),
                        (_, property) => drop(own.insert(name, property)),
                    }
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(mut more)) => {
                more.retain(|name| !own.contains(name));
                own.extend(more);
            }
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(keyword, value)),
        }
    }
}

/// Mends what would keep the intended values from passing.
pub fn mend(schema: &mut Schema) {
    // YAML reads the unquoted `1` and `true` in an enum of strings as a number and a boolean.
    if schema.get("type").is_some_and(|name| name == "string")
        && let Some(Value::Array(values)) = schema.get_mut("enum")
    {
        for value in values.iter_mut().filter(|value| value.is_number() || value.is_boolean()) {
            *value = value.to_string().into();
        }
    }
    // A script passes bytes as they are, and these keywords are about their base64.
    if schema.contains_key("contentEncoding")
        || schema.get("format").is_some_and(|name| name == "byte")
    {
        schema.retain(|keyword, _| !["pattern", "minLength", "maxLength"].contains(&&**keyword));
    }
}

pub fn allow_null(schema: &mut Schema) {
    if let Some(link) = schema.shift_remove("allOf") {
        schema.entry("anyOf").or_insert(json!([{"allOf": link}]));
    }
    for (keyword, allowed) in
        [("type", json!("null")), ("enum", json!(null)), ("anyOf", json!({"type": "null"}))]
    {
        match schema.get_mut(keyword) {
            Some(Value::Array(all)) if !all.contains(&allowed) => all.push(allowed),
            Some(one @ Value::String(_)) if *one != allowed => *one = json!([one, allowed]),
            _ => {}
        }
    }
}

pub fn remove_one_way_fields(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.shift_remove(ONE_WAY);
    let mut removed = Vec::new();
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, property| {
            let is_one_way = property.get(ONE_WAY).is_some();
            removed.extend(is_one_way.then(|| Value::from(name.as_str())));
            !is_one_way
        });
    }
    if !removed.is_empty() {
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|name| !removed.contains(name));
        }
        // A script may send back an object that it has fetched, with such fields in it.
        schema.retain(|keyword, value| keyword != "additionalProperties" || *value != false);
    }
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(all)) => {
                all.values_mut().for_each(remove_one_way_fields)
            }
            ("anyOf", Value::Array(all)) => all.iter_mut().for_each(remove_one_way_fields),
            ("items" | "additionalProperties", inner) => remove_one_way_fields(inner),
            _ => {}
        }
    }
}
