"""The decorators that export functions. Each returns what it decorates, unchanged."""

import re
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from . import _catalog
from ._aggregator import AggregatorRunner
from ._checks import as_name, wrong_type
from ._context import Context
from ._migration import Entry
from ._processor import ProcessorRunner
from ._record import Record
from ._scalar import ScalarRunner
from ._timers import Timer


class _Accumulator(Protocol):
    def add(self, *args: Any, **kwargs: Any) -> None: ...
    def finish(self) -> object: ...


P = TypeVar("P", bound=Callable[[Record, Context[Any]], None])
A = TypeVar("A", bound=type[_Accumulator])
S = TypeVar("S", bound=Callable[..., object])


@overload
def processor(function: P, /) -> P: ...
@overload
def processor(
    *,
    name: str | None = None,
    on_timer: Callable[[Timer, Context[Any]], None] | None = None,
    state_version: int = 1,
    migrate: Callable[[Entry], None] | None = None,
) -> Callable[[P], P]: ...
def processor(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    on_timer: Callable[[Timer, Context[Any]], None] | None = None,
    state_version: int = 1,
    migrate: Callable[[Entry], None] | None = None,
) -> Any:
    """Exports a function of a `Record` and a `Context`, for a step's `process`.

    Args:
        name: What the manifest calls it. The default is its own name, with `-` for `_`.
        on_timer: Handles the timers that it sets.
        state_version: Raised when the form of its stored values changes.
        migrate: Gets each entry of an earlier state version, before any more records are handled.
    """
    return _export(
        "processor",
        name,
        function,
        lambda it: ProcessorRunner(it, on_timer, state_version, migrate),
    )


@overload
def aggregator(cls: A, /) -> A: ...
@overload
def aggregator(*, name: str | None = None) -> Callable[[A], A]: ...
def aggregator(cls: Any = None, /, *, name: str | None = None) -> Any:
    """Exports a dataclass as an accumulator, for a step's `aggregate`.

    Each group or window starts from the defaults of its fields, which are stored as JSON between
    any two values. `add(self, ...)` takes the call's arguments as a `scalar` does, and
    `finish(self)` returns the result so far. With `merge(self, later)` windows can combine, and
    with `retract(self, ...)` a value can be taken back.

    The default name of `WeightedMean` is `weighted-mean`.
    """
    return _export("aggregator", name, cls, AggregatorRunner)


@overload
def scalar(function: S, /) -> S: ...
@overload
def scalar(*, name: str | None = None) -> Callable[[S], S]: ...
def scalar(function: Any = None, /, *, name: str | None = None) -> Any:
    """Exports a function for expressions to call.

    It takes a fixed number of arguments, which are read from JSON as their annotations say, and
    returns anything that can be written as JSON. The default name is its own, with `-` for `_`.
    """
    return _export("scalar", name, function, ScalarRunner)


def _export(kind: str, name: str | None, bare: Any, run: Callable[[Any], _catalog.Runner]) -> Any:
    """Decorates `bare`, or returns a decorator if there is none, as in `@scalar(name="f")`."""

    def decorate(target: Any) -> Any:
        if not callable(target):
            raise wrong_type(f"what `@weir.{kind}` decorates", "a function or class", target)
        chosen = _default_name(target) if name is None else as_name(name, "a function's name")
        _catalog.register(kind, chosen, lambda: run(target))
        return target

    return decorate if bare is None else decorate(bare)


def _default_name(target: Any) -> str:
    name: str = target.__name__
    if isinstance(target, type):
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return name.replace("_", "-")
