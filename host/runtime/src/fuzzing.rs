//! The properties that each parser must have for any input. The fuzz targets in `tests/fuzz` and
//! the test below check them.

use std::sync::Arc;

use crate::builtin::file_tools::patch::hunks;
use crate::builtin::file_tools::patch::v4a::{self, Operation};
use crate::types::parse_job;
use crate::util::Secrets;
use crate::util::mask::StreamMask;
use crate::util::output::Capture;

/// Checks that applying a patch invents no line. The input is a patch, a NUL, and the file that the
/// patch is applied to.
pub fn patch(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (patch, original) = text.split_once('\0').unwrap_or((&text, ""));
    for operation in v4a::parse(patch).into_iter().flatten() {
        if let Operation::Update { hunks, .. } = operation
            && let Ok((patched, _)) = hunks::apply(original, &hunks)
        {
            let is_known =
                |line: &str| original.contains(line.trim()) || patch.contains(line.trim());
            assert!(patched.lines().all(is_known), "a line came from nowhere");
        }
    }
}

/// Checks that a batch line gives either a job with a valid id or a short error message.
pub fn job(line: &[u8]) {
    match parse_job(line) {
        Ok((id, _, Ok(_))) => assert!(id.is_string() || id.is_number()),
        Ok((_, _, Err(why))) | Err(why) => assert!((1..1000).contains(&why.len()), "{why}"),
    }
}

/// Checks that captured output stays within its limit, has no escape left, and does not depend on
/// how it was split into writes. The input is one byte for the limit, one byte for the size of the
/// writes, and then the output.
pub fn truncation(bytes: &[u8]) {
    let [limit, chunk_size, output @ ..] = bytes else { return };
    let captured = |chunk_size: usize| {
        let mut capture = Capture::new((*limit).into(), Arc::default());
        for chunk in output.chunks(chunk_size) {
            capture.push(chunk);
        }
        capture.finish().kept
    };
    let whole = captured(usize::MAX);
    let chunked = captured(1 + usize::from(*chunk_size % 16));
    assert_eq!(whole.text, chunked.text);
    assert!(whole.total_bytes - whole.omitted_bytes <= u64::from(*limit));
    assert!(!whole.text.contains('\x1b'));
}

/// Checks that masking leaves no secret, and does not depend on how the output was split into
/// writes. The input is one byte for the size of the writes, and then two secrets and the output,
/// separated by NULs.
pub fn masking(bytes: &[u8]) {
    let [chunk_size, rest @ ..] = bytes else { return };
    let text = String::from_utf8_lossy(rest);
    let [one, other, output] = Vec::from_iter(text.splitn(3, '\0'))[..] else { return };
    let mut secrets = Secrets::default();
    secrets.add("A", one);
    secrets.add("B", other);
    let whole = secrets.mask(output).0;
    let secrets = Arc::new(secrets);
    let mut mask = StreamMask::new(secrets.clone());
    let mut chunked = Vec::from_iter(
        output
            .as_bytes()
            .chunks(1 + usize::from(*chunk_size % 16))
            .flat_map(|chunk| mask.push(chunk, false)),
    );
    chunked.extend(mask.push(&[], true));
    assert_eq!(whole.as_bytes(), chunked);
    let between = whole.split("[secret:A]").flat_map(|part| part.split("[secret:B]"));
    let has_marks = output.contains("[secret:");
    assert!(
        has_marks || between.into_iter().all(|part| secrets.found_in(part.as_bytes()).is_empty()),
        "a secret is left"
    );
}

#[test]
fn seeds_and_their_mutations_hold() {
    use crate::mutations::of_seeds;
    of_seeds("patch", patch);
    of_seeds("job", job);
    of_seeds("truncation", truncation);
    of_seeds("masking", masking);
}
