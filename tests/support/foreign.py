"""Runs the build for the platform that REWRITE_TARGET names, under its emulator."""

import os
import subprocess
from pathlib import Path

import pytest

from support.cli import ROOT

TARGET = os.environ["REWRITE_TARGET"]
IS_WINDOWS = TARGET == "windows"
BUILD = ROOT / f"build-{TARGET}"
EMULATOR = ROOT / f".cross/{TARGET}/bin/run"
FOREIGN = BUILD / ("rewrite.exe" if IS_WINDOWS else "rewrite")
PYTHON_FOLDER = ROOT / f".cross/{TARGET}/python"

needs_runtime = pytest.mark.skipif(not PYTHON_FOLDER.exists(), reason="needs micromamba")


def emulate(program, *args, status=0, **options):
    """The outputs are decoded, and keep their line ends."""
    command = [EMULATOR, program, *map(str, args)]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=300, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def foreign(*args, **options):
    return emulate(FOREIGN, *args, **options)


def on_drive(path):
    """Wine's Z: is the root."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")
