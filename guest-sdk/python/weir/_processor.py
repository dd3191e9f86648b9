"""Runs a processor: turns the host's batches into one call a record."""

import inspect
import typing
from collections.abc import Callable
from typing import Any, Literal

from . import _host, _migration, _shapes, _step
from ._checks import as_natural, needless_result
from ._context import Context
from ._cursor import Cursor
from ._outbox import Outbox
from ._record import Record
from ._timers import Timer

OnRecord = Callable[[Record, Context[Any]], object]
OnTimer = Callable[[Timer, Context[Any]], object]
OnMigrate = Callable[[_migration.Entry], object]

_TIMER_KINDS: dict[_host.TimerKind, Literal["event-time", "processing-time"]] = {
    _host.TimerKind.EVENT_TIME: "event-time",
    _host.TimerKind.PROCESSING_TIME: "processing-time",
}


class ProcessorRunner:
    def __init__(
        self,
        on_record: OnRecord,
        on_timer: OnTimer | None,
        state_version: int,
        on_migrate: OnMigrate | None,
    ) -> None:
        if as_natural(state_version, "`state_version`", bits=32) < 1:
            raise ValueError("`state_version` starts at 1")
        if (state_version > 1) != (on_migrate is not None):
            raise ValueError("`migrate` and a `state_version` above 1 go together")
        self.features = ["timers"] if on_timer else []
        if on_migrate:
            self.features.append(f"state-version={state_version}")
        self._on_record = on_record
        self._on_timer = on_timer
        self._on_migrate = on_migrate
        self._config_kind = _config_kind(on_record)
        self._cursor = Cursor()
        self._outbox = Outbox()

    def open(self) -> None:
        config = _step.config(self._config_kind)
        self._context = Context(config, self._cursor, self._outbox, self._on_timer is not None)
        self._sources = _host.config.sources()

    def process(self, inputs: _host.Inputs) -> int:
        return self._handle(inputs, self._on_record)

    def fire(self, kind: _host.TimerKind, timers: _host.Inputs) -> int:
        on_timer = self._on_timer
        if on_timer is None:
            raise RuntimeError("a timer fired, but the processor has no `on_timer`")

        def ring(record: Record, cx: Context[Any]) -> object:
            timer = Timer(_TIMER_KINDS[kind], record.key or b"", record.timestamp, record)
            return on_timer(timer, cx)

        return self._handle(timers, ring)

    def migrate(self, entries: _host.Entries) -> _host.Migrated:
        if self._on_migrate is None:
            raise RuntimeError("the processor has no `migrate`")
        return _migration.migrate(self._on_migrate, entries)

    def _handle(self, inputs: _host.Inputs, handler: OnRecord) -> int:
        """Returns how many inputs it handled. Unpacking is inline, to save a call a record."""
        context, cursor, sources = self._context, self._cursor, self._sources
        data, lengths = inputs.records.bytes, iter(inputs.records.lengths)
        timestamps = inputs.records.timestamps
        rows = zip(
            lengths, lengths, lengths, timestamps, inputs.clocks, inputs.sources, strict=True
        )
        cursor.limit = len(timestamps)
        handled = at = 0
        try:
            for key_length, value_length, headers_length, timestamp, clock, source in rows:
                key = None if key_length < 0 else data[at : (at := at + key_length)]
                value = None if value_length < 0 else data[at : (at := at + value_length)]
                headers = data[at : (at := at + headers_length)] if headers_length else b""
                cursor.input, cursor.key, cursor.clock = handled, key, clock
                result = handler(Record(key, value, headers, timestamp, sources[source]), context)
                if result is not None:
                    raise needless_result(result, "a processor sends records with `cx.emit`")
                handled += 1
                if handled >= cursor.limit:
                    break
            self._outbox.send()
        finally:
            # What a failed call leaves behind must never be sent.
            self._outbox.clear()
        return handled


def _config_kind(on_record: OnRecord) -> Any:
    """The `C` of the annotation `Context[C]`, or else `dict`."""
    signature = inspect.signature(on_record, eval_str=True)
    try:
        bound = signature.bind(Record, Context).arguments
    except TypeError:
        raise TypeError("a processor takes two arguments: a record and a context") from None
    annotation = signature.parameters[[*bound][-1]].annotation
    if typing.get_origin(annotation) is not Context:
        return dict
    (kind,) = typing.get_args(annotation)
    _shapes.reader(kind)  # A type that cannot be read should fail the build.
    return kind
