"""Gathers the licences of what an archive bundles.

Usage: licences.py FOLDER CARGO_LOCK RUST_SYSROOT CONDA_CLIENT LIBRARY...
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

LICENCE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def output(*command: str) -> list[str]:
    """Nothing if the program is missing, or fails."""
    if not shutil.which(command[0]):
        return []
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.splitlines() if done.returncode == 0 else []


def conda_record(library: Path) -> "dict[str, Any] | None":
    for path in library.parent.parent.glob("conda-meta/*.json"):
        record: dict[str, Any] = json.loads(path.read_text())
        if f"lib/{library.name}" in record["files"]:
            return record
    return None


def conda_licences(record: dict[str, Any], client: str) -> list[Path]:
    package = Path(record["extracted_package_dir"])
    if not (package / "info").is_dir():
        # An environment has no licences of its own, and the package cache has been cleaned.
        if not client:
            sys.exit(f"error: micromamba, mamba or conda must fetch {record['name']}'s licence")
        with tempfile.TemporaryDirectory() as folder:
            create = [client, "create", "--yes", "--quiet", "--prefix", f"{folder}/env"]
            subprocess.run([*create, record["url"]], stdout=sys.stderr, check=True)
            fetched = next(Path(folder).glob("env/conda-meta/*.json"))
            package = Path(json.loads(fetched.read_text())["extracted_package_dir"])
    return [path for path in package.glob("*/licenses/**/*") if path.is_file()]


def system_licences(library: Path) -> list[Path]:
    for owner in output("dpkg-query", "--search", f"*/{library.parent.name}/{library.name}"):
        return [Path("/usr/share/doc", owner.split(":")[0], "copyright")]
    return [Path(line) for line in output("rpm", "--query", "--licensefiles", "-f", str(library))]


def library_notice(library: Path, client: str) -> str:
    record = conda_record(library)
    if record:
        title = f"{record['name']} {record['version']}, from conda-forge: {record['license']}\n"
        title += f"Recipe and source: the info/recipe folder of its package, {record['fn']}\n"
        paths = conda_licences(record, client)
    else:
        title = f"{library.name}, from the system that built this archive\n"
        paths = [path for path in system_licences(library) if path.is_file()]
    if not paths:
        print(f"warning: found no licence for {library}; add it to publish", file=sys.stderr)
    return title + "".join(f"\n{path.read_text(errors='replace')}" for path in sorted(paths))


def crates_notice(lock: Path) -> str:
    """Of every locked crate that cargo has unpacked, which is more than are linked."""
    sources = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", "registry/src")
    crates = []
    users: dict[str, list[str]] = {}
    for name, version in re.findall(r'name = "(.*)"\nversion = "(.*)"\nsource', lock.read_text()):
        folder = next(sources.glob(f"*/{name}-{version}"), None)
        if not folder:
            continue
        terms = re.search(r'^license = "(.*)"', (folder / "Cargo.toml").read_text(), re.MULTILINE)
        crates.append(f"{name} {version}: {terms[1] if terms else 'see below'}\n")
        # At any depth, for the C libraries that some of them carry.
        for path in sorted(folder.rglob("*")):
            if LICENCE.match(path.name) and path.is_file() and path.suffix not in (".rs", ".sh"):
                text = path.read_text(errors="replace").strip()
                users.setdefault(text, []).append(f"{name} {version}, {path.relative_to(folder)}")
    if not crates:
        sys.exit(f"error: {sources} has none of Weir's dependencies, so none of their licences")
    rule = "=" * 80
    texts = ["\n".join(["", rule, *names, rule, "", text, ""]) for text, names in users.items()]
    return "".join(crates + texts)


def main(folder: str, lock: str, sysroot: str, client: str, *libraries: str) -> None:
    rust = Path(sysroot, "share/doc/rust")
    # Whole texts, for the notices that only name one, such as the GPL for GCC's libraries.
    shutil.copytree(rust / "licenses", Path(folder, "texts"))
    shutil.copy(rust / "COPYRIGHT-library.html", Path(folder, "rust.html"))
    Path(folder, "crates.txt").write_text(crates_notice(Path(lock)))
    for library in map(Path, libraries):
        name = library.name.partition(".so")[0]
        Path(folder, f"{name}.txt").write_text(library_notice(library.resolve(), client))


if __name__ == "__main__":
    main(*sys.argv[1:])
