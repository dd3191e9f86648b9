"""The guest of `tests/sdks/conformance`. It does what the Rust one does, to the byte."""

import commands  # noqa: F401
import functions  # noqa: F401
import records  # noqa: F401
