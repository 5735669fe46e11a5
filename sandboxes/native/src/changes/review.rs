//! Counts the changes that a script made directly, and handles those that no mount could stop.

use std::collections::HashSet;

use toolcell_core::workspace::{WORKSPACE_PATH, check_link_stays_inside};
use toolcell_core::{Files, Workspace};

use crate::workspace::listing::{Difference, Kind, Node};

const SET_ID_BITS: u32 = 0o6000;

/// Records the changes and removes new links that lead out of the workspace. Returns a warning for
/// each change that the user should check.
pub fn review(changes: &[Difference<'_>], files: &dyn Files, workspace: &Workspace) -> Vec<String> {
    let grant = workspace.grant();
    let outlives_the_run = !grant.is_private();
    let removed = changes.iter().filter(|change| change.after.is_none());
    // An absolute link that the user made means the same wherever it is moved.
    let moved: HashSet<_> = removed
        .filter_map(|change| Some((change.before?.inode, change.before?.target.as_ref()?)))
        .collect();
    let mut warnings = Vec::new();
    let mut reported: Option<String> = None;

    for Difference { path, before, after } in changes {
        if after.or(*before).is_some_and(|node| node.kind != Kind::Folder) {
            workspace.note_change(path);
        }
        if !outlives_the_run {
            continue;
        }
        if let Err(refusal) = workspace.check_resolved(&format!("{WORKSPACE_PATH}/{path}"), true) {
            if !reported.as_ref().is_some_and(|folder| path.starts_with(folder)) {
                warnings.push(format!("{path} changed during the run, so check it: {refusal}."));
                reported = Some(format!("{path}/"));
            }
            continue;
        }
        match after {
            Some(Node { target: Some(target), inode, .. })
                if check_link_stays_inside(path, target).is_err()
                    && !(target.starts_with('/') && moved.contains(&(*inode, target))) =>
            {
                let fate = files.remove(path).map_or("could not be removed", |()| "was removed");
                warnings.push(format!(
                    "The link {path} to {target} leads out of the workspace, and {fate}."
                ));
            }
            Some(Node { kind: Kind::File, mode, .. }) if mode & SET_ID_BITS != 0 => {
                warnings.push(format!("{path} is now set-user-ID or set-group-ID, so check it."));
            }
            Some(Node { kind: Kind::Unreadable, .. }) => {
                warnings.push(format!("{path} cannot be read, so changes to it were not checked."));
            }
            _ => {}
        }
    }
    warnings
}
