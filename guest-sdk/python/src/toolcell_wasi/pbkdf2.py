"""`hashlib.pbkdf2_hmac`, which CPython has only when it is built with OpenSSL."""

from __future__ import annotations

import hashlib
import hmac
import operator
from collections.abc import Buffer

import _toolcell as host

_MAX_INT = 2**31 - 1


def _positive(number: int, name: str) -> int:
    if operator.index(number) < 1:
        raise ValueError(f"{name} must be greater than 0.")
    if number > _MAX_INT:
        raise OverflowError(f"{name} is too great.")
    return operator.index(number)


def _slow_rounds(name: str, key: bytes, link: bytes, rounds: int) -> bytes:
    total = int.from_bytes(link)
    for _ in range(rounds - 1):
        link = hmac.digest(key, link, name)
        total ^= int.from_bytes(link)
    return total.to_bytes(len(link))


def pbkdf2_hmac(
    hash_name: str, password: Buffer, salt: Buffer, iterations: int, dklen: int | None = None
) -> bytes:
    """Derives a key from a password, as PKCS #5 v2.0 defines with HMAC."""
    if not isinstance(hash_name, str):
        kind = type(hash_name).__name__
        raise TypeError(f"pbkdf2_hmac() argument 'hash_name' must be str, not {kind}")
    key, salt = b"".join([memoryview(password)]), b"".join([memoryview(salt)])
    name = hash_name.lower().replace("sha-", "sha").replace("-", "_")
    digest = hashlib.new(name, key)
    rounds = _positive(iterations, "iteration value")
    length = digest.digest_size if dklen is None else _positive(dklen, "key length")
    key = (digest.digest() if len(key) > digest.block_size else key).ljust(digest.block_size, b"\0")

    derived = bytearray()
    while len(derived) < length:
        number = len(derived) // digest.digest_size + 1
        first = hmac.digest(key, salt + number.to_bytes(4), name)
        derived += host.pbkdf2_rounds(name, key, first, rounds) or _slow_rounds(
            name, key, first, rounds
        )
    return bytes(derived[:length])


def install() -> None:
    vars(hashlib)["pbkdf2_hmac"] = pbkdf2_hmac
    vars(hashlib)["__all__"] += ("pbkdf2_hmac",)
