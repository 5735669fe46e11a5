# shellcheck shell=bash
# Functions that set up the tools of a release. Source this in the top folder of the checkout.

# RHEL 8 has this glibc, and so do the manylinux_2_28 images.
oldest_glibc=2.28

# Puts maturin and Zig on the PATH, from a virtualenv in cargo's target folder.
use_tools() {
    local tools=${CARGO_TARGET_DIR:-$PWD/target}/release-tools
    [ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check -r .ci/release/requirements.txt
    export PATH=$tools/bin:$PATH
}

# Has cargo compile C and link with Zig, for the Rust target that is given.
use_zig() {
    local name=${1//-/_}
    case $1 in
    *-linux-gnu) export ZIG_TARGET=${1%%-*}-linux-gnu.$oldest_glibc ;;
    *-apple-darwin) export ZIG_TARGET=${1%%-*}-macos ;;
    esac
    export "CARGO_TARGET_${name^^}_LINKER=$PWD/.ci/release/zig-cc" "CC_$name=$PWD/.ci/release/zig-cc"
}
