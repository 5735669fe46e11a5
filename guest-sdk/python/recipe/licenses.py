"""Gathers the licence texts of the packages, and of the C libraries inside them."""

from pathlib import Path

from .steps import write_if_changed

# Each output joins the files that these patterns find in the scratch folder.
TEXTS = {
    "numpy.txt": [
        "sources/numpy/LICENSE.txt",
        "sources/numpy/numpy/_core/include/numpy/libdivide/LICENSE.txt",
        "sources/numpy/numpy/_core/src/common/pythoncapi-compat/COPYING",
        "sources/numpy/numpy/_core/src/highway/LICENSE",
        "sources/numpy/numpy/_core/src/multiarray/dragon4_LICENSE.txt",
        "sources/numpy/numpy/[flmr]*/**/LICENSE*",
    ],
    "pandas.txt": [
        "sources/pandas/LICENSE",
        "sources/pandas/LICENSES/*",
        "sources/pandas/subprojects/fast_float-*/LICENSE-MIT",
    ],
    "matplotlib.txt": [
        "sources/matplotlib/LICENSE/LICENSE",
        "sources/matplotlib/LICENSE/LICENSE_AMSFONTS",
        "sources/matplotlib/LICENSE/LICENSE_BAKOMA",
        "sources/matplotlib/LICENSE/LICENSE_COLORBREWER",
        "sources/matplotlib/LICENSE/LICENSE_COURIERTEN",
        "sources/matplotlib/LICENSE/LICENSE_LAST_RESORT_FONT",
        "sources/matplotlib/LICENSE/LICENSE_SOLARIZED",
        "sources/matplotlib/LICENSE/LICENSE_YORICK",
        "sources/matplotlib/extern/agg24-svn/src/copying",
        "sources/matplotlib/lib/matplotlib/mpl-data/fonts/ttf/LICENSE_*",
        "sources/matplotlib/lib/matplotlib/mpl-data/fonts/pdfcorefonts/readme.txt",
    ],
    "scipy.txt": [
        "sources/scipy/LICENSE.txt",
        "sources/scipy/LICENSES_bundled.txt",
        "sources/scipy/scipy/**/*[Ll][Ii][Cc][Ee][Nn][Ss][Ee]*",
        "sources/scipy/scipy/**/COPYING*",
        "sources/scipy/subprojects/qhull_r/libqhull_r/COPYING.txt",
        "sources/scipy/subprojects/unuran/license.txt",
        "sources/scipy/subprojects/highs/extern/*/[Ll][Ii][Cc]*",
        "sources/scipy/subprojects/*/LICEN[CS]E*",
        "sources/scipy/subprojects/*/*/LICEN[CS]E*",
        "sources/lapack/LICENSE",
        "sources/libf2c2/Notice",
    ],
    "pillow.txt": ["sources/pillow/LICENSE"],
    "libraries.txt": [
        "sources/backports.zstd/src/c/zstd/LICENSE",
        "sources/bzip2/LICENSE",
        "sources/freetype/docs/FTL.TXT",
        "sources/harfbuzz/COPYING",
        "sources/libjpeg-turbo/LICENSE.md",
        "sources/libjpeg-turbo/README.ijg",
        "sources/libwebp/COPYING",
        "sources/pillow/src/thirdparty/raqm/COPYING",
        "sources/qhull/COPYING.txt",
        "sources/sheenbidi/LICENSE",
        "sources/xz-utils/COPYING.0BSD",
        "downloads/build-tools/cppy-*.dist-info/**/LICENSE",
        "downloads/build-tools/pybind11-*.dist-info/**/LICENSE",
    ],
}
# The wheels of matplotlib and Pillow also list libraries that the guest does not have.
LISTED_APART = ("matplotlib-", "pillow-", "pyyaml-", "tzdata-")


def write(work: Path, folder: Path) -> None:
    """Writes the texts into `folder`. `packages.build` must have run in `work`."""
    for name, patterns in TEXTS.items():
        join(work, [file for pattern in patterns for file in find(work, pattern)], folder / name)
    wheels = find(work, "sources/wheels/*.dist-info")
    texts = [
        file
        for wheel in wheels
        if not wheel.name.startswith(LISTED_APART)
        for file in [*find(wheel, "**/LICEN[CS]E*"), *wheel.glob("**/NOTICE")]
    ]
    join(work, texts, folder / "python-packages.txt")


def find(folder: Path, pattern: str) -> list[Path]:
    found = sorted(folder.glob(pattern))
    if not found:
        raise FileNotFoundError(f"no licence text matches {folder / pattern}")
    return found


def join(work: Path, files: list[Path], output: Path) -> None:
    sections = []
    for file in files:
        title = "/".join(file.relative_to(work).parts[1:]).removeprefix("wheels/")
        sections.append(f"==== {title} ====\n\n{file.read_text('utf-8', 'replace').strip()}\n")
    write_if_changed(output, "\n".join(sections))
