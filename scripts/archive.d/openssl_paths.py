"""Rewrites the paths into a conda environment that conda wrote into its libcrypto.

Usage: openssl_paths.py LIBCRYPTO PREFIX

Certificates come from the system. Configuration and modules do not: a distribution's are made for
its own OpenSSL, and can stop another from starting.
"""

import re
import sys
from pathlib import Path

# The first that fits a path is taken.
MOVES = [
    (b"/ssl/cert", b"/etc/ssl/cert"),
    (b"/ssl", b"/etc/weir"),
    (b"/lib", b"/usr/lib/weir"),
    (b"", b"/usr"),
]


def relocate(library: bytes, prefix: bytes) -> bytes:
    def move(match: "re.Match[bytes]") -> bytes:
        text = match[0].rstrip(b"\0")
        for old, new in MOVES:
            text = text.replace(prefix + old, new)
        # Conda leaves room after each such string, from the longer path that it replaced.
        if len(text) >= len(match[0]):
            sys.exit(f"error: libcrypto has no room for {text!r}")
        return text.ljust(len(match[0]), b"\0")

    return re.sub(re.escape(prefix) + rb"[^\0]*\0+", move, library)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(relocate(path.read_bytes(), sys.argv[2].encode()))
