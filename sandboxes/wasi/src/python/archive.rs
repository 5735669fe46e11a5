//! Reads files from an archive in this program, without unpacking the rest of it.
//!
//! `guest-sdk/python/recipe/archives.py` describes the format. The archives are our own, so a
//! damaged one is a fault of the build, and panics.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

const DAMAGED: &str = "an embedded archive is as the recipe wrote it";
/// A block takes up to about 2 MiB when it is unpacked.
const MAX_BLOCKS_KEPT: usize = 8;

/// The blocks that were unpacked last, the latest first.
static BLOCKS: Mutex<VecDeque<UnpackedBlock>> = Mutex::new(VecDeque::new());

struct UnpackedBlock {
    packed: &'static [u8],
    bytes: Arc<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub struct Archive(pub &'static [u8]);

/// One file of an archive.
#[derive(Clone)]
pub struct Entry {
    pub path: &'static str,
    block: &'static [u8],
    /// Where the file is once the block has been unpacked.
    range: Range<usize>,
}

impl Archive {
    /// Returns the files whose paths start with `prefix`, in order.
    pub fn starting_with(self, prefix: &str) -> impl Iterator<Item = Entry> {
        let (length, rest) = self.0.split_first_chunk().expect(DAMAGED);
        let (index, blocks) = rest.split_at(u32::from_le_bytes(*length) as usize);
        let entries_from = move |offset: usize| {
            let lines = index[offset..].split_inclusive(|byte| *byte == b'\n');
            lines.map(|line| (Entry::parse(line, blocks), line.len()))
        };
        // This is a binary search, in which both bounds stay at the start of a line.
        let (mut low, mut high) = (0, index.len());
        while low < high {
            let before_middle = index[..low.midpoint(high)].iter().rposition(|byte| *byte == b'\n');
            let line_start = before_middle.map_or(0, |newline| newline + 1);
            match entries_from(line_start).next() {
                Some((entry, line_bytes)) if entry.path < prefix => low = line_start + line_bytes,
                _ => high = line_start,
            }
        }
        let entries = entries_from(low).map(|(entry, _)| entry);
        entries.take_while(move |entry| entry.path.starts_with(prefix))
    }
}

impl Entry {
    fn parse(line: &'static [u8], blocks: &'static [u8]) -> Self {
        let mut fields = str::from_utf8(line).expect(DAMAGED).trim_end().splitn(5, ' ');
        let mut number = || fields.next().and_then(|field| field.parse().ok()).expect(DAMAGED);
        let (block, range) = (&blocks[number()..number()], number()..number());
        Self { path: fields.next().expect(DAMAGED), block, range }
    }

    pub fn size(&self) -> usize {
        self.range.len()
    }

    pub fn with_content<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&unpack(self.block)[self.range.clone()])
    }
}

fn unpack(packed: &'static [u8]) -> Arc<Vec<u8>> {
    let is_wanted = |block: &UnpackedBlock| std::ptr::eq(block.packed, packed);
    let kept = BLOCKS.lock().iter().find(|block| is_wanted(block)).map(|block| block.bytes.clone());
    let bytes = kept.unwrap_or_else(|| {
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().expect(DAMAGED);
        Arc::new(zstd::bulk::decompress(packed, size as usize).expect(DAMAGED))
    });
    let mut blocks = BLOCKS.lock();
    blocks.retain(|block| !is_wanted(block));
    blocks.push_front(UnpackedBlock { packed, bytes: bytes.clone() });
    blocks.truncate(MAX_BLOCKS_KEPT);
    bytes
}
