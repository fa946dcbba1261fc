"""Raising the opset keeps what every node computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import pytest
from support.checks import evaluate, random_feed
from support.cli import refuse, rewrite, save
from support.graph import Graph, graphs_in

LOWER = ("--ep", "onnx-standard", "--only", "lower")
IMAGE = (2, 4, 5, 6)
EMPTY = np.float32([])
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
BOXES = np.float32([[0.5, 1, 4, 3.5], [1, 0, 5, 4]]), np.int64([0, 1])


@dataclass
class Case:
    opset: int
    build: Callable[[Graph, str], Any]
    shape: tuple[int | str, ...] = IMAGE
    ops: dict[str, int] = field(default_factory=dict)  # counts in the result


def old_model(case: Case) -> onnx.ModelProto:
    """With a MatMulNBits on the side, whose lowering needs opset 21."""
    g = Graph(case.opset)
    results = case.build(g, g.input("x", case.shape))
    for name in [results] if isinstance(results, str) else results:
        g.output(name)
    weight = np.arange(8, dtype=np.uint8).reshape(1, 1, 8), np.float32([1])
    side = g.input("side", [1, 16])
    g.output(g.MatMulNBits(side, *weight, K=16, N=1, block_size=16, domain="com.microsoft"))
    return g.model(ir_version=4)


def unranked(g: Graph, x: str) -> str:
    return g.Reshape(x, g.Compress(g.Shape(x), np.ones(len(IMAGE), bool)))


def statistics(g: Graph, *shape: int) -> list[np.ndarray]:
    return [g.random(*shape) for _ in range(3)] + [g.random(*shape) ** 2 + 1]


def in_branches(g: Graph, x: str) -> str:
    branches = {}
    for side, axis in ("then_branch", 1), ("else_branch", 2):
        inner = g.subgraph()
        inner.output(inner.Softmax(inner.Unsqueeze(x, axes=[0]), axis=axis))
        branches[side] = inner.proto
    return g.If(g.Greater(g.ReduceMax(x, keepdims=0), 0.0), **branches)


def scales(*factors: float) -> np.ndarray:
    return np.float32([1, 1, *factors])


def tf_resize(**attrs: str) -> Callable[[Graph, str], str]:
    attrs["coordinate_transformation_mode"] = "tf_half_pixel_for_nn"
    return lambda g, x: g.Resize(x, EMPTY, scales(2.4, 0.5), **attrs)


def grid_sample(mode: str) -> Callable[[Graph, str], str]:
    return lambda g, x: g.GridSample(x, g.random(2, 3, 3, 2, scale=0.5), mode=mode)


CASES = {
    "resize by scales": Case(11, lambda g, x: g.Resize(x, EMPTY, scales(2, 1.5), mode="cubic")),
    "resize by sizes": Case(11, lambda g, x: g.Resize(x, EMPTY, EMPTY, [2, 4, 7, 3])),
    "resize as TensorFlow, floor": Case(11, tf_resize(nearest_mode="floor")),
    "resize as TensorFlow, rounded": Case(11, tf_resize()),
    **{f"grid {mode}": Case(16, grid_sample(mode)) for mode in ("bilinear", "bicubic", "nearest")},
    "roi align": Case(11, lambda g, x: g.RoiAlign(x, *BOXES, output_height=2, output_width=2)),
    "dft": Case(17, lambda g, x: [g.DFT(x), g.DFT(x, axis=2)], (2, 4, 6, 1)),
    "dropout": Case(11, lambda g, x: g.Dropout(x, ratio=0.3, out=2)[0]),
    **{
        f"{op} from axis {axis}": Case(11, lambda g, x, o=op, a=axis: g.op(o, x, axis=a))
        for op, axis in [("Softmax", 0), ("Softmax", -2), ("LogSoftmax", 2), ("Hardmax", 1)]
    },
    "softmax of unknown rank": Case(11, lambda g, x: g.Softmax(unranked(g, x))),
    "softmax of a matrix": Case(11, lambda g, x: g.Softmax(x), ("n", 4), {"Flatten": 0}),
    "softmax before unit axes": Case(11, lambda g, x: g.Softmax(x), (2, 4, 1, 1), {"Flatten": 0}),
    "softmax of nothing": Case(11, lambda g, x: g.Softmax(x), (2, 3, 0)),
    "branches": Case(11, in_branches),
    "group norm": Case(
        18,
        lambda g, x: g.GroupNormalization(x, g.random(2), g.random(2), num_groups=2),
    ),
    "training batch norm": Case(
        11, lambda g, x: g.BatchNormalization(x, *statistics(g, 4), out=5)[:3]
    ),
    "split": Case(11, lambda g, x: g.Split(x, axis=2, split=[1, 4], out=2)),
    "split evenly": Case(11, lambda g, x: g.Split(x, axis=3, out=3)),
    "squeeze": Case(11, lambda g, x: [g.Squeeze(x), g.Squeeze(x, axes=[-1])], (1, 3, 1)),
    "reductions": Case(
        11,
        lambda g, x: [
            g.op(f"Reduce{name}", g.Abs(x), **axes)
            for name in REDUCTIONS
            for axes in ({}, {"axes": [1, -1]})
        ],
    ),
    "norms of the runtime": Case(
        11,
        lambda g, x: g.LayerNormalization(
            g.SimplifiedLayerNormalization(x, g.random(6)), g.random(6)
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_upgraded_node_computes_the_same(name: str) -> None:
    result = rewrite(old_model(CASES[name]), *LOWER)
    assert (result.model.opset_import[0].version, result.model.ir_version) == (21, 10)
    onnx.shape_inference.infer_shapes(result.model, check_type=True, strict_mode=True)
    for graph in graphs_in(result.model.graph):
        for node in graph.node:
            schema = onnx.defs.get_schema(node.op_type, 21)
            assert not schema.deprecated
            assert {a.name for a in node.attribute} <= set(schema.attributes)
            assert not {b"bilinear", b"tf_half_pixel_for_nn"} & {a.s for a in node.attribute}
    assert {op: result.ops[op] for op in CASES[name].ops} == CASES[name].ops
    feed = random_feed(result.source)
    pairs = zip(evaluate(result.path, feed), evaluate(result.source, feed), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


REFUSALS = {
    "Resize": Case(11, tf_resize(nearest_mode="ceil")),
    "Dropout": Case(11, lambda g, x: g.cast(g.Dropout(x, out=2)[1])),
    "BatchNormalization": Case(11, lambda g, x: g.BatchNormalization(x, *statistics(g, 4), out=5)),
    "Erf": Case(11, lambda g, x: g.cast(g.Erf(g.cast(x, np.int32)))),
}


@pytest.mark.parametrize("op", REFUSALS)
def test_a_node_that_cannot_be_upgraded_is_named(op: str) -> None:
    model = old_model(REFUSALS[op])
    (name,) = (node.name for node in model.graph.node if node.op_type == op)
    assert f"{op} '{name}' cannot be upgraded: " in refuse(save(model), "-o", "out.onnx", *LOWER)
