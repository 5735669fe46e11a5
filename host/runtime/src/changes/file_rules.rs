//! The rules on `write_file`, applied to every change to the workspace, however it is made.

use std::sync::Arc;

use serde_json::json;
use toolcell_core::workspace::{Contents, DeniedPaths, PathState};

use super::has_changes_inside;
use crate::approval::{Action, CompiledRule, Policy, Verdict, WRITE_FILE};
use crate::journal::FileChange;
use crate::tools::ToolRule;
use crate::tools::{CallScope, Effect, PreparedCall, Registered, Toolbox};

/// A file with more chunks than this is not read. It is taken to meet the condition on content of
/// any rule that denies or asks.
const MAX_JUDGED_CHUNKS: usize = 4;

#[derive(Clone)]
pub struct FileRules {
    policy: Arc<Policy>,
    write_file: Arc<Registered>,
}

impl FileRules {
    /// Returns `None` if nothing denies `write_file` or asks about it.
    pub fn new(policy: &Arc<Policy>, tools: &Toolbox) -> Option<Self> {
        // The rules hold whether or not the script is granted the tool.
        let write_file = tools.unrestricted().now().admit(WRITE_FILE).ok()?.clone();
        let rules = Self { policy: policy.clone(), write_file };
        let restricts = rules.rules().any(|rule| rule.action() != Action::Allow);
        (restricts || rules.is_declared_to_ask()).then_some(rules)
    }

    /// Returns the rules that can match `write_file`, strongest first. A rule for `*` is left out
    /// if it tests the arguments of another tool.
    fn rules(&self) -> impl Iterator<Item = &CompiledRule> {
        let tool = &self.write_file.tool;
        self.policy.rules().filter(|rule| rule.covers(tool) && rule.check_can_match(tool).is_ok())
    }

    fn is_declared_to_ask(&self) -> bool {
        self.write_file.tool.effects.approval == Some(true)
    }

    /// Whether a change can be judged only once it is whole, and so must not be made in place.
    pub(crate) fn must_hold_changes(&self) -> bool {
        self.is_declared_to_ask()
            || self.rules().any(|rule| match rule.action() {
                Action::Ask => true,
                Action::Deny => rule.tests("content"),
                Action::Allow => false,
            })
    }

    /// Returns a check for the denials that depend only on a path, which can refuse a change at
    /// once. Returns `None` if there are no such rules.
    pub(crate) fn denied_paths(&self) -> Option<DeniedPaths> {
        let denies = |rule: &&CompiledRule| rule.action() == Action::Deny && !rule.tests("content");
        self.rules().find(denies)?;
        let rules = self.clone();
        Some(DeniedPaths(Arc::new(move |path| {
            let call = rules.equivalent_call(path, None);
            // A rule that cannot match `write_file` does not match this call either.
            let covering = rules.policy.rules().filter(|rule| rule.covers(call.tool()));
            covering.filter(denies).any(|rule| rule.matches(&call))
        })))
    }

    /// Returns the strongest verdict on any of the changes, which must be sorted by path. This
    /// blocks while it reads their content.
    pub(crate) fn judge_changes(
        &self,
        changes: &[FileChange],
        contents: &dyn Contents,
        is_approved: impl Fn(&FileChange) -> bool,
    ) -> Verdict {
        let rules = Vec::from_iter(self.rules());
        let reads_content = rules.iter().any(|rule| rule.tests("content"));
        let mut strongest = Verdict::Allow;
        for change in changes.iter().filter(|change| !is_parent_of_other_change(change, changes)) {
            let new_file =
                change.after.as_ref().filter(|after| reads_content && after.file().is_some());
            let text = new_file.map(|file| text_of(file, contents));
            let is_unread = matches!(text, Some(None));
            let call = self.equivalent_call(&change.path, text.flatten());
            let matches = |rule: &&&CompiledRule| match is_unread && rule.action() != Action::Allow
            {
                true => rule.matches_but_for(&call, "content"),
                false => rule.matches(&call),
            };
            let verdict = match rules.iter().find(matches) {
                Some(rule) => rule.verdict(),
                None if self.is_declared_to_ask() => {
                    Verdict::Ask("write_file is declared to need it".into())
                }
                None => Verdict::Allow,
            };
            match verdict {
                Verdict::Deny(reason) => {
                    return Verdict::Deny(format!("{} is denied, since {reason}", change.path));
                }
                Verdict::Ask(_) if strongest == Verdict::Allow && !is_approved(change) => {
                    strongest = verdict
                }
                _ => {}
            }
        }
        strongest
    }

    /// Returns the call of `write_file` that would make the same change.
    fn equivalent_call(&self, path: &str, content: Option<String>) -> PreparedCall {
        PreparedCall {
            entry: self.write_file.clone(),
            // The slash keeps a file called `~` from being read as the home folder.
            arguments: json!({"path": format!("./{path}"), "content": content}),
            exact: None,
            effect: Effect::Write,
            scope: CallScope::Files,
            location: None,
        }
    }
}

/// Whether a change makes or removes a folder that has other changes inside it. Those changes are
/// judged instead of the folder.
fn is_parent_of_other_change(change: &FileChange, changes: &[FileChange]) -> bool {
    let is_made_or_removed = match (&change.before, &change.after) {
        (PathState::Nothing, Some(after)) => after.is_folder(),
        (before, after) => before.is_folder() && *after == Some(PathState::Nothing),
    };
    is_made_or_removed && has_changes_inside(&change.path, changes)
}

fn text_of(file: &PathState, contents: &dyn Contents) -> Option<String> {
    if file.chunks().len() > MAX_JUDGED_CHUNKS {
        return None;
    }
    let chunks = file.chunks().iter().map(|hash| contents.chunk(hash).ok().flatten());
    Some(String::from_utf8_lossy(&chunks.collect::<Option<Vec<_>>>()?.concat()).into_owned())
}
