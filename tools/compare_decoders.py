#!/usr/bin/env python3
"""Generate with two decoders on ONNX Runtime's CPU provider and compare their logits.

Each model is fed its own KV cache back, step by step. Logits at padded positions are ignored.
The runtime's graph optimizer is off, so the graphs are judged as written.
Exits 0 when every chosen scenario agrees. Needs numpy and onnxruntime.
"""

import argparse
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Sizes = Mapping[str, int]

DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}
TOLERANCE = {"float32": 1e-4, "float16": 2e-2}
PAST, PRESENT = "past_key_values", "present"


@dataclass(frozen=True)
class Scenario:
    prompt_mask: tuple[str, ...]
    later_steps: tuple[int, ...]
    positions_count_padding: bool = False


SCENARIOS = {
    "single": Scenario(("1" * 19,), (1, 1, 1)),
    "chunked": Scenario(("1" * 5,), (14, 1)),
    "batch": Scenario(("1" * 7, "1" * 7), (1, 1)),
    "left-padded": Scenario(("0001111", "1111111"), (1, 1)),
    "left-padded-offset": Scenario(("0001111", "1111111"), (1, 1), positions_count_padding=True),
    "right-padded": Scenario(("1111000", "1111111"), (1, 1)),
}


class UnknownSizeError(Exception):
    """A cache has a symbolic head count or head size that nothing gives a value."""


def open_model(path: Path, ops_library: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if ops_library:
        options.register_custom_ops_library(str(ops_library))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def empty_cache(model: ort.InferenceSession, batch: int, sizes: Sizes) -> dict[str, Array]:
    """Caches of no length. A symbolic size comes from `sizes`, or else from the matching output."""
    outputs = {output.name: output.shape for output in model.get_outputs()}

    def size(past: Any, axis: int) -> int:
        symbol = past.shape[axis]
        present = outputs[past.name.replace(PAST, PRESENT)]
        for candidate in (symbol, sizes.get(symbol), *present[axis : axis + 1]):
            if isinstance(candidate, int):
                return candidate
        raise UnknownSizeError(f"axis {axis} of {past.name} is symbolic: give --size {symbol}=N")

    return {
        past.name: np.zeros((batch, size(past, 1), 0, size(past, 3)))
        for past in model.get_inputs()
        if past.name.startswith(PAST)
    }


def generate(model: ort.InferenceSession, scenario: Scenario, sizes: Sizes | None = None) -> Array:
    """The logits of every unpadded position of every step, one row each."""
    rng = np.random.default_rng(0)
    names = [output.name for output in model.get_outputs()]
    prompt = np.array([[int(c) for c in row] for row in scenario.prompt_mask])
    batch = len(prompt)
    cache = empty_cache(model, batch, sizes or {})
    mask, rows = prompt[:, :0], []
    for step in (prompt, *(np.ones((batch, n), int) for n in scenario.later_steps)):
        mask = np.hstack([mask, step])
        counted = np.ones_like(mask) if scenario.positions_count_padding else mask
        known = {
            "input_ids": rng.integers(3, 64, step.shape),
            "attention_mask": mask,
            "position_ids": np.maximum(counted.cumsum(1) - 1, 0)[:, -step.shape[1] :],
            **cache,
        }
        feed = {i.name: known[i.name].astype(DTYPES[i.type]) for i in model.get_inputs()}
        outputs = dict(zip(names, model.run(None, feed), strict=True))
        cache = {name: outputs[name.replace(PAST, PRESENT)] for name in cache}
        rows.append(outputs["logits"][step == 1])
    return np.vstack(rows)


def relative_error(actual: Array, expected: Array) -> float:
    """The worst relative L2 error of one row."""
    wide = expected.astype(np.float64)
    return float(np.max(np.linalg.norm(actual - wide, axis=1) / np.linalg.norm(wide, axis=1)))


def judge(
    before: ort.InferenceSession,
    after: ort.InferenceSession,
    scenario: Scenario,
    tolerance: float | None = None,
    sizes: Sizes | None = None,
) -> str:
    """A verdict that begins with "same", "differs" or "refused"."""
    expected = generate(before, scenario, sizes)
    try:
        actual = generate(after, scenario, sizes)
    except Exception as error:  # The runtime's errors share no narrower base class.
        return f"refused: {str(error).splitlines()[0][-140:]}"
    if tolerance is None:
        tolerance = TOLERANCE[expected.dtype.name]
    worst = relative_error(actual, expected)
    return f"{'same' if worst <= tolerance else 'differs'}: relative error {worst:.1e}"


def named_size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N")
    return name, int(value)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument(
        "--scenario", action="append", choices=SCENARIOS, help="repeatable; all by default"
    )
    parser.add_argument(
        "--tolerance", type=float, help="worst relative L2 error of one position's logits"
    )
    parser.add_argument(
        "--size",
        action="append",
        type=named_size,
        default=[],
        metavar="NAME=N",
        help="the value of a cache's symbolic head count or head size; repeatable",
    )
    parser.add_argument("--ops-lib", type=Path, help="librewrite_ops.so, if a model needs it")
    args = parser.parse_args(argv)

    before, after = (open_model(path, args.ops_lib) for path in (args.before, args.after))
    try:
        verdicts = {
            name: judge(before, after, SCENARIOS[name], args.tolerance, dict(args.size))
            for name in args.scenario or SCENARIOS
        }
    except UnknownSizeError as error:
        parser.error(str(error))
    for name, verdict in verdicts.items():
        print(f"{name:20}{verdict}")
    return 0 if all(v.startswith("same") for v in verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
