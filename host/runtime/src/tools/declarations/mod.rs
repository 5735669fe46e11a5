//! Typed declarations of tools, for editors, type checkers and models.

pub mod python;
pub(crate) mod types;
pub mod typescript;

use std::collections::BTreeMap;

use crate::tools::{Catalog, Registered};

/// Tools by the parts of their import paths.
#[derive(Default)]
struct Tree<'a> {
    tool: Option<&'a Registered>,
    members: BTreeMap<&'a str, Tree<'a>>,
}

impl<'a> Tree<'a> {
    fn of(catalog: &'a Catalog) -> Self {
        let mut root = Self::default();
        for entry in catalog.tools() {
            entry
                .path
                .split('.')
                .fold(&mut root, |node, part| node.members.entry(part).or_default())
                .tool = Some(entry);
        }
        root
    }
}

/// A string literal in either language.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
