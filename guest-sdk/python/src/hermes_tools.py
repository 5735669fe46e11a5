"""The host's tools with Hermes Agent's signatures and result shapes.

A failure is returned as a dict with an "error" key. New scripts are better served by host_tools.
"""

from __future__ import annotations

from toolcell_guest import hermes_format as _format
from toolcell_guest import rpc as _rpc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Result = dict[str, Any]

__all__ = [
    "browser_back",
    "browser_click",
    "browser_console",
    "browser_extract",
    "browser_get_images",
    "browser_navigate",
    "browser_press",
    "browser_scroll",
    "browser_snapshot",
    "browser_type",
    "browser_vision",
    "json_parse",
    "patch",
    "read_file",
    "retry",
    "search_files",
    "shell_quote",
    "terminal",
    "web_extract",
    "web_search",
    "write_file",
]

_MAX_PAGE_LINES = 2000

# Hashes of numbered text that was handed out: a page can be too short to recognise by its shape.
_numbered_pages: set[int] = set()


def _call(tool: str, **arguments: Any) -> Result:
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        result: Result = _rpc.call(tool, given)
    except _rpc.ToolError as error:
        return {"error": str(error), **error.details}
    return result


def _clamp(value: Any, low: int, high: int) -> Any:
    # Anything else goes on to the host, which says what is wrong with it.
    return min(max(value, low), high) if isinstance(value, int) else value


def read_file(path: str, offset: int = 1, limit: int = 2000, raw: bool = False) -> Result:
    """Read a page of a text file, each line after "N|". With raw=True, the exact text."""
    offset, limit = _clamp(offset, 1, 2**31 - 1), _clamp(limit, 1, _MAX_PAGE_LINES)
    if str(path).lower().endswith((".ipynb", ".docx", ".xlsx")) and not raw:
        read = _read_document(path, offset, limit)
    else:
        read = _call("read_file", path=path, offset=offset, limit=limit)
    if "error" in read:
        return _format.failed_read(read)
    page = _format.page(read, offset, raw)
    if not raw:
        _numbered_pages.add(hash(page["content"]))
    # A short page was asked for, but a cut that the script did not choose must not pass unseen.
    if "truncated_by" in page or (page["truncated"] and limit == _MAX_PAGE_LINES):
        _rpc.request("Warn", key=f"read {path}", text=f"read_file cut {path}. {page['hint']}")
    elif offset > 1 and not page["truncated"]:
        _rpc.request("Warn", key=f"read {path}", text=None)
    return page


def _read_document(path: str, offset: int, limit: int) -> Result:
    from toolcell_guest import documents

    read = _call("read_file", path=path, encoding="base64")
    return read if "error" in read else documents.read(str(path), read, offset, limit)


def write_file(path: str, content: str, cross_profile: bool = False) -> Result:
    """Write a whole file. Numbered text and JSON, YAML or TOML that does not parse are refused."""
    if isinstance(content, str) and hash(content) in _numbered_pages:
        error = (
            f"{path} was not written: the content has read_file's N| line numbers. "
            "Use read_file(path, raw=True) for the exact text."
        )
        _rpc.request("Warn", key=f"write {path}", text=error)
        return {"error": error}
    result = _call("write_file", path=path, content=content, guard=True)
    if "error" not in result:
        result["files_modified"] = [result["resolved_path"]]
    return result


def search_files(
    pattern: str,
    target: str = "content",
    path: str = ".",
    file_glob: str | None = None,
    limit: int = 50,
    offset: int = 0,
    output_mode: str = "content",
    context: int = 0,
    order: str = "discovery",
) -> Result:
    """Search contents by regular expression, or names by glob with target="files"."""
    found = _call(
        "search_files",
        pattern=pattern,
        target={"grep": "content", "find": "files"}.get(target, target),
        path=path,
        file_glob=file_glob,
        limit=limit,
        offset=offset,
        output_mode=output_mode,
        context=context,
        order=order,
    )
    return _format.search(found)


def patch(
    path: str | None = None,
    old_string: str | None = None,
    new_string: str | None = None,
    replace_all: bool = False,
    mode: str = "replace",
    patch: str | None = None,
    cross_profile: bool = False,
) -> Result:
    """Replace text in one file, or apply a V4A patch with mode="patch"."""
    result = _call(
        "patch",
        path=path,
        old_string=old_string,
        new_string=new_string,
        replace_all=replace_all,
        mode=mode,
        patch=patch,
    )
    return {"success": "error" not in result, **result}


def terminal(command: str, timeout: float | None = None, workdir: str | None = None) -> Result:
    """Run a shell command. Returns output, exit_code and error."""
    return _format.command(_call("terminal", command=command, timeout=timeout, workdir=workdir))


def web_search(query: str, limit: int = 5) -> Result:
    """Search the web. The hits are in ["data"]["web"]."""
    found = _call("web_search", query=query, limit=_clamp(limit, 1, 100))
    if "error" in found:
        return {"success": False, **found}
    hits = [{**hit, "position": place} for place, hit in enumerate(found["results"], 1)]
    return {"success": True, "data": {"web": hits}}


def web_extract(urls: list[str], char_limit: int | None = None) -> Result:
    """Fetch pages as Markdown. The pages are in ["results"]."""
    size = 15_000 if char_limit is None else _clamp(char_limit, 2_000, 500_000)
    pages = _call("web_extract", urls=urls, char_limit=size)
    return {"success": False, **pages} if "error" in pages else pages


def _browse(action: str, **arguments: Any) -> Result:
    result = _call(f"browser_{action}", **arguments)
    return {"success": "error" not in result, **result}


def browser_navigate(url: str, selector: str | None = None, wait: float | None = None) -> Result:
    """Open a URL. Returns url, title, and a snapshot or the elements that match selector."""
    return _browse("navigate", url=url, selector=selector, wait=wait)


def browser_snapshot(full: bool = False, char_limit: int | None = None) -> Result:
    """Describe the page, with a ref such as e5 for each thing to click or type in."""
    return _browse("snapshot", full=full, char_limit=char_limit)


def browser_extract(selector: str = "body", wait: float | None = None) -> Result:
    """Find the page's elements by a CSS selector. They are in ["elements"]."""
    return _browse("extract", selector=selector, wait=wait)


def browser_click(ref: str, accept_dialog: bool | None = None) -> Result:
    """Click the element that a snapshot names, as "@e5" or "e5"."""
    return _browse("click", ref=ref, accept_dialog=accept_dialog)


def browser_type(ref: str, text: str) -> Result:
    """Replace the text in a field."""
    return _browse("type", ref=ref, text=text)


def browser_press(key: str, accept_dialog: bool | None = None) -> Result:
    """Press a key, such as "Enter"."""
    return _browse("press", key=key, accept_dialog=accept_dialog)


def browser_scroll(direction: str) -> Result:
    """Scroll "up" or "down"."""
    return _browse("scroll", direction=direction)


def browser_back() -> Result:
    """Go back to the page before."""
    return _browse("back")


def browser_console(clear: bool = False, expression: str | None = None) -> Result:
    """Return console_messages and js_errors, or the result of a JavaScript expression."""
    return _browse("console", clear=clear, expression=expression)


def browser_get_images() -> Result:
    """List the page's images. They are in ["images"]."""
    return _browse("get_images")


def browser_vision(question: str = "", as_base64: bool | None = None) -> Result:
    """Add a screenshot to the run's result, for the model to look at."""
    return _browse("vision", question=question, as_base64=as_base64)


def json_parse(text: str) -> Any:
    """json.loads that accepts control characters and a byte order mark."""
    import json

    return json.loads(text.removeprefix("\ufeff"), strict=False)


def shell_quote(s: str) -> str:
    """Quote one word for a shell command."""
    import shlex

    return shlex.quote(s)


def retry(fn: Callable[[], Any], max_attempts: int = 3, delay: float = 2) -> Any:
    """Call fn until it does not raise, doubling the delay each time."""
    import time

    for attempt in range(max_attempts - 1):
        try:
            return fn()
        except Exception:
            time.sleep(delay * 2**attempt)
    return fn()
