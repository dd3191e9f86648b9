"""Mends two leaks in the runtime that componentize-py 0.25.1 links into every component.

Python code cannot reach the memory that is lost, so this rewrites the instructions at fault in the
built component. Checks that can never fail make room for the new ones, so nothing else moves.
"""

from __future__ import annotations

import re


class UnknownRuntime(Exception):
    """The component does not hold the instructions that are to be replaced."""


def mend(component: bytes) -> bytes:
    return _allocate_nothing_for_empty_lists(_free_copies_of_bytes(component))


def _free_copies_of_bytes(component: bytes) -> bytes:
    """`wit_dylib_pop_list` copies each `bytes` that goes to the host, and never frees the copy.

    It now passes that to `wit_dylib_dealloc_bytes`, which frees it when the call is over, as with
    other lists. The locals are 0: the call, and afterwards the length; 1: the `bytes`; 3: the stack
    frame; 4: the copy; 5: the size.
    """
    old = _find(
        component,
        rb"""
        \x20\x03 \x28\x02\x34 \x22\x00 \x41\x7f \x4c \x0d\x08     # length = frame[52]; check it
        \x10 INDEX
        \x20\x00 \x41\x01 \x10 (?P<alloc>INDEX) \x21\x04          # copy = alloc(length, 1)
        (?P<view> \x20\x03 \x41\x08 \x6a \x20\x01 \x10 INDEX )    # frame[8], frame[12] = data, size
        \x20\x00 \x20\x03 \x28\x02\x0c \x22\x05 \x47 \x0d\x09     # check that size == length
        \x02\x40 \x20\x00 \x45 \x0d\x00                           # if length != 0:
        \x20\x04 \x20\x03 \x28\x02\x08 \x20\x00 \xfc\x0a\x00\x00  #   memory.copy(copy, data, size)
        \x0b
        """,
    )
    # A module's exports come before its code, so the nearest mention is the runtime's own.
    export = _pattern(rb"\x17wit_dylib_dealloc_bytes \x00 (INDEX)")
    dealloc = export.findall(component, 0, old.start())[-1]
    return _replace(
        old,
        old["view"],
        b"\x20\x03\x28\x02\x0c\x22\x05",  # size = frame[12]
        b"\x41\x01\x10" + old["alloc"] + b"\x22\x04",  # copy = alloc(size, 1)
        b"\x20\x03\x28\x02\x08\x20\x05\xfc\x0a\x00\x00",  # memory.copy(copy, data, size)
        b"\x20\x00\x20\x04\x20\x05\x41\x01\x41\x01",  # call, copy, size, alignment 1, deferred
        b"\x10" + dealloc,
        b"\x20\x05\x21\x00",  # length = size
    )


def _allocate_nothing_for_empty_lists(component: bytes) -> bytes:
    """`cabi_realloc` allocates even for an empty list or string, which the bindings never free.

    That would leak on every scan that finds nothing. It now returns null, which is also safe to
    free. The locals are 2: the alignment, and afterwards the result; 3: the size.
    """
    old = _find(
        component,
        rb"""
        \x20\x02 \x69 \x41\x01 \x47 \x0d\x02                      # check the alignment
        (?P<check> \x20\x03 \x41\x80\x80\x80\x80\x78 \x20\x02 \x6b \x4b \x0d\x02 )  # and the size
        \x10 INDEX
        (?P<alloc> \x20\x03 \x20\x02 \x10 INDEX ) \x21\x02        # result = alloc(size, alignment)
        """,
    )
    return _replace(
        old,
        old["check"],
        b"\x20\x03\x04\x7f" + old["alloc"],  # if size != 0: alloc(size, alignment)
        b"\x05\x41\x00\x0b",  # else: 0
        b"\x21\x02",  # is the result
    )


def _pattern(source: bytes) -> re.Pattern[bytes]:
    """`INDEX` stands for a function's index, in LEB128."""
    return re.compile(source.replace(b"INDEX", rb"[\x80-\xff]{0,4}[\x00-\x7f]"), re.VERBOSE)


def _find(component: bytes, source: bytes) -> re.Match[bytes]:
    found = list(_pattern(source).finditer(component))
    if len(found) != 1:
        raise UnknownRuntime
    return found[0]


def _replace(old: re.Match[bytes], *instructions: bytes) -> bytes:
    new = b"".join(instructions).ljust(len(old[0]), b"\x01")  # Padded with `nop`.
    if len(new) != len(old[0]):
        raise UnknownRuntime
    return old.string[: old.start()] + new + old.string[old.end() :]
