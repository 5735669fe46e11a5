"""The text of notebooks, Word files and spreadsheets. Parsing them here keeps it in the sandbox."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree


def read(path: str, file: dict[str, Any], offset: int, limit: int) -> dict[str, Any]:
    """Turn the result of a base64 `read_file` into that of a text one."""
    kind = path.lower().rpartition(".")[2]
    extract = {"ipynb": _notebook, "docx": _word, "xlsx": _workbook}[kind]
    try:
        lines = "\n".join(extract(base64.b64decode(file["content"]))).split("\n")
    except (ValueError, LookupError, TypeError, zipfile.BadZipFile, SyntaxError) as error:
        return {"error": f"{path} is not a readable .{kind} file: {error}"}
    end = offset - 1 + limit
    return {
        "content": "".join(line + "\n" for line in lines[offset - 1 : end]),
        "total_lines": len(lines),
        "final_newline": True,
        "file_size": file["file_size"],
        "next_offset": end + 1 if end < len(lines) else None,
        "extracted_document": True,
    }


def _notebook(data: bytes) -> Iterator[str]:
    for number, cell in enumerate(json.loads(data)["cells"], 1):
        yield f"# {cell['cell_type']} cell {number}"
        yield "".join(cell["source"])


def _text(element: ElementTree.Element) -> str:
    breaks = {"tab": "\t", "br": "\n"}
    # Tab stops are also `tab` elements, but those have attributes.
    return "".join(
        (node.text or "") if name == "t" else "" if node.attrib else breaks.get(name, "")
        for node in element.iter()
        for name in [node.tag.rpartition("}")[2]]
    )


def _word(data: bytes) -> Iterator[str]:
    document = ElementTree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read("word/document.xml"))
    return map(_text, document.iterfind(".//{*}p"))


def _workbook(data: bytes) -> Iterator[str]:
    archive = zipfile.ZipFile(io.BytesIO(data))

    def find(part: str, tag: str) -> list[ElementTree.Element]:
        return ElementTree.fromstring(archive.read(f"xl/{part}")).findall(f".//{{*}}{tag}")

    has_strings = "xl/sharedStrings.xml" in archive.namelist()
    strings = [_text(item) for item in find("sharedStrings.xml", "si")] if has_strings else []
    parts = {
        link.attrib["Id"]: link.attrib["Target"].removeprefix("/xl/")
        for link in find("_rels/workbook.xml.rels", "Relationship")
    }
    for sheet in find("workbook.xml", "sheet"):
        yield f"# sheet {sheet.attrib['name']}"
        (link,) = (value for key, value in sheet.attrib.items() if key.endswith("}id"))
        for row in find(parts[link], "row"):
            yield "\t".join(_cells(row, strings))


def _cells(row: ElementTree.Element, strings: list[str]) -> list[str]:
    cells: list[str] = []
    for cell in row.iterfind("{*}c"):
        # Empty cells are left out of the file, so the column comes from the reference.
        column = 0
        for letter in cell.get("r", "").rstrip("0123456789"):
            column = column * 26 + ord(letter) - ord("A") + 1
        cells.extend([""] * (column - 1 - len(cells)))
        value = cell.findtext("{*}v") or _text(cell)
        cells.append(strings[int(value)] if cell.get("t") == "s" else value)
    return cells
