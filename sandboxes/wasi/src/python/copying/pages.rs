//! Finds the pages of a sandbox's memory that may differ from its snapshot.
//!
//! The memory is a private mapping of the snapshot's file, so the kernel knows which pages have
//! been written to. Asking it is a hundred times as quick as comparing them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

const IS_PRESENT: u64 = 1 << 63;
const IS_SWAPPED: u64 = 1 << 62;
const IS_OF_A_FILE: u64 = 1 << 61;

/// Returns ranges of `memory` that cover every change. Where the system cannot tell, as on macOS,
/// that is all of it.
pub fn changed(memory: &[u8]) -> Vec<Range<usize>> {
    // Every script writes to the stack, so a system that reports no page does not keep track.
    let reported = ask_kernel(memory).ok().filter(|ranges| !ranges.is_empty() && *IS_KERNEL_RIGHT);
    reported.unwrap_or_else(|| std::iter::once(0..memory.len()).collect())
}

/// Whether the kernel finds one written page among many that are untouched. Under an emulator such as
/// qemu, this process's addresses may not be the kernel's, and the answer is then about other memory.
static IS_KERNEL_RIGHT: LazyLock<bool> = LazyLock::new(|| {
    // This is so large that it is a fresh mapping, and that a huge page is only a small part of it.
    let mut probe = vec![0_u8; 64 << 20];
    let start = probe.as_ptr().align_offset(1 << 16);
    let probe = &mut probe[start..];
    let written = probe.len() / 2;
    probe[written] = 1;
    ask_kernel(std::hint::black_box(probe)).is_ok_and(|ranges| {
        ranges.iter().any(|range| range.contains(&written))
            && ranges.iter().map(Range::len).sum::<usize>() < probe.len() / 4
    })
});

fn ask_kernel(memory: &[u8]) -> io::Result<Vec<Range<usize>>> {
    let page_bytes = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)?;
    let page_bytes = page_bytes.ok_or(io::ErrorKind::Unsupported)? as usize;
    let mut entries = vec![0; memory.len() / page_bytes * size_of::<u64>()];
    let offset = memory.as_ptr().addr() / page_bytes * size_of::<u64>();
    File::open("/proc/self/pagemap")?.read_exact_at(&mut entries, offset as u64)?;

    let mut ranges = Vec::<Range<usize>>::new();
    for (page, entry) in entries.as_chunks().0.iter().enumerate() {
        let flags = u64::from_ne_bytes(*entry);
        if flags & (IS_PRESENT | IS_SWAPPED) == 0 || flags & IS_OF_A_FILE != 0 {
            continue;
        }
        let start = page * page_bytes;
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end += page_bytes,
            _ => ranges.push(start..start + page_bytes),
        }
    }
    Ok(ranges)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_real_kernel_passes_the_probe() {
        assert!(*super::IS_KERNEL_RIGHT);
    }
}
