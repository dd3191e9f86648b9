"""Runs the user's source during the build, and readies the interpreter for its snapshot."""

import gc
import importlib
import importlib.util
import logging
import os
import traceback
from pathlib import PurePosixPath

from . import _catalog, _errors, _log
from ._preload import preload


class _Unfit(Exception):
    """The source runs, but cannot be a component. A traceback would add nothing."""


def load(source: str, mount: str, report: str) -> None:
    """Imports `source`, whose folder is at `mount`. If that fails, the file `report` says why."""
    path = PurePosixPath(source)
    _errors.mount, _errors.folder = mount, str(path).removesuffix(path.name)
    logging.root.setLevel(logging.INFO)
    try:
        os.chdir(mount)
        _import(path)
        preload()
        _prepare_exports(path)
    except BaseException as error:
        with open(report, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(str(error) if isinstance(error, _Unfit) else _format(error))
        raise
    logging.basicConfig(handlers=[_log.Handler()], format="%(message)s", force=True)
    # The collector then never walks what the build made, which is slow and would copy its pages.
    gc.collect()
    gc.freeze()


def _import(path: PurePosixPath) -> None:
    spec = None if "." in path.stem else importlib.util.find_spec(path.stem)
    if spec is None or spec.origin != _errors.mount + path.name:
        raise _Unfit(f"rename {path}: `import {path.stem}` would not find that file")
    importlib.import_module(path.stem)


def _prepare_exports(path: PurePosixPath) -> None:
    if not _catalog.exports:
        raise _Unfit(f"{path} has no `@weir.processor`, `@weir.aggregator` or `@weir.scalar`")
    for export in _catalog.exports.values():
        try:
            _ = export.runner
        except Exception as error:
            raise _Unfit(_errors.describe(error, export.place)) from None


def _format(error: BaseException) -> str:
    """A traceback without the frames of the SDK and of the import system."""
    summary = traceback.TracebackException.from_exception(error)
    sdk = str(PurePosixPath(__file__).parent)
    summary.stack[:] = [
        frame
        for frame in summary.stack
        if not frame.filename.startswith(sdk) and "importlib" not in frame.filename
    ]
    return "".join(summary.format())
