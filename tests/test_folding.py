"""A folded constant is what the runtime computes. Where runtimes differ, the node stays."""

import numpy as np
import pytest
from numpy import float16 as f16
from numpy import float32 as f32
from onnx import TensorProto
from support.checks import assert_same_outputs
from support.cli import rewrite
from support.graph import Graph

SIGNED = [-4.3, -4.0, 0.0, 4.0, 4.3]
DIVISORS = [[-np.inf], [-2.0], [2.1], [np.inf]]
CANCELLING = [1e8, 1.0, -1e8]


def case(op, *operands, opset=28, **attrs):
    return pytest.param(op, operands, opset, attrs, id=f"{op}-{opset}-{attrs or ''}")


def rewritten(op, operands, opset, attrs):
    """The node's result is joined to an input, since a graph output is never folded."""
    dtype = np.asarray(operands[0]).dtype
    g = Graph(opset)
    flat = g.Reshape(g.op(op, *operands, **attrs), [-1])
    g.output(g.Concat(flat, g.input("x", [1], dtype), axis=0), dtype=dtype)
    return rewrite(g.model()), {"x": np.zeros(1, dtype)}


@pytest.mark.parametrize(
    ("op", "operands", "opset", "attrs"),
    [
        case("Mod", f32(SIGNED), f32(DIVISORS)),
        case("Mod", f16(SIGNED), f16(DIVISORS)),
        case("Mod", f32(SIGNED), f32(DIVISORS), fmod=1),
        case("Mod", [-7, 7, 0], [[-2], [2]]),
        case("Mod", [-7, 7, 0], [[-2], [2]], fmod=1),
        case("Range", f16(2000), f16(2100), f16(1)),
        case("Range", f16(0), f16(10), f16(0.1), stash_type=TensorProto.FLOAT),
        case("Range", f32(0), f32(100), f32(0.1)),
        case("Range", 10, -7, -3),
        case("CumSum", f32(CANCELLING), 0),
        case("Sum", *f32(CANCELLING)),
        case("Clip", f32([-np.inf, 1, np.inf]), f32(-2), f32(2)),
        case("Clip", f32([-np.inf, 1]), f32(-2)),
        case("ReduceSum", np.int32([2**30, 2**30 - 1])),
        case("ReduceMax", [2**53, 2**53 + 1]),
        case("ReduceSum", f32(SIGNED), noop_with_empty_axes=1),
    ],
)
def test_folded_to_the_runtimes_very_result(op, operands, opset, attrs):
    result, feed = rewritten(op, operands, opset, attrs)
    assert result.ops == {"Concat": 1}
    assert_same_outputs(result, feed, tolerance=0)


@pytest.mark.parametrize(
    ("op", "operands", "opset", "attrs"),
    [
        case("Range", f16(2000), f16(2100), f16(1), stash_type=TensorProto.DOUBLE),
        case("Range", 2**63 - 6, 2**63 - 1, 2),
        case("Range", f32(-1e-9), f32(4), f32(1)),
        case("Mod", [2**53 + 1], [2], fmod=1),
        case("Clip", f32([np.inf]), f32(0)),
        case("Clip", f32([-np.inf]), "", f32(0)),
        case("Clip", f32(SIGNED), min=0.0, opset=10),
        case("ReduceSum", np.int32([2**30, 2**30])),
        case("ReduceSum", [2**53, 1]),
        case("ReduceProd", [2**31 + 1, 2**31 + 1]),
        case("ReduceSum", f32(SIGNED), noop_with_empty_axes=2),
        case("ScatterND", f32(SIGNED), [[0]], f32([1]), reduction="add"),
        case("GatherND", f32(DIVISORS), [[0]] * 4, batch_dims=1),
        case("Pad", f32(SIGNED), [1, 1], mode="wrap"),
        case("Pad", f32(DIVISORS), [1, 0, 0, 0], "", [1, 0]),
        case("Pad", f32(SIGNED), pads=[1, 1], value=2.0, opset=10),
    ],
)
def test_left_to_the_runtime(op, operands, opset, attrs):
    result, feed = rewritten(op, operands, opset, attrs)
    assert result.ops[op] == 1
    assert_same_outputs(result, feed, tolerance=0)
