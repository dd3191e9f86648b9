import builtins
from dataclasses import dataclass
from enum import Enum

@dataclass
class Err(Exception):
    value: str

@dataclass
class Batch:
    bytes: builtins.bytes
    lengths: list[int]
    timestamps: list[int]

@dataclass
class Strings:
    bytes: builtins.bytes
    lengths: list[int]

@dataclass
class Function:
    name: str
    kind: str
    features: list[str]

@dataclass
class Migrated:
    values: Strings
    kept: list[bool]

@dataclass
class Folded:
    accumulators: Strings
    results: Strings

class Page:
    bytes: builtins.bytes
    lengths: list[int]
    next: builtins.bytes | None

class Inputs:
    records: Batch
    clocks: list[int]
    sources: list[int]

class Entries:
    store: str
    from_version: int
    keys: Strings
    values: Strings

class Work:
    accumulators: Strings
    values: Strings
    operations: list[Operation]
    targets: list[int]
    operands: list[int]

class Operation(Enum):
    ADD = 0
    RETRACT = 1
    MERGE = 2
    FINISH = 3

class TimerKind(Enum):
    EVENT_TIME = 0
    PROCESSING_TIME = 1

class Level(Enum):
    DEBUG = 0
    INFO = 1
    WARN = 2
    ERROR = 3

class _State:
    def open(self, name: str) -> int: ...
    def get(self, store: int, input: int, key: bytes) -> bytes | None: ...
    def put(self, store: int, input: int, key: bytes, value: bytes) -> None: ...
    def delete(self, store: int, input: int, key: bytes) -> None: ...
    def range(
        self, store: int, input: int, start: bytes, end: bytes | None, limit: int
    ) -> Page: ...
    def prefix(self, store: int, input: int, prefix: bytes, start: bytes, limit: int) -> Page: ...

class _Emit:
    def open(self, name: str) -> int: ...
    def emit(self, records: Batch, outputs: list[int], causes: list[int]) -> None: ...

class _Timers:
    def set(self, input: int, kind: TimerKind, key: bytes, time: int) -> int: ...
    def cancel(self, input: int, kind: TimerKind, key: bytes, time: int) -> int: ...
    def now(self) -> int: ...

class _Log:
    def log(self, level: Level, message: str) -> None: ...

class _Metrics:
    def count(self, name: str, amount: int) -> None: ...
    def gauge(self, name: str, value: float) -> None: ...

class _Config:
    def json(self) -> str: ...
    def step(self) -> str: ...
    def sources(self) -> list[str]: ...
    def partition(self) -> int: ...

state: _State
emit: _Emit
timers: _Timers
log: _Log
metrics: _Metrics
config: _Config
