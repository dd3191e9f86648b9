"""Builds a Python file into a component. `weir build` runs this in the project's folder.

It runs on the machine's own Python, which may be as old as 3.9. The user's code never does: it
runs in the Python 3.14 that componentize-py carries, whose memory then becomes the component.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import leaks

SDK = Path(__file__).resolve().parent.parent
PACKAGES = Path(".weir/packages/python")

# componentize-py mounts the folders of its path as /0, /1 and so on: see `componentize`.
ENTRY = """\
import sys

sys.dont_write_bytecode = True

from weir._component import *
from weir._loader import load

load({source!a}, mount="/2/", report="/0/report")
"""

# No wheel that holds native code has these tags.
PURE_WHEELS = "--only-binary=:all: --platform=any --implementation=py --abi=none"


def main() -> None:
    parser = argparse.ArgumentParser(description="Builds a Python file into a Weir component.")
    parser.add_argument("--tools", type=Path, required=True, help="where componentize-py is")
    parser.add_argument("--wit", type=Path, required=True, help="the folder of guest.wit")
    parser.add_argument("source", type=Path, help="a .py file, relative to the project")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    if args.source.suffix != ".py" or not args.source.is_file():
        sys.exit(f"{args.source} is not a .py file")

    packages = install_packages(args.source.with_name("requirements.txt"))
    component = componentize(args.source, packages, args.tools, args.wit)
    try:
        args.output.write_bytes(leaks.mend(component))
    except leaks.UnknownRuntime:
        sys.exit(f"{args.tools} does not hold the build of componentize-py that this SDK expects")


def install_packages(requirements: Path) -> list[Path]:
    """Installs what is listed, unless that has not changed. Returns the folders to import from."""
    listed = requirements.read_bytes() if requirements.is_file() else b""
    if all(line.strip()[:1] in (b"", b"#") for line in listed.splitlines()):
        return []
    installed = PACKAGES / "requirements.txt"
    if not installed.is_file() or installed.read_bytes() != listed:
        shutil.rmtree(PACKAGES, ignore_errors=True)
        PACKAGES.mkdir(parents=True)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        command += [*PURE_WHEELS.split(), "--python-version=3.14"]
        command += ["--target", str(PACKAGES), "--requirement", str(requirements)]
        quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        if subprocess.run(command, env={**os.environ, **quiet}, check=False).returncode:
            sys.exit(
                f"cannot install {requirements}. Each package, and all that it needs, must have a "
                "pure-Python wheel (one named *-none-any.whl): native code cannot run in Weir."
            )
        installed.write_bytes(listed)
    return [PACKAGES]


def componentize(source: Path, packages: list[Path], tools: Path, wit: Path) -> bytes:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        entry = ENTRY.format(source=source.as_posix())
        (work / "_weir_entry.py").write_text(entry, encoding="ascii")
        # An empty virtual environment keeps out the packages that this machine happens to have.
        (work / "lib" / "site-packages").mkdir(parents=True)
        environment = {**os.environ, "VIRTUAL_ENV": temporary, "PYTHONPATH": str(tools.resolve())}

        # The program is a file, as `-c` would put the project's modules on the tool's own path.
        (work / "_weir_tool.py").write_text("import componentize_py\ncomponentize_py.script()\n")
        command = [sys.executable, str(work / "_weir_tool.py"), "--wit-path", str(wit)]
        command += ["--world", "functions", "componentize", "_weir_entry"]
        command += ["--output", str(work / "out.wasm")]
        for folder in [work, SDK, source.parent, *packages]:
            command += ["--python-path", str(folder.resolve())]
        run = subprocess.run(command, env=environment, capture_output=True, check=False)

        if run.returncode:
            report = work / "report"
            failure = report.read_bytes() if report.is_file() else run.stderr
            sys.exit(unmount(failure.decode(errors="replace").rstrip(), source))
        return (work / "out.wasm").read_bytes()


def unmount(report: str, source: Path) -> str:
    """Names files as the project has them."""
    folder = source.as_posix().removesuffix(source.name)
    for mount, place in [("/2/", folder), ("/3/", f"{PACKAGES.as_posix()}/")]:
        for opening in ['File "', " ("]:
            report = report.replace(opening + mount, opening + place)
    return report


if __name__ == "__main__":
    main()
