//! Finds the files of a workspace in which git keeps a credential.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;

use super::git_text::{self, Reference};
use super::{Rules, fold_case};

/// A larger file of git's is not examined, and so is shown as empty.
pub const MAX_GIT_FILE_BYTES: u64 = 64 << 20;
/// Git itself follows no longer chain of includes.
const MAX_INCLUDE_DEPTH: usize = 10;

/// A regular file of the workspace.
#[derive(Clone)]
pub struct GitFile {
    /// The path from the top of the workspace, with links resolved.
    pub path: String,
    /// The file's content, which is cut one byte past [`MAX_GIT_FILE_BYTES`].
    pub content: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Config,
    /// A file that is called `config`, and belongs to a bare repository if its content says so.
    PossibleConfig,
    Log,
}

fn role(path: &str) -> Option<Role> {
    let path = if path.is_ascii() { path } else { &fold_case(path) };
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_in = |wanted: &str| folder.split('/').any(|name| name.eq_ignore_ascii_case(wanted));
    let is_called = |wanted: &str| name.eq_ignore_ascii_case(wanted);
    let starts_as_config = name.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("config"));
    if is_called("FETCH_HEAD") || (is_in("logs") && (is_called("HEAD") || is_in("refs"))) {
        Some(Role::Log)
    } else if is_called(".gitconfig")
        || is_called("config.worktree")
        || (starts_as_config && is_in(".git"))
        || (is_called("config") && folder.ends_with(".config/git"))
    {
        Some(Role::Config)
    } else {
        is_called("config").then_some(Role::PossibleConfig)
    }
}

/// Whether git may keep a credential under this name, without any config that names the file.
pub fn is_git_text(path: &str) -> bool {
    role(path).is_some()
}

/// Returns, by path, what a script is shown in place of each file that holds a credential.
///
/// A config that leads to such a file is among them even if it is shown whole, because a script
/// that changed it could disown the file. `read` gets a path as a config spells it: from the top of
/// the workspace, absolute, or starting with `~/`.
pub fn find_git_secrets<'a>(
    paths: impl IntoIterator<Item = &'a str>,
    rules: &Rules,
    read: impl FnMut(&str) -> Option<GitFile>,
) -> BTreeMap<String, Vec<u8>> {
    let mut search = Search { rules, read, visited: BTreeMap::new(), shown: BTreeMap::new() };
    for path in paths {
        if let Some(role) = role(path) {
            search.visit(path, role, 0);
        }
    }
    search.shown
}

struct Search<'a, F> {
    rules: &'a Rules,
    read: F,
    /// Whether each file holds a credential or leads to one.
    visited: BTreeMap<String, bool>,
    shown: BTreeMap<String, Vec<u8>>,
}

impl<F: FnMut(&str) -> Option<GitFile>> Search<'_, F> {
    fn visit(&mut self, named: &str, role: Role, depth: usize) -> bool {
        let Some(GitFile { path, content }) = (self.read)(named) else { return false };
        if role == Role::PossibleConfig
            && git_text::find(&content, b"repositoryformatversion").is_none()
        {
            return false;
        }
        if let Some(is_secret) = self.visited.get(&path) {
            return *is_secret;
        }
        self.visited.insert(path.clone(), false);
        let shown = match role {
            _ if content.len() as u64 > MAX_GIT_FILE_BYTES => Vec::new(),
            Role::Log => git_text::redact_log(&content),
            Role::Config | Role::PossibleConfig => git_text::redact_config(&content),
        };
        let mut is_secret = shown != content;
        if role != Role::Log && depth < MAX_INCLUDE_DEPTH {
            for reference in git_text::references(&shown) {
                is_secret |= self.visit(&locate(named, reference), Role::Config, depth + 1);
            }
        }
        is_secret &= self.rules.check_read(&path).is_ok() && !self.rules.is_exempt(&path);
        if is_secret {
            self.visited.insert(path.clone(), true);
            self.shown.insert(path, shown);
        }
        is_secret
    }
}

fn locate(config: &str, reference: Reference) -> String {
    let (start, path) = match reference {
        Reference::Include(path) => (config.rfind('/').map_or("", |end| &config[..=end]), path),
        Reference::Store(path) => (config.split_once(".git/").map_or("", |(top, _)| top), path),
    };
    if path.starts_with(['/', '~']) { path } else { format!("{start}{path}") }
}

/// Reads a file for [`find_git_secrets`] from a workspace on this machine. `root` must be
/// canonical. Returns `None` for anything but a readable regular file inside `root`.
pub fn read_git_file(root: &Path, named: &str) -> Option<GitFile> {
    let place = match named.strip_prefix("~/") {
        Some(inside) => std::env::home_dir()?.join(inside),
        None => root.join(named),
    };
    let place = place.canonicalize().ok()?;
    let path = place.strip_prefix(root).ok()?.to_str()?.to_owned();
    Some(GitFile { path, content: read_bounded(&open_regular(&place)?).ok()? })
}

pub(super) fn open_regular(path: &Path) -> Option<File> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    // A link or a pipe may have taken the file's place since.
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    OpenOptions::new().read(true).custom_flags(flags.bits()).open(path).ok()
}

/// Reads a file up to one byte past [`MAX_GIT_FILE_BYTES`], without moving its position.
pub(super) fn read_bounded(file: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; file.metadata()?.len().min(MAX_GIT_FILE_BYTES + 1) as usize];
    let size = file.read_at(&mut content, 0)?;
    file.read_exact_at(&mut content[size..], size as u64)?;
    Ok(content)
}
