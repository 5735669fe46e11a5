//! Typed declarations of tools, for editors, type checkers and models.

pub mod python;
pub(crate) mod types;
pub mod typescript;

use std::collections::BTreeMap;

use crate::tools::{Catalog, Registered};

/// The granted tools, nested by the parts of their import paths.
#[derive(Default)]
struct Tree<'a> {
    tool: Option<&'a Registered>,
    members: BTreeMap<&'a str, Tree<'a>>,
}

impl<'a> Tree<'a> {
    fn of(catalog: &'a Catalog) -> Self {
        let mut root = Self::default();
        for entry in catalog.tools() {
            let mut node = &mut root;
            for part in entry.path.split('.') {
                node = node.members.entry(part).or_default();
            }
            node.tool = Some(entry);
        }
        root
    }
}

/// Returns a string literal that is valid in both Python and TypeScript.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
