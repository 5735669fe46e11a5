//! The one spelling of a path that rules and approvals use: relative if it is in the workspace,
//! and otherwise absolute.

use toolcell_core::workspace::{PACKAGES_PATH, SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_core::{FileError, Files, Limit};
use toolcell_protocol::CallErrorKind;

use crate::tools::{Location, ToolError};
use crate::util::clip;

/// Resolves `.`, `..` and repeated slashes without looking at any file.
pub fn tidy(path: &str) -> String {
    let absolute = absolute(&expand_home(path));
    let mut names = Vec::new();
    for name in absolute.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    match names.split_first() {
        Some((first, [])) if *first == &WORKSPACE_PATH[1..] => ".".into(),
        Some((first, inside)) if *first == &WORKSPACE_PATH[1..] => inside.join("/"),
        _ => format!("/{}", names.join("/")),
    }
}

pub fn absolute(path: &str) -> String {
    match path {
        "." => WORKSPACE_PATH.to_owned(),
        _ if path.starts_with('/') => path.to_owned(),
        _ => format!("{WORKSPACE_PATH}/{path}"),
    }
}

/// Returns a path both as it is named and with its links followed. This function blocks.
pub fn locate(files: &dyn Files, path: &str) -> Result<Location, ToolError> {
    let named = tidy(path);
    let real = match files.real_path(&expand_home(path)) {
        Ok(real) => tidy(&real),
        // The tool will meet the same error, and can explain it better.
        Err(error) if error.is_not_found() || matches!(error, FileError::Refused(_)) => {
            named.clone()
        }
        Err(error) => return Err(cannot("find", path)(error)),
    };
    Ok(Location { named, real })
}

/// Rewrites a rule's glob so that it can match [`tidy`] paths. A glob that starts with `/` is
/// matched against their [`absolute`] form. `may_be_anywhere` is for the folder of a shell command,
/// which can be any folder, whereas the file tools reach only the sandbox's own.
pub fn tidy_glob(glob: &str, may_be_anywhere: bool) -> Result<Vec<String>, String> {
    if glob.is_empty() {
        return Err("it is empty".into());
    }
    if glob.split('/').any(|name| name == "..") {
        return Err("paths are judged with \"..\" resolved".into());
    }
    let starts = ["./", "~/", WORKSPACE_PATH];
    let mut alternatives = glob.split(['{', ',']).skip(1).filter(|_| glob.contains('{'));
    if alternatives.any(|alternative| starts.iter().any(|start| alternative.starts_with(start))) {
        return Err("write the paths in its braces relative to the workspace".into());
    }
    let glob = match expand_home(glob) {
        // Without the workspace in front, `./*` would also match `/tmp/a`.
        relative if relative == "." || relative.starts_with("./") => absolute(&relative),
        other => other,
    };
    let names = Vec::from_iter(glob.split('/').filter(|name| !matches!(*name, "" | ".")));
    let root = if glob.starts_with('/') { "/" } else { "" };
    if let (Some(first), "/", false) = (names.first(), root, may_be_anywhere)
        && !first.contains(['*', '?', '[', '{'])
        && ![WORKSPACE_PATH, SCRATCH_PATH, PACKAGES_PATH].contains(&&*format!("/{first}"))
    {
        let problem = match *first {
            "mnt" => "no rule covers /mnt/data".into(),
            _ => format!("a script has no folder /{first}"),
        };
        return Err(format!("{problem}; write the path relative to the workspace"));
    }
    let tidied = format!("{root}{}", names.join("/"));
    let contents = glob.ends_with('/').then(|| format!("{}/*", tidied.trim_end_matches('/')));
    Ok([tidied].into_iter().chain(contents).collect())
}

/// Expands `~` to the script's home folder, which is never the user's.
pub fn expand_home(path: &str) -> String {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{SCRATCH_PATH}{rest}"),
        _ => path.to_owned(),
    }
}

/// Returns a function for `map_err` that turns a file error into a tool error. `action` is the verb
/// in the message "cannot ... PATH".
pub fn cannot<'a>(action: &'a str, path: &'a str) -> impl FnOnce(FileError) -> ToolError + 'a {
    move |error| {
        let (kind, remedy) = match &error {
            FileError::Refused(_) => (CallErrorKind::Denied, ""),
            FileError::TooLarge { .. } => (CallErrorKind::TooLarge, "; use open() on it in pieces"),
            error if error.is_not_found() => (CallErrorKind::NotFound, ""),
            _ => (CallErrorKind::Failed, ""),
        };
        let message = format!("cannot {action} {}: {error}{remedy}", clip(path, 4096));
        let limit = matches!(error, FileError::DiskLimit).then_some(Limit::Disk);
        ToolError { limit, ..ToolError::of_kind(kind, message) }
    }
}
