//! What a request, a conversation or a parent run takes away from the host's settings.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolcell_protocol::Language;

use crate::tools::catalog::allows;
use crate::types::RunError;
use crate::types::request::parse;
use crate::util::{as_seconds, clip, optional_duration, optional_size};

/// The settings that a request may tighten. The names are those of the command line's options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restrictions {
    pub(crate) lang: Option<Language>,
    #[serde(deserialize_with = "optional_duration", serialize_with = "as_seconds")]
    pub(crate) timeout: Option<Duration>,
    #[serde(deserialize_with = "optional_duration", serialize_with = "as_seconds")]
    pub(crate) cpu_time: Option<Duration>,
    #[serde(deserialize_with = "optional_size")]
    pub(crate) memory: Option<u64>,
    #[serde(deserialize_with = "optional_size")]
    pub(crate) disk: Option<u64>,
    pub(crate) max_processes: Option<u64>,
    pub(crate) max_tool_calls: Option<u64>,
    pub(crate) max_writes: Option<u64>,
    #[serde(deserialize_with = "optional_size")]
    pub(crate) max_output: Option<u64>,
    pub(crate) tools: Option<Vec<String>>,
    /// The exact names of tools that are taken away, whatever `tools` covers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) without_tools: BTreeSet<String>,
    pub(crate) write: Option<bool>,
    pub(crate) network: Option<bool>,
    pub(crate) dry_run: Option<bool>,
}

/// Returns whichever of two settings is present, or what `choose` makes of both.
fn either<T>(one: Option<T>, other: Option<T>, choose: fn(T, T) -> T) -> Option<T> {
    one.into_iter().chain(other).reduce(choose)
}

/// Returns the tools and groups that both lists cover.
fn common_tools(one: Vec<String>, other: Vec<String>) -> Vec<String> {
    let mut common = Vec::new();
    for (names, list) in [(&one, &other), (&other, &one)] {
        for name in names {
            if list.iter().any(|entry| allows(entry, name)) && !common.contains(name) {
                common.push(name.clone());
            }
        }
    }
    common
}

impl Restrictions {
    /// Reads restrictions from JSON. An unknown field is an error.
    pub fn from_json(fields: Map<String, Value>) -> Result<Self, RunError> {
        let mut unknown = Vec::new();
        let restrictions = parse(&Value::Object(fields), &mut unknown)?;
        unknown.first().map_or(Ok(restrictions), |field| {
            Err(RunError::Invalid(format!("there is no field {:?}", clip(field, 100))))
        })
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    /// Also takes away every tool but these tools or groups.
    pub fn with_tools(self, names: Vec<String>) -> Self {
        self.and(&Self { tools: Some(names), ..Self::default() })
    }

    /// Also takes away the tools with these exact names.
    pub fn without_tools(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.without_tools.extend(names);
        self
    }

    /// Returns the tighter of each setting. A language is only a choice, so that of `self` wins.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            lang: self.lang.or(other.lang),
            timeout: either(self.timeout, other.timeout, Ord::min),
            cpu_time: either(self.cpu_time, other.cpu_time, Ord::min),
            memory: either(self.memory, other.memory, Ord::min),
            disk: either(self.disk, other.disk, Ord::min),
            max_processes: either(self.max_processes, other.max_processes, Ord::min),
            max_tool_calls: either(self.max_tool_calls, other.max_tool_calls, Ord::min),
            max_writes: either(self.max_writes, other.max_writes, Ord::min),
            max_output: either(self.max_output, other.max_output, Ord::min),
            tools: either(self.tools.clone(), other.tools.clone(), common_tools),
            without_tools: &self.without_tools | &other.without_tools,
            write: either(self.write, other.write, Ord::min),
            network: either(self.network, other.network, Ord::min),
            dry_run: either(self.dry_run, other.dry_run, Ord::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(fields: Value) -> Result<Restrictions, RunError> {
        Restrictions::from_json(fields.as_object().unwrap().clone())
    }

    #[test]
    fn the_tighter_of_each_setting_holds() {
        let one = json!({"timeout": 9, "write": true, "dry_run": false, "tools": ["shop", "a.b"]});
        let other = json!({"timeout": 5, "write": false, "dry_run": true, "max_writes": 2,
            "tools": ["shop.price", "a", "pay"]});
        let both = read(one).unwrap().and(&read(other).unwrap());
        assert_eq!((both.timeout, both.max_writes), (Some(Duration::from_secs(5)), Some(2)));
        assert_eq!((both.write, both.dry_run), (Some(false), Some(true)));
        assert_eq!(both.clone().with_tools(vec!["*".into()]).tools.unwrap(), ["a.b", "shop.price"]);
        assert!(both.with_tools(vec!["shopping".into()]).tools.unwrap().is_empty());
    }

    #[test]
    fn a_misspelt_field_is_refused() {
        let error = read(json!({"max_write": 1})).unwrap_err();
        assert_eq!(error.to_string(), "there is no field \"max_write\"");
    }
}
