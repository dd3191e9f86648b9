"""Mends a leak in the runtime that componentize-py 0.25.1 links into every component.

To hand the host a `bytes`, as an argument or in a result, the runtime's `wit_dylib_pop_list` copies
it to a new allocation that nothing frees. Python code cannot reach that allocation, so this
rewrites those instructions in the built component. They now also pass the copy to
`wit_dylib_dealloc_bytes`, which frees it when the call is over, as the runtime does with other
lists. Two checks that can never fail make room for that, so nothing else in the file moves.
"""

from __future__ import annotations

import re

# A function's index, in LEB128.
_INDEX = rb"[\x80-\xff]{0,4}[\x00-\x7f]"

# The locals are 0: the call, and afterwards the length; 1: the `bytes`; 3: the stack frame;
# 4: the copy; 5: free.
_LEAKING = re.compile(
    rb"""
    \x20\x03 \x28\x02\x34 \x22\x00 \x41\x7f \x4c \x0d\x08       # length = frame[52]; check it
    \x10 %(index)b
    \x20\x00 \x41\x01 \x10 (?P<alloc>%(index)b) \x21\x04        # copy = alloc(length, 1)
    (?P<view> \x20\x03 \x41\x08 \x6a \x20\x01 \x10 %(index)b )  # frame[8], frame[12] = data, size
    \x20\x00 \x20\x03 \x28\x02\x0c \x22\x05 \x47 \x0d\x09       # check that size == length
    \x02\x40 \x20\x00 \x45 \x0d\x00                             # if length != 0:
    \x20\x04 \x20\x03 \x28\x02\x08 \x20\x00 \xfc\x0a\x00\x00    #   memory.copy(copy, data, length)
    \x0b
    """
    % {b"index": _INDEX},
    re.VERBOSE,
)

_DEALLOC_EXPORT = re.compile(rb"\x17wit_dylib_dealloc_bytes\x00(%b)" % _INDEX)

_NOP = b"\x01"


def mend(component: bytes) -> bytes | None:
    """The component without the leak, or None if its runtime is not the one described above."""
    found = list(_LEAKING.finditer(component))
    if len(found) != 1:
        return None
    (leak,) = found
    # A module's exports come before its code, so the nearest mention is the runtime's own.
    dealloc = _DEALLOC_EXPORT.findall(component, 0, leak.start())[-1]
    mended = b"".join(
        [
            leak["view"],
            b"\x20\x03\x28\x02\x0c\x22\x05",  # size = frame[12]
            b"\x41\x01\x10" + leak["alloc"] + b"\x22\x04",  # copy = alloc(size, 1)
            b"\x20\x03\x28\x02\x08\x20\x05\xfc\x0a\x00\x00",  # memory.copy(copy, data, size)
            b"\x20\x00\x20\x04\x20\x05\x41\x01\x41\x01",  # call, copy, size, align 1, deferred
            b"\x10" + dealloc,
            b"\x20\x05\x21\x00",  # length = size
        ]
    )
    return component[: leak.start()] + mended.ljust(len(leak[0]), _NOP) + component[leak.end() :]
