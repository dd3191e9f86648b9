"""The step's config and metrics, which functions of every kind can reach."""

import functools
import re
from typing import Any, TypeVar, overload

from . import _host, _shapes
from ._checks import as_name, as_natural, wrong_type

T = TypeVar("T")

_METRIC_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")

# False while the build runs the modules' top level, when there is no host to call.
is_open = False


@overload
def config() -> dict[str, Any]: ...
@overload
def config(kind: type[T], /) -> T: ...
def config(kind: Any = dict, /) -> Any:
    """The `config` table of the step that is calling, as a `kind` if one is given.

    It is decoded once, so this is cheap enough to call for every value. Raises ValueError if it
    does not fit. A processor has `Context.config`, which finds that out before the first record.
    """
    return _decoded_config(kind)


def count(name: str, amount: int = 1) -> None:
    """Adds to a counter.

    A metric's name is at most 64 ASCII letters, digits and `_`, and a step has at most 100 names.
    """
    _host.metrics.count(_metric_name(name), as_natural(amount, "a counter's amount", bits=64))


def gauge(name: str, value: float) -> None:
    """Sets a gauge. Names are as for `count`."""
    if not isinstance(value, (int, float)):
        raise wrong_type("a gauge's value", "a number", value)
    _host.metrics.gauge(_metric_name(name), float(value))


@functools.cache
def _decoded_config(kind: Any) -> Any:
    _need_step()
    return _shapes.parse(_host.config.json().encode(), kind, "invalid config")


@functools.cache
def _metric_name(name: str) -> str:
    _need_step()
    if not _METRIC_NAME.fullmatch(as_name(name, "a metric's name")):
        raise ValueError(f"a metric's name is 1 to 64 ASCII letters, digits and `_`, not {name!r}")
    return name


def _need_step() -> None:
    if not is_open:
        raise RuntimeError("top-level code runs during the build, so it has no config or metrics")
