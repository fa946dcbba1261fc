"""`rewrite` from Python, with its command and its operator library.

The functions take the command's options as keywords, with underscores for hyphens, and return its
JSON.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

from onnx_rewrite._commands import (
    COMMAND,
    FOLDER,
    CheckFailed,
    RewriteError,
    RewriteWarning,
    diff,
    environment,
    inspect,
    rewrite,
    verify,
)

if TYPE_CHECKING:
    import onnxruntime

__all__ = [
    "CheckFailed",
    "RewriteError",
    "RewriteWarning",
    "diff",
    "inspect",
    "library_path",
    "rewrite",
    "session_options",
    "verify",
]


def library_path() -> str:
    """The file to give to `SessionOptions.register_custom_ops_library`."""
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    return str(FOLDER / f"librewrite_ops.{suffix}")


def session_options() -> onnxruntime.SessionOptions:
    """New options, with the operator library registered."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    return options


def main() -> None:
    """Becomes the command."""
    if sys.platform == "win32":
        # No process can become another there. Ctrl+C is for the command, which cleans up first.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        status = subprocess.call([COMMAND, *sys.argv[1:]], env=environment())
        # Python takes a status with the top bit set, as after Ctrl+C, only as a negative number.
        sys.exit(status - (status >> 31 << 32))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(COMMAND, ["rewrite", *sys.argv[1:]], environment())
