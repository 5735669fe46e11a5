//! Reads a pattern of `--hide` or `--protect` as its author meant it, or says why it cannot match.
//!
//! The workspace's rules use `.gitignore` syntax, in which a leading `/` is the workspace. People
//! also pass what their shell completes: a full path, one from `~` or one from where they stand.

use std::path::{Path, PathBuf};

use toolcell_core::workspace::WORKSPACE_PATH;

use super::grant::{literal_pattern, paths_inside};

/// The folder that patterns are matched in.
pub enum Root<'a> {
    /// The folder is on this machine, at this canonical path.
    Local(&'a Path),
    Remote(&'a str),
    None,
}

/// Returns the `.gitignore` patterns that `given` stands for, or why it can match nothing.
pub fn resolve(given: &str, root: &Root<'_>) -> Result<Vec<String>, String> {
    let (negation, pattern) = given.split_at(usize::from(given.starts_with('!')));
    check_syntax(pattern, root)?;
    let names = Vec::from_iter(pattern.split('/').filter(|name| !matches!(*name, "" | ".")));
    let is_anchored = pattern.starts_with('/') || pattern.starts_with("./") || names.is_empty();
    let end = if pattern.ends_with('/') { "/" } else { "" };
    let as_written = match is_anchored {
        true => anchored(&format!("{}{end}", names.join("/"))),
        false => format!("{}{end}", names.join("/")),
    };
    let is_from_home = names.first() == Some(&"~") && !is_anchored;

    let mut readings = match root {
        Root::None => return Err("this run has no workspace; pass --workspace".into()),
        Root::Local(folder) => as_host_path(pattern, is_from_home, folder)?,
        Root::Remote(folder) => Vec::from_iter(inside(pattern, folder)),
    };
    readings.extend(inside(pattern, WORKSPACE_PATH));
    if is_from_home && readings.is_empty() {
        return Err("it is not inside the workspace".into());
    }
    if !is_from_home {
        // Where both readings are possible, hiding both is safe, and exempting both is not.
        let exists =
            matches!(root, Root::Local(folder) if existing_depth(folder, &names) == names.len());
        if !negation.is_empty() && exists {
            readings.clear();
        }
        if let (Root::Local(folder), "") = (root, negation) {
            readings.extend(behind_links(folder, &names));
        }
        if negation.is_empty() || readings.is_empty() {
            readings.push(as_written);
        }
    }
    Ok(readings.into_iter().map(|reading| format!("{negation}{reading}")).collect())
}

/// Returns what else the author of a rule's glob may have meant, as globs for the sandbox: a path
/// of this machine, the place that a link leads to, or all that a folder holds.
pub fn other_readings(glob: &str, folder: &Path) -> Vec<String> {
    // A glob that is outside the workspace may well be meant for the sandbox's own `/tmp`.
    let from_host = as_host_path(glob, glob.starts_with("~/"), folder).unwrap_or_default();
    let mut readings =
        Vec::from_iter(from_host.iter().map(|pattern| format!("{WORKSPACE_PATH}{pattern}")));
    readings.extend(glob_behind_links(glob, folder));
    let contents = |reading: &str| {
        let inside = Path::new(reading).strip_prefix(WORKSPACE_PATH).unwrap_or(reading.as_ref());
        let is_folder = inside.is_relative() && folder.join(inside).is_dir();
        is_folder.then(|| format!("{}/", reading.trim_end_matches('/')))
    };
    let all = readings.iter().map(String::as_str).chain([glob]);
    let folders = Vec::from_iter(all.filter_map(contents));
    [readings, folders].concat()
}

/// If a rule's glob passes through a link in the workspace, returns one for the link's target.
fn glob_behind_links(glob: &str, folder: &Path) -> Option<String> {
    let relative = Path::new(glob).strip_prefix(WORKSPACE_PATH).unwrap_or(glob.as_ref());
    let relative = relative.to_str().filter(|_| relative.is_relative())?;
    let names = Vec::from_iter(relative.split('/').filter(|name| !matches!(*name, "" | ".")));
    let end = if glob.ends_with('/') { "/" } else { "" };
    Some(format!("{WORKSPACE_PATH}{}{end}", behind_links(folder, &names)?))
}

/// Paths are judged where they really lead, so a pattern that passes through a link would miss
/// its files. Returns the anchored pattern for them, if `names` have such a link.
fn behind_links(folder: &Path, names: &[&str]) -> Option<String> {
    let (existing, rest) = names.split_at(existing_depth(folder, names));
    let existing = existing.join("/");
    let real = folder.join(&existing).canonicalize().ok()?;
    let real = real.strip_prefix(folder).ok()?.to_str().filter(|real| *real != existing)?;
    let start = if real.is_empty() { String::new() } else { literal_pattern(real) };
    let pattern = rest.iter().fold(start, |pattern, name| format!("{pattern}/{name}"));
    (!pattern.is_empty()).then_some(pattern)
}

fn check_syntax(pattern: &str, root: &Root<'_>) -> Result<(), &'static str> {
    let first_name = pattern.split('/').next().unwrap_or_default();
    let names_a_file = || matches!(root, Root::Local(folder) if folder.join(pattern).exists());
    let starts_from_variable =
        ["$HOME", "$PWD"].contains(&first_name) || first_name.starts_with("${");
    let starts_from_user = first_name.len() > 1
        && first_name.strip_prefix('~').is_some_and(|user| user.chars().all(char::is_alphanumeric))
        && pattern.contains('/');
    if pattern.trim().is_empty() {
        Err("it is empty")
    } else if pattern.starts_with('#') {
        Err("it is a comment; write \\# for a name that starts with #")
    } else if pattern.contains(['\n', '\0']) {
        Err("it has a line break or a NUL; give the option once for each pattern")
    } else if pattern.split('/').any(|name| name == "..") {
        Err("it has \"..\"; write the path from the top of the workspace")
    } else if has_bare_comma(pattern) && !names_a_file() {
        Err("it is a list; give the option once for each pattern, or write \\, for a comma")
    } else if has_backslash_as_separator(pattern) {
        Err("it has a backslash between names; write / there, or \\\\ for a backslash")
    } else if (starts_from_variable || starts_from_user) && !names_a_file() {
        Err("no shell has expanded its start; write the path from the top of the workspace")
    } else {
        Ok(())
    }
}

/// Whether a backslash stands before a letter or digit, which never needs to be escaped.
fn has_backslash_as_separator(pattern: &str) -> bool {
    let mut parts = pattern.split("\\\\").flat_map(|part| part.split('\\').skip(1));
    parts.any(|after| after.starts_with(char::is_alphanumeric))
}

/// Whether the pattern has a comma that is neither escaped nor part of `{a,b}` or `[,;]`.
fn has_bare_comma(pattern: &str) -> bool {
    let mut depth = 0usize;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => return true,
            _ => {}
        }
    }
    false
}

/// Reads `pattern` as a path of this machine, and returns the patterns for that path if it is
/// inside `folder`.
fn as_host_path(pattern: &str, is_from_home: bool, folder: &Path) -> Result<Vec<String>, String> {
    let path = if is_from_home {
        let home = dirs::home_dir().ok_or("this user has no home folder")?;
        home.join(pattern[1..].trim_start_matches('/'))
    } else {
        PathBuf::from(pattern)
    };
    if path.is_relative() && !leads_in_from_outside(pattern, folder) {
        return Ok(Vec::new());
    }
    let is_literal = path.symlink_metadata().is_ok();
    let mut ways = paths_inside(folder, &path);
    ways.dedup();
    if ways.is_empty() && pattern.starts_with('/') {
        // Names such as /tmp and /lib are as likely to be folders of the workspace as of the host.
        let names = Vec::from_iter(pattern.split('/').filter(|name| !name.is_empty()));
        let depth_on_host = existing_depth(Path::new("/"), &names);
        if depth_on_host > existing_depth(folder, &names).max(1) {
            return Err(format!(
                "it is outside {}; for a path from the top of that folder, write .{pattern}",
                folder.display()
            ));
        }
    }
    let to_pattern = |way: &String| match is_literal && !way.is_empty() {
        true => literal_pattern(way.trim_end_matches('/')),
        false => anchored(way),
    };
    Ok(ways.iter().map(to_pattern).collect())
}

/// Whether a relative pattern starts with the way from the current directory to `folder`, as in
/// `--workspace site --hide site/drafts`.
fn leads_in_from_outside(pattern: &str, folder: &Path) -> bool {
    let is_outside = std::env::current_dir().is_ok_and(|here| !here.starts_with(folder));
    let names = Vec::from_iter(pattern.split('/').filter(|name| !matches!(*name, "" | ".")));
    is_outside && names.len() > 1 && existing_depth(folder, &names) == 0
}

/// Returns the pattern for the part of `pattern` below `folder`, going by their text alone.
fn inside(pattern: &str, folder: &str) -> Option<String> {
    let rest = Path::new(pattern).strip_prefix(folder).ok().filter(|_| folder != ".")?;
    Some(anchored(rest.to_str()?))
}

/// Anchors a path at the top of the workspace. The workspace itself stands for all that is in it.
fn anchored(path: &str) -> String {
    if matches!(path, "" | "/") { "/*".into() } else { format!("/{path}") }
}

/// Returns how many of the leading `names` exist below `start`.
fn existing_depth(start: &Path, names: &[&str]) -> usize {
    let mut path = start.to_owned();
    let exists = |name: &&&str| {
        path.push(name);
        path.symlink_metadata().is_ok()
    };
    names.iter().take_while(exists).count()
}
