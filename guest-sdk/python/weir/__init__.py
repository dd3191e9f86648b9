"""Processors, aggregators and scalar functions for Weir.

    import weir

    @weir.processor
    def shout(record: weir.Record, cx: weir.Context) -> None:
        cx.emit(record.with_value((record.text() or "").upper()))

Times are milliseconds since 1970. Wherever bytes are due, a `str` stands for its UTF-8. An
exception undoes the record's writes, timers and emits, and is handled by the manifest's
`on-error` policy.
"""

from ._context import Context
from ._decorators import aggregator, processor, scalar
from ._migration import Entry
from ._record import Record
from ._step import config, count, gauge
from ._store import Store, Table
from ._timers import Timer, Timers

__all__ = [
    "Context",
    "Entry",
    "Record",
    "Store",
    "Table",
    "Timer",
    "Timers",
    "aggregator",
    "config",
    "count",
    "gauge",
    "processor",
    "scalar",
]
