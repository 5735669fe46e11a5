//! Applies the hunks of a V4A patch to a text.

use std::time::Instant;

use super::DIFF_TIMEOUT;
use super::document::{Document, Edit};
use super::index::Index;
use super::lines::{self, MatchLevel};
use super::v4a::Hunk;

/// Returns the new text, and the loosest match level that any hunk needed.
pub fn apply(original: &str, hunks: &[Hunk<'_>]) -> Result<(String, MatchLevel), String> {
    // A missing final newline is added here and removed at the end, so that the last line needs no
    // special case.
    let lacks_newline = !original.is_empty() && !original.ends_with('\n');
    let newline =
        if crate::builtin::file_tools::text::mostly_uses_crlf(original) { "\r\n" } else { "\n" };
    let completed = format!("{original}{}", if lacks_newline { newline } else { "" });
    let document = Document::new(&completed);
    let index = Index::new(&document.text)?;
    let deadline = Instant::now() + DIFF_TIMEOUT;
    let Index { lines, starts, .. } = &index;

    let mut edits: Vec<Edit> = Vec::new();
    let mut loosest = MatchLevel::Exact;
    let mut after_previous = 0;
    for (number, hunk) in (1..).zip(hunks).filter(|(_, hunk)| hunk.has_lines()) {
        let located = locate(&index, hunk, after_previous);
        index.check_budget()?;
        let (first, level) = located.map_err(|problem| format!("hunk {number} {problem}"))?;
        after_previous = first + hunk.old.len();
        loosest = loosest.max(level);
        let new = lines::rewrite(&lines[first..after_previous], &hunk.old, &hunk.new, deadline);
        let new = new.into_iter().map(|line| line + "\n").collect();
        edits.push(Edit { range: starts[first]..starts[after_previous], new });
    }
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    if edits.windows(2).any(|pair| pair[0].range.end > pair[1].range.start) {
        return Err("two hunks cover the same lines".into());
    }
    let mut text = document.apply(&edits);
    if lacks_newline && text.ends_with('\n') {
        text.truncate(text.len() - if text.ends_with("\r\n") { 2 } else { 1 });
    }
    Ok((text, loosest))
}

/// Returns the line of a hunk's last anchor, if each anchor is found after the one before it.
fn find_anchors(index: &Index<'_>, anchors: &[&str], after_previous: usize) -> Option<usize> {
    let mut found = None;
    for anchor in anchors {
        let from = found.map_or(0, |line| line + 1);
        let ahead = from.max(after_previous);
        let whole = |from| index.find(&[anchor], MatchLevel::Indentation, from);
        let line = (whole(ahead).next().or_else(|| whole(from).next_back()))
            .or_else(|| index.containing(anchor, ahead).next())
            .or_else(|| index.containing(anchor, from).next_back());
        found = Some(line?);
    }
    found
}

fn locate(
    index: &Index<'_>,
    hunk: &Hunk<'_>,
    after_previous: usize,
) -> Result<(usize, MatchLevel), String> {
    let anchor_line = find_anchors(index, &hunk.anchors, after_previous);
    let end = index.lines.len();
    if hunk.old.is_empty() {
        return match anchor_line {
            Some(line) if !hunk.at_end => Ok((line + 1, MatchLevel::Exact)),
            None if !hunk.anchors.is_empty() => {
                Err("has an @@ line that is not in the file".into())
            }
            _ => Ok((end, MatchLevel::Exact)),
        };
    }
    let earliest = if hunk.at_end { end.saturating_sub(hunk.old.len()) } else { 0 };
    for level in MatchLevel::ALL {
        let places = |from: usize| index.find(&hunk.old, level, from.max(earliest));
        // An @@ line that is not in the file may be only a description. The hunk's own lines must
        // then identify the place.
        let found = match anchor_line {
            Some(line) => Vec::from_iter(places(line).next()),
            None => match Vec::from_iter(places(after_previous).take(2)) {
                later if later.is_empty() => places(0).take(2).collect(),
                later => later,
            },
        };
        match found[..] {
            [] => {}
            [first] => return Ok((first, level)),
            _ => {
                return Err(format!(
                    "matches {} places; add context lines or an @@ line",
                    places(0).count()
                ));
            }
        }
    }
    Err(format!("was not found{}", lines::closest_line_hint(&index.lines, &hunk.old)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::v4a::{Operation, parse};
    use super::*;

    fn patched(text: &str, hunks: &str) -> Result<String, String> {
        let patch = format!("*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch");
        let Operation::Update { hunks, .. } = &parse(&patch)?[0] else { unreachable!() };
        apply(text, hunks).map(|(text, _)| text)
    }

    #[test]
    fn an_anchor_picks_between_equal_places() {
        let text = "def a():\n    return 1\ndef b():\n    return 1\n";
        let change = "-    return 1\n+    return 2";
        assert!(patched(text, change).unwrap_err().contains("matches 2 places"));
        assert!(patched(text, &format!("@@ def c @@\n{change}")).is_err());
        assert_eq!(
            patched(text, &format!("@@ def b @@\n{change}")).unwrap(),
            "def a():\n    return 1\ndef b():\n    return 2\n"
        );
    }

    #[test]
    fn crlf_and_a_missing_final_newline_are_kept() {
        assert_eq!(patched("a\r\nb", " b\n+c").unwrap(), "a\r\nb\r\nc");
        assert_eq!(patched("a\r\nb", " a\n-b").unwrap(), "a");
    }

    #[test]
    fn malformed_patches_name_the_line() {
        assert!(patched("a\n", "-a\nb").unwrap_err().starts_with("line 4 of the patch"));
        assert!(parse("*** Begin Patch\n*** Add File: a\n+x").unwrap_err().contains("cut short"));
        assert!(
            parse("*** Begin Patch\n*** Delete File: ../a\n*** End Patch")
                .unwrap_err()
                .contains("..")
        );
    }

    #[test]
    fn many_hunks_apply_and_endless_repeats_are_refused() {
        let block = |at, value| format!("[s{at}]\nkind = a\nsize = {value}\n");
        let old = String::from_iter((0..20_000).map(|at| block(at, 1)));
        let new = String::from_iter((0..20_000).map(|at| block(at, 2)));
        let hunks = (0..20_000).map(|at| format!("@@ [s{at}]\n kind = a\n-size = 1\n+size = 2\n"));
        assert_eq!(patched(&old, &String::from_iter(hunks)).unwrap(), new);

        let all_alike = patched(&"a\n".repeat(200_000), &"-a\n".repeat(100_000));
        assert!(all_alike.unwrap_err().contains("too long to place"));
        assert!(patched(&"\n".repeat(1_000_001), "+a").unwrap_err().contains("1000000 lines"));
    }

    proptest! {
        #[test]
        fn any_hunks_apply_or_fail_without_a_panic(
            text in "([ab é]{0,2}\r?\n){0,6}[ab]?",
            hunks in "((@@ ?[ab]?|[-+ ][ab é]{0,2}|\\*\\*\\* End of File|é)?\n){1,8}",
        ) {
            if let Ok(edited) = patched(&text, &hunks) {
                let added = hunks.lines().filter(|line| line.starts_with('+')).count();
                prop_assert!(edited.lines().count() <= text.lines().count() + added);
            }
        }
    }
}
