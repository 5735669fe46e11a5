//! Converts a document's schemas to self-contained JSON Schemas of a bounded size.
//!
//! The result may accept more than the document does, but never less: the API checks its own
//! input, whereas a value that is wrongly refused here cannot be sent at all. So `oneOf` becomes
//! `anyOf`, conditions such as `not` are dropped, and what lies too deep is left open.

mod edits;

use serde_json::{Map, Value, json};
use toolcell_runtime::{as_text, clip};

use self::edits::{ONE_WAY, allow_null, mend, merge, remove_one_way_fields};
use crate::document::{Document, items, members};

/// The work on all of a document's schemas is limited, since one large schema can be used by every
/// operation. The unit is one subschema, or [`BYTES_PER_UNIT`] of copied text.
const MAX_UNITS_IN_DOCUMENT: usize = 5_000_000;
const BYTES_PER_UNIT: usize = 200;
/// This bounds the stack, which a chain of references or choices uses without going deeper into
/// the value.
const MAX_NESTING: usize = 40;
const MAX_DESCRIPTION_BYTES: usize = 500;
const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

type Schema = Map<String, Value>;

/// What a schema describes, which decides how much of it is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Parameter,
    Body,
    /// A result's schema is only shown to models, and never checked.
    Result,
}

impl Role {
    /// Returns the size that a schema may have, and the depths that are tried until it has no more.
    fn limits(self) -> (usize, &'static [usize]) {
        match self {
            Self::Parameter => (300, &[4, 1, 0]),
            Self::Body => (1500, &[10, 4, 2, 1, 0]),
            Self::Result => (150, &[3, 2, 1, 0]),
        }
    }
}

pub struct Schemas<'a> {
    document: &'a Document,
    units_left: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, units_left: MAX_UNITS_IN_DOCUMENT }
    }

    /// Counts copied text towards the document's limit, and fails once that is used up.
    pub fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.units_left = self.units_left.saturating_sub(1 + bytes / BYTES_PER_UNIT);
        match self.units_left {
            0 => Err("its schemas are too large; mount a part of it with enabled_tools".into()),
            _ => Ok(()),
        }
    }

    /// Returns an object in which references are expanded. Only a body that contains itself keeps
    /// some, which point into its own `$defs`.
    pub fn convert(&mut self, schema: &'a Value, role: Role) -> Value {
        let (max_units, depths) = role.limits();
        for &max_depth in depths {
            let units = max_units.min(self.units_left);
            let mut conversion = Conversion {
                document: self.document,
                role,
                max_depth,
                units_left: units,
                nesting: 0,
                open_references: Vec::new(),
                recursive: Vec::new(),
            };
            let converted = conversion.with_definitions(schema);
            self.units_left -= units - conversion.units_left;
            if let Ok(mut converted) = converted {
                remove_one_way_fields(&mut converted);
                return converted;
            }
        }
        json!({})
    }
}

struct TooLarge;

struct Conversion<'a> {
    document: &'a Document,
    role: Role,
    max_depth: usize,
    units_left: usize,
    nesting: usize,
    /// The references that are being expanded, each with the depth in the value where it began.
    open_references: Vec<(&'a str, usize)>,
    /// The references that were met inside themselves. Each one's index is its key in `$defs`.
    recursive: Vec<&'a str>,
}

impl<'a> Conversion<'a> {
    fn with_definitions(&mut self, schema: &'a Value) -> Result<Value, TooLarge> {
        let mut converted = self.convert(schema, 0)?;
        let mut definitions = Map::new();
        while let Some(&reference) = self.recursive.get(definitions.len()) {
            definitions.insert(definitions.len().to_string(), self.expand(reference, 0)?.into());
        }
        if !definitions.is_empty() {
            converted.insert("$defs".into(), definitions.into());
        }
        Ok(converted.into())
    }

    fn spend(&mut self, units: usize) -> Result<(), TooLarge> {
        self.units_left = self.units_left.saturating_sub(units);
        if self.units_left == 0 { Err(TooLarge) } else { Ok(()) }
    }

    fn convert(&mut self, stated: &'a Value, depth: usize) -> Result<Schema, TooLarge> {
        self.spend(1 + stated.as_object().map_or(0, Map::len) / 16)?;
        if self.nesting == MAX_NESTING {
            return Ok(Schema::new());
        }
        self.nesting += 1;
        let mut schema = Schema::new();
        let mut parts = Vec::new();
        let mut is_nullable = false;
        for (keyword, value) in members(stated) {
            match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => parts.push(self.expand(reference, depth)?),
                ("allOf", Value::Array(all)) => {
                    for part in all {
                        parts.push(self.convert(part, depth)?);
                    }
                }
                ("anyOf" | "oneOf", Value::Array(choices)) => {
                    parts.push(self.choice(choices, depth)?);
                }
                ("nullable" | "x-nullable", _) => is_nullable |= *value == true,
                _ => {
                    if depth < self.max_depth {
                        self.copy_structure(keyword, value, stated, depth, &mut schema)?;
                    }
                    self.copy_constraint(keyword, value, stated, &mut schema)?;
                }
            }
        }
        for part in parts {
            merge(&mut schema, part);
        }
        mend(&mut schema);
        if is_nullable {
            allow_null(&mut schema);
        }
        self.nesting -= 1;
        Ok(schema)
    }

    fn expand(&mut self, reference: &'a str, depth: usize) -> Result<Schema, TooLarge> {
        self.spend(reference.len() / BYTES_PER_UNIT)?;
        if let Some((_, began)) = self.open_references.iter().find(|(open, _)| *open == reference) {
            // A loop that goes no deeper into the value, as from a subtype to its base and back,
            // adds nothing, and would never end in a validator.
            if *began == depth || self.role != Role::Body {
                return Ok(Schema::new());
            }
            let known = self.recursive.iter().position(|known| *known == reference);
            let index = known.unwrap_or_else(|| {
                self.recursive.push(reference);
                self.recursive.len() - 1
            });
            // A validator looks inside `allOf`. A signature does not, and so stays short.
            let link = json!([{"$ref": format!("#/$defs/{index}")}]);
            return Ok(Schema::from_iter([("allOf".into(), link)]));
        }
        let target = match self.document.target(reference) {
            Ok(target) => target,
            Err(why) => {
                let note = format!("It is not checked, since {why}.");
                return Ok(Schema::from_iter([("description".into(), note.into())]));
            }
        };
        self.open_references.push((reference, depth));
        let expanded = self.convert(target, depth);
        self.open_references.pop();
        expanded
    }

    /// A choice between one schema and null becomes that schema with null allowed, so that an
    /// optional body still has its fields as arguments.
    fn choice(&mut self, choices: &'a [Value], depth: usize) -> Result<Schema, TooLarge> {
        let mut converted = Vec::new();
        for choice in choices {
            converted.push(self.convert(choice, depth)?);
        }
        converted.retain(|choice| choice.get("type").is_none_or(|name| name != "null"));
        let allows_null = converted.len() < choices.len();
        converted.dedup();
        let mut schema = match converted.len() {
            0 | 1 => converted.pop().unwrap_or_default(),
            _ => Schema::from_iter([("anyOf".into(), converted.into())]),
        };
        if allows_null {
            allow_null(&mut schema);
        }
        Ok(schema)
    }

    /// Copies a keyword that describes what is inside a list or a dict.
    fn copy_structure(
        &mut self,
        keyword: &str,
        value: &'a Value,
        stated: &Value,
        depth: usize,
        schema: &mut Schema,
    ) -> Result<(), TooLarge> {
        let copy = match (keyword, value) {
            ("properties", Value::Object(properties)) => {
                let mut converted = Map::new();
                for (name, property) in properties {
                    self.spend(name.len() / BYTES_PER_UNIT)?;
                    converted.insert(name.clone(), self.convert(property, depth + 1)?.into());
                }
                converted.into()
            }
            ("required", Value::Array(names)) => {
                self.spend(size_of(value))?;
                let mut names = Vec::from_iter(names.iter().map(as_text));
                names.sort();
                names.dedup();
                names.into()
            }
            // These keywords are dropped, so the fields or items that they describe must be allowed.
            ("patternProperties", _) => {
                schema.insert("additionalProperties".into(), true.into());
                return Ok(());
            }
            ("additionalProperties", _) if stated.get("patternProperties").is_some() => {
                return Ok(());
            }
            ("items", _) if stated.get("prefixItems").is_some() => return Ok(()),
            // A value of a base type has the fields of whichever subtype it is.
            ("discriminator", _) if stated.get("oneOf").or(stated.get("anyOf")).is_none() => {
                schema.entry("additionalProperties").or_insert(true.into());
                return Ok(());
            }
            ("additionalProperties", Value::Bool(_)) => value.clone(),
            ("additionalProperties" | "items", Value::Object(_)) => {
                self.convert(value, depth + 1)?.into()
            }
            _ => return Ok(()),
        };
        schema.insert(keyword.into(), copy);
        Ok(())
    }

    /// Copies a keyword that describes the value itself, if it has the form that JSON Schema asks for.
    fn copy_constraint(
        &mut self,
        keyword: &str,
        value: &Value,
        stated: &Value,
        schema: &mut Schema,
    ) -> Result<(), TooLarge> {
        let is_result = self.role == Role::Result;
        let (keyword, copy) = match (keyword, value) {
            ("type", _) if value == "file" => ("format", "binary".into()),
            ("type", Value::String(name)) if TYPES.contains(&name.as_str()) => {
                (keyword, value.clone())
            }
            ("type", Value::Array(names)) => {
                // In YAML, `[string, null]` has a null in place of the word.
                let is_named =
                    |known: &&str| names.iter().take(16).any(|name| as_text(name) == *known);
                let known = Vec::from_iter(TYPES.into_iter().filter(is_named));
                if known.is_empty() {
                    return Ok(());
                }
                (keyword, known.into())
            }
            ("properties", _) if !stated["type"].is_string() && !stated["type"].is_array() => {
                ("type", "object".into())
            }
            ("readOnly", Value::Bool(true)) if !is_result => (ONE_WAY, true.into()),
            ("writeOnly", Value::Bool(true)) if is_result => (ONE_WAY, true.into()),
            ("enum", Value::Array(values)) if !values.is_empty() => (keyword, value.clone()),
            ("const", _) => ("enum", json!([value])),
            _ if is_result => return Ok(()),
            ("description", Value::String(text)) => {
                (keyword, clip(text.trim(), MAX_DESCRIPTION_BYTES).into())
            }
            // In OpenAPI 3.0, a flag beside a bound makes it exclusive.
            ("minimum", Value::Number(_)) if stated["exclusiveMinimum"] == true => {
                ("exclusiveMinimum", value.clone())
            }
            ("maximum", Value::Number(_)) if stated["exclusiveMaximum"] == true => {
                ("exclusiveMaximum", value.clone())
            }
            ("minLength" | "maxLength" | "minItems" | "maxItems", _) if value.is_u64() => {
                (keyword, value.clone())
            }
            ("minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum", Value::Number(_))
            | ("format" | "pattern" | "contentEncoding" | "contentMediaType", Value::String(_))
            | ("uniqueItems", Value::Bool(_))
            | ("default", _) => (keyword, value.clone()),
            _ => return Ok(()),
        };
        self.spend(size_of(&copy))?;
        schema.insert(keyword.into(), copy);
        Ok(())
    }
}

/// Returns the units that a copy of a value costs.
fn size_of(value: &Value) -> usize {
    fn bytes(value: &Value) -> usize {
        32 + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(bytes).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| key.len() + bytes(field)).sum()
            }
            _ => 0,
        }
    }
    bytes(value) / BYTES_PER_UNIT
}

pub fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || items(&schema["type"]).iter().any(|own| own == name)
}

/// Whether a schema describes bytes that travel as base64 in JSON.
pub fn is_base64(schema: &Value) -> bool {
    schema["contentEncoding"] == "base64"
        || matches!(schema["format"].as_str(), Some("byte" | "base64"))
}

/// Whether a schema describes a file's content, as OpenAPI 3.0 or 3.1 writes that.
pub fn is_file(schema: &Value) -> bool {
    let is_raw = schema.get("contentEncoding").is_none()
        && schema["contentMediaType"].as_str().is_some_and(|name| !name.contains("json"));
    schema["format"] == "binary" || is_raw || items(&schema["anyOf"]).iter().any(is_file)
}
