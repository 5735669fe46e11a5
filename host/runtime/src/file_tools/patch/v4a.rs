//! The V4A patch format: parsing it, and applying its hunks to a text.

use super::document::{Document, Edit};
use super::lines::{self, Leniency};
use crate::output::clip;

#[derive(Debug, PartialEq)]
pub enum Operation<'a> {
    Add {
        path: &'a str,
        content: String,
    },
    Delete {
        path: &'a str,
    },
    /// A plain move has no hunks.
    Update {
        path: &'a str,
        move_to: Option<&'a str>,
        hunks: Vec<Hunk<'a>>,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk<'a> {
    /// Lines, such as a function's first, that the change comes after.
    anchors: Vec<&'a str>,
    old: Vec<&'a str>,
    new: Vec<&'a str>,
    at_end: bool,
}

impl Hunk<'_> {
    fn has_lines(&self) -> bool {
        !self.old.is_empty() || !self.new.is_empty()
    }
}

pub fn parse(patch: &str) -> Result<Vec<Operation<'_>>, String> {
    let lines: Vec<_> = patch.trim_start_matches('\u{feff}').lines().collect();
    let begin = lines.iter().position(|line| line.trim() == "*** Begin Patch");
    let begin = begin.ok_or("the patch must start with a line `*** Begin Patch`")?;
    let end =
        lines.iter().rposition(|line| line.trim() == "*** End Patch").filter(|end| *end > begin);
    let end = end.ok_or("the patch has no line `*** End Patch`, so it may be cut short")?;

    let mut operations = Vec::new();
    for (at, line) in lines.iter().enumerate().take(end).skip(begin + 1) {
        // Blank lines before a header only separate sections.
        let following = lines[at..].iter().take(50).find(|line| !line.is_empty());
        if !(line.is_empty()
            && following.is_some_and(|line| line.starts_with("***") || line.starts_with("@@")))
        {
            parse_line(line, &mut operations).map_err(|problem| {
                format!("line {} of the patch, {:?}: {problem}", at + 1, clip(line, 100))
            })?;
        }
    }
    for operation in &operations {
        if let Operation::Update { path, move_to: None, hunks } = operation
            && hunks.iter().all(|hunk| hunk.old == hunk.new)
        {
            return Err(format!("the update of {path} changes no line"));
        }
    }
    if operations.is_empty() { Err("the patch names no file".into()) } else { Ok(operations) }
}

fn parse_line<'a>(line: &'a str, operations: &mut Vec<Operation<'a>>) -> Result<(), &'static str> {
    if let Some(header) = line.strip_prefix("***") {
        return parse_header(header.trim(), operations);
    }
    match operations.last_mut() {
        Some(Operation::Add { content, .. }) => {
            let text = line.strip_prefix('+').or(line.is_empty().then_some(""));
            *content += text.ok_or("each line of a new file must start with +")?;
            content.push('\n');
        }
        Some(Operation::Update { hunks, .. }) => {
            let anchor =
                line.strip_prefix("@@").map(|rest| rest.trim().trim_end_matches("@@").trim());
            if hunks.last().is_none_or(|hunk| anchor.is_some() && hunk.has_lines()) {
                hunks.push(Hunk::default());
            }
            let hunk = hunks.last_mut().ok_or("there is no hunk")?;
            match (anchor, line.split_at_checked(1)) {
                // The line numbers of a unified diff are not needed, and models get them wrong.
                (Some(anchor), _) if anchor.is_empty() || is_line_range(anchor) => {}
                (Some(anchor), _) => hunk.anchors.push(anchor),
                (_, Some(("-", text))) => hunk.old.push(text),
                (_, Some(("+", text))) => hunk.new.push(text),
                _ if line.is_empty() || line.starts_with(' ') => {
                    let text = line.get(1..).unwrap_or_default();
                    hunk.old.push(text);
                    hunk.new.push(text);
                }
                _ => return Err("each line of a hunk must start with a space, - or +"),
            }
        }
        _ => return Err("expected a header such as `*** Update File: path`"),
    }
    Ok(())
}

fn is_line_range(anchor: &str) -> bool {
    anchor.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn parse_header<'a>(
    header: &'a str,
    operations: &mut Vec<Operation<'a>>,
) -> Result<(), &'static str> {
    let (kind, argument) = header.split_once(':').unwrap_or((header, ""));
    let operation = match (kind, operations.last_mut()) {
        ("Add File", _) => Operation::Add { path: path(argument)?, content: String::new() },
        ("Delete File", _) => Operation::Delete { path: path(argument)? },
        ("Update File", _) => {
            Operation::Update { path: path(argument)?, move_to: None, hunks: Vec::new() }
        }
        ("Move File", _) => {
            let (from, to) = argument.split_once(" -> ").ok_or("expected `old -> new`")?;
            Operation::Update { path: path(from)?, move_to: Some(path(to)?), hunks: Vec::new() }
        }
        ("Move to", Some(Operation::Update { move_to, .. })) => {
            *move_to = Some(path(argument)?);
            return Ok(());
        }
        ("End of File", Some(Operation::Update { hunks, .. })) => {
            hunks.last_mut().ok_or("there is no hunk before it")?.at_end = true;
            return Ok(());
        }
        _ => return Err("the headers are Add File, Update File, Delete File and Move File"),
    };
    operations.push(operation);
    Ok(())
}

fn path(text: &str) -> Result<&str, &'static str> {
    match text.trim() {
        "" => Err("the path is missing"),
        path if path.split('/').any(|name| name == "..") => Err("a path may not contain `..`"),
        path => Ok(path),
    }
}

/// Returns the new text, and the most leniency that any hunk needed.
pub fn apply(original: &str, hunks: &[Hunk<'_>]) -> Result<(String, Leniency), String> {
    // With a newline lent to the last line, it needs no special case.
    let lacks_newline = !original.is_empty() && !original.ends_with('\n');
    let newline = if crate::file_tools::text::mostly_uses_crlf(original) { "\r\n" } else { "\n" };
    let completed = format!("{original}{}", if lacks_newline { newline } else { "" });
    let document = Document::new(&completed);
    let (lines, starts) = lines::split(&document.text);

    let mut edits: Vec<Edit> = Vec::new();
    let mut loosest = Leniency::Exact;
    let mut after_previous = 0;
    for (number, hunk) in (1..).zip(hunks).filter(|(_, hunk)| hunk.has_lines()) {
        let (first, leniency) = locate(&lines, hunk, after_previous)
            .map_err(|problem| format!("hunk {number} {problem}"))?;
        after_previous = first + hunk.old.len();
        loosest = loosest.max(leniency);
        let new = lines::rewrite(&lines[first..after_previous], &hunk.old, &hunk.new);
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

fn locate(
    lines: &[&str],
    hunk: &Hunk<'_>,
    after_previous: usize,
) -> Result<(usize, Leniency), String> {
    let mut anchored = None;
    for anchor in &hunk.anchors {
        let from = anchored.map_or(0, |line| line + 1);
        let places = |is_it: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (from..lines.len()).filter(|at| is_it(lines[*at])).collect()
        };
        let mut found = places(&|line| line.trim() == *anchor);
        if found.is_empty() {
            found = places(&|line| line.contains(anchor));
        }
        anchored = found.iter().find(|at| **at >= after_previous).or(found.last()).copied();
        if anchored.is_none() {
            break;
        }
    }
    if hunk.old.is_empty() {
        return match anchored {
            Some(line) if !hunk.at_end => Ok((line + 1, Leniency::Exact)),
            None if !hunk.anchors.is_empty() => {
                Err("has an @@ line that is not in the file".into())
            }
            _ => Ok((lines.len(), Leniency::Exact)),
        };
    }
    for leniency in Leniency::ALL {
        let mut found = lines::find(lines, &hunk.old, leniency);
        found.retain(|first| !hunk.at_end || first + hunk.old.len() == lines.len());
        // An @@ line that is a mere description leaves the context to identify the place.
        let from = anchored.unwrap_or(after_previous);
        let later: Vec<_> = found.iter().copied().filter(|first| *first >= from).collect();
        match (later.as_slice(), found.as_slice(), anchored) {
            ([first, ..], _, Some(_)) | ([first], _, None) | ([], [first], None) => {
                return Ok((*first, leniency));
            }
            ([], [], _) | ([], _, Some(_)) => {}
            _ => {
                return Err(format!(
                    "matches {} places; add context lines or an @@ line",
                    found.len()
                ));
            }
        }
    }
    Err(format!("was not found{}", lines::near_miss(lines, &hunk.old)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
