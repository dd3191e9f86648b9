"""Runs a scalar function: turns the host's lists into one call a value."""

import inspect
from collections.abc import Callable, Sequence
from types import GenericAlias
from typing import Any

from . import _json, _shapes
from ._host import Strings
from ._packing import pack_strings, unpack_strings

_MISFIT = "the arguments are not those expected"


class ScalarRunner:
    def __init__(self, function: Callable[..., object]) -> None:
        self.features: list[str] = []
        self._function = function
        self._arguments = arguments_decoder(function)

    def open(self) -> None:
        pass

    def call(self, values: Strings) -> Strings:
        function, arguments = self._function, self._arguments
        calls = unpack_strings(values.bytes, values.lengths)
        return pack_strings([_json.encode(function(*arguments(call))) for call in calls])


def arguments_decoder(function: Callable[..., object]) -> Callable[[bytes], Sequence[Any]]:
    """Decodes what an expression passes to `function`, as the types that it is annotated with.

    The host sends one argument as itself and several as an array, so only a fixed number of
    parameters tells the two apart.
    """
    kinds = []
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        if not is_positional or parameter.default is not parameter.empty:
            raise TypeError(f"the parameter `{parameter.name}` must be positional, with no default")
        kinds.append(Any if parameter.annotation is parameter.empty else parameter.annotation)

    kind = kinds[0] if len(kinds) == 1 else GenericAlias(tuple, tuple(kinds))
    _shapes.reader(kind)  # A type that cannot be read should fail the build.
    if len(kinds) == 1:
        return lambda data: (_shapes.parse(data, kind, _MISFIT),)
    return lambda data: _shapes.parse(data, kind, _MISFIT)
