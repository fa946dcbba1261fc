"""Raising the opset keeps what every node computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from subgraphs import graphs_in
from support.checks import evaluate, random_feed
from support.cli import refuse, rewrite, save
from support.formats import DEQUANTIZE, NBITS, assert_close
from support.graph import Graph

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


def at_run_time(g: Graph, x: str, array: np.ndarray) -> str:
    """A constant that no analysis sees as one."""
    return g.Add(array, g.Mul(g.ReduceMax(x, keepdims=0), 0.0))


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
    "upsample": Case(7, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.5, 3.0])),
    "upsample, linear": Case(9, lambda g, x: g.Upsample(x, scales(2, 1.5), mode="linear")),
    "upsample at run time": Case(
        9, lambda g, x: g.Upsample(x, at_run_time(g, x, scales(2.5, 3))), ops={"Resize": 1}
    ),
    "resize up": Case(10, lambda g, x: g.Resize(x, scales(2.5, 1)), ops={"Resize": 1}),
    "resize down": Case(10, lambda g, x: g.Resize(x, scales(0.7, 0.6)), ops={"Resize": 1}),
    "resize both ways": Case(10, lambda g, x: g.Resize(x, scales(2.5, 0.6))),
    "resize at run time": Case(10, lambda g, x: g.Resize(x, at_run_time(g, x, scales(0.7, 1.7)))),
    "resize, linear": Case(10, lambda g, x: g.Resize(x, scales(2.5, 0.6), mode="linear")),
    "slice": Case(9, lambda g, x: g.Slice(x, starts=[1, -3], ends=[3, 99], axes=[1, 3])),
    "slice leading axes": Case(7, lambda g, x: g.Slice(x, starts=[1, 0], ends=[2, -1])),
    "clip": Case(7, lambda g, x: [g.Clip(x, min=-0.5, max=0.3), g.Clip(x, max=0.1), g.Clip(x)]),
    "pad": Case(7, lambda g, x: g.Pad(x, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)),
    "pad by reflection": Case(10, lambda g, x: g.Pad(x, pads=[0, 0, 1, 2] * 2, mode="reflect")),
    "top k": Case(9, lambda g, x: g.TopK(x, k=2, axis=1, out=2)[0]),
    "scatter": Case(9, lambda g, x: g.Scatter(x, [[1], [0]], [[5.0], [6.0]], axis=1), (2, 3)),
    "dropout with a float mask": Case(7, lambda g, x: g.Dropout(x, ratio=0.3, out=2)[0]),
    "batch norm": Case(7, lambda g, x: g.BatchNormalization(x, *statistics(g, 4), spatial=1)),
    "batch norm by element": Case(
        7, lambda g, x: g.BatchNormalization(x, *statistics(g, *IMAGE[1:]), spatial=0)
    ),
    "mean and variance": Case(8, lambda g, x: g.MeanVarianceNormalization(x, across_channels=1)),
    "dynamic slice": Case(9, lambda g, x: g.DynamicSlice(x, [1], [3], [2])),
    "image scaler": Case(7, lambda g, x: g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0])),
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


def batched_scan(g: Graph, x: str) -> str:
    body = g.subgraph()
    body.output(body.Neg(body.input("item", None)))
    return g.Scan("", x, body=body.proto, num_scan_inputs=1)


REFUSALS = {
    "Resize": Case(11, tf_resize(nearest_mode="ceil")),
    "Dropout": Case(11, lambda g, x: g.cast(g.Dropout(x, out=2)[1])),
    "BatchNormalization": Case(11, lambda g, x: g.BatchNormalization(x, *statistics(g, 4), out=5)),
    "Erf": Case(11, lambda g, x: g.cast(g.Erf(g.cast(x, np.int32)))),
    "Scan": Case(8, batched_scan),
    "Crop": Case(8, lambda g, x: g.Crop(x, border=[1, 1, 1, 1])),
}


@pytest.mark.parametrize("op", REFUSALS)
def test_a_node_that_cannot_be_upgraded_is_named(op: str) -> None:
    model = old_model(REFUSALS[op])
    (name,) = (node.name for node in model.graph.node if node.op_type == op)
    assert f"{op} '{name}' cannot be upgraded: " in refuse(save(model), "-o", "out.onnx", *LOWER)


def test_a_function_that_nothing_calls_does_not_stay_at_the_old_opset() -> None:
    model = old_model(CASES["split"])
    body = [helper.make_node("Squeeze", ["a"], ["b"], axes=[0])]
    model.ir_version = 8
    model.functions.append(
        helper.make_function("local", "Idle", ["a"], ["b"], body, [helper.make_opsetid("", 11)])
    )
    for output in model.graph.output:
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [None] * 4))
    onnx.checker.check_model(model)
    onnx.checker.check_model(rewrite(model, *LOWER).model)


@pytest.mark.parametrize(("ep", "opset"), [("cpu", 7), ("onnx-standard", 21)])
def test_quantizing_at_the_oldest_opset(ep: str, opset: int) -> None:
    g = Graph(7)
    table = g.weight(40, 96)
    rows = g.Gather(table, g.input("ids", [5], np.int64))
    logits = g.Gemm(rows, table, g.random(40), transB=1, alpha=0.5, beta=2.0)
    g.output(g.MatMul(logits, g.random(1, 40, 8)), [1, 5, 8])
    result = rewrite(g.model(ir_version=4), "--quantize", "int4", "--ep", ep)
    assert result.ops[NBITS] + result.ops[DEQUANTIZE] == 2
    assert result.model.opset_import[0].version == opset
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(result, 0.15, {"ids": np.arange(5)})
