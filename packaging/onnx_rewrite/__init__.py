"""The `rewrite` command and its operator library, as a wheel carries them."""

import os
import signal
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def library_path() -> str:
    """The file to give to `SessionOptions.register_custom_ops_library`."""
    return str(FOLDER / "librewrite_ops.so")


def main() -> None:
    """Becomes the command."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # `verify` asks python3 for ONNX Runtime: this environment's, even if it is not activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(FOLDER / "rewrite", ["rewrite", *sys.argv[1:]])
