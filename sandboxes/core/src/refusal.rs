//! The reasons for which the workspace's rules refuse a path.

/// Why a path may not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error(
        "credential files and other hidden paths are off limits (the user sets those with --hide)"
    )]
    Credential,
    #[error("it belongs to toolcell itself")]
    Reserved,
    #[error(
        "the workspace is read-only (write under /mnt/data or /tmp, or have the user pass --write)"
    )]
    ReadOnly,
    #[error("the user made it read-only with --protect")]
    Protected,
    #[error(
        ".git is read-only, since its hooks and config run on the host (see --allow-git-writes)"
    )]
    Git,
    #[error(
        "git keeps a credential in it that scripts are not shown, so it is read-only (the user \
         can pass --hide '!PATH' to show it whole)"
    )]
    GitSecret,
    #[error("it is a hard link to a file that is protected, or in .git")]
    LinkedToProtected,
    #[error("the user has a rule that denies write_file there, which covers every change")]
    Denied,
    #[error("a script cannot give others the right to write, so the mode is narrower than asked")]
    WiderMode,
    #[error("a link may not lead out of the workspace")]
    LinkLeadsOut,
    #[error("it is outside the workspace, /mnt/data and /tmp")]
    Outside,
    #[error("it is a device, pipe or socket")]
    Special,
    #[error("the workspace is where the terminal is; use the file tools, such as read_file")]
    Elsewhere,
}
