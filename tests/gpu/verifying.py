"""Rewrites a model for the installed release, and verifies it on CUDA in a process of its own."""

import copy
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx
import onnxruntime

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
RELEASE = onnxruntime.__version__.rpartition(".")[0]


class Layer(Protocol):
    def build(self) -> onnx.ModelProto: ...


def write_inputs(model: onnx.ModelProto, folder: Path, size: int) -> Path:
    """Every size that the model leaves open is `size`."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for value in model.graph.input:
        shape = [dim.dim_value or size for dim in value.type.tensor_type.shape.dim]
        np.save(folder / f"{value.name}.npy", rng.standard_normal(shape, np.float32))
    return folder


def check(
    rewrite: Path, layer: Layer, options: str, operator: str, sizes: Sequence[int] = ()
) -> str:
    """Without `sizes`, verify makes its own inputs."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "result.onnx")
        model = copy.copy(layer).build()  # cases share layers, and building changes them
        onnx.save(model, source)
        command: list[str | Path] = [rewrite, "-q", source, "-o", result]
        command += ["--ep", "cuda", "--ort-version", RELEASE]
        command += ["--verify", "--ort-lib", RUNTIME, "--report", "-", *options.split()]
        for size in sizes:
            command += ["--inputs", write_inputs(model, Path(folder, str(size)), size)]
        done = subprocess.run(command, capture_output=True, text=True)
        if "--ort-version" in done.stderr and done.returncode == 2:
            return "withheld"
        if done.returncode:
            return f"FAILED: {done.stderr.strip()[-300:]}"
        trial = json.loads(done.stdout)["verify"]["trials"][-1]
        if trial["provider"] != "cuda" or trial["not_run"]:
            return f"FAILED: {trial['not_run']}"
        error = max(scenario.get("error", 0) for scenario in trial["scenarios"])
        if any(node.op_type == operator for node in onnx.load(result).graph.node):
            return f"passed, {error:.1e}"
        return "withheld" if "only from ONNX Runtime" in done.stdout else "FAILED: not fused"
