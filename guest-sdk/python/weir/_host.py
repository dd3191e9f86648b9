"""The bindings that componentize-py generates during a build. `_host.pyi` has their types.

They trap on an argument of the wrong type or range, so whatever a user passes is checked first.
"""

from componentize_py_types import Err
from wit_world.exports.aggregator import Folded, Operation, Work
from wit_world.exports.catalog import Function
from wit_world.exports.migration import Entries, Migrated
from wit_world.exports.processor import Inputs
from wit_world.imports import config, emit, log, metrics, state, timers
from wit_world.imports.log import Level
from wit_world.imports.state import Page
from wit_world.imports.timers import TimerKind
from wit_world.imports.types import Batch, Strings

__all__ = [
    "Batch",
    "Entries",
    "Err",
    "Folded",
    "Function",
    "Inputs",
    "Level",
    "Migrated",
    "Operation",
    "Page",
    "Strings",
    "TimerKind",
    "Work",
    "config",
    "emit",
    "log",
    "metrics",
    "state",
    "timers",
]
