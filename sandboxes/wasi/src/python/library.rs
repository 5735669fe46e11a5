//! The read-only files under `/usr`: the standard library, the bundled packages, the time zones and
//! toolcell's own Python code. They are served straight from this program, and every path here is
//! relative to `/usr`.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use toolcell_core::{DirEntry, FileKind, Metadata};

use super::archive::{Archive, Entry};

macro_rules! archive {
    ($name:literal) => {
        Archive(include_bytes!(concat!("../../../../guest-sdk/python/dist/", $name, ".files")))
    };
}

static ARCHIVES: [Archive; 5] = [
    archive!("standard"),
    archive!("modules"),
    archive!("data"),
    archive!("scipy"),
    archive!("packages"),
];
/// toolcell's own code is not in an archive, so that changing it needs no new build of the guest.
static OWN_SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/python_sources.rs"));

/// Every file claims this time, in January 2026. A zip file could not hold one before 1980.
const MODIFIED: Duration = Duration::from_secs(1_767_225_600);

/// Returns the part of an absolute path that is below `/usr`, if the path leads there.
pub fn inside(path: &str) -> Option<String> {
    if !path.contains("/usr") {
        return None;
    }
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            name => names.push(name),
        }
    }
    Some(names.strip_prefix(&["usr"])?.join("/"))
}

#[derive(Clone)]
pub enum LibraryFile {
    Own(&'static str, &'static [u8]),
    Archived(Entry),
}

impl LibraryFile {
    pub fn find(path: &str) -> Option<Self> {
        // A file comes before all others whose paths start with its own.
        let archived = ARCHIVES.iter().filter_map(|archive| archive.starting_with(path).next());
        archived.map(Self::Archived).chain(own_files()).find(|file| file.path() == path)
    }

    pub fn path(&self) -> &'static str {
        match self {
            Self::Own(path, _) => path,
            Self::Archived(entry) => entry.path,
        }
    }

    pub fn metadata(&self) -> Metadata {
        let size = match self {
            Self::Own(_, content) => content.len(),
            Self::Archived(entry) => entry.size(),
        };
        metadata(self.path(), FileKind::File, size)
    }

    pub fn read_into(&self, buffer: &mut [u8], offset: u64) -> usize {
        let mut copy = |whole: &[u8]| {
            let rest = whole.get(offset.try_into().unwrap_or(usize::MAX)..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        };
        match self {
            Self::Own(_, content) => copy(content),
            Self::Archived(entry) => entry.with_content(copy),
        }
    }
}

fn own_files() -> impl Iterator<Item = LibraryFile> {
    OWN_SOURCES.iter().map(|(path, content)| LibraryFile::Own(path, content))
}

fn paths_starting_with(prefix: &str) -> impl Iterator<Item = &'static str> {
    let archived = ARCHIVES.iter().flat_map(move |archive| archive.starting_with(prefix));
    let own = own_files().map(|file| file.path()).filter(move |path| path.starts_with(prefix));
    archived.map(|entry| entry.path).chain(own)
}

/// Returns what the paths of all files below a folder start with.
fn prefix_of(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

pub fn stat(path: &str) -> Option<Metadata> {
    let folder = || {
        paths_starting_with(&prefix_of(path)).next().map(|_| metadata(path, FileKind::Folder, 0))
    };
    LibraryFile::find(path).map(|file| file.metadata()).or_else(folder)
}

/// Whether the library has a package or module of this name that is not in the standard library.
pub fn has_package(name: &str) -> bool {
    let path = format!("local/lib/python3.14/site-packages/{name}");
    stat(&path).or_else(|| stat(&format!("{path}.py"))).is_some()
}

pub fn list(folder: &str) -> Vec<DirEntry> {
    let prefix = prefix_of(folder);
    let names =
        paths_starting_with(&prefix).filter_map(|path| path[prefix.len()..].split('/').next());
    let entry = |name: &str| {
        Some(DirEntry { name: name.into(), metadata: stat(&format!("{prefix}{name}"))? })
    };
    BTreeSet::from_iter(names).into_iter().filter_map(entry).collect()
}

fn metadata(path: &str, kind: FileKind, size: usize) -> Metadata {
    let hash = blake3::hash(path.as_bytes());
    let inode = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes"));
    let mut found =
        Metadata::new(kind, size as u64, SystemTime::UNIX_EPOCH + MODIFIED, (0, inode >> 1));
    found.mode = if kind == FileKind::Folder { 0o755 } else { 0o644 };
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_ends_up_under_usr_is_inside() {
        assert_eq!(inside("/usr").as_deref(), Some(""));
        assert_eq!(inside("/workspace/../usr/./a//b/").as_deref(), Some("a/b"));
        assert_eq!(inside("/usr/../workspace/a"), None);
        assert_eq!(inside("/workspace/usr/a"), None);
        assert_eq!(inside("/usr2/a"), None);
    }

    #[test]
    fn folders_are_listed_and_files_are_read_from_any_offset() {
        let names = |folder| Vec::from_iter(list(folder).into_iter().map(|entry| entry.name));
        assert_eq!(names(""), ["local", "share"]);
        assert_eq!(names("local/lib"), ["python3.14", "toolcell"]);
        assert!(stat("local/li").is_none());

        let zone = LibraryFile::find("share/zoneinfo/UTC").unwrap();
        let mut buffer = [0; 3];
        assert_eq!((zone.read_into(&mut buffer, 1), &buffer), (3, b"Zif"));
        assert_eq!(zone.read_into(&mut buffer, zone.metadata().size - 1), 1);
        assert_eq!(zone.read_into(&mut buffer, u64::MAX), 0);
    }
}
