"""The builds of ONNX Runtime that scripts/setup-runtimes.sh installs, each in its own process."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from compare_decoders import PAST, PRESENT, Scenario

from support import runtime_server
from support.cli import ROOT
from support.graph import Graph
from support.runtime_server import CPU, OPENVINO, WEBGPU

FOLDER = ROOT / ".runtimes"
PROVIDERS = {"cpu": CPU, "webgpu": WEBGPU, "openvino": OPENVINO}
ANSWER_SECONDS = 300


@dataclass(frozen=True)
class Target:
    ep: str
    # A line of tests/runtimes.txt. It hides or extends the newest runtime, which the tests import.
    package: str | None = None

    def environment(self) -> dict[str, str]:
        variables = {}
        if self.package:
            variables["PYTHONPATH"] = str(installed(self.package))
        if self.ep == "webgpu":
            if not (FOLDER / "lavapipe").exists() and not shutil.which("micromamba"):
                pytest.skip("WebGPU's software driver needs micromamba")
            variables |= {
                "VK_ICD_FILENAMES": str(installed("lavapipe/share/vulkan/icd.d/lvp_icd.*.json")),
                "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
                "LP_NATIVE_VECTOR_WIDTH": "256",  # Subgroups of 8, on any processor.
            }
        return variables


OLDEST = Target("cpu", "onnxruntime==1.24.4")


def installed(pattern: str) -> Path:
    found = next(FOLDER.glob(pattern), None)
    assert found, f"{FOLDER / pattern} is missing: run scripts/setup-runtimes.sh"
    return found


class Runtime:
    """`runtime.call("load", ...)` calls that method of runtime_server.Server."""

    def __init__(self, target: Target) -> None:
        self.target, self.provider = target, PROVIDERS[target.ep]
        self.start()
        self.release = self.call("version").rpartition(".")[0]

    def start(self) -> None:
        self.connection, far_end = Pipe()
        # -P keeps the script's folder off the path.
        command = [sys.executable, "-P", runtime_server.__file__, str(far_end.fileno())]
        with far_end:
            self.process = subprocess.Popen(
                [*command, self.provider],
                env=os.environ | self.target.environment(),
                pass_fds=[far_end.fileno()],
            )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(ANSWER_SECONDS):
                raise TimeoutError
            answer, complaint = self.connection.recv()
        except (EOFError, OSError) as error:
            self.stop()
            self.start()  # for the tests to come
            raise RuntimeError(f"the runtime crashed or hung in {method}") from error
        if complaint:
            raise RuntimeError(complaint)
        return answer

    def evaluate(self, path: Path, feed: dict[str, Any]) -> list[np.ndarray]:
        """With the runtime's optimizer off."""
        self.call("load", str(path.resolve()), False)
        return list(self.call("run", feed).values())


def copier(dtype: np.dtype) -> bytes:
    g = Graph(18, dtype)
    g.output(g.Abs(g.input("x", ["batch", "heads", "slots", "head"]), out="y"))
    return g.model().SerializeToString()


def generate(
    runtime: Runtime, model: onnx.ModelProto, scenario: Scenario, wide_mask: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each call's logits and the mask of its new tokens, from the model that the runtime has
    loaded. A cache of fixed length is bound in place, and `wide_mask` makes the mask as long."""
    rng = np.random.default_rng(0)
    prompt = np.array([[int(c) for c in row] for row in scenario.prompt_mask])
    inputs = {value.name: value.type.tensor_type for value in model.graph.input}
    presents = {name: name.replace(PAST, PRESENT) for name in inputs if name.startswith(PAST)}
    declared = inputs[f"{PAST}.0.key"]
    _, heads, slots, head = (size.dim_value for size in declared.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    zeros = np.zeros((len(prompt), heads, slots, head), dtype)
    if slots:
        runtime.call("place_cache", zeros, list(presents.items()), copier(dtype))
    cache = {} if slots else dict.fromkeys(presents, zeros)
    mask = prompt[:, :0]
    for step in (prompt, *(np.ones((len(prompt), n), int) for n in scenario.later_steps)):
        mask = np.hstack([mask, step])
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -step.shape[1] :]
        unused = slots - mask.shape[1] if wide_mask and slots else 0
        known = {
            "input_ids": rng.integers(3, 64, step.shape),
            "attention_mask": np.pad(mask, [(0, 0), (0, unused)]),
            "position_ids": np.ascontiguousarray(positions),
        }
        feed = {name: array for name, array in known.items() if name in inputs}
        outputs = runtime.call("run_in_place" if slots else "run", feed | cache)
        cache = {name: outputs[presents[name]] for name in cache}
        yield outputs["logits"], step
