"""Rewrites the little Fortran 90 that LAPACK uses as Fortran 77, which is all that f2c reads."""

import itertools
import re
from collections.abc import Iterator

# The values of the intrinsics that describe a floating-point type, in single and double precision.
CONSTANTS = {
    "DIGITS": ("24", "53"),
    "EPSILON": ("1.1920928955078125E-07", "2.220446049250313080847D-16"),
    "HUGE": ("3.4028234663852886E+38", "1.797693134862315708145D+308"),
    "MAXEXPONENT": ("128", "1024"),
    "MINEXPONENT": ("(-125)", "(-1021)"),
    "RADIX": ("2", "2"),
    "TINY": ("1.1754943508222875E-38", "2.225073858507201383090D-308"),
}
# No label in LAPACK is this high.
FIRST_LABEL = 90000
INDENT = " " * 6
COLUMNS = 72


def to_fortran_77(source: str, precision: str) -> str:
    """`precision` is the first letter of the routine's name, such as "d" for double."""
    lines = [rewrite(line, precision) for line in statements(source)]
    return "".join(fold(line) for line in with_jumps(lines))


def statements(source: str) -> list[str]:
    """Returns each statement on one line, without comments."""
    found: list[str] = []
    for line in source.splitlines():
        if not line.strip() or line[0] in "*cC" or line.lstrip().startswith("!"):
            continue
        line = line[:COLUMNS].rstrip()
        if line[5] in " 0":
            found.append(line)
        else:
            found[-1] += line[6:]
    return found


def rewrite(line: str, precision: str) -> str:
    is_double = precision in "dz"
    if re.match(r" +INTRINSIC ", line):
        return ""
    line = re.sub(r"RECURSIVE |, *INTENT *\( *\w+ *\) *::|::", " ", line)
    for name, values in CONSTANTS.items():
        line = re.sub(rf"\b{name} *\([^()]*\)", values[is_double], line, flags=re.I)
    if is_double:
        line = re.sub(r"\bAIMAG\b", "DIMAG", line)
    # `c/lapack/routines.h` has these functions, which take the first item and the count.
    maxloc = rf"I{'D' if is_double else 'S'}MAXL( \1( \2 ), \3 - \2 + 1 )"
    line = re.sub(r"MAXLOC\( (\w+)\( (\S+):(\S+) \), 1 \)", maxloc, line)
    if filled := re.fullmatch(r" +(\w+)\(1:(\d)\) = 0", line):
        return "\n".join(f"{INDENT}{filled[1]}({n + 1}) = 0" for n in range(int(filled[2])))
    return line


def with_jumps(lines: list[str]) -> Iterator[str]:
    """Turns `EXIT` and `CYCLE` into jumps to labels after and before the end of their loop."""
    labels = itertools.count(FIRST_LABEL, 2)
    # Each open loop has the label at which it ends, if it has one, and the first of two new labels.
    loops: list[tuple[str | None, int]] = []
    for line in "\n".join(lines).splitlines():
        label, text = line[:5].strip(), line[6:].strip()
        if start := re.match(r"DO +(?:(\d+)[ ,]+)?(?:WHILE\b|\w+ *=)", text):
            loops.append((start[1], next(labels)))
        if jump := re.search(r"\b(EXIT|CYCLE)$", line):
            line = f"{line[: jump.start()]}GO TO {loops[-1][1] + (jump[1] == 'EXIT')}"
        is_end = not label and re.fullmatch(r"END ?DO", text)
        if loops and (is_end or label == loops[-1][0]):
            yield f"{loops[-1][1]} CONTINUE"
            yield line
            yield f"{loops.pop()[1] + 1} CONTINUE"
        else:
            yield line


def fold(line: str) -> str:
    """Breaks a statement into lines of the fixed form."""
    width = COLUMNS - len(INDENT)
    parts = [line[start : start + width] for start in range(len(INDENT), len(line), width)]
    return line[: len(INDENT)] + "\n     $".join(parts) + "\n"
