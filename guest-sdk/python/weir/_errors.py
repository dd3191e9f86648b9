"""Describes an exception by the line of the user's own source that led to it."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from ._checks import printable

MAX_FRAMES = 64

# The folder of the user's source, as the interpreter sees it and as the project has it.
mount = ""
folder = ""


def is_users(filename: str) -> bool:
    return filename.startswith(mount)


def describe(error: BaseException, fallback_place: str | None) -> str:
    """One line, such as `ValueError: told to fail, at app.py:12`."""
    try:
        message = " ".join(line.strip() for line in str(error).splitlines() if line.strip())
    except Exception:
        message = ""
    if isinstance(error, ModuleNotFoundError):
        message += " in the component: import it at the top of a file"
    summary = f"{type(error).__name__}: {message}" if message else type(error).__name__
    place = _first_place(reversed([*traceback.walk_tb(error.__traceback__)])) or fallback_place
    return printable(f"{summary}, at {place}" if place else summary)


def backtrace(error: BaseException) -> list[str]:
    """Its frames in the user's source, innermost first, such as `spend, at app.py:12`."""
    frames = reversed([*traceback.walk_tb(error.__traceback__)])
    named = ((frame[0].f_code.co_qualname, _first_place([frame])) for frame in frames)
    return [printable(f"{name}, at {place}") for name, place in named if place][:MAX_FRAMES]


def caller() -> str | None:
    """The line of the user's source that is running."""
    return _first_place(traceback.walk_stack(sys._getframe()))


def _first_place(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    for frame, line in frames:
        if is_users(filename := frame.f_code.co_filename):
            return f"{folder}{filename.removeprefix(mount)}:{line}"
    return None
