//! Hashes the embedded guests here, since doing so at each start would cost more than the run.

fn main() -> std::io::Result<()> {
    for language in ["python", "javascript"] {
        let guest = format!("../../guest-sdk/{language}/dist/guest.wasm.zst");
        println!("cargo::rerun-if-changed={guest}");
        println!(
            "cargo::rustc-env={}_GUEST_HASH={}",
            language.to_uppercase(),
            blake3::hash(&std::fs::read(guest)?)
        );
    }
    Ok(())
}
