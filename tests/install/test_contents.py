"""What the wheel and the archive hold, and which systems they fit."""

import hashlib
import re
import sys
import tarfile
import zipfile

import pytest
from conftest import (
    ARCHIVE,
    DIST,
    IS_DEV_BUILD,
    WHEEL,
    assert_has_every_licence,
    files_in,
    only_for_a_linux_release,
    run,
)

PYPI_FILE_LIMIT = 100 * 2**20
# A crate that can panic leaves the path of its source in the program.
SOURCE_PATH = re.compile(rb"/registry/src/[^/\0]+/([\w-]+?)-(\d+\.\d+\.\d+[\w.+-]*)/")


@pytest.fixture(params=["archive", "wheel"])
def release(request, unpacked):
    """The program, and the licence files that come with it."""
    if request.param == "archive":
        notices = {f"notices/{name}": text for name, text in files_in(unpacked / "notices").items()}
        licences = {"LICENSE": (unpacked / "LICENSE").read_bytes(), **notices}
        return (unpacked / "toolcell").read_bytes(), licences
    with zipfile.ZipFile(WHEEL) as wheel:
        found = filter(
            None, map(re.compile(r".*\.dist-info/licenses/(.+)").match, wheel.namelist())
        )
        licences = {match[1]: wheel.read(match[0]) for match in found}
        return wheel.read("toolcell/_native.abi3.so"), licences


def test_everything_in_the_program_has_its_licence_text(release):
    program, licences = release
    notice = assert_has_every_licence(licences)
    covered = set(re.findall(r"^== (\S+) (\S+): ", notice, re.M))
    listed = set(re.findall(r"^(\S+) (\d\S+) \(", notice.partition("\n== ")[0], re.M))
    assert listed == covered

    found = {(name.decode(), version.decode()) for name, version in SOURCE_PATH.findall(program)}
    assert len(found) > 100
    assert found - covered == set()

    # These are not crates: Zstandard, BoringSSL, SQLite and the standard library.
    for text in ["For Zstandard software", "LICENSE-BoringSSL", "SQLite", "Rust Standard Library"]:
        assert text in notice


def test_the_checksums_are_those_of_the_files():
    sums = [f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}" for f in [ARCHIVE, WHEEL]]
    assert (DIST / "SHA256SUMS").read_text().splitlines() == sums


def test_the_archive_has_no_link_and_no_trace_of_its_builder():
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            assert member.isfile() or member.isdir(), member.name
            assert member.name.split("/")[0] + ".tar.gz" == ARCHIVE.name
            assert (member.uid, member.gid, member.mode & 0o026) == (0, 0, 0o004), member.name
            assert "/._" not in member.name


@pytest.mark.skipif(IS_DEV_BUILD, reason="needs an optimised release in DIST")
def test_pypi_takes_a_wheel_of_this_size():
    assert WHEEL.stat().st_size < PYPI_FILE_LIMIT


@only_for_a_linux_release
def test_auditwheel_agrees_with_the_tag():
    [tag] = re.findall(r"manylinux_2_28_\w+", WHEEL.name)
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", WHEEL).split())
    assert f'is consistent with the following platform tag: "{tag}"' in report


@only_for_a_linux_release
def test_the_command_needs_only_an_old_glibc(unpacked):
    headers = run("readelf", "--dynamic", "--version-info", unpacked / "toolcell")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
    # Packed relocations need glibc 2.36.
    assert "RELR" not in headers
    libraries = re.findall(r"Shared library: \[(.*?)\.so", headers)
    others = {name for name in libraries if not name.startswith("ld-linux")}
    assert others <= {"libc", "libdl", "libm", "libpthread", "librt", "libutil"}
