//! Parses the V4A patch format.

use super::index::check_lines;
use crate::util::clip;

#[derive(Debug, PartialEq)]
pub enum Operation<'a> {
    Add {
        path: &'a str,
        content: String,
    },
    Delete {
        path: &'a str,
    },
    /// An edit, a move, or both. A plain move has no hunks.
    Update {
        path: &'a str,
        move_to: Option<&'a str>,
        hunks: Vec<Hunk<'a>>,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk<'a> {
    /// The `@@` lines. Each quotes a line that comes before the change, such as a function's first.
    pub anchors: Vec<&'a str>,
    pub old: Vec<&'a str>,
    pub new: Vec<&'a str>,
    pub at_end: bool,
}

impl Hunk<'_> {
    pub fn has_lines(&self) -> bool {
        !self.old.is_empty() || !self.new.is_empty()
    }
}

pub fn parse(patch: &str) -> Result<Vec<Operation<'_>>, String> {
    check_lines("the patch", patch)?;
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
