"""Checks decoded JSON against a type annotation, and builds the dataclasses and tuples in it."""

import contextlib
import dataclasses
import functools
import typing
from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any

from . import _json

Reader = Callable[[Any], Any]


class Mismatch(ValueError):
    """A value does not fit its type. `path` grows as this passes up through containers."""

    path = ""

    def __str__(self) -> str:
        problem = super().__str__()
        return f"field `{self.path.removeprefix('.')}`: {problem}" if self.path else problem


def parse(data: bytes, kind: Any, complaint: str) -> Any:
    """Decodes JSON as a `kind`, or fails with a message that begins with `complaint`."""
    try:
        value = _json.decode(data)
        return value if kind is Any or type(value) is kind else reader(kind)(value)
    except ValueError as error:
        raise ValueError(f"{complaint}: {error}") from None


def dump(value: object, kind: Any, complaint: str) -> bytes:
    """Encodes what is to be stored. If it would not read back, it is this record that fails."""
    data = _json.encode(value)
    if type(value) in _SCALARS and (kind is Any or type(value) is kind):
        return data
    copy = value if kind is Any else parse(data, kind, complaint)
    try:
        _compare(value, copy)
    except Mismatch as mismatch:
        raise ValueError(f"{complaint}: {mismatch}") from None
    return data


def _compare(value: Any, copy: Any) -> None:
    """Refuses what JSON changes in silence: a key that is not text, and a dataclass's type."""
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, (list, tuple)):
        parts = enumerate(value)
    elif isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise Mismatch(f"the key {key!r} would come back as a str; make it one")
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        if type(copy) not in (type(value), dict):
            raise Mismatch(f"{type(value).__name__} would come back as {type(copy).__name__}")
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        return
    is_indexed = isinstance(copy, (list, tuple, dict))
    for place, part in parts:
        if type(part) not in _SCALARS:
            other = copy[place] if is_indexed else getattr(copy, str(place), part)
            _part(place, functools.partial(_compare, part), other)


@functools.cache
def reader(kind: Any) -> Reader:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or kind is object:
        return lambda value: value
    if kind is float:
        return lambda value: float(value) if type(value) is int else _expect(float, value)
    if kind in _PLAIN:
        return functools.partial(_expect, kind)
    if origin is typing.Union:
        return _union_reader(parts)
    if origin is list:
        return _list_reader(list, reader(parts[0] if parts else Any))
    if origin is tuple and (kind is tuple or ... in parts):
        return _list_reader(tuple, reader(parts[0] if parts else Any))
    if origin is tuple:
        return _tuple_reader([reader(part) for part in parts])
    if origin is dict and parts[0] is str:
        return _dict_reader(reader(parts[1]))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _dataclass_reader(kind)
    raise TypeError(
        f"JSON cannot be read as {kind!r}: use int, float, str, bool, list, tuple, dict with str "
        "keys, a dataclass, a union of those and None, or Any"
    )


# The types that decoding gives as they are.
_SCALARS = frozenset({int, float, str, bool, NoneType})
_PLAIN = _SCALARS | {list, dict}


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        problem = f"expected {kind.__name__}, not {type(value).__name__}"
        raise Mismatch(problem.replace("NoneType", "None"))
    return value


def _part(place: str | int, read: Reader, value: Any) -> Any:
    try:
        return read(value)
    except Mismatch as mismatch:
        mismatch.path = (f".{place}" if isinstance(place, str) else f"[{place}]") + mismatch.path
        raise


def _union_reader(choices: tuple[Any, ...]) -> Reader:
    readers = [reader(choice) for choice in choices]
    # A dataclass ignores fields that it lacks, so one with just the object's own goes first.
    by_fields = {
        frozenset(field.name for field in dataclasses.fields(choice)): read_choice
        for choice, read_choice in zip(reversed(choices), reversed(readers), strict=True)
        if dataclasses.is_dataclass(choice)
    }

    def read(value: Any) -> Any:
        if len(by_fields) > 1 and type(value) is dict and frozenset(value) in by_fields:
            with contextlib.suppress(Mismatch):
                return by_fields[frozenset(value)](value)
        problems = []
        for read_choice in readers:
            try:
                return read_choice(value)
            except Mismatch as mismatch:
                problems.append(str(mismatch))
        raise Mismatch("; or ".join(problems))

    return read


def _list_reader(make: type, read_item: Reader) -> Reader:
    def read(value: Any) -> Any:
        return make([_part(at, read_item, item) for at, item in enumerate(_expect(list, value))])

    return read


def _tuple_reader(readers: list[Reader]) -> Reader:
    def read(value: Any) -> Any:
        if len(_expect(list, value)) != len(readers):
            raise Mismatch(f"expected {len(readers)} items, not {len(value)}")
        return tuple([_part(at, readers[at], item) for at, item in enumerate(value)])

    return read


def _dict_reader(read_item: Reader) -> Reader:
    def read(value: Any) -> Any:
        return {key: _part(key, read_item, item) for key, item in _expect(dict, value).items()}

    return read


def _dataclass_reader(kind: type) -> Reader:
    hints = typing.get_type_hints(kind)
    fields = [(field, hints[field.name]) for field in dataclasses.fields(kind)]

    def read(value: Any) -> Any:
        _expect(dict, value)
        arguments, others = {}, {}
        for field, hint in fields:
            if (name := field.name) in value:
                item = value[name]
                # The reader is found only now, since a dataclass may contain itself.
                item = item if type(item) is hint else _part(name, reader(hint), item)
                if field.init:
                    arguments[name] = item
                else:
                    others[name] = item
            elif field.init and field.default is field.default_factory is dataclasses.MISSING:
                raise Mismatch(f"missing field `{name}`")
        instance = kind(**arguments)
        for name, item in others.items():
            object.__setattr__(instance, name, item)
        return instance

    return read
