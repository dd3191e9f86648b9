"""Durable timers: setting them, and what their handler gets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ._checks import as_bytes, as_natural
from ._cursor import Cursor
from ._host import TimerKind, timers
from ._record import Record


class Timers:
    """The timers of one kind. They commit with the state, and so survive restarts.

    A timer's key is that of the input being handled, or empty if that is null, unless one is given.
    """

    __slots__ = ("_cursor", "_kind")

    def __init__(self, kind: TimerKind, cursor: Cursor, /) -> None:
        self._kind = kind
        self._cursor = cursor

    def set(self, time: int, *, key: bytes | str | None = None) -> None:
        """Sets a timer. Setting the same key and time twice makes one timer."""
        self._change(timers.set, time, key)

    def cancel(self, time: int, *, key: bytes | str | None = None) -> None:
        """Removes the timer at this time, if there is one."""
        self._change(timers.cancel, time, key)

    def _change(
        self, call: Callable[[int, TimerKind, bytes, int], int], time: int, key: bytes | str | None
    ) -> None:
        cursor = self._cursor
        key = (cursor.key or b"") if key is None else as_bytes(key, "a timer's key")
        cursor.limit = call(cursor.input, self._kind, key, as_natural(time, "a timer's time"))


@dataclass(frozen=True, slots=True)
class Timer:
    """A timer that has fired."""

    kind: Literal["event-time", "processing-time"]
    """What it waited for: the watermark or the wall clock."""
    key: bytes
    """The key that it was set for."""
    time: int
    """The time that it was set for. The watermark or the wall clock may be well past it."""
    record: Record
    """A record to build output from: it has the timer's key and time, and a null value."""
