//! Hashes the embedded guest here, since doing so at each start would cost more than the run.

const GUEST: &str = "../../guest-sdk/python/dist/guest.wasm.zst";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={GUEST}");
    println!("cargo::rustc-env=PYTHON_GUEST_HASH={}", blake3::hash(&std::fs::read(GUEST)?));
    Ok(())
}
