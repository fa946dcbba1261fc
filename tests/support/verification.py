"""Runs `rewrite verify` for its JSON."""

import json
from pathlib import Path
from typing import Any

import onnx

from support.checks import RUNTIME
from support.cli import run, save

Model = onnx.ModelProto | Path


def verification(a: Model, b: Model, *options: object, status: int = 0) -> dict[str, Any]:
    paths = [m if isinstance(m, Path) else save(m, f"{i}.onnx") for i, m in enumerate((a, b))]
    # The tests have a process for each core already.
    command = ("verify", *paths, "--json", "--threads", 1, "--ort-lib", RUNTIME)
    document = json.loads(run(*command, *options, status=status).stdout)
    assert document["same"] == (status == 0)
    return document


def statuses(document: dict[str, Any]) -> list[str]:
    return [row["status"] for row in document["scenarios"]]


def scenarios_of(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in document["scenarios"]}
