//! Turns the workspace's rules into masks: mounts that hide, replace or protect a path.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use toolcell_core::BackendError;
use toolcell_core::workspace::{GitFile, Refusal, Rules, find_git_secrets, is_git_text};

use super::git_index;
use super::hard_links::{LinkedPath, masks_for_other_names};
use super::listing::{Kind, Listing};

/// The number of masks is limited because each is a mount, which slows the start.
const MAX_MASKS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mask {
    pub path: String,
    pub kind: MaskKind,
    pub inode: u64,
    /// The change time of a file that is hidden or replaced. A save by rename takes the mount off
    /// such a file, and may leave it with the same inode number.
    pub changed: u64,
    /// The modification time that a replacement shows.
    pub modified: u64,
    /// The content of a replacement. Only its size is serialized, since the bytes follow the
    /// message.
    #[serde(rename = "size", serialize_with = "serialize_size")]
    pub content: Vec<u8>,
}

fn serialize_size<S: serde::Serializer>(content: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    content.len().serialize(serializer)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MaskKind {
    HiddenFile,
    HiddenFolder,
    /// One of git's files, shown read-only with other content. Either its credentials are removed,
    /// or it is an index in which the hidden files are marked as unchanged.
    Replaced,
    ReadOnly,
    /// The path stays writable, but it cannot be renamed because it is a mount point.
    Pinned,
}

impl Mask {
    pub fn replacement(&self) -> Option<Vec<u8>> {
        (self.kind == MaskKind::Replaced).then(|| self.content.clone())
    }
}

impl MaskKind {
    pub fn hides(self) -> bool {
        matches!(self, Self::HiddenFile | Self::HiddenFolder)
    }
}

pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Joins the contents of the replacements, in the order of their masks.
pub fn contents(masks: &[Mask]) -> Vec<u8> {
    Vec::from_iter(masks.iter().map(|mask| mask.content.as_slice())).concat()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    /// The script's changes go to an overlay or a copy, and the host checks them afterwards.
    WritesStaged,
    WritesInPlace,
}

/// Returns the masks for a listing. A folder's mask comes before those inside it.
///
/// `linked` lists the files that have several hard links. `read` reads one of git's files, as for
/// [`find_git_secrets`].
pub fn masks(
    listing: &Listing,
    linked: &[LinkedPath],
    rules: &Rules,
    access: Access,
    mut read: impl FnMut(&str) -> Option<GitFile>,
) -> Result<Vec<Mask>, BackendError> {
    let files = listing.iter().filter(|(_, node)| matches!(node.kind, Kind::File | Kind::Link));
    let git_texts = files.map(|(path, _)| path.as_str()).filter(|path| is_git_text(path));
    let mut replaced = find_git_secrets(git_texts, rules, &mut read);
    let mut required =
        masks_for_other_names(linked, rules, &replaced, access == Access::WritesInPlace);
    required.extend(replaced.keys().map(|path| (path.as_str(), MaskKind::Replaced)));
    let mut kinds = kinds_by_name(listing, &required, rules, access != Access::ReadOnly)?;

    for path in listing.keys().filter(|path| path.ends_with(".git/index")) {
        let top = &path[..path.len() - ".git/index".len()];
        let hides = |path: &str| kinds.get(path).is_some_and(|kind| kind.hides());
        let is_hidden = |name: &str| {
            let path = format!("{top}{name}");
            hides(&path) || folders_above(&path).any(hides)
        };
        if (access == Access::ReadOnly || rules.check_write(path).is_err())
            && kinds.iter().any(|(masked, kind)| kind.hides() && masked.starts_with(top))
            && !is_hidden(".git/index")
            && let Some(index) = read(path).filter(|index| index.path == *path)
            && let Some(marked) = git_index::assume_unchanged(&index.content, is_hidden)
        {
            kinds.insert(path, MaskKind::Replaced);
            replaced.insert(path.clone(), marked);
        }
    }
    if kinds.len() > MAX_MASKS {
        return Err(BackendError::Refused(format!(
            "the workspace has more than {MAX_MASKS} hidden or protected paths; name their folders \
             with --hide or --protect instead"
        )));
    }
    let mask = |(path, kind): (&str, MaskKind)| {
        let node = listing.get(path);
        let covered = node.filter(|_| kind.hides() || kind == MaskKind::Replaced);
        Mask {
            path: path.into(),
            kind,
            inode: node.map_or(0, |node| node.inode),
            changed: covered.map_or(0, |node| node.changed),
            modified: covered.map_or(0, |node| node.modified),
            content: replaced.remove(path).unwrap_or_default(),
        }
    };
    Ok(kinds.into_iter().map(mask).collect())
}

/// Chooses the kind of mask for each path that needs one. `required` holds the masks that files
/// need because of their content or their hard links, whatever their names.
fn kinds_by_name<'a>(
    listing: &'a Listing,
    required: &HashMap<&str, MaskKind>,
    rules: &Rules,
    writable: bool,
) -> Result<BTreeMap<&'a str, MaskKind>, BackendError> {
    let mut kinds: BTreeMap<&str, MaskKind> = BTreeMap::new();
    for (path, node) in listing {
        let above = || folders_above(path).filter_map(|folder| kinds.get(folder));
        // A mount would land on a link's target, to which the rules are applied separately.
        if node.kind == Kind::Link || above().any(|kind| kind.hides()) {
            continue;
        }
        let required = required.get(path.as_str()).copied();
        let kind = match node.kind {
            Kind::Unreadable if path.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(BackendError::Refused(format!(
                    "the name of {path} in the workspace is not UTF-8; rename it, or leave its \
                     folder out with --hide"
                )));
            }
            Kind::Unreadable => MaskKind::HiddenFolder,
            Kind::Special => MaskKind::HiddenFile,
            Kind::Folder if rules.check_read(path).is_err() => MaskKind::HiddenFolder,
            _ if rules.check_read(path).is_err() => MaskKind::HiddenFile,
            _ if let Some(kind) = required.filter(|kind| *kind != MaskKind::ReadOnly) => kind,
            _ if !writable || above().any(|kind| *kind == MaskKind::ReadOnly) => continue,
            _ => match rules.check_write(path) {
                Ok(()) if required.is_none() => continue,
                Err(Refusal::Reserved) => MaskKind::Pinned,
                _ => MaskKind::ReadOnly,
            },
        };
        kinds.insert(path, kind);
        // A path may be protected only because of its folder's name. Renaming the folder would
        // leave it unprotected in the next run, so the folders above it are pinned.
        let name = path.rsplit('/').next().unwrap_or_default();
        let depends_on_folder = || {
            rules.check_write(path).is_err() && rules.check_write(&format!("moved/{name}")).is_ok()
        };
        let is_in_read_only =
            folders_above(path).any(|folder| kinds.get(folder) == Some(&MaskKind::ReadOnly));
        if writable && !is_in_read_only && (kind == MaskKind::Replaced || depends_on_folder()) {
            for folder in folders_above(path) {
                kinds.entry(folder).or_insert(MaskKind::Pinned);
            }
        }
    }
    Ok(kinds)
}
