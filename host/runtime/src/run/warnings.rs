//! Words the warnings of a finished run: what it has done for good, and what its output lacks.

use toolcell_core::Ending;
use toolcell_protocol::Exception;

use crate::gate::{CallCounts, Listing};
use crate::run::report::Report;
use crate::types::{Preview, RunGrant, Status};
use crate::util::output::with_commas;
use crate::util::{Secrets, clip};

const MAX_REFUSALS_LISTED: usize = 3;
/// Each list of what a run has done may be this long, so that three of them fit in one note.
const MAX_LIST_BYTES: usize = 1000;
const MAX_LISTED_ITEM_BYTES: usize = 250;

impl Report {
    /// Lists what a model must know before it writes its next script: the writes that are in doubt
    /// and, unless the run succeeded, all that it has done for good.
    pub(super) fn side_effects(
        &self,
        status: Status,
        grant: &RunGrant,
        secrets: &Secrets,
    ) -> Vec<String> {
        let CallCounts { writes, writes_started, writes_finished, .. } = &self.counts;
        let mut lines = Vec::new();
        let ended_early = status != Status::Success;
        if ended_early && writes.made.count > 0 {
            let Listing { first, count } = &writes.made;
            lines.push(format!("Writes that were already made:{}", list(first, *count, secrets)));
        }
        if writes_started > writes_finished {
            let Listing { first, count } = writes.unknown();
            let in_doubt = writes_started - writes_finished;
            let calls = if in_doubt == 1 { "call" } else { "calls" };
            lines.push(format!(
                "{in_doubt} {calls} with side effects failed or got no answer, and may or may not \
                 have taken effect{}",
                if count == 0 { ".".into() } else { format!(":{}", list(&first, count, secrets)) }
            ));
        }
        if ended_early && self.counts.child_effects.are_possible() {
            let mut writes = self.counts.child_writes.made.clone();
            writes.add(&self.counts.child_writes.unknown());
            let heading = "The runs that it started have made writes or changed files";
            lines.push(match writes.count {
                0 => format!("{heading}."),
                count => format!("{heading}:{}", list(&writes.first, count, secrets)),
            });
        }
        let workspace_grant = &grant.workspace;
        let session_lives = self.is_in_session && matches!(self.exit.ending, Ending::Finished(_));
        let files_last =
            !workspace_grant.is_private() || workspace_grant.keeps_private_files || session_lives;
        if ended_early
            && files_last
            && !workspace_grant.is_dry_run
            && !self.changed_files.is_empty()
        {
            let paths = list(&self.changed_files, self.changed_files.len(), secrets);
            lines.push(format!("Paths that were already changed:{paths}"));
        }
        lines
    }

    /// Returns the preview of a dry run, and adds a warning if that is incomplete.
    pub(super) fn preview(
        &mut self,
        status: Status,
        max_bytes: usize,
        warnings: &mut Vec<String>,
    ) -> Option<Preview> {
        let (mut diff, mut is_cut) = self.diff.take()?;
        diff += &self.counts.child_diffs;
        is_cut |= self.counts.lacks_child_diffs;
        if diff.len() > max_bytes {
            diff.truncate(
                diff[..diff.floor_char_boundary(max_bytes)].rfind('\n').map_or(0, |end| end + 1),
            );
            is_cut = true;
        }
        let skipped_writes = std::mem::take(&mut self.counts.skipped);
        let gaps = [
            (
                !self.counts.child_diffs.is_empty(),
                "it and the runs that it started did not see each other's changes to files",
            ),
            (
                !skipped_writes.is_empty(),
                "the script got placeholders for the writes that were not made, and may act otherwise on their real results (if a tool only reads, declare it read_only, or trust its server)",
            ),
            (is_cut, "the diff was cut, and runs diff has all of it"),
            (status != Status::Success, "the run did not succeed"),
        ];
        let gaps = Vec::from_iter(gaps.iter().filter(|(applies, _)| *applies).map(|(_, gap)| *gap));
        if !gaps.is_empty() {
            warnings.insert(0, format!("The preview is incomplete: {}.", gaps.join("; ")));
        }
        Some(Preview { diff, skipped_writes, is_complete: gaps.is_empty() })
    }

    pub(super) fn warnings(&self, exception: Option<&Exception>) -> Vec<String> {
        let CallCounts { failed, refused, .. } = self.counts;
        let mut warnings = self.exit.warnings.clone();
        let in_traceback =
            exception.is_some_and(|exception| exception.kind.starts_with("Tool")).into();
        // A model that calls tools directly gets each failure and each result as its answer.
        let is_direct = self.direct_answers.is_some();
        if !is_direct
            && let Some(first) =
                self.counts.first_failure.as_ref().filter(|_| failed + refused > in_traceback)
        {
            let calls = if failed == 1 { "call" } else { "calls" };
            let were = if refused == 1 { "was" } else { "were" };
            warnings.push(format!(
                "{failed} tool {calls} failed and {refused} {were} refused, so the output may be \
                 incomplete. The first was {first}"
            ));
        }
        warnings.extend(self.counts.warnings.values().cloned());
        let refusals = self.refusals.iter().take(MAX_REFUSALS_LISTED);
        warnings.extend(refusals.map(|(path, refusal)| format!("Refused {path}: {refusal}.")));
        if self.refusals.len() > MAX_REFUSALS_LISTED {
            warnings.push("More paths were refused.".into());
        }
        // Whoever watches the stream has had all of it, byte for byte.
        if self.stdout.kept.omitted_bytes > 0 && !self.was_streamed && !is_direct {
            warnings.push(format!(
                "{} bytes were cut from the middle of the output. Print less, or a summary.",
                with_commas(self.stdout.kept.omitted_bytes)
            ));
        }
        if self.stdout.had_invalid_bytes && !self.was_streamed {
            warnings.push("The output had bytes that are not UTF-8; they show as \u{FFFD}.".into());
        }
        warnings
    }
}

/// Writes a line for each of the first items that fit, and one that counts the rest of `total`.
fn list(items: &[String], total: usize, secrets: &Secrets) -> String {
    let mut text = String::new();
    let mut listed = 0;
    for item in items {
        // Masking comes first, because a secret that was cut in two would not be found.
        let masked = secrets.mask(item).0.replace('\n', "\\n");
        let line = format!("\n  {}", clip(&masked, MAX_LISTED_ITEM_BYTES));
        if text.len() + line.len() > MAX_LIST_BYTES {
            break;
        }
        text += &line;
        listed += 1;
    }
    if listed < total {
        text += &format!("\n  and {} more, {total} in all", total - listed);
    }
    text
}
