#!/usr/bin/env python3
"""Rewrite tiny exports in several modes, and check each result on ONNX Runtime.

A result must load, run and agree with its export on the CPU, with the runtime's optimizer off and
on. One in bf16, which the CPU cannot run, must be valid; with `--ep cuda` it runs too. Prints a
line for each failure, and exits 1 if there is any.

Rounding is told from damage by each export's own sensitivity. The export runs once more with a
little noise on its weights, and its gain is how far that moves the worst token's output, over the
noise. A token may be off by MARGIN times the gain times the mode's rounding error. So a chaotic
model gets the room that it needs, and no other model does. Where that room is above 1, the check
says only that the result runs and is finite.

Where a TopK or an ArgMax chooses, rounding to fewer bits can also flip a near tie. Flips follow
the tokens, and damage follows the position. So half of the positions must agree at once, and each
of the others in one of several draws of tokens.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from compare_decoders import Array
from exports import SCENARIOS, generate, open_session, read_exports
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernelError
from subgraphs import graphs_in

# Relative errors of one MatMul.
F32_ROUNDING = 2**-20  # a sum of some hundred terms, taken in another order
F16_ROUNDING = 2**-11
BF16_ROUNDING = 2**-8
INT8_ROUNDING = 2**-7  # weights and activations, each in 255 steps across a block's range

MARGIN = 2
NOISE = 2**-18  # well above f32's rounding, and too small to flip a choice
DRAWS = 8
NO_LOWERING = "rewrite cannot express it in other operators"


@dataclass(frozen=True)
class Mode:
    options: tuple[str, ...]
    rounding: float
    may_lack_lowering: bool = False
    runs_on_cpu: bool = True


@dataclass(frozen=True)
class Target:
    """Where results run. A mode's own --ep decides what they are made for."""

    ep: str = "cpu"
    version: str | None = None

    def options(self, mode: Mode) -> list[str]:
        names_ep = self.ep != "cpu" and "--ep" not in mode.options
        version = ["--ort-version", self.version] if self.version else []
        return [*mode.options, *(["--ep", self.ep] if names_ep else []), *version]


CPU = Target()


MODES = {
    "plain": Mode((), F32_ROUNDING),
    "standard": Mode(("--ep", "onnx-standard"), F32_ROUNDING, may_lack_lowering=True),
    "f16": Mode(("--dtype", "f16"), F16_ROUNDING),
    "int8": Mode(("--dtype", "f16", "--quantize", "int8"), INT8_ROUNDING),
    "bf16": Mode(("--dtype", "bf16"), BF16_ROUNDING, runs_on_cpu=False),
}


def with_noise(content: bytes, noise: float) -> bytes:
    """The model with a relative error on every element of its matrices."""
    model, rng = onnx.load_from_string(content), np.random.default_rng(0)
    for graph in graphs_in(model.graph):
        for tensor in graph.initializer:
            weight = numpy_helper.to_array(tensor)
            if weight.dtype.kind == "f" and weight.ndim >= 2:
                largest = np.finfo(weight.dtype).max
                noisy = weight * (1 + noise * rng.standard_normal(weight.shape))
                noisy = noisy.clip(-largest, largest).astype(weight.dtype)
                tensor.CopyFrom(numpy_helper.from_array(noisy, tensor.name))
    return bytes(model.SerializeToString())


def row_errors(actual: Array, expected: Array) -> Array:
    """The relative L2 error of each row; infinite where it is not a number."""
    if actual.shape != expected.shape:
        raise ValueError(f"the output's shape is {actual.shape}, not {expected.shape}")
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return np.where(np.isnan(errors), np.inf, errors)


def one_line(complaint: object) -> str:
    return " ".join(str(complaint).split())[:300]


class Export:
    """An export and what it computes, which every mode shares."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        graphs = graphs_in(onnx.load_from_string(content).graph)
        self.ops = {node.op_type for graph in graphs for node in graph.node}
        self.outputs: dict[tuple[str, int], Array] = {}

    @cached_property
    def session(self) -> ort.InferenceSession:
        return open_session(self.content)

    @cached_property
    def rounding(self) -> float:
        is_half = self.session.get_outputs()[0].type == "tensor(float16)"
        return F16_ROUNDING if is_half else F32_ROUNDING

    def expected(self, scenario: str, seed: int = 0) -> Array:
        if (scenario, seed) not in self.outputs:
            self.outputs[scenario, seed] = generate(self.session, SCENARIOS[scenario], seed)
        return self.outputs[scenario, seed]

    def serves(self, scenario: str) -> bool:
        if scenario == "left-padded" and "GroupQueryAttention" in self.ops:
            return False  # The operator takes padding to be on the right.
        try:
            return bool(np.isfinite(self.expected(scenario)).all())
        except Exception:  # The runtime's errors share no narrower base class.
            return False

    @cached_property
    def scenarios(self) -> list[str]:
        return [scenario for scenario in SCENARIOS if self.serves(scenario)]

    def errors(self, other: ort.InferenceSession, scenario: str, seed: int = 0) -> Array:
        return row_errors(generate(other, SCENARIOS[scenario], seed), self.expected(scenario, seed))

    @cached_property
    def gain(self) -> float:
        noise = max(NOISE, self.rounding)
        noisy = open_session(with_noise(self.content, noise))
        worst = max(self.errors(noisy, scenario).max() for scenario in self.scenarios)
        return max(float(worst) / noise, 1)

    def tolerance(self, rounding: float) -> float:
        return MARGIN * self.gain * max(rounding, self.rounding)

    def disagreement(self, result: ort.InferenceSession, rounding: float) -> str | None:
        tolerance = self.tolerance(rounding)
        chooses = not self.ops.isdisjoint({"TopK", "ArgMax"})
        may_flip = chooses and max(rounding, self.rounding) > F32_ROUNDING
        for scenario in self.scenarios:
            errors = self.errors(result, scenario)
            if may_flip and np.isfinite(errors).all() and np.median(errors) <= tolerance:
                for seed in range(1, DRAWS):
                    if errors.max() > tolerance:
                        errors = np.minimum(errors, self.errors(result, scenario, seed))
            if errors.max() > tolerance:
                return (
                    f"{scenario}: {np.sum(errors > tolerance)} of {len(errors)} tokens differ, "
                    f"by up to {errors.max():.1e} where {tolerance:.1e} is allowed"
                )
        return None


def invalidity(path: Path) -> str | None:
    """The runtime checks every node against its schema, its own operators too, before it looks for
    any kernel. So a model that fails for lack of a kernel is valid."""
    try:
        open_session(path)
    except NoKernelError:
        return None
    except Exception as error:  # The runtime's errors share no narrower base class.
        return f"invalid: {one_line(error)}"
    return None


def failure(binary: Path, export: Export, mode: Mode, target: Target = CPU) -> str | None:
    """What is wrong with the result of one mode, if anything."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "result.onnx")
        source.write_bytes(export.content)
        command = [str(binary), "--quiet", *target.options(mode), str(source), "-o", str(result)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if done.returncode == 2 and mode.may_lack_lowering and NO_LOWERING in done.stderr:
            return None
        if done.returncode:
            return f"exit {done.returncode}: {one_line(done.stderr)}"
        if target.ep == "cpu" and not mode.runs_on_cpu:
            return invalidity(result)
        if not export.scenarios:
            return "the export itself runs in no scenario"
        for optimizer in ("off", "on"):
            try:
                session = open_session(result, optimizer == "on", target.ep)
                fault = export.disagreement(session, mode.rounding)
            except Exception as error:  # The runtime's errors share no narrower base class.
                fault = one_line(error)
            if fault:
                return f"optimizer {optimizer}: {fault}"
    return None


def failures(
    binary: Path, content: bytes, modes: list[str], target: Target = CPU
) -> dict[str, str]:
    ort.set_default_logger_severity(4)
    export = Export(content)
    faults = {mode: failure(binary, export, MODES[mode], target) for mode in modes}
    return {mode: fault for mode, fault in faults.items() if fault}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("places", nargs="+", type=Path, help="archives, folders or models")
    parser.add_argument("--rewrite", type=Path, default="build/rewrite", help="the binary")
    parser.add_argument("--name", action="append", help="a part of an export's name; repeatable")
    parser.add_argument("--mode", action="append", choices=MODES, help="repeatable; all by default")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="exports at a time")
    parser.add_argument("--ep", choices=("cpu", "cuda"), default="cpu", help="where results run")
    parser.add_argument("--ort-version", help="passed on to the binary")
    args = parser.parse_args(argv)

    exports = read_exports(args.places)
    names = [name for name in exports if any(part in name for part in args.name or [""])]
    if not names:
        parser.error("no export was found")
    modes, failed = args.mode or list(MODES), 0
    check = partial(failures, args.rewrite, modes=modes, target=Target(args.ep, args.ort_version))
    # A kernel that fails spoils its process's CUDA context.
    with ProcessPoolExecutor(
        args.jobs, max_tasks_per_child=1 if args.ep == "cuda" else None
    ) as pool:
        jobs = {pool.submit(check, exports[name]): name for name in names}
        for job in as_completed(jobs):
            for mode, fault in job.result().items():
                print(f"{jobs[job]} [{mode}]: {fault}", flush=True)
                failed += 1
    print(f"{failed} of {len(names) * len(modes)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
