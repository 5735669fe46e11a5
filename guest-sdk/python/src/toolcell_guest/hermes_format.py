"""Reshapes the results of the built-in tools into those that Hermes Agent's scripts expect."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Result = dict[str, Any]

_MAX_LINE_CHARS = 2000
_MAX_PAGE_CHARS = 100_000
_MAX_COMMAND_CHARS = 50_000
_COMPACT_FROM_MATCHES = 5
_EXACT = "host_tools.read_file returns the whole text."


def _read_result(content: str, total_lines: int, file_size: int) -> Result:
    return {
        "content": content,
        "total_lines": total_lines,
        "file_size": file_size,
        "truncated": False,
        "is_binary": False,
        "is_image": False,
    }


def failed_read(failure: Result) -> Result:
    """Only a missing file comes with the usual keys."""
    return {**_read_result("", 0, 0), **failure} if "similar_files" in failure else failure


def page(read: Result, offset: int, raw: bool) -> Result:
    # Hermes counts newlines, so a last line without one is not in its total.
    unterminated = bool(read["total_lines"]) and not read["final_newline"]
    result = _read_result(read["content"], read["total_lines"] - unterminated, read["file_size"])
    for key in ("next_offset", "extracted_document"):
        if read.get(key):
            result[key] = read[key]
    if not raw:
        _number_lines(result, offset)
    if "next_offset" in result:
        result["truncated"] = True
        result["hint"] = f"Use offset={result['next_offset']} to read on; {_EXACT}"
    return result


def _number_lines(result: Result, offset: int) -> None:
    rows = []
    size = 0
    for number, line in enumerate(result["content"].replace("\r\n", "\n").split("\n"), offset):
        if len(line) > _MAX_LINE_CHARS:
            line = line[:_MAX_LINE_CHARS] + "... [truncated]"
            result.update(
                truncated_by="line_length",
                hint=f"Lines were cut at {_MAX_LINE_CHARS} characters; {_EXACT}",
            )
        row = f"{number}|{line}"
        size += len(row) + 1
        if size > _MAX_PAGE_CHARS:
            result.update(truncated_by="bytes", next_offset=number)
            break
        rows.append(row)
    result["content"] = "\n".join(rows)


def search(found: Result) -> Result:
    if "error" in found:
        return {"total_count": 0, "matches": [], **found}
    if any("before" in match for match in found["matches"]):
        found["matches"] = _with_context_rows(found["matches"])
    if len(found["matches"]) >= _COMPACT_FROM_MATCHES:
        found["matches_format"] = "each path on a line, then its matches as '  N: text'"
        found["matches_text"] = _compact(found["matches"])
    if found["truncated"]:
        found["_hint"] = f"More results: use offset={found['next_offset']}."
    return found


def _with_context_rows(matches: list[Result]) -> list[Result]:
    rows: dict[tuple[str, int], Result] = {}
    for match in matches:
        path, line = match["path"], match["line"]
        before, after = match.pop("before"), match.pop("after")
        for number, text in enumerate([*before, None, *after], line - len(before)):
            if text is None:
                rows[path, number] = match
            else:
                row = {"path": path, "line": number, "content": text, "is_context": True}
                rows.setdefault((path, number), row)
    return list(rows.values())


def _compact(matches: list[Result]) -> str:
    lines = []
    path = None
    for match in matches:
        if match["path"] != path:
            path = match["path"]
            lines.append(path)
        lines.append(f"  {match['line']}: {match['content']}")
    return "\n".join(lines)


def command(ran: Result) -> Result:
    if "error" in ran:
        return {"output": "", "exit_code": -1, "status": "error", **ran}
    output = ran["output"]
    if "\x1b" in output:
        import re

        output = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", output)
    output = output.strip()
    omitted = len(output) - _MAX_COMMAND_CHARS
    if omitted > 0:
        head = _MAX_COMMAND_CHARS * 2 // 5
        marker = f"\n\n... [OUTPUT TRUNCATED - {omitted:,} characters omitted] ...\n\n"
        output = output[:head] + marker + output[head + omitted :]
        ran["truncated"] = True
    if "timed_out_after" in ran:
        output = f"{output}\n[Command timed out after {ran['timed_out_after']:g}s]".lstrip()
    return {**ran, "output": output, "error": None}
