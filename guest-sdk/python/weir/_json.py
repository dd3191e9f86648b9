"""JSON as every SDK stores it: compact UTF-8, with no NaN or infinity.

`json.loads` and `json.dumps` spend most of a small value's time on setting up, so this makes the
scanner and the encoder that they use just once.
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any, NoReturn


def decode(data: bytes) -> Any:
    text = data.decode()
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except StopIteration:
        pass
    # There is space around the value, or else a mistake to describe.
    return _decoder.decode(text)


def encode(value: object) -> bytes:
    if type(value) is int:
        return b"%d" % value
    try:
        return "".join(_encode(value, 0)).encode()
    except BaseException:
        _containers.clear()
        raise


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _as_object(value: object) -> dict[str, object]:
    kind: type = type(value)
    return {name: getattr(value, name) for name in _field_names(kind)}


@functools.cache
def _field_names(kind: type) -> list[str]:
    if not dataclasses.is_dataclass(kind):
        raise TypeError(f"a value of type {kind.__name__} cannot be written as JSON")
    return [field.name for field in dataclasses.fields(kind)]


_decoder = json.JSONDecoder(parse_constant=_refuse_constant)
_scan: Callable[[str, int], tuple[Any, int]] = _decoder.scan_once  # type: ignore[attr-defined]

# The containers that the encoder is inside, by which it detects a cycle.
_containers: dict[int, object] = {}
_encode: Callable[[object, int], list[str]] = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    markers=_containers,
    default=_as_object,
    encoder=json.encoder.encode_basestring,
    indent=None,
    key_separator=":",
    item_separator=",",
    sort_keys=False,
    skipkeys=False,
    allow_nan=False,
)
