//! Keeps the files of a private folder. They are a script's, so the workspace rules guard the target.

use std::collections::HashSet;

use toolcell_core::workspace::{
    ApplyError, Change, ChangeSet, Expected, FolderContents, OnConflict, PathState, Refusal, Rules,
    WORKSPACE_PATH, link_target_for_host,
};
use toolcell_core::{FileError, FileKind, Workspace};

const MAX_FOLDER_BYTES: usize = 100;

/// The subfolder for a job's id or a session's name. It leads nowhere else, is no hidden file's,
/// and is another for each name.
pub fn folder_name(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
    let plain = plain[..plain.floor_char_boundary(MAX_FOLDER_BYTES)].trim_start_matches('.');
    if plain == name {
        return name.into();
    }
    // Earlier releases have made folders with this form of the hash, which a resumed batch reuses.
    let hash = blake3::hash(name.as_bytes()).to_hex();
    format!("{plain}~8{}-{}", &hash[..3], &hash[3..15])
}

/// Copies the private folder into `target`, all or nothing, in place of whatever is there. Only a
/// path that the rules refuse is left out, and the first such is the error. It blocks.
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
            let place = in_target(&path);
            if let Err(refusal) = check(rules, &path, &place) {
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
            let old = target.metadata_if_present(&place).map_err(ApplyError::at(&place))?;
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
            changes.push(Change::new(place, Expected::Anything, wanted));
        }
    }
    // The subfolder is made along with its first file, so a job that made none gets no folder.
    let set = ChangeSet { changes, on_conflict: OnConflict::KeepBoth, run_id: None };
    target.apply(&set, &contents)?;
    refused.map_or(Ok(()), Err)
}

/// `path` is as the script named it, and `place` is with the subfolder in front.
fn check(rules: &Rules, path: &str, place: &str) -> Result<(), Refusal> {
    rules.check_write(path)?;
    match rules.check_write(place) {
        // A job may be called `a.key`, and its folder is no credential for that.
        Err(Refusal::Credential) => Ok(()),
        verdict => verdict,
    }
}
