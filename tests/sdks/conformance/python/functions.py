"""Migration, aggregators and scalar functions."""

from dataclasses import dataclass
from typing import Self

import weir


@weir.processor
def count(record: weir.Record, cx: weir.Context) -> None:
    """Keeps and emits a number for each key."""
    key, counts = record.key or b"", cx.store("counts", int)
    total = counts.get(key, 0) + 1
    counts.put(key, total)
    cx.emit(record.with_json(total))


@dataclass
class Counted:
    origin: str
    total: int


def to_v2(entry: weir.Entry) -> None:
    """Deletes the key `stale`, and notes in each other entry where it was found."""
    if entry.key == b"stale":
        entry.delete()
    else:
        entry.set_json(Counted(f"{entry.store}/{entry.version}", entry.json(int)))


@weir.processor(state_version=2, migrate=to_v2)
def count_v2(record: weir.Record, cx: weir.Context) -> None:
    """Keeps and emits an object for each key."""
    key, counts = record.key or b"", cx.store("counts", Counted)
    counted = counts.get(key) or Counted("", 0)
    counted.total += 1
    counts.put(key, counted)
    cx.emit(record.with_json(counted))


@weir.aggregator
@dataclass
class Concat:
    """Spells out its history, such as `+a+b-a`. Fails on the value `fail`."""

    text: str = ""

    def add(self, word: str) -> None:
        if word == "fail":
            raise ValueError("told to fail: é")
        self.text += f"+{word}"

    def retract(self, word: str) -> None:
        self.text += f"-{word}"

    def merge(self, later: Self) -> None:
        self.text += f"({later.text})"

    def finish(self) -> str:
        return self.text


@weir.aggregator
@dataclass
class DotProduct:
    """Takes two arguments. It can neither merge nor retract."""

    sum: float = 0.0

    def add(self, a: float, b: float) -> None:
        self.sum += a * b

    def finish(self) -> float:
        return self.sum


@weir.scalar
def same(value: object) -> object:
    """Decodes its one argument, which may be an array, and encodes it again."""
    return value


@dataclass
class Config:
    greeting: str


@weir.scalar
def greet(name: str | None, times: int) -> str | None:
    """Takes two arguments and the step's config. A null name gives null, and `fail` fails."""
    if name == "fail":
        raise ValueError("told to fail: é")
    greeting = weir.config(Config).greeting
    return None if name is None else f"{greeting} {name}{'!' * times}"
