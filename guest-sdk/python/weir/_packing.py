"""The packed forms of headers and of lists of strings, which `wit/` describes."""

import itertools
import struct
from collections.abc import Iterable

from ._host import Strings

Header = tuple[bytes, bytes | None]

_LENGTH = struct.Struct("<i")
_NULL = _LENGTH.pack(-1)


def pack_headers(headers: Iterable[Header]) -> bytes:
    parts = itertools.chain.from_iterable(headers)
    return b"".join([_NULL if part is None else _LENGTH.pack(len(part)) + part for part in parts])


def unpack_headers(packed: bytes) -> list[Header]:
    headers: list[Header] = []
    at = 0
    while at < len(packed):
        name, at = _take(packed, at)
        value, at = _take(packed, at)
        headers.append((name or b"", value))
    return headers


def _take(packed: bytes, at: int) -> tuple[bytes | None, int]:
    (length,) = _LENGTH.unpack_from(packed, at)
    at += _LENGTH.size
    return (None, at) if length < 0 else (packed[at : at + length], at + length)


def pack_strings(strings: list[bytes]) -> Strings:
    return Strings(b"".join(strings), list(map(len, strings)))


def unpack_strings(data: bytes, lengths: list[int]) -> list[bytes]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [data[start:end] for start, end in bounds]
