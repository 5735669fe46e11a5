//! The read-only files under `/usr`: the standard library, the bundled packages, the time zones and
//! toolcell's own Python code.
//!
//! They are served straight from archives in this program, so nothing is unpacked on the disk.
//! `guest-sdk/python/recipe/archives.py` describes the format.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use toolcell_core::{DirEntry, FileKind, Metadata};

macro_rules! archive {
    ($name:literal) => {
        include_bytes!(concat!("../../../../guest-sdk/python/dist/", $name, ".files"))
    };
}

static ARCHIVES: [&[u8]; 4] =
    [archive!("standard"), archive!("modules"), archive!("data"), archive!("packages")];
/// toolcell's own code is not in an archive, so that changing it needs no new build of the guest.
static OWN_SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/python_sources.rs"));
const OWN_FOLDER: &str = "local/lib/toolcell";

/// A block takes about 1 MiB when it is unpacked.
const MAX_BLOCKS_KEPT: usize = 16;
/// Every file claims this time, in January 2026. A zip file could not hold one before 1980.
const MODIFIED: Duration = Duration::from_secs(1_767_225_600);

/// Every file, sorted by its path below `/usr`. Most scripts never need this.
static FILES: LazyLock<Vec<(&str, Content)>> = LazyLock::new(|| {
    let own = OWN_SOURCES
        .iter()
        .map(|(name, bytes)| (&*format!("{OWN_FOLDER}/{name}").leak(), Content::Plain(bytes)));
    let mut files = Vec::from_iter(ARCHIVES.into_iter().flat_map(read_index).chain(own));
    files.sort_by_key(|(path, _)| *path);
    files
});

/// The blocks that were unpacked last, the latest first, each with its packed bytes.
static BLOCKS: Mutex<VecDeque<(&[u8], Arc<Vec<u8>>)>> = Mutex::new(VecDeque::new());

enum Content {
    Plain(&'static [u8]),
    /// A packed block, and where the file is once the block has been unpacked.
    InBlock(&'static [u8], Range<usize>),
}

fn read_index(archive: &'static [u8]) -> impl Iterator<Item = (&'static str, Content)> {
    const DAMAGED: &str = "an embedded archive is as the recipe wrote it";
    let (length, rest) = archive.split_first_chunk().expect(DAMAGED);
    let (index, blocks) = rest.split_at(u32::from_le_bytes(*length) as usize);
    let index = String::from_utf8(zstd::decode_all(index).expect(DAMAGED)).expect(DAMAGED);
    index.leak().lines().map(|line| {
        let mut fields = line.splitn(5, ' ');
        let mut number = || fields.next().and_then(|field| field.parse().ok()).expect(DAMAGED);
        let content = Content::InBlock(&blocks[number()..number()], number()..number());
        (fields.next().expect(DAMAGED), content)
    })
}

fn unpacked(block: &'static [u8]) -> Arc<Vec<u8>> {
    let kept = {
        let mut blocks = BLOCKS.lock();
        let position = blocks.iter().position(|(packed, _)| std::ptr::eq(*packed, block));
        position.and_then(|position| blocks.remove(position))
    };
    let unpack = || Arc::new(zstd::decode_all(block).expect("an embedded block is whole"));
    let bytes = kept.map_or_else(unpack, |(_, bytes)| bytes);
    let mut blocks = BLOCKS.lock();
    blocks.push_front((block, bytes.clone()));
    blocks.truncate(MAX_BLOCKS_KEPT);
    bytes
}

/// Returns the part of an absolute path that is below `/usr`, if the path leads there.
pub fn inside(path: &str) -> Option<String> {
    if !path.contains("/usr") {
        return None;
    }
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    Some(names.strip_prefix(&["usr"])?.join("/"))
}

/// A file of the library, by its position in [`FILES`].
#[derive(Clone, Copy)]
pub struct LibraryFile(usize);

impl LibraryFile {
    pub fn find(path: &str) -> Option<Self> {
        FILES.binary_search_by_key(&path, |(path, _)| path).ok().map(Self)
    }

    pub fn metadata(self) -> Metadata {
        let (path, content) = &FILES[self.0];
        let size = match content {
            Content::Plain(bytes) => bytes.len(),
            Content::InBlock(_, range) => range.len(),
        };
        metadata(path, FileKind::File, size)
    }

    pub fn read_into(self, buffer: &mut [u8], offset: u64) -> usize {
        let mut copy = |whole: &[u8]| {
            let rest = whole.get(offset.try_into().unwrap_or(usize::MAX)..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        };
        match &FILES[self.0].1 {
            Content::Plain(bytes) => copy(bytes),
            Content::InBlock(block, range) => copy(&unpacked(block)[range.clone()]),
        }
    }
}

/// Returns the positions of all files below a folder, and the length of the prefix that they share.
fn files_below(folder: &str) -> (Range<usize>, usize) {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let start = FILES.partition_point(|(path, _)| **path < *prefix);
    let count = FILES[start..].partition_point(|(path, _)| path.starts_with(&prefix));
    (start..start + count, prefix.len())
}

pub fn stat(path: &str) -> Option<Metadata> {
    let folder = || (!files_below(path).0.is_empty()).then(|| metadata(path, FileKind::Folder, 0));
    LibraryFile::find(path).map(LibraryFile::metadata).or_else(folder)
}

/// Whether the library has a package or module of this name that is not in the standard library.
pub fn has_package(name: &str) -> bool {
    let path = format!("local/lib/python3.14/site-packages/{name}");
    stat(&path).or_else(|| stat(&format!("{path}.py"))).is_some()
}

pub fn list(folder: &str) -> Vec<DirEntry> {
    let (positions, prefix_bytes) = files_below(folder);
    let mut paths = Vec::from_iter(FILES[positions].iter().map(|(path, _)| {
        let name_bytes = path[prefix_bytes..].find('/');
        name_bytes.map_or(*path, |name_bytes| &path[..prefix_bytes + name_bytes])
    }));
    paths.dedup();
    let entry =
        |path: &str| Some(DirEntry { name: path[prefix_bytes..].into(), metadata: stat(path)? });
    paths.into_iter().filter_map(entry).collect()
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
