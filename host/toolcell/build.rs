//! Has the linker pack the command's relocations, where the C library can read that form.
//!
//! The loader goes through some 180,000 of them at each start. Packed, they take 40 kB instead of
//! 4 MB, which makes a short run about a twentieth quicker.

use std::env;
use std::process::Command;

/// An older glibc would skip packed relocations, and the command would crash.
const FIRST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = env::var("TARGET").unwrap_or_default();
    // This machine's glibc is surely the command's only with the default target and linker.
    let is_for_this_machine =
        env::var("HOST").is_ok_and(|host| host == target) && env::var_os("RUSTC_LINKER").is_none();
    if is_for_this_machine && target.ends_with("-linux-gnu") && glibc() >= Some(FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
