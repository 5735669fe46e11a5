//! A copy of a script's output that is neither cut nor masked, for a grader that compares it.

use parking_lot::Mutex;
use toolcell_core::OutputStream;

/// Each stream may be this long.
pub const MAX_RAW_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct RawOutput(Mutex<[Vec<u8>; 2]>);

impl RawOutput {
    pub(super) fn push(&self, stream: OutputStream, bytes: &[u8]) {
        let kept = &mut self.0.lock()[stream as usize];
        if kept.len() <= MAX_RAW_BYTES {
            kept.extend(bytes);
        }
    }

    /// Returns what was printed to a stream, or `None` if that was more than [`MAX_RAW_BYTES`].
    pub fn take(&self, stream: OutputStream) -> Option<String> {
        let bytes = std::mem::take(&mut self.0.lock()[stream as usize]);
        (bytes.len() <= MAX_RAW_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}
