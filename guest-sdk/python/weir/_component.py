"""The entry points that the host calls. componentize-py finds each interface by its class's name.

Any exception but `Err` would trap and lose its message, so each becomes an `Err`.
"""

from collections.abc import Callable
from typing import TypeVar

from . import _catalog, _errors, _host, _step
from ._aggregator import AggregatorRunner
from ._processor import ProcessorRunner
from ._scalar import ScalarRunner

__all__ = ["Aggregator", "Catalog", "Migration", "Processor", "Scalar"]

T = TypeVar("T")

# The one function that `open` bound this instance to.
_bound: _catalog.Export


def _run(method: Callable[..., T], *arguments: object) -> T:
    try:
        return method(_bound.runner, *arguments)
    except BaseException as error:
        message = _errors.describe(error, _bound.place)
        for frame in _errors.backtrace(error):
            _host.log.log(_host.Level.DEBUG, f"backtrace: {frame}")
    raise _host.Err(message)


def _bind(kind: str, name: str) -> None:
    global _bound
    if (kind, name) not in _catalog.exports:
        raise _host.Err(f"no {kind} is exported as `{name}`")
    _bound = _catalog.exports[kind, name]
    _step.is_open = True
    _run(type(_bound.runner).open)


class Catalog:
    def functions(self) -> list[_host.Function]:
        return [
            _host.Function(name, kind, export.runner.features)
            for (kind, name), export in _catalog.exports.items()
        ]


class Processor:
    def open(self, name: str) -> None:
        _bind("processor", name)

    def process(self, inputs: _host.Inputs) -> int:
        return _run(ProcessorRunner.process, inputs)

    def fire(self, kind: _host.TimerKind, timers: _host.Inputs) -> int:
        return _run(ProcessorRunner.fire, kind, timers)


class Migration:
    def migrate(self, entries: _host.Entries) -> _host.Migrated:
        return _run(ProcessorRunner.migrate, entries)


class Aggregator:
    def open(self, name: str) -> None:
        _bind("aggregator", name)

    def fold(self, work: _host.Work) -> _host.Folded:
        return _run(AggregatorRunner.fold, work)


class Scalar:
    def open(self, name: str) -> None:
        _bind("scalar", name)

    def call(self, values: _host.Strings) -> _host.Strings:
        return _run(ScalarRunner.call, values)
