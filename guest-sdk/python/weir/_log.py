"""Sends what the `logging` module is told to the application's log, at the same level.

`print` needs no help: the interpreter's stdout and stderr are unbuffered, and the host logs them.
"""

import logging

from ._checks import printable
from ._host import Level, log


class Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(_level(record.levelno), printable(self.format(record)))


def _level(number: int) -> Level:
    if number >= logging.ERROR:
        return Level.ERROR
    if number >= logging.WARNING:
        return Level.WARN
    return Level.INFO if number >= logging.INFO else Level.DEBUG
