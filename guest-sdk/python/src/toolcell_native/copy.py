"""Makes the sandbox's copy of a workspace.

Contents are kept between runs in a store, by hash, so that only changed files travel. The script
never has a path to the store.
"""

from __future__ import annotations

import os
import time

from toolcell_native import listing, messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, BinaryIO

_UNUSED_STORE_SECONDS = 14 * 24 * 60 * 60
_CHUNK_BYTES = 1 << 16


def open_store(cache: str, name: str) -> int | None:
    if not cache:
        return None
    stores = f"{cache}/workspaces"
    try:
        os.makedirs(f"{stores}/{name}", 0o700, exist_ok=True)
        os.utime(f"{stores}/{name}")
        for other in os.scandir(stores):
            if other.stat().st_mtime < time.time() - _UNUSED_STORE_SECONDS:
                remove_tree(other.path)
        return os.open(f"{stores}/{name}", os.O_RDONLY)
    except OSError:
        return None  # Without a store, the host just sends every file.


def fill(root: str, copy: dict[str, Any], store: int | None, stream: BinaryIO) -> dict[str, Any]:
    missing: dict[str, list[dict[str, Any]]] = {}
    for entry in copy["entries"]:
        path = f"{root}/{entry['path']}"
        if entry["kind"] == "folder":
            os.mkdir(path)
            os.chmod(path, entry["mode"] & 0o777 | 0o700)
        elif entry["kind"] == "link":
            os.symlink(entry["target"], path)
        elif entry["hash"] is None:
            _write(path, [], entry)
        elif (content := _load(store, entry)) is not None:
            _write(path, content, entry)
        else:
            missing.setdefault(entry["hash"], []).append(entry)
    messages.send_to_host({"Missing": list(missing)})
    for digest, entries in missing.items():
        first = f"{root}/{entries[0]['path']}"
        _write(first, messages.receive_chunks(stream), entries[0])
        _keep(store, digest, first)
        for entry in entries[1:]:
            _write(f"{root}/{entry['path']}", _chunks(os.open(first, os.O_RDONLY)), entry)
    if store is not None:
        _prune(store, {entry["hash"] for entry in copy["entries"]})
        os.close(store)
    return listing.survey(root)


def take_write_permission(root: str, setup: dict[str, Any]) -> dict[str, Any]:
    """Marks masked paths by their modes, where nothing can be mounted. Returns the new listing.

    The modes only give the script an early error. It is the host that refuses the change.
    """
    masks = {mask["path"]: mask["kind"] for mask in setup["masks"]}
    frozen = tuple(f"{path}/" for path, kind in masks.items() if kind == "read_only")
    for path, node in reversed(listing.survey(root).items()):
        if masks.get(path, "").startswith("hidden"):
            os.chmod(f"{root}/{path}", 0)
        elif node["kind"] != "link" and (not setup["writable"] or f"{path}/".startswith(frozen)):
            os.chmod(f"{root}/{path}", node["mode"] & ~0o222)
    return listing.survey(root)


def remove_tree(root: str) -> None:
    import shutil

    for folder, names, _ in os.walk(root):
        for path in (f"{folder}/{name}" for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(root, ignore_errors=True)


def _write(path: str, chunks: Iterable[bytes], entry: dict[str, Any]) -> None:
    with open(path, "xb") as file:
        file.writelines(chunks)
    os.chmod(path, entry["mode"] & 0o777 | 0o400)
    os.utime(path, ns=(entry["modified"], entry["modified"]))


def _chunks(fd: int) -> Iterator[bytes]:
    with open(fd, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _load(store: int | None, entry: dict[str, Any]) -> Iterator[bytes] | None:
    if store is None:
        return None
    try:
        if os.stat(entry["hash"], dir_fd=store).st_size != entry["size"]:
            return None
        return _chunks(os.open(entry["hash"], os.O_RDONLY, dir_fd=store))
    except OSError:
        return None


def _keep(store: int | None, digest: str, path: str) -> None:
    if store is None:
        return
    draft = f"draft-{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=store), "wb") as file:
            file.writelines(_chunks(os.open(path, os.O_RDONLY)))
        os.rename(draft, digest, src_dir_fd=store, dst_dir_fd=store)
    except OSError:
        return  # The store is full, or another run pruned the draft.


def _prune(store: int, wanted: set[str]) -> None:
    for name in set(os.listdir(store)) - wanted:
        try:
            os.unlink(name, dir_fd=store)
        except OSError:
            continue  # Another run has already removed the file.
