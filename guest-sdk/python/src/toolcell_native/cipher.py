"""Encrypts what goes to the host, where the platform keeps stdout as a log.

The key stream is SHAKE-256 of the key and a block's number. It must match the host's cipher.rs.
"""

from __future__ import annotations

import hashlib

_BLOCK_BYTES = 16 << 10


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._blocks_made = 0
        self._unused = bytearray()

    def encrypt(self, data: bytes) -> bytes:
        while len(self._unused) < len(data):
            seed = self._key + self._blocks_made.to_bytes(8, "big")
            self._unused += hashlib.shake_256(seed).digest(_BLOCK_BYTES)
            self._blocks_made += 1
        pad = int.from_bytes(self._unused[: len(data)], "big")
        del self._unused[: len(data)]
        return (int.from_bytes(data, "big") ^ pad).to_bytes(len(data), "big")
