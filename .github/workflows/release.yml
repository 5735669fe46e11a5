# A tag such as v1.2.3 builds, tests and publishes a release. A run that is started by hand only
# builds and tests. CONTRIBUTING.md says what has to be set up first.
name: Release

on:
  push:
    tags: ["v[0-9]+.*"]
  workflow_dispatch:

permissions: {}

jobs:
  build:
    name: Build ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      RUSTUP_TOOLCHAIN: 1.95.0-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - name: Check that the tag has the version of the code
        if: github.event_name == 'push'
        run: |
          package=$(cargo pkgid --locked toolcell)
          version=v${package##*[#@]}
          [ "$version" = "$GITHUB_REF_NAME" ] || { echo "::error::Cargo.toml has $version"; exit 1; }
      - name: Build the wheel and the archive
        run: .ci/release/build
      - name: Check their contents, and run the main job from each
        run: DIST=target/dist tests/install/run -m 'not docker and not compiles'
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: target/dist/toolcell-*
          if-no-files-found: error

  github:
    name: Attach the files to a release
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write # This creates the release.
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Create the release
        working-directory: dist
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum toolcell-* >SHA256SUMS
          changelog=$GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See the [changelog]($changelog)." ./*

  pypi:
    name: Publish the wheels on PyPI
    # An upload cannot be taken back, so it comes last.
    needs: github
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # PyPI takes this token in place of a password.
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Keep only the wheels
        run: rm dist/*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1
