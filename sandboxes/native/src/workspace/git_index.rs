//! Keeps git from reporting a tracked file as changed only because the sandbox hides it.
//!
//! The layout is that of `gitformat-index`, versions 2 to 4.

const HEADER_BYTES: usize = 12;
/// The size of the times, device, inode, mode, owner and file size that start an entry.
const STAT_BYTES: usize = 40;
/// The sizes of SHA-1 and SHA-256. An index does not say which it uses, but only one of them
/// parses.
const HASH_SIZES: [usize; 2] = [20, 32];
const ASSUME_UNCHANGED: u16 = 0x8000;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0FFF;

/// Returns the index with its hidden files marked as `git update-index --assume-unchanged` would,
/// or `None` if it has no such file or cannot be parsed.
pub fn assume_unchanged(index: &[u8], is_hidden: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    let parse = |hash_bytes| Some((hash_bytes, flags_of_hidden(index, hash_bytes, &is_hidden)?));
    let (hash_bytes, offsets) = HASH_SIZES.into_iter().find_map(parse)?;
    if offsets.is_empty() {
        return None;
    }
    let mut marked = index.to_vec();
    for offset in offsets {
        marked[offset] |= ASSUME_UNCHANGED.to_be_bytes()[0];
    }
    // Git accepts a checksum of zeros, since it writes one itself with `index.skipHash`.
    marked[index.len() - hash_bytes..].fill(0);
    Some(marked)
}

/// Returns the offset of each hidden entry's flags, or `None` if the index does not parse.
fn flags_of_hidden(
    index: &[u8],
    hash_bytes: usize,
    is_hidden: impl Fn(&str) -> bool,
) -> Option<Vec<usize>> {
    let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let version = number(4).filter(|version| (2..=4).contains(version))?;
    let mut offsets = Vec::new();
    let mut name = Vec::new();
    let mut start = HEADER_BYTES;
    for _ in 0..number(8)? {
        let flags_at = start + STAT_BYTES + hash_bytes;
        let flags = u16::from_be_bytes(*index.get(flags_at..)?.first_chunk()?);
        let mut name_at = flags_at + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // Version 4 stores how much of the previous name to drop, and then what to add.
        let dropped = if version == 4 { read_varint(index, &mut name_at)? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        let added = index.get(name_at..)?.split(|byte| *byte == 0).next()?;
        name.extend_from_slice(added);
        if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        if is_hidden(&String::from_utf8_lossy(&name)) {
            offsets.push(flags_at);
        }
        let length = name_at + added.len() + 1 - start;
        start += if version == 4 { length } else { length.next_multiple_of(8) };
    }
    (index.starts_with(b"DIRC") && start + hash_bytes <= index.len()).then_some(offsets)
}

fn read_varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value += usize::from(byte & 0x7F);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
