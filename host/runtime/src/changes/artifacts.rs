//! Copies the files of a run's private folder to the artifacts folder. A script made them, so the
//! workspace rules guard the target.

use std::collections::HashSet;

use toolcell_core::workspace::{
    ApplyError, Change, ChangeSet, Expected, FolderContents, OnConflict, PathState, Refusal, Rules,
    WORKSPACE_PATH, link_target_for_host,
};
use toolcell_core::{FileError, FileKind, Workspace};

const MAX_FOLDER_NAME_BYTES: usize = 100;

/// Returns the name of the subfolder for a job's id or a session's name. It cannot lead out of the
/// artifacts folder, is never hidden, and differs for each `name`.
pub fn folder_name(name: &str) -> String {
    let safe = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
    let safe = safe[..safe.floor_char_boundary(MAX_FOLDER_NAME_BYTES)].trim_start_matches('.');
    if safe == name {
        return name.into();
    }
    // This form of the hash must not change, because a resumed batch reuses the existing folders.
    let hash = blake3::hash(name.as_bytes()).to_hex();
    format!("{safe}~8{}-{}", &hash[..3], &hash[3..15])
}

/// Copies the private folder into `target` as one change set, replacing files that are already
/// there. A path that the rules refuse is left out, and the first such refusal is returned as the
/// error. Any other failure copies nothing. This blocks while it copies.
pub fn keep(
    private: &Workspace,
    target: &Workspace,
    rules: &Rules,
    subfolder: Option<&str>,
    disk_bytes: u64,
) -> Result<(), ApplyError> {
    let in_target = |path: &str| subfolder.map_or(path.to_owned(), |name| format!("{name}/{path}"));
    let mut contents = FolderContents::new(private);
    let mut changes = Vec::new();
    let mut refused = None;
    let mut counted = HashSet::new();
    let mut total_bytes = 0_u64;
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in private.read_folder(&format!("./{folder}")).map_err(ApplyError::at(&folder))? {
            let path = format!("{folder}{}", entry.name);
            let target_path = in_target(&path);
            if let Err(refusal) = check_write(rules, &path, &target_path) {
                refused.get_or_insert(ApplyError::at(&path)(refusal));
                continue;
            }
            if entry.metadata.kind == FileKind::File && counted.insert(entry.metadata.identity) {
                total_bytes = total_bytes.saturating_add(entry.metadata.size);
            }
            if total_bytes > disk_bytes {
                return Err(ApplyError::at(&path)(FileError::DiskLimit));
            }
            let state =
                contents.add_up_to(&path, entry.metadata.size).map_err(ApplyError::at(&path))?;
            let mut wanted = state.without_owner();
            let old =
                target.metadata_if_present(&target_path).map_err(ApplyError::at(&target_path))?;
            let old_mode = old.filter(|old| old.kind == entry.metadata.kind).map(|old| old.mode);
            match &mut wanted {
                PathState::Folder { mode, .. } => {
                    *mode = old_mode.unwrap_or(*mode & 0o775 | 0o700);
                    folders.push(format!("{path}/"));
                }
                // A file that is replaced stays as private as it was.
                PathState::File(file) => {
                    file.mode = old_mode
                        .map_or(file.mode & 0o775, |old| old | file.mode & (old >> 2) & 0o111);
                }
                PathState::Link { target, .. } => {
                    match link_target_for_host(WORKSPACE_PATH, &path, target) {
                        Ok(for_host) => *target = for_host,
                        Err(refusal) => {
                            refused.get_or_insert(ApplyError::at(&path)(refusal));
                            continue;
                        }
                    }
                }
                PathState::Nothing | PathState::Special => continue,
            }
            changes.push(Change::new(target_path, Expected::Anything, wanted));
        }
    }
    // The subfolder is made along with its first file, so a job that made none gets no folder.
    let set = ChangeSet { changes, on_conflict: OnConflict::KeepBoth, run_id: None };
    target.apply(&set, &contents)?;
    refused.map_or(Ok(()), Err)
}

/// Checks both names of an artifact: `path` as the script named it, and `target_path` with the
/// subfolder in front.
fn check_write(rules: &Rules, path: &str, target_path: &str) -> Result<(), Refusal> {
    rules.check_write(path)?;
    match rules.check_write(target_path) {
        // A job may be called `a.key`, which does not make its folder a credential.
        Err(Refusal::Credential) => Ok(()),
        verdict => verdict,
    }
}
