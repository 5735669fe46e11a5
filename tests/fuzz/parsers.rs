//! One binary fuzzes all the parsers, since each would take minutes to build. `PARSER` picks one.

#![no_main]

use std::sync::LazyLock;

use toolcell_runtime::fuzzing;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("frames") => toolcell_native::fuzzing::frames,
    Ok("patch") => fuzzing::patch,
    Ok("job") => fuzzing::job,
    Ok("truncation") => fuzzing::truncation,
    Ok("masking") => fuzzing::masking,
    _ => panic!("set PARSER to frames, patch, job, truncation or masking"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
