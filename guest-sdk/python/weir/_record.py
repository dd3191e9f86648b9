"""One record: reading it, and deriving others from it."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, overload

from . import _json, _shapes
from ._checks import as_bytes, as_natural
from ._packing import Header, pack_headers, unpack_headers

T = TypeVar("T")


class Record:
    """A key, a value, headers and a timestamp. A null key or value is None; an empty one is not.

    Only Weir makes records, and they never change. Each `with` method returns a changed copy, so
    what is emitted keeps every part of the input that it does not change.
    """

    __slots__ = ("_headers", "_key", "_source", "_timestamp", "_value")

    def __init__(
        self, key: bytes | None, value: bytes | None, headers: bytes, timestamp: int, source: str, /
    ) -> None:
        self._key = key
        self._value = value
        self._headers = headers
        self._timestamp = timestamp
        self._source = source

    @property
    def key(self) -> bytes | None:
        """The key, unless it is null."""
        return self._key

    @property
    def value(self) -> bytes | None:
        """The value, unless it is null."""
        return self._value

    @property
    def timestamp(self) -> int:
        """The event time."""
        return self._timestamp

    @property
    def source(self) -> str:
        """The entry of the step's `from` that the record came from."""
        return self._source

    @property
    def headers(self) -> list[tuple[bytes, bytes | None]]:
        """A copy of each header's name and value, in order. Names may repeat."""
        return unpack_headers(self._headers)

    def header(self, name: bytes | str) -> bytes | None:
        """The value of the last header of this name, unless there is none or it is null."""
        return dict(self.headers).get(as_bytes(name, "a header's name"))

    def key_text(self) -> str | None:
        """The key as text, unless it is null. Raises ValueError if it is not UTF-8."""
        return _text(self._key, "key")

    def text(self) -> str | None:
        """The value as text, unless it is null. Raises ValueError if it is not UTF-8."""
        return _text(self._value, "value")

    @overload
    def json(self, /) -> Any: ...
    @overload
    def json(self, kind: type[T], /) -> T: ...
    def json(self, kind: Any = Any, /) -> Any:
        """Decodes the value from JSON, as a `kind` if one is given. A null value reads as `null`.

        Raises ValueError if it is not JSON or does not fit.
        """
        data = b"null" if self._value is None else self._value
        return _shapes.parse(data, kind, "the value is not the JSON expected")

    def with_key(self, key: bytes | str | None) -> "Record":
        """Changes the key. The step needs `rekeys = true` if a step with state follows it."""
        key = None if key is None else as_bytes(key, "a key")
        return Record(key, self._value, self._headers, self._timestamp, self._source)

    def with_value(self, value: bytes | str | None) -> "Record":
        """Changes the value to these bytes or this text. None makes a tombstone."""
        value = None if value is None else as_bytes(value, "a value (see also `with_json`)")
        return Record(self._key, value, self._headers, self._timestamp, self._source)

    def with_json(self, value: object) -> "Record":
        """Changes the value to the JSON of `value`, in which a dataclass is an object."""
        return Record(self._key, _json.encode(value), self._headers, self._timestamp, self._source)

    def with_timestamp(self, timestamp: int) -> "Record":
        """Changes the event time, which is never negative."""
        timestamp = as_natural(timestamp, "a timestamp")
        return Record(self._key, self._value, self._headers, timestamp, self._source)

    def with_header(self, name: bytes | str, value: bytes | str | None) -> "Record":
        """Sets a header, in place of any of the same name. None is a null value."""
        return self.with_headers([*self._headers_but(name), (name, value)])

    def without_header(self, name: bytes | str) -> "Record":
        """Removes every header of this name."""
        return self.with_headers(self._headers_but(name))

    def with_headers(self, headers: Iterable[tuple[bytes | str, bytes | str | None]]) -> "Record":
        """Replaces all the headers with these pairs of name and value."""
        if isinstance(headers, Mapping):
            raise TypeError("headers must be pairs of name and value: pass the mapping's `items()`")
        packed = pack_headers([_header(name, value) for name, value in headers])
        return Record(self._key, self._value, packed, self._timestamp, self._source)

    def _headers_but(self, name: bytes | str) -> list[Header]:
        name = as_bytes(name, "a header's name")
        return [header for header in self.headers if header[0] != name]

    def __repr__(self) -> str:
        return (
            f"Record(key={self._key!r}, value={self._value!r}, timestamp={self._timestamp}, "
            f"headers={self.headers}, source={self._source!r})"
        )


def _header(name: object, value: object) -> Header:
    name = as_bytes(name, "a header's name")
    return name, None if value is None else as_bytes(value, "a header's value")


def _text(data: bytes | None, part: str) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"the {part} is not text: {error}") from None
