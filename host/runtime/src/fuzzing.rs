//! What must hold of each parser for any bytes. `tests/fuzz` and the tests below check it.

use std::sync::Arc;

use crate::builtin::file_tools::patch::hunks;
use crate::builtin::file_tools::patch::v4a::{self, Operation};
use crate::types::parse_job;
use crate::util::Secrets;
use crate::util::mask::StreamMask;
use crate::util::output::Capture;

/// A patch, and after a NUL the file that it is applied to.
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

pub fn job(line: &[u8]) {
    match parse_job(line) {
        Ok((id, Ok(_))) => assert!(id.is_string() || id.is_number()),
        Ok((_, Err(why))) | Err(why) => assert!((1..1000).contains(&why.len()), "{why}"),
    }
}

/// The limit, the size of the pieces, and the output.
pub fn truncation(bytes: &[u8]) {
    let [limit, piece, output @ ..] = bytes else { return };
    let captured = |piece: usize| {
        let mut capture = Capture::new((*limit).into(), Arc::default());
        output.chunks(piece).for_each(|it| capture.push(it));
        capture.finish().kept
    };
    let (whole, pieced) = (captured(usize::MAX), captured(1 + usize::from(*piece % 16)));
    assert_eq!(whole.text, pieced.text);
    assert!(whole.total_bytes - whole.omitted_bytes <= u64::from(*limit));
    assert!(!whole.text.contains('\x1b'));
}

/// The size of the pieces, then two secrets and the output, apart by NULs.
pub fn masking(bytes: &[u8]) {
    let [piece, rest @ ..] = bytes else { return };
    let text = String::from_utf8_lossy(rest);
    let [one, other, output] = Vec::from_iter(text.splitn(3, '\0'))[..] else { return };
    let mut secrets = Secrets::default();
    secrets.add("A", one);
    secrets.add("B", other);
    let (whole, secrets) = (secrets.mask(output).0, Arc::new(secrets));
    let mut mask = StreamMask::new(secrets.clone());
    let mut pieced = Vec::from_iter(
        output.as_bytes().chunks(1 + usize::from(*piece % 16)).flat_map(|it| mask.push(it, false)),
    );
    pieced.extend(mask.push(&[], true));
    assert_eq!(whole.as_bytes(), pieced);
    let between = whole.split("[secret:A]").flat_map(|it| it.split("[secret:B]"));
    let has_marks = output.contains("[secret:");
    assert!(
        has_marks || between.into_iter().all(|it| secrets.found_in(it.as_bytes()).is_empty()),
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
