"""The functions that decorators have registered."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from . import _errors


class Runner(Protocol):
    features: list[str]

    def open(self) -> None: ...


@dataclass
class Export:
    # Its decorator's file and line, for errors that arise outside the user's code.
    place: str | None
    prepare: Callable[[], Runner]

    @functools.cached_property
    def runner(self) -> Runner:
        """Made once the modules have run, since annotations may name what is defined later."""
        return self.prepare()


# By kind and name.
exports: dict[tuple[str, str], Export] = {}


def register(kind: str, name: str, prepare: Callable[[], Runner]) -> None:
    if (kind, name) in exports:
        raise ValueError(f"there is already a {kind} named `{name}`")
    exports[kind, name] = Export(_errors.caller(), prepare)
