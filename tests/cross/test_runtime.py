"""The platform's own ONNX Runtime loads our operator library, and runs our results."""

import os
import subprocess
from pathlib import Path

import pytest
from support.checks import VERIFY
from support.cli import ROOT, run
from support.decoder import tiny
from support.folders import export, genai_config
from support.foreign import (
    BUILD,
    EMULATOR,
    IS_WINDOWS,
    PYTHON_FOLDER,
    TARGET,
    emulate,
    foreign,
    needs_runtime,
    on_drive,
)

pytestmark = [pytest.mark.long, needs_runtime]
on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="is about Windows")
PYTHON = PYTHON_FOLDER / ("python.exe" if IS_WINDOWS else "bin/python3.11")
RUNTIME = ("--ort-lib", *PYTHON_FOLDER.glob("[lL]ib/**/onnxruntime/capi/*onnxruntime.*"))[:2]


@pytest.fixture(autouse=True)
def path_of_an_active_environment(monkeypatch):
    monkeypatch.setenv(
        "WINEPATH", ";".join(on_drive(PYTHON_FOLDER / f) for f in ("", "Library/bin"))
    )


@pytest.mark.parametrize("name", ["int4", "int5", "int8", "nvfp4"])
def test_our_kernels_verify(name):
    source = tiny("--dtype", "float32", "--external", path="模型 ü/model.onnx")
    done = foreign(
        source, "--ep", "cpu", "--quantize", name, "--features", "split-k", "--verify", *RUNTIME
    )
    assert done.stdout.count(" same ") >= 6


def test_verify_tells_another_model():
    foreign("verify", tiny(), tiny("--seed", "1", path="other.onnx"), *RUNTIME, status=1)


@on_windows
def test_the_runtime_is_found_through_python_and_not_in_the_working_folder():
    for name in ("python.exe", "onnxruntime.dll"):
        Path(name).write_text("not a program")
    foreign(tiny(), "-o", "model.onnx", "--verify")


@on_windows
def test_calibration():
    source = tiny("--dtype", "float32")
    foreign(
        source, "--quantize", "int4", "--calibrate", "--save-statistics", "s", "-o", "there.onnx"
    )
    run(
        source, "--quantize", "int4", "--calibrate", "--statistics", "s", "-o", "here.onnx", *VERIFY
    )
    run("diff", "here.onnx", "there.onnx")


def test_a_folder_gets_the_library_of_its_platform():
    foreign(export(), "-o", "deploy", "--ep", "cpu", "--quantize", "int4", "--features", "split-k")
    name = genai_config()["model"]["decoder"]["session_options"]["custom_ops_library"]
    assert Path("deploy", name).read_bytes() == (BUILD / "kernels" / name).read_bytes()


USE_THE_PACKAGE = """
import sys
sys.path.insert(0, "site")
sys.stderr.reconfigure(encoding="utf-8")
import onnx_rewrite, onnxruntime
report = onnx_rewrite.rewrite("mödel.onnx", output="out.onnx", quantize="int4",
                              features=["split-k"], verify=True, ort_lib=sys.argv[1])
assert report["needs_ops_library"]
onnxruntime.InferenceSession("out.onnx", onnx_rewrite.session_options())
try:
    onnx_rewrite.inspect("模型.onnx")
except onnx_rewrite.RewriteError as error:
    assert str(error).startswith("模型.onnx: No such file"), error
sys.argv = ["rewrite", "diff", "mödel.onnx", "out.onnx"]
onnx_rewrite.main()
"""


def test_the_wheel_holds_all_that_it_needs():
    subprocess.run(
        [ROOT / "scripts/wheel.sh", "--target", TARGET, "dist"], check=True, capture_output=True
    )
    (wheel,) = Path("dist").iterdir()
    emulate(PYTHON, "-m", "pip", "install", "--no-index", "--no-compile", "--target", "site", wheel)
    if not IS_WINDOWS:
        # An emulated program cannot start another without the emulator.
        Path("site/onnx_rewrite/rewrite").rename(
            command := Path("site/onnx_rewrite/itself").absolute()
        )
        Path("site/onnx_rewrite/rewrite").write_text(
            f'#!/bin/sh\nexec "{EMULATOR}" "{command}" "$@"\n'
        )
        os.chmod("site/onnx_rewrite/rewrite", 0o755)
    tiny(path="mödel.onnx")
    Path("use.py").write_text(USE_THE_PACKAGE)
    assert "QuantizedMatMul" in emulate(PYTHON, "use.py", RUNTIME[1], status=1).stdout
