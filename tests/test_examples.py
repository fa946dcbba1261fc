"""examples/pipeline.sh, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.cli import BINARY, GQA, ROOT, save, snapshot
from support.decoder import Decoder, tiny

REPORTS = {"diff.txt", "diff.html", "summary.md", "report.json"}


def pipeline(*args: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "REWRITE": str(BINARY)}
    command = [ROOT / "examples/pipeline.sh", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_pipeline_makes_its_own_export():
    assert GQA in pipeline("out").stdout
    files = snapshot("out")
    assert files.keys() == REPORTS | {"export.onnx", "model.onnx"}
    report = json.loads(files["report.json"])
    assert report["ok"] and report["verify"]["same"]
    assert files["diff.txt"].startswith(b"--- out/export.onnx\n+++ out/model.onnx\n")
    assert GQA.encode() in files["diff.txt"] and GQA.encode() in files["diff.html"]


def test_pipeline_takes_an_export_and_options():
    pipeline("the result", tiny("--external", path="an export/a.onnx"), "--ep", "cuda")
    files = snapshot("the result")
    assert files.keys() == REPORTS | {"model.onnx", "model.onnx.data"}
    assert json.loads(files["report.json"])["ep"] == "cuda"


def test_failed_gate_leaves_the_reports_and_no_model():
    done = pipeline("out", save(Decoder(head=4).build()), status=1)
    assert "gqa did not rewrite layers 0-1" in done.stderr
    assert snapshot("out").keys() == REPORTS


def test_trouble_leaves_no_report_of_an_earlier_run():
    pipeline("out", tiny())
    assert "missing.onnx" in pipeline("out", "missing.onnx", status=2).stderr
    assert not Path("out/report.json").exists()
    assert "usage" in pipeline(status=2).stderr
