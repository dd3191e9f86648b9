"""Where a processor is in its batch."""

from dataclasses import dataclass


@dataclass(slots=True)
class Cursor:
    """One is shared by an instance's context, stores and timers, so that those can be kept."""

    # The input being handled: its index, its key, and the step's watermark there.
    input: int = 0
    key: bytes | None = None
    clock: int = 0
    # How many inputs of the batch may be handled. A timer that falls due lowers it.
    limit: int = 0
