//! Decides which paths of a workspace may be read and changed, by their names alone.

use std::sync::OnceLock;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::refusal::Refusal;

/// Files that usually hold credentials, in `.gitignore` syntax.
pub const CREDENTIAL_PATTERNS: &[&str] = &[
    ".env*",
    ".netrc",
    "_netrc",
    ".aws",
    ".ssh",
    ".gnupg",
    ".kube",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".modal.toml",
    "**/.docker/config.json",
    "id_rsa*",
    "id_dsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.ppk",
];

#[derive(Debug, thiserror::Error)]
#[error("bad path pattern: {0}")]
pub struct PatternError(#[from] ignore::Error);

/// The user's rules for a workspace. The paths that they check must be relative to the workspace,
/// with links already resolved.
#[derive(Debug, Default)]
pub struct Rules {
    /// The patterns of hidden paths. The default ones are compiled on first use, since many runs
    /// open no file.
    hidden: OnceLock<Gitignore>,
    protected: Option<Gitignore>,
    reserved: Vec<String>,
    git_is_writable: bool,
    is_none: bool,
}

impl Rules {
    /// Returns rules that allow everything, for the host's own work on paths that have already
    /// passed a run's rules.
    pub fn none() -> Self {
        let hidden = Gitignore::empty().into();
        Self { hidden, git_is_writable: true, is_none: true, ..Self::default() }
    }

    pub(super) fn is_none(&self) -> bool {
        self.is_none
    }

    /// Whether the user asked, with a pattern that starts with `!`, that this file be shown.
    pub(super) fn is_exempt(&self, path: &str) -> bool {
        self.hidden.get().is_some_and(|hidden| hidden.matched(fold(path), false).is_whitelist())
    }

    /// Hides the paths that match `patterns`, in addition to [`CREDENTIAL_PATTERNS`]. A pattern
    /// that starts with `!` shows its paths again.
    pub fn hide(mut self, patterns: &[String]) -> Result<Self, PatternError> {
        if !patterns.is_empty() {
            let more = patterns.iter().map(String::as_str);
            self.hidden = compile(CREDENTIAL_PATTERNS.iter().copied().chain(more))?.into();
        }
        Ok(self)
    }

    /// Keeps matching paths read-only in a writable workspace.
    pub fn protect(mut self, patterns: &[String]) -> Result<Self, PatternError> {
        if !patterns.is_empty() {
            self.protected = Some(compile(patterns.iter().map(String::as_str))?);
        }
        Ok(self)
    }

    /// Hides a path of toolcell's own. No pattern can bring it back.
    pub fn reserve(mut self, path: &str) -> Self {
        self.reserved.push(fold(path));
        self
    }

    pub fn allow_git_writes(self, git_is_writable: bool) -> Self {
        Self { git_is_writable, ..self }
    }

    pub fn has_reserved_paths(&self) -> bool {
        !self.reserved.is_empty()
    }

    pub fn check_read(&self, path: &str) -> Result<(), Refusal> {
        let path = fold(path);
        if self.reserved.iter().any(|reserved| is_within(&path, reserved)) {
            return Err(Refusal::Reserved);
        }
        let hidden = self.hidden.get_or_init(|| {
            compile(CREDENTIAL_PATTERNS.iter().copied()).expect("the built-in patterns are valid")
        });
        if matches(hidden, &path) { Err(Refusal::Credential) } else { Ok(()) }
    }

    pub fn check_write(&self, path: &str) -> Result<(), Refusal> {
        self.check_read(path)?;
        let path = fold(path);
        // A link or file put in place of a folder above a reserved path would redirect it.
        if self.reserved.iter().any(|reserved| is_within(reserved, &path)) {
            return Err(Refusal::Reserved);
        }
        if self.protected.as_ref().is_some_and(|protected| matches(protected, &path)) {
            return Err(Refusal::Protected);
        }
        self.check_git(&path)
    }

    pub(super) fn check_git(&self, path: &str) -> Result<(), Refusal> {
        let inside_git = fold(path).split('/').any(|name| name == ".git");
        if inside_git && !self.git_is_writable { Err(Refusal::Git) } else { Ok(()) }
    }
}

fn compile<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<Gitignore, PatternError> {
    let mut builder = GitignoreBuilder::new(".");
    for pattern in patterns {
        builder
            .add_line(None, &fold(pattern).replacen("./", "/", pattern.starts_with("./").into()))?;
    }
    Ok(builder.build()?)
}

fn matches(patterns: &Gitignore, path: &str) -> bool {
    // Any name is taken as a folder too, so that `secrets/` also covers creating or moving it.
    !path.is_empty() && patterns.matched_path_or_any_parents(path, true).is_ignore()
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Returns one spelling for all the names that a case-insensitive file system treats as the same.
pub fn fold(path: &str) -> String {
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    let ignored_by_hfs = |c: &char| {
        matches!(
            c,
            '\u{200c}'..='\u{200f}'
                | '\u{202a}'..='\u{202e}'
                | '\u{206a}'..='\u{206f}'
                | '\u{feff}'
        )
    };
    let visible = path.chars().filter(|c| !ignored_by_hfs(c));
    visible.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_in_any_spelling_and_at_any_depth() {
        let rules = Rules::default();
        for path in [".env", "a/.ENV.local", ".\u{17f}sh/config", "x/.aws/a/b", "tls/Site.PEM"] {
            assert_eq!(rules.check_read(path), Err(Refusal::Credential), "{path}");
        }
        for path in ["", "env", "a/environment.py", "keys.txt", ".gitignore"] {
            assert_eq!(rules.check_write(path), Ok(()), "{path}");
        }
    }

    #[test]
    fn git_is_readable_and_not_writable() {
        let rules = Rules::default();
        for path in [".git", "sub/.GIT/hooks/x", ".g\u{200c}it/config"] {
            assert_eq!(rules.check_read(path), Ok(()));
            assert_eq!(rules.check_write(path), Err(Refusal::Git), "{path}");
        }
        assert_eq!(rules.allow_git_writes(true).check_write(".git/config"), Ok(()));
    }

    #[test]
    fn patterns_add_and_remove_but_never_expose_a_reserved_path() {
        let patterns = ["./vault/", "!.env.example", "!state"].map(String::from);
        let rules = Rules::default().hide(&patterns).unwrap().reserve("var/state");
        assert_eq!(rules.check_read("vault/a"), Err(Refusal::Credential));
        assert_eq!(rules.check_read(".env.example"), Ok(()));
        assert_eq!(rules.check_read("var/state/db"), Err(Refusal::Reserved));
        assert_eq!(rules.check_write("var"), Err(Refusal::Reserved));
        assert_eq!(rules.check_write("var/statement"), Ok(()));
    }
}
