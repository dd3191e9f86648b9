"""Key-value stores, which belong to one step and one partition, and the tables beside them."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, overload

from . import _shapes
from ._checks import as_bytes
from ._cursor import Cursor
from ._host import Page, state
from ._packing import unpack_strings

V = TypeVar("V")
D = TypeVar("D")

# Enough to spread the cost of a call, and few enough that a scan that is left early wastes little.
_PAGE_ENTRIES = 128


class Table(Generic[V]):
    """Keys and values to read, from `Context.table`.

    Keys sort as bytes, and a scan yields each key and value in that order. It reads a page ahead,
    so it may miss writes that are made while it runs. A value that is not a `V` raises ValueError.
    """

    __slots__ = ("_cursor", "_handle", "_kind", "_misfit")

    def __init__(self, name: str, handle: int, kind: Any, cursor: Cursor, /) -> None:
        self._handle = handle
        self._kind = kind
        self._cursor = cursor
        self._misfit = f"a value of {type(self).__name__.lower()} `{name}` is not the JSON expected"

    @overload
    def get(self, key: bytes | str) -> V | None: ...
    @overload
    def get(self, key: bytes | str, default: V) -> V: ...
    @overload
    def get(self, key: bytes | str, default: D) -> V | D: ...
    def get(self, key: bytes | str, default: Any = None) -> Any:
        """The value of a key, or else `default`. It is a copy: changing it stores nothing."""
        if type(key) is not bytes:
            key = as_bytes(key, "a key")
        data = state.get(self._handle, self._cursor.input, key)
        return default if data is None else self._decode(key, data)

    def range(
        self, start: bytes | str = b"", end: bytes | str | None = None
    ) -> Iterator[tuple[bytes, V]]:
        """Scans from `start`, inclusive, to `end`, exclusive, or else to the last key."""
        stop = None if end is None else as_bytes(end, "the end of a range")
        return self._scan(
            as_bytes(start, "the start of a range"),
            lambda at: state.range(self._handle, self._cursor.input, at, stop, _PAGE_ENTRIES),
        )

    def prefix(self, prefix: bytes | str) -> Iterator[tuple[bytes, V]]:
        """Scans the keys that begin with `prefix`."""
        stem = as_bytes(prefix, "a prefix")
        return self._scan(
            stem, lambda at: state.prefix(self._handle, self._cursor.input, stem, at, _PAGE_ENTRIES)
        )

    def _scan(
        self, start: bytes | None, fetch: Callable[[bytes], Page]
    ) -> Iterator[tuple[bytes, V]]:
        while start is not None:
            page = fetch(start)
            parts = unpack_strings(page.bytes, page.lengths)
            for key, data in zip(parts[::2], parts[1::2], strict=True):
                yield key, self._decode(key, data)
            start = page.next

    def _decode(self, key: bytes, data: bytes) -> Any:
        if self._kind is bytes:
            return data
        try:
            return _shapes.parse(data, self._kind, self._misfit)
        except ValueError as error:
            raise ValueError(f"{error} (key {key!r})") from None


class Store(Table[V]):
    """Keys and values to read and write, from `Context.store`. They commit with the output."""

    __slots__ = ()

    def put(self, key: bytes | str, value: V) -> None:
        """Writes a key. Raises ValueError if the value would not read back as a `V`."""
        if type(key) is not bytes:
            key = as_bytes(key, "a key")
        if self._kind is bytes:
            data = as_bytes(value, "a value in a store of bytes")
        else:
            data = _shapes.dump(value, self._kind, self._misfit)
        state.put(self._handle, self._cursor.input, key, data)

    def delete(self, key: bytes | str) -> None:
        """Removes a key, if it is there."""
        state.delete(self._handle, self._cursor.input, as_bytes(key, "a key"))
