"""Emitted records, gathered so that a batch of input costs one call to the host."""

from . import _host
from ._record import Record

# Past this the records go to the host at once, so that a processor that emits without end meets the
# host's budget for output, which names the fault, and not its limit on memory.
_SEND_AT_BYTES = 1 << 20

# Three lengths, a timestamp, an output and a cause. Even null records fill the outbox.
_BYTES_PER_RECORD = 3 * 4 + 8 + 4 + 4


class Outbox:
    __slots__ = ("_causes", "_lengths", "_outputs", "_parts", "_room", "_timestamps")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._parts: list[bytes] = []
        self._lengths: list[int] = []
        self._timestamps: list[int] = []
        self._outputs: list[int] = []
        self._causes: list[int] = []
        self._room = _SEND_AT_BYTES

    def push(self, record: Record, output: int, cause: int) -> None:
        key, value, headers = record._key, record._value, record._headers
        key_length = -1 if key is None else len(key)
        value_length = -1 if value is None else len(value)
        self._parts += (key or b"", value or b"", headers)
        self._lengths += (key_length, value_length, len(headers))
        self._timestamps.append(record._timestamp)
        self._outputs.append(output)
        self._causes.append(cause)
        self._room -= key_length + value_length + len(headers) + _BYTES_PER_RECORD
        if self._room <= 0:
            self.send()

    def send(self) -> None:
        if self._causes:
            records = _host.Batch(b"".join(self._parts), self._lengths, self._timestamps)
            _host.emit.emit(records, self._outputs, self._causes)
            self.clear()
