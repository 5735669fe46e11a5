fn main() {
    // See `STACK_BYTES` in src/lib.rs.
    println!("cargo::rustc-link-arg=-zstack-size=4194304");
}
