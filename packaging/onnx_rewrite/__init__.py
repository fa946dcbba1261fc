"""`rewrite` from Python, with its command and its operator library.

The functions take the command's options as keywords, with underscores for hyphens, and return its
JSON.
"""

from __future__ import annotations

import os
import signal
import sys
from typing import TYPE_CHECKING

from onnx_rewrite._commands import (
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
    return str(FOLDER / "librewrite_ops.so")


def session_options() -> onnxruntime.SessionOptions:
    """New options, with the operator library registered."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    return options


def main() -> None:
    """Becomes the command."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(FOLDER / "rewrite", ["rewrite", *sys.argv[1:]], environment())
