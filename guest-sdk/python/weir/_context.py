"""Everything that a processor can reach while it handles one input."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from . import _host
from ._checks import as_name, wrong_type
from ._cursor import Cursor
from ._outbox import Outbox
from ._record import Record
from ._store import Store, Table
from ._timers import Timers

C = TypeVar("C", default=dict[str, Any])
V = TypeVar("V")

_MAIN_OUTPUT = 0


class Context(Generic[C]):
    """A processor's outputs, stores, tables, timers and config.

    A processor that annotates it as `Context[Config]`, where `Config` is a dataclass, gets the
    step's `config` table as that. A table that does not fit stops the application before the first
    record, with a message that names the field.
    """

    __slots__ = ("_config", "_cursor", "_has_timers", "_outbox", "_outputs", "_stores", "_tables")

    def __init__(self, config: C, cursor: Cursor, outbox: Outbox, has_timers: bool, /) -> None:
        self._config = config
        self._cursor = cursor
        self._outbox = outbox
        self._has_timers = has_timers
        self._outputs: dict[str | None, int] = {None: _MAIN_OUTPUT}
        self._stores: dict[tuple[str, Any], Store[Any]] = {}
        self._tables: dict[tuple[str, Any], Table[Any]] = {}

    def emit(self, record: Record, *, to: str | None = None) -> None:
        """Sends a record to the main output, or `to` one that the step's `outputs` list."""
        if type(record) is not Record:
            raise wrong_type("what is emitted", "a Record", record)
        output = self._outputs.get(to)
        if output is None:
            output = self._outputs[to] = _open(_host.emit.open, to)
        self._outbox.push(record, output, self._cursor.input)

    @overload
    def store(self, name: str, /) -> Store[Any]: ...
    @overload
    def store(self, name: str, kind: type[V], /) -> Store[V]: ...
    def store(self, name: str, kind: Any = Any, /) -> Store[Any]:
        """One of the step's `stores`. This is cheap enough to call for every record.

        Its values are kept as JSON and read as a `kind`, if one is given. With the kind `bytes`
        they are kept as they are.
        """
        store = self._stores.get((name, kind))
        if store is None:
            store = Store(name, _open(_host.state.open, name), kind, self._cursor)
            self._stores[name, kind] = store
        return store

    @overload
    def table(self, name: str, /) -> Table[Any]: ...
    @overload
    def table(self, name: str, kind: type[V], /) -> Table[V]: ...
    def table(self, name: str, kind: Any = Any, /) -> Table[Any]:
        """One of the step's `tables`, whose rows are read as the values of a `store` are."""
        table = self._tables.get((name, kind))
        if table is None:
            table = Table(name, _open(_host.state.open, name), kind, self._cursor)
            self._tables[name, kind] = table
        return table

    @property
    def event_timers(self) -> Timers:
        """The timers that wait for the watermark, `clock`. The processor needs an `on_timer`."""
        return self._timers(_host.TimerKind.EVENT_TIME)

    @property
    def processing_timers(self) -> Timers:
        """The timers that wait for `wall_clock`. The processor needs an `on_timer`."""
        return self._timers(_host.TimerKind.PROCESSING_TIME)

    def _timers(self, kind: _host.TimerKind) -> Timers:
        if not self._has_timers:
            raise RuntimeError("a processor that uses timers needs `@weir.processor(on_timer=...)`")
        return Timers(kind, self._cursor)

    @property
    def clock(self) -> int:
        """The step's watermark: how far event time has come. It never goes back.

        It is `-2**63` before event time begins, and `2**63 - 1` once the input is over for good.
        """
        return self._cursor.clock

    @property
    def wall_clock(self) -> int:
        """The time of day. It stands still during a batch."""
        return _host.timers.now()

    @property
    def config(self) -> C:
        """The step's `config` table."""
        return self._config

    @property
    def step(self) -> str:
        """The step's name in the manifest."""
        return _host.config.step()

    @property
    def partition(self) -> int:
        """The partition being processed."""
        return _host.config.partition()


def _open(call: Callable[[str], int], name: object) -> int:
    try:
        return call(as_name(name, "the name of a store, table or output"))
    except _host.Err as error:
        raise LookupError(error.value) from None
