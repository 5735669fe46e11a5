# The project's tasks. `just` lists them, and CONTRIBUTING.md says what each needs.

set positional-arguments

workspaces := ". guest-sdk/javascript guest-sdk/rust"

[private]
list:
    @just --list --unsorted

# Format the Rust and Python code
format:
    for folder in {{workspaces}} tests/fuzz; do (cd $folder && cargo fmt --all) || exit; done
    ruff format

# Run every check that needs no test
lint: check-format clippy lint-python lint-release licences features

check-format:
    for folder in {{workspaces}} tests/fuzz; do (cd $folder && cargo fmt --all --check) || exit; done

clippy:
    cargo clippy --workspace --all-targets --locked -- -D warnings

lint-python:
    ruff format --check
    ruff check
    mypy
    # This file is checked apart, because it has the same name as the Python guest's recipe.
    mypy guest-sdk/javascript/build.py

# Check the release workflow and the scripts that it runs
lint-release:
    actionlint
    shellcheck --external-sources .ci/release/build .ci/release/toolchain.sh .ci/release/zig-cc tests/install/images tests/install/run

# Check the licence and the source of every crate
licences:
    for folder in {{workspaces}}; do cargo deny --locked --manifest-path $folder/Cargo.toml check --config deny.toml licenses sources || exit; done

# Check the crates against RustSec's advisories, which it downloads from GitHub
audit:
    for folder in {{workspaces}}; do cargo deny --locked --manifest-path $folder/Cargo.toml check --config deny.toml advisories || exit; done

# Check that the library builds with no cargo feature, and with some
features:
    tests/features

# Run the tests that need only Rust, or those whose name has FILTER
test *FILTER:
    cargo test "$@"

# Run those tests of tests/suite whose name has FILTER, which is the quickest loop
test-suite *FILTER:
    cargo test --test suite "$@"

# Run the tests on every backend but Kubernetes; needs Debian, root and Docker
test-rigs *FILTER:
    cargo build
    tests/rigs/run cargo test "$@"

# Test the Python package and the docs' examples, against others' software
test-peers *PYTEST_ARGUMENTS:
    tests/peers/run "$@"

# Test every way to install toolcell, unoptimised; needs Debian, root, Docker and micromamba
test-install *PYTEST_ARGUMENTS:
    tests/install/run "$@"

# Build the wheel and the release archive in target/dist
release:
    .ci/release/build

# Rebuild what has changed, optimised, and measure it; by default only the wasi backend
bench *ARGUMENTS="--backend wasi":
    CARGO_INCREMENTAL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=256 cargo run --release -- bench speed "$@"

# Rebuild the Python guest and its packages; needs Debian, micromamba and zstd
guest-python:
    python3 guest-sdk/python/build.py target/guest

# Rebuild the JavaScript guest; needs zstd and the wasm32-wasip2 target
guest-javascript:
    python3 guest-sdk/javascript/build.py

# Do all that CI does, which installs what it needs
ci:
    .ci/run
