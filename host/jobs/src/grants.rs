//! What a job was granted when it was made. Its flags are stored, but the config file beneath them
//! can change, and must never widen the job unnoticed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolcell_runtime::{Executor, Restrictions};

/// This finds the items of a list in a cell's summary of grants, each without the hash of its value.
/// A job reads its files and secrets anew, so those may change.
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""((?:[^"\\]|\\.)*?)(?:#[0-9a-f]{4,8})?""#).expect("the pattern is valid")
});

type Settings = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    /// The values of settings that give something. The job fails if one is added.
    giving: Settings,
    /// The values of settings that take something away. The job fails if one is gone.
    guarding: Settings,
    /// The job is held to these tools and limits, whatever is added or raised later.
    tools: BTreeSet<String>,
    limits: BTreeMap<String, Value>,
}

impl Grants {
    /// `declared_approvals` has each tool for which the config says whether it needs approval.
    pub fn of(executor: &Executor, declared_approvals: &BTreeMap<String, bool>) -> Self {
        let settings = &executor.settings;
        let mut grants = Self::default();
        for (name, value) in settings.grants.iter() {
            let items = ITEM.captures_iter(value).map(|found| found[1].to_owned());
            let whole = || (value != "false").then(|| value.clone());
            match name.as_str() {
                "the list of tools" => {}
                "--hide" | "--protect" => {
                    let (exempt, covered): (Vec<_>, _) =
                        items.partition(|item| item.starts_with('!'));
                    grants.add(name, exempt, covered);
                }
                "--dry-run" => grants.add(name, None, whole()),
                _ if value.starts_with('{') => grants.add(name, items, None),
                _ => grants.add(name, whole(), None),
            }
        }
        grants.add("--allow-package", settings.packages.allowed.clone(), None);
        // The rules are sorted, so those that allow come after those that ask or deny.
        let restricting = Vec::from_iter(settings.policy.restricting_rules());
        let allowing = settings.policy.tool_rules().into_iter().skip(restricting.len());
        grants.add(
            "the rule",
            allowing.map(|rule| format!("allow {}", rule.describe())),
            restricting,
        );
        let declared = |is_needed: bool| {
            let tools = declared_approvals.iter().filter(move |(_, needs)| **needs == is_needed);
            tools.map(move |(tool, _)| format!("{tool}.approval = {is_needed}"))
        };
        grants.add("the effect", declared(false), declared(true));

        let tools = settings.grant.tools.for_model();
        let listed = tools.summary();
        grants.tools.extend(listed.split(", ").filter(|name| !name.is_empty()).map(String::from));
        // The summary leaves out these two, which only read what the job or its owner has made.
        let unlisted = ["read_output", "skill_view"].map(String::from).into_iter();
        grants.tools.extend(unlisted.filter(|name| tools.only(std::slice::from_ref(name)).is_ok()));
        let limits = &settings.grant.limits;
        let limits: [(&str, Value); 8] = [
            ("timeout", limits.timeout.as_secs_f64().into()),
            ("cpu_time", limits.cpu_time.as_secs_f64().into()),
            ("memory", limits.memory_bytes.into()),
            ("disk", limits.disk_bytes.into()),
            ("max_processes", limits.max_processes.into()),
            ("max_tool_calls", limits.max_tool_calls.into()),
            ("max_writes", limits.max_writes.into()),
            ("max_output", limits.max_output_bytes.into()),
        ];
        grants.limits.extend(limits.map(|(name, limit)| (name.to_owned(), limit)));
        grants
    }

    fn add(
        &mut self,
        name: &str,
        giving: impl IntoIterator<Item = String>,
        guarding: impl IntoIterator<Item = String>,
    ) {
        self.giving.insert(name.into(), giving.into_iter().collect());
        self.guarding.insert(name.into(), guarding.into_iter().collect());
    }

    /// Lists the ways in which `now` is wider than these grants, and that no restriction can undo.
    /// A setting that only one of them knows is of another version of toolcell, and is left out.
    pub fn widenings(&self, now: &Self) -> Vec<String> {
        let only_in = |these: &Settings, those: &Settings, verb: &str| {
            let both = these.iter().filter_map(|(name, own)| Some((name, own, those.get(name)?)));
            Vec::from_iter(both.flat_map(|(name, own, other)| {
                own.difference(other).map(move |value| format!("{name} {value} is {verb}"))
            }))
        };
        [only_in(&now.giving, &self.giving, "new"), only_in(&self.guarding, &now.guarding, "gone")]
            .concat()
    }

    /// Returns what takes away the tools and the higher limits that `now` has gained.
    pub fn restrictions(&self, now: &Self) -> Result<Restrictions, toolcell_runtime::RunError> {
        let is_raised =
            |name: &str, then: &Value| now.limits.get(name).and_then(Value::as_f64) > then.as_f64();
        let mut limits = Map::from_iter(self.limits.clone());
        limits.retain(|name, then| is_raised(name, then));
        let restrictions = Restrictions::from_json(limits)?;
        if now.tools.is_subset(&self.tools) {
            return Ok(restrictions);
        }
        // A server's name stands for all its tools, and only a list of what is kept can leave it out.
        let kept = now.tools.intersection(&self.tools).cloned().collect();
        Ok(restrictions.with_tools(kept).without_tools(now.tools.difference(&self.tools).cloned()))
    }
}
