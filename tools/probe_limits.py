#!/usr/bin/env python3
"""Try the forms of operators that the capability table limits by hand, on the installed runtime.

Each probe is one node, run on the chosen provider and compared with numpy. A line gives what the
table says and what happened. Exits 1 if the table allows a form that is wrong or refused.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnxruntime as ort
from compare_decoders import Array
from exports import open_session, run_session
from onnx import helper, numpy_helper

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TOLERANCE = 0.05  # of the largest element; every fault here is far above it
MS = "com.microsoft"


@dataclass
class Probe:
    operator: str  # the capability without which there is nothing to try
    node: Any
    fed: dict[str, Array]
    stored: dict[str, Array]
    expected: Array
    before: tuple[Any, ...] = ()  # nodes

    def model(self) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.fed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.node.output if name]
        weights = [numpy_helper.from_array(x, name) for name, x in self.stored.items()]
        graph = helper.make_graph([*self.before, self.node], "probe", inputs, outputs, weights)
        imports = [helper.make_opsetid("", 23), helper.make_opsetid(MS, 1)]
        return bytes(
            helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString()
        )


def noise(dtype: Any, *shape: int) -> Array:
    return np.asarray(np.random.default_rng(shape).standard_normal(shape).astype(dtype))


def large_mean(dtype: Any, skips: bool) -> Probe:
    """A mean that leaves the type a few digits for the spread."""
    x = (3000 + noise(np.float32, 1, 4, 512) * (1 if dtype == np.float32 else 64)).astype(dtype)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    stored = {"gain": np.ones(512, dtype)}
    if not skips:
        node = helper.make_node("LayerNormalization", ["x", "gain"], ["y"])
        return Probe("layer-norm", node, {"x": x}, stored, expected)
    node = helper.make_node("SkipLayerNormalization", ["x", "skip", "gain"], ["y"], domain=MS)
    return Probe("skip-norm", node, {"x": x, "skip": np.zeros_like(x)}, stored, expected)


def int4_table(dtype: Any, blocks: int, block: int) -> tuple[dict[str, Array], Array]:
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (32, blocks, block), np.uint8)
    zeros = rng.integers(0, 16, (32, blocks + blocks % 2), np.uint8)
    scales = rng.uniform(0.5, 1, (32, blocks)).astype(dtype)
    values = (codes - zeros[:, :blocks, None].astype(float)) * scales.astype(float)[..., None]
    stored = {
        "codes": codes[..., 0::2] | codes[..., 1::2] << 4,
        "scales": scales,
        "zeros": zeros[:, 0::2] | zeros[:, 1::2] << 4,
    }
    return stored, values.reshape(32, -1)


def matmul(dtype: Any, blocks: int, block: int, computes_scales: bool = False) -> Probe:
    stored, values = int4_table(dtype, blocks, block)
    x = noise(dtype, 1, blocks * block)
    node = helper.make_node(
        "MatMulNBits",
        ["x", "codes", "computed" if computes_scales else "scales", "zeros"],
        ["y"],
        domain=MS,
        K=blocks * block,
        N=32,
        block_size=block,
        accuracy_level=4 * computes_scales,
    )
    before = (helper.make_node("Identity", ["scales"], ["computed"]),) * computes_scales
    return Probe("matmul-nbits", node, {"x": x}, stored, x.astype(float) @ values.T, before)


def odd_lookup(dtype: Any) -> Probe:
    stored, values = int4_table(dtype, 3, 32)
    stored["codes"] = stored["codes"].reshape(32, -1)
    operands = ["codes", "ids", "scales", "zeros"]
    node = helper.make_node("GatherBlockQuantized", operands, ["y"], domain=MS, block_size=32)
    return Probe("gather-quantized", node, {"ids": np.arange(32)}, stored, values)


def scatter(dtype: Any, op: str) -> Probe:
    x, updates = noise(dtype, 4), noise(dtype, 3)
    expected = x.astype(float)
    np.add.at(expected, [1, 1, 2], updates.astype(float))
    node = helper.make_node(op, ["x", "at", "updates"], ["y"], reduction="add")
    at = np.array([[1], [1], [2]] if op == "ScatterND" else [1, 1, 2])
    operator = "scatter-reduction" if op == "ScatterND" else "matmul"
    return Probe(operator, node, {"x": x, "updates": updates}, {"at": at}, expected)


def attention(dtype: Any, size: int, appends: bool) -> Probe:
    """One head and one new token, on a past of five."""
    q, k, v = noise(dtype, 3, 1, 1, size)
    past_k, past_v = noise(dtype, 2, 1, 1, 5, size)
    k, v = k[:, : int(appends)], v[:, : int(appends)]
    keys, values = (np.vstack([a[0, 0], b[0]]).astype(float) for a, b in ((past_k, k), (past_v, v)))
    weights = np.exp(keys @ q[0, 0].astype(float) / np.sqrt(size))
    fed = {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v}
    fed |= {"last": np.array([len(keys) - 1], np.int32), "total": np.array(len(keys), np.int32)}
    outputs = ["y", "present_k", "present_v"]
    node = helper.make_node(
        "GroupQueryAttention", list(fed), outputs, domain=MS, num_heads=1, kv_num_heads=1
    )
    return Probe("gqa", node, fed, {}, weights @ values / weights.sum())


def grouped_attention(dtype: Any) -> Probe:
    """Two query heads on one head of keys, with no past."""
    q, (k, v) = noise(dtype, 1, 5, 32), noise(dtype, 2, 1, 5, 16)
    weights = np.exp(q.reshape(10, 16).astype(float) @ k[0].astype(float).T / 4)
    expected = weights @ v[0].astype(float) / weights.sum(-1, keepdims=True)
    node = helper.make_node("Attention", ["q", "k", "v"], ["y"], q_num_heads=2, kv_num_heads=1)
    return Probe("attention", node, {"q": q, "k": k, "v": v}, {}, expected)


def attention_with_scores(dtype: Any) -> Probe:
    q, k, v = noise(dtype, 3, 1, 1, 5, 16)
    weights = np.tril(np.exp(q[0, 0].astype(float) @ k[0, 0].astype(float).T / 4))
    expected = weights @ v[0, 0].astype(float) / weights.sum(-1, keepdims=True)
    node = helper.make_node("Attention", ["q", "k", "v"], ["y", "", "", "scores"], is_causal=1)
    return Probe("attention", node, {"q": q, "k": k, "v": v}, {}, expected)


def attention_of_odd_heads(dtype: Any) -> Probe:
    (q, k, v), (past_k, past_v) = noise(dtype, 3, 1, 1, 4, 10), noise(dtype, 2, 1, 1, 3, 10)
    keys, values = (
        np.vstack([a[0, 0], b[0, 0]]).astype(float) for a, b in ((past_k, k), (past_v, v))
    )
    weights = np.exp(q[0, 0].astype(float) @ keys.T / np.sqrt(10))
    fed = {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v}
    node = helper.make_node(
        "Attention", ["q", "k", "v", "", "past_k", "past_v"], ["y", "present_k", "present_v"]
    )
    return Probe("attention", node, fed, {}, weights @ values / weights.sum(-1, keepdims=True))


def odd_gelu(dtype: Any) -> Probe:
    x = np.array([-1, 0, 1.0])
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    node = helper.make_node("Gelu", ["x"], ["y"], approximate="tanh")
    return Probe("gelu", node, {"x": x.astype(dtype)}, {}, expected)


PROBES: dict[str, Callable[[Any], Probe]] = {
    "norm-large-mean": lambda dtype: large_mean(dtype, skips=False),
    "skip-norm-large-mean": lambda dtype: large_mean(dtype, skips=True),
    "nbits-padded-rows": lambda dtype: matmul(dtype, 3, 32),
    "nbits-large-blocks": lambda dtype: matmul(dtype, 2, 256),
    "nbits-computed-scales": lambda dtype: matmul(dtype, 4, 32, computes_scales=True),
    "gather-odd-blocks": odd_lookup,
    "scatter-reduction": lambda dtype: scatter(dtype, "ScatterElements"),
    "scatter-nd-reduction": lambda dtype: scatter(dtype, "ScatterND"),
    "attention-flat-groups": grouped_attention,
    "attention-raw-scores": attention_with_scores,
    "attention-odd-heads": attention_of_odd_heads,
    "tanh-gelu-odd-width": odd_gelu,
    "gqa-wide-heads": lambda dtype: attention(dtype, 512, appends=True),
    "gqa-shared-cache": lambda dtype: attention(dtype, 64, appends=False),
}


Run = Callable[[bytes, dict[str, Array]], Array]  # gives a model's first output


@dataclass(frozen=True)
class Finding:
    capability: str
    dtype: str
    is_allowed: bool
    outcome: str

    @property
    def is_fault(self) -> bool:
        return self.is_allowed and self.outcome != "right"


def outcome(probe: Probe, run: Run) -> str:
    try:
        y = run(probe.model(), probe.fed).astype(float)
    except Exception:  # The runtime's errors share no narrower base class.
        return "refused"
    error = np.abs(y.reshape(probe.expected.shape) - probe.expected).max()
    return "right" if error <= TOLERANCE * np.abs(probe.expected).max() else "wrong"


def allowed(rewrite: Path, ep: str, release: str) -> set[tuple[str, str]]:
    """The capabilities and types that the table gives a target."""

    def number(version: str) -> list[int]:
        return [int(part) for part in version.split(".")[:2]]

    table = json.loads(subprocess.check_output([rewrite, "list", "eps", "--json"]))
    rows = next(each["rows"] for each in table["eps"] if each["name"] == ep)
    rows = [row for row in rows if number(row["since"]) <= number(release)]
    return {(row["capability"], dtype) for row in rows for dtype in row["types"]}


def findings(table: set[tuple[str, str]], run: Run, dtypes: Iterable[str]) -> Iterator[Finding]:
    for capability, make in PROBES.items():
        for dtype in dtypes:
            probe = make(TYPES[dtype])
            if (probe.operator, dtype) in table:
                yield Finding(capability, dtype, (capability, dtype) in table, outcome(probe, run))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rewrite", type=Path, default="build/rewrite", help="the binary")
    parser.add_argument("--ep", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()

    def run(model: bytes, feed: dict[str, Array]) -> Array:
        return run_session(open_session(model, ep=args.ep), feed)[0]

    found = list(findings(allowed(args.rewrite, args.ep, ort.__version__), run, TYPES))
    for each in found:
        print(
            each.capability, each.dtype, "allowed" if each.is_allowed else "avoided", each.outcome
        )
    return int(any(each.is_fault for each in found))


if __name__ == "__main__":
    sys.exit(main())
