"""Loads, during the build, what Python would otherwise read from disk on first use.

A component is a snapshot of the interpreter's memory, and has no files when it runs.
"""

import contextlib
import dis
import encodings
import gc
import importlib
import io
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from . import _errors

# What the interpreter's C code imports on first use, where no scan of functions can see it.
_IMPORTED_FROM_C = ["_pylong", "_strptime", "copyreg", "encodings.idna", "unicodedata"]

# Tools for a terminal or a network. Much of the library mentions them, and they would bring in most
# of the rest. They are built in only if the user's own code or a module's top level imports them.
_UNWANTED = re.compile(
    r"(__main__|_pyrepl|argparse|asyncio|code|concurrent|distutils|doctest|email|ftplib|getopt"
    r"|getpass|http|multiprocessing|optparse|pdb|pip|pkg_resources|pydoc|pytest|setuptools|site"
    r"|tarfile|test|tkinter|tracemalloc|unittest|webbrowser|zipfile)\b"
)


def preload() -> None:
    codecs = [f"encodings.{module.name}" for module in pkgutil.iter_modules(encodings.__path__)]
    with warnings.catch_warnings(action="ignore"):
        for name in _IMPORTED_FROM_C + codecs:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        _run_imports_in_functions()
    if "zoneinfo" in sys.modules:
        _keep_time_zones()


def _run_imports_in_functions() -> None:
    """Runs the `import` statements of every function, and so on for those that this loads."""
    seen: set[FunctionType] = set()
    while fresh := [it for it in gc.get_objects() if type(it) is FunctionType and it not in seen]:
        seen.update(fresh)
        for function in fresh:
            is_users = _errors.is_users(function.__code__.co_filename)
            for level, names, module in _imports(function.__code__):
                if is_users or level or not _UNWANTED.match(module):
                    # A missing module may be optional. Any other fault in the user's code is not.
                    with contextlib.suppress(ImportError if is_users else Exception):
                        __import__(module, function.__globals__, None, names or (), level)


def _imports(code: CodeType) -> Iterator[tuple[Any, Any, Any]]:
    """The level, names and module of each `import` statement."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                yield steps[at - 2].argval, steps[at - 1].argval, step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)


def _keep_time_zones() -> None:
    """Has `zoneinfo` read the zones of the package `tzdata` from memory."""
    zones: dict[str, bytes] = {}
    hint = "list `tzdata` in requirements.txt"
    with contextlib.suppress(ImportError):
        (folder,) = importlib.import_module("tzdata").__path__
        hint = "there is no such zone"
        with open(f"{folder}/zones") as names:
            for name in names.read().split():
                with open(f"{folder}/zoneinfo/{name}", "rb") as zone:
                    zones[name] = zone.read()

    zoneinfo = sys.modules["zoneinfo"]

    def load(name: str) -> io.BytesIO:
        if name not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"{name}: {hint}")
        return io.BytesIO(zones[name])

    zoneinfo._common.load_tzdata = load
