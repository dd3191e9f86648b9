"""Brings what an earlier state version stored up to the present one."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from . import _json, _shapes
from ._checks import as_bytes, needless_result
from ._host import Entries, Migrated
from ._packing import pack_strings, unpack_strings

T = TypeVar("T")


class Entry:
    """One entry of a store, as an earlier state version left it. It stays so unless changed."""

    __slots__ = ("_entries", "_is_kept", "_key", "_value")

    def __init__(self, entries: Entries, key: bytes, value: bytes, /) -> None:
        self._entries = entries
        self._key = key
        self._value = value
        self._is_kept = True

    @property
    def store(self) -> str:
        """The name of its store."""
        return self._entries.store

    @property
    def version(self) -> int:
        """The state version that wrote it, which may be any earlier one."""
        return self._entries.from_version

    @property
    def key(self) -> bytes:
        """Its key, which cannot change."""
        return self._key

    @property
    def value(self) -> bytes:
        """Its value, as a store of bytes has it."""
        return self._value

    @overload
    def json(self, /) -> Any: ...
    @overload
    def json(self, kind: type[T], /) -> T: ...
    def json(self, kind: Any = Any, /) -> Any:
        """Decodes its value from JSON, as a `kind` if one is given."""
        return _shapes.parse(self._value, kind, "the stored value is not the JSON expected")

    def set_value(self, value: bytes | str) -> None:
        """Replaces its value, for a store of bytes."""
        self._value = as_bytes(value, "a value (see also `set_json`)")

    def set_json(self, value: object) -> None:
        """Replaces its value with the JSON of `value`."""
        self._value = _json.encode(value)

    def delete(self) -> None:
        """Removes it from its store."""
        self._is_kept = False


def migrate(function: Callable[[Entry], object], entries: Entries) -> Migrated:
    keys = unpack_strings(entries.keys.bytes, entries.keys.lengths)
    values = unpack_strings(entries.values.bytes, entries.values.lengths)
    migrated = [Entry(entries, key, value) for key, value in zip(keys, values, strict=True)]
    for entry in migrated:
        if (result := function(entry)) is not None:
            raise needless_result(result, "`migrate` changes an entry with `set_json`")
    return Migrated(
        pack_strings([entry._value for entry in migrated]), [entry._is_kept for entry in migrated]
    )
