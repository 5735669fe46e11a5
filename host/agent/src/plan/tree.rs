//! A plan's steps, and the checks that each change to them must pass.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_STEPS: usize = 256;
const MAX_STEP_CHARS: usize = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    InProgress,
    Completed,
    Cancelled,
    Failed,
    // The checks set this status and take it back. A doc comment would lengthen the tool's schema.
    Unreachable,
}

/// One node of a plan. Steps are stored, so any change but a new optional field needs a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub id: String,
    pub content: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The steps that must be completed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// The tools of which the step needs at least one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    /// Why the step has failed, is unreachable, was cancelled or is done again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

// This is a step as the model writes it. What it leaves out of a known step stays as it was.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepChange {
    id: String,
    content: Option<String>,
    status: Option<Status>,
    parent: Option<String>,
    after: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    expect: Option<String>,
    reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan(pub Vec<Step>);

impl Status {
    pub fn name(self) -> String {
        toolcell_runtime::word(self)
    }

    fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::InProgress)
    }
}

impl Step {
    fn changed_by(self, change: StepChange) -> Result<Self, String> {
        // Models often send an empty string for what they mean to leave out.
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let StepChange { id, content, status, parent, after, tools, expect, reason } = change;
        let status = status.unwrap_or(self.status);
        let reason = given(reason).or(self.reason.filter(|_| status == self.status));
        let content = given(content).unwrap_or(self.content.clone());
        if id.trim().is_empty() || content.is_empty() {
            return Err(format!("the new step {id:?} needs an id and a content"));
        } else if reason.is_none() && status == Status::Failed {
            return Err(format!("give the reason why {id} has failed"));
        } else if reason.is_none()
            && self.status == Status::Completed
            && status.is_open()
            && content == self.content
        {
            return Err(format!("{id} is completed; leave it so, or give a reason to do it again"));
        }
        let step = Self {
            id,
            content,
            status,
            parent: given(parent).or(self.parent),
            after: after.unwrap_or(self.after),
            tools: tools.unwrap_or(self.tools),
            expect: given(expect).or(self.expect),
            reason,
        };
        let texts = [&step.id, &step.content].into_iter().chain(&step.after).chain(&step.tools);
        let texts = texts.chain(&step.parent).chain(&step.expect).chain(&step.reason);
        if texts.map(|text| text.chars().count()).sum::<usize>() > MAX_STEP_CHARS {
            return Err(format!("a step may have {MAX_STEP_CHARS} characters"));
        }
        Ok(step)
    }

    /// Returns the step as one line, such as `2 (failed): Send the mail; no address`.
    pub fn line(&self) -> String {
        let reason = self.reason.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
        format!("{} ({}): {}{reason}", self.id, self.status.name(), self.content)
    }
}

impl Plan {
    pub(crate) fn step(&self, id: &str) -> Option<&Step> {
        self.0.iter().find(|step| step.id == id)
    }

    /// Returns the plan after these changes, or why they are refused. Without `merge`, the steps
    /// that are not named are dropped.
    pub(crate) fn changed(
        &self,
        changes: Vec<StepChange>,
        merge: bool,
        has_tool: impl Fn(&str) -> bool,
    ) -> Result<Self, String> {
        let mut plan = if merge { self.clone() } else { Self::default() };
        let mut named = HashSet::new();
        for change in changes {
            if !named.insert(change.id.clone()) {
                return Err(format!("two steps have the id {:?}", change.id));
            }
            // A new plan often takes the ids of the last one for other work.
            let is_same = |old: &&Step| {
                merge || change.content.as_ref().is_none_or(|new| *new == old.content)
            };
            let old = self.step(&change.id).filter(is_same).cloned().unwrap_or_default();
            let step = old.changed_by(change)?;
            match plan.0.iter_mut().find(|other| other.id == step.id) {
                Some(known) => *known = step,
                None => plan.0.push(step),
            }
            if plan.0.len() > MAX_STEPS {
                return Err(format!("a plan may have {MAX_STEPS} steps"));
            }
        }
        plan.check_links()?;
        plan.mark_unreachable(&has_tool);
        plan.check_order(self)?;
        Ok(plan)
    }

    fn children(&self, parent: &Step) -> impl Iterator<Item = &Step> {
        self.0.iter().filter(move |step| step.parent.as_ref() == Some(&parent.id))
    }

    /// Returns the ids of the steps that a step, or one that it is part of, comes after.
    fn dependencies<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = &'a String> {
        let lineage = std::iter::successors(Some(step), |step| self.step(step.parent.as_ref()?));
        // The limit ends a cycle of parents, which is refused later.
        lineage.take(self.0.len()).flat_map(|step| &step.after)
    }

    /// Refuses an unknown parent, and steps that wait for each other. A parent waits for its parts.
    fn check_links(&self) -> Result<(), String> {
        let mut waits = HashMap::new();
        for step in &self.0 {
            if let Some(parent) = step.parent.as_ref().filter(|id| self.step(id).is_none()) {
                return Err(format!("the parent {parent:?} of {} is not in the plan", step.id));
            }
            let parts = self.children(step).map(|child| &child.id);
            waits.insert(&step.id, HashSet::<_>::from_iter(self.dependencies(step).chain(parts)));
        }
        let is_free = |waits: &HashMap<&String, HashSet<&String>>, id: &&String| {
            waits[id].iter().all(|other| !waits.contains_key(other))
        };
        while let Some(free) = waits.keys().copied().find(|id| is_free(&waits, id)) {
            waits.remove(free);
        }
        let stuck = self.0.iter().filter(|step| waits.contains_key(&step.id));
        match Vec::from_iter(stuck.map(|step| &*step.id)).join(", ") {
            ids if ids.is_empty() => Ok(()),
            ids => Err(format!("these steps wait for each other in a cycle: {ids}")),
        }
    }

    fn why_unreachable(&self, step: &Step, has_tool: &impl Fn(&str) -> bool) -> Option<String> {
        if !step.tools.is_empty() && !step.tools.iter().any(|tool| has_tool(tool)) {
            return Some(format!("there is no tool {}", step.tools.join(" or ")));
        }
        self.dependencies(step).find_map(|id| match self.step(id).map(|other| other.status) {
            None => Some(format!("it comes after {id}, which is not in the plan")),
            Some(status) if status.is_open() || status == Status::Completed => None,
            Some(status) => Some(format!("it comes after {id}, which is {}", status.name())),
        })
    }

    fn mark_unreachable(&mut self, has_tool: &impl Fn(&str) -> bool) {
        for step in self.0.iter_mut().filter(|step| step.status == Status::Unreachable) {
            step.status = Status::Pending;
            step.reason = None;
        }
        while let Some((index, why)) = (self.0.iter().enumerate())
            .filter(|(_, step)| step.status.is_open())
            .find_map(|(index, step)| Some((index, self.why_unreachable(step, has_tool)?)))
        {
            self.0[index].status = Status::Unreachable;
            self.0[index].reason = Some(why);
        }
    }

    fn unmet_dependency<'a>(&'a self, step: &'a Step) -> Option<&'a String> {
        let is_completed = |id| self.step(id).is_some_and(|step| step.status == Status::Completed);
        self.dependencies(step).find(|id| !is_completed(id))
    }

    /// Refuses to begin or complete a step before its time, which would skip the steps before it.
    fn check_order(&self, before: &Self) -> Result<(), String> {
        for step in &self.0 {
            let has_moved = before.step(&step.id).is_none_or(|old| old.status != step.status);
            let open_part = self.children(step).find(|child| child.status.is_open());
            let first = match step.status {
                Status::InProgress => self.unmet_dependency(step),
                Status::Completed => self.unmet_dependency(step).or(open_part.map(|part| &part.id)),
                _ => None,
            };
            if let Some(first) = first.filter(|_| has_moved) {
                let Step { id, status, .. } = step;
                return Err(format!("{id} cannot be {} until {first} is completed", status.name()));
            }
        }
        Ok(())
    }

    /// Returns the steps that could be worked on now, all at once.
    pub fn ready(&self) -> impl Iterator<Item = &Step> {
        self.open().filter(|step| {
            self.unmet_dependency(step).is_none()
                && self.children(step).all(|child| !child.status.is_open())
        })
    }

    pub fn open(&self) -> impl Iterator<Item = &Step> {
        self.0.iter().filter(|step| step.status.is_open())
    }

    /// Returns a line for each step that is neither completed nor cancelled.
    pub fn unfinished(&self) -> Vec<String> {
        let is_left = |step: &&Step| !matches!(step.status, Status::Completed | Status::Cancelled);
        self.0.iter().filter(is_left).map(Step::line).collect()
    }
}

#[cfg(test)]
#[path = "tree_tests.rs"]
mod tests;
