"""Runs that may be refused."""

import subprocess
from pathlib import Path

from support.cli import BINARY, Result, snapshot


def attempt(source: Path, *options: str, output: str = "out.onnx") -> Result | None:
    """None if the run is refused cleanly, for what it was asked and not for what it made."""
    before = snapshot()
    command = [BINARY, source, "-o", output, "--explain", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode == 0:
        return Result(source, Path(output), options, done.stdout, done.stderr)
    assert done.returncode == 2 and done.stderr, done
    assert "the result would not" not in done.stderr, done.stderr
    assert snapshot() == before
    return None
