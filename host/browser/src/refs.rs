//! The elements that snapshots have named `e1`, `e2` and so on. No name is used twice, so an old one
//! can never lead to another element.

use std::collections::HashMap;
use std::sync::Arc;

use toolcell_runtime::{ToolError, clip};

use crate::tabs::Frame;

/// A page that keeps making elements loses the older names when there are this many.
const MAX_REFS: usize = 100_000;

#[derive(Clone)]
pub struct Element {
    pub tab_session: Arc<str>,
    pub frame: Arc<Frame>,
    pub node: u64,
    /// The element as the latest snapshot has shown it, such as `button "Pay"`.
    pub label: String,
}

#[derive(Default)]
pub struct Refs {
    count: u64,
    elements: HashMap<u64, Element>,
    /// The number of each element, by its document's loader and its node.
    numbers: HashMap<(String, u64), u64>,
}

impl Refs {
    /// Returns an element's number, which is the same as in earlier snapshots.
    pub fn name(&mut self, element: Element) -> u64 {
        let key = (element.frame.loader.clone(), element.node);
        let number = *self.numbers.entry(key).or_insert(self.count + 1);
        self.count = self.count.max(number);
        self.elements.insert(number, element);
        number
    }

    pub fn keep_only(&mut self, is_alive: impl Fn(&Element) -> bool) {
        let is_full = self.elements.len() >= MAX_REFS;
        self.elements.retain(|_, element| !is_full && is_alive(element));
        self.numbers.retain(|_, number| self.elements.contains_key(number));
    }

    /// Looks up a name such as `e5` or `@e5`, which must be of the tab with this session.
    pub fn find(&self, name: &str, tab_session: &str) -> Result<Element, ToolError> {
        let digits = name.trim().trim_start_matches('@').strip_prefix('e');
        let number = digits.and_then(|digits| digits.parse().ok());
        let Some(number) = number.filter(|number| (1..=self.count).contains(number)) else {
            return Err(ToolError::not_found(format!(
                "no snapshot of this browser has the ref {:?}; browser_snapshot() gives refs such \
                 as e5",
                clip(name, 40)
            )));
        };
        let element =
            self.elements.get(&number).filter(|element| &*element.tab_session == tab_session);
        element.cloned().ok_or_else(|| stale(name))
    }
}

pub fn stale(name: &str) -> ToolError {
    let name = clip(name.trim(), 40);
    ToolError::not_found(format!(
        "the ref {name} is stale, since its element is no longer on the page; browser_snapshot() \
         gives the present refs"
    ))
}
