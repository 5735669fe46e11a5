//! Tools as a guest sees them. Guests build their stubs from this data at run time.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Tool(Stub),
    /// Tools that share a dotted prefix, with the identifiers found under it.
    Group(Vec<String>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stub {
    /// The exact name to call.
    pub name: String,
    pub doc: String,
    /// In positional order: required ones first.
    pub parameters: Vec<Parameter>,
    /// The result's type, as an annotation.
    pub returns: String,
    /// False for a tool that this run may not use. Only its name is disclosed.
    pub granted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    /// The key in the tool's arguments.
    pub key: String,
    /// The key as a legal identifier.
    pub identifier: String,
    pub annotation: String,
    pub required: bool,
    pub default: serde_json::Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub name: String,
    pub signature: String,
    pub description: String,
}
