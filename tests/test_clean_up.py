"""No-ops, dead and repeated nodes, constant folding and equal weights."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support.checks import assert_same_outputs, assert_settled
from support.cli import rewrite
from support.graph import Graph


def test_identities_repeats_and_dead_nodes_go():
    g = Graph()
    x = g.input("x", (2, 3))
    g.MatMul(x, g.weight(3, 100))
    g.output(g.Add(g.Relu(g.Identity(x)), g.Relu(g.cast(x))))
    result = rewrite(g.model())
    assert result.ops == {"Relu": 1, "Add": 1}
    assert not result.model.graph.initializer
    assert_same_outputs(result)


def test_nodes_that_only_look_alike_stay_apart():
    g = Graph()
    x = g.input("x", (3, 3))
    g.output(g.Sub(g.LeakyRelu(x, alpha=0.1), g.LeakyRelu(x, alpha=0.2)))
    g.output(g.Mul(g.Sub(x, g.Abs(x)), g.Sub(g.Abs(x), x)))
    g.output(g.cast(g.cast(x, np.int32)))
    g.output(g.Transpose(g.Transpose(g.unsqueeze(x, 0), perm=[1, 2, 0]), perm=[1, 2, 0]))
    g.output(g.Slice(x, [-1], [-(2**63)], [0], [-1]))
    g.output(g.Expand(x, [1, 1, 1]))
    g.output(g.Add(x, np.zeros((2, 1, 1), np.float32)))
    result = rewrite(g.model())
    assert (result.ops["LeakyRelu"], result.ops["Sub"], result.ops["Abs"]) == (2, 3, 1)
    assert_same_outputs(result)


def test_random_nodes_are_neither_shared_nor_folded():
    g = Graph()
    g.output(g.Sub(g.RandomNormal(shape=[4]), g.RandomNormal(shape=[4])))
    assert rewrite(g.model()).ops["RandomNormal"] == 2


def test_only_weights_of_the_same_type_shape_and_bits_are_shared():
    g = Graph()
    zeros = np.zeros((64, 64), np.float32)
    one_bit = zeros.copy()
    one_bit[37, 41] = -0.0
    index = g.input("index", [], np.int64)
    for weight in (zeros, zeros, zeros.view(np.int32), zeros.reshape(128, 32), one_bit):
        g.output(g.Gather(weight, g.Neg(index)), dtype=weight.dtype)
        index = g.Abs(index)
    result = rewrite(g.model())
    assert len(result.model.graph.initializer) == 4
    assert_same_outputs(result, {"index": np.array(0)})


@pytest.mark.parametrize("shape", [(1, 1, 8), (5, 7, 8), (2, 0, 8)], ids=str)
def test_dynamic_sizes_stay_dynamic(shape):
    g = Graph()
    x = g.input("x", ("batch", "sequence", 8))
    y = g.Reshape(x, g.shape(g.size(x, 1), g.size(x, 0), 2, g.Div(g.size(x, 2), 2)), allowzero=1)
    g.output(y, ("sequence", "batch", 2, 4))
    assert_same_outputs(rewrite(g.model()), {"x": g.random(*shape)})


SIZE_ARITHMETIC = {
    "clamped-slice": lambda g, x: g.Shape(g.Slice(x, [1], [4], [0])),
    "tail": lambda g, x: g.Shape(g.Slice(x, [-3], [2**63 - 1], [0])),
    "all-but-two": lambda g, x: g.Shape(g.Slice(x, [2], [2**63 - 1], [0])),
    "rounded-down": lambda g, x: g.Mul(g.Div(g.Shape(x), 2), 2),
    "negative-quotient": lambda g, x: g.Div(g.Sub(g.Shape(x), 4), 2),
    "empty-range": lambda g, x: g.Shape(g.Range(3, g.size(x, 0), 1)),
    "broadcast": lambda g, x: g.Shape(g.Add(x, g.Transpose(g.Slice(x, [0], [1], [1])))),
    "is-one": lambda g, x: g.Where(g.Equal(g.Shape(x), 1), 7, g.Shape(x)),
    "narrowed": lambda g, x: g.cast(g.cast(g.Mul(g.Shape(x), 100), np.int8), np.int64),
    "squeezed": lambda g, x: g.Shape(g.Squeeze(x)),
}


@pytest.mark.parametrize("name", SIZE_ARITHMETIC)
def test_shape_arithmetic_holds_at_every_size(name):
    g = Graph()
    g.output(SIZE_ARITHMETIC[name](g, g.input("x", ("n", "n"))), dtype=np.int64)
    result = rewrite(g.model())
    for n in (1, 2, 3, 6):
        assert_same_outputs(result, {"x": g.random(n, n)})


INTEGERS = np.array([-7, -1, 0, 3, 8, 2**53 + 1])
REALS = np.array([-2.5, -0.5, 0.0, 0.5, 1.5, 70000.0], np.float32)
CONSTANTS = {
    "integer-division": lambda g: g.Div(INTEGERS, -2),
    "modulo": lambda g: g.Mod(INTEGERS, -3),
    "remainder": lambda g: g.Mod(INTEGERS[:5], -3, fmod=1),
    "large-comparison": lambda g: g.Greater(INTEGERS, 2**53),
    "unsigned-comparison": lambda g: g.Less(INTEGERS.astype(np.uint64), np.uint64(5)),
    "wraps": lambda g: g.Mul(INTEGERS.astype(np.int32), np.int32(2**30)),
    "truncates": lambda g: g.cast(REALS, np.int32),
    "overflows-f16": lambda g: g.cast(REALS, np.float16),
    "to-bool": lambda g: g.cast(REALS, bool),
    "rounds-to-even": lambda g: g.Round(REALS),
    "divides-by-zero": lambda g: g.Div(REALS, 0.0),
    "backward-range": lambda g: g.Range(10, -3, -4),
    "backward-slice": lambda g: g.Slice(INTEGERS, [100], [-100], [0], [-2]),
    "negative-index": lambda g: g.Gather(INTEGERS, [[-1, 0]]),
    "reverse-sum": lambda g: g.CumSum(INTEGERS, 0, exclusive=1, reverse=1),
    "triangle": lambda g: g.Trilu(INTEGERS.reshape(2, 3), -1, upper=0),
    "sum-of-no-axes": lambda g: g.ReduceSum(REALS, noop_with_empty_axes=1),
}
LEFT_TO_THE_RUNTIME = {
    "unsigned-comparison": "Less",
    "rounds-to-even": "Round",
    "divides-by-zero": "Div",
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_constants_fold_to_what_the_runtime_computes(name):
    g = Graph()
    g.output(
        g.Mul(g.cast(CONSTANTS[name](g), np.float64), g.input("x", [], np.float64)),
        dtype=np.float64,
    )
    result = rewrite(g.model())
    left = {LEFT_TO_THE_RUNTIME[name], "Cast"} if name in LEFT_TO_THE_RUNTIME else set()
    assert set(result.ops) == {"Mul", *left}
    assert_same_outputs(result, tolerance=0)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("operands", [(1, 0), (-(2**63), -1)])
def test_integer_division_that_traps_does_not_stop_the_tool(op, operands):
    g = Graph()
    g.output(g.Add(g.op(op, *operands), g.input("x", [], np.int64)), dtype=np.int64)
    assert rewrite(g.model()).ops["Add"] == 1


@pytest.mark.parametrize("shape", [[2**20, 2**20], [2**62, 2**62], [2**32, 2**32]], ids=str)
@pytest.mark.parametrize("op", ["ConstantOfShape", "Expand", "Tile"])
def test_huge_constant_is_not_folded(op, shape):
    g = Graph()
    huge = g.ConstantOfShape(shape) if op == "ConstantOfShape" else g.op(op, [[1.0]], shape)
    g.output(g.Add(huge, g.input("x", [])))
    result = rewrite(g.model())
    assert result.ops[op] == 1
    assert result.path.stat().st_size < 1000


def awkward_outputs(g):
    g.output(g.Add(g.Constant(value=from_array(g.random(3))), 1.0))
    g.output(g.Identity("x"))
    g.output(g.Identity("x"))
    twice = g.output(g.Relu("x"))
    g.output(g.Identity(twice))
    g.output(g.Relu("x"))
    return g.proto


@pytest.mark.parametrize("in_branches", [False, True])
def test_outputs_keep_their_names_order_and_types(in_branches):
    g = Graph()
    g.input("x", [3])
    if in_branches:
        branches = {name: awkward_outputs(g.subgraph()) for name in ("then_branch", "else_branch")}
        for name in g.If(g.input("flag", [], bool), out=6, **branches):
            g.output(name)
    else:
        awkward_outputs(g)
    result = rewrite(g.model())
    assert_same_outputs(result)
    assert_settled(result)


@pytest.mark.parametrize("sizes", [(0, 2, 0, 0, 3, 0), (0, 0, 0), (2, 0), (2, 3)], ids=str)
def test_empty_parts_of_a_concat_go_and_the_rest_keep_their_order(sizes):
    g = Graph()
    x = g.input("x", [9])
    g.output(g.Relu(g.Concat(*(g.cut(x, i, i + size) for i, size in enumerate(sizes)), axis=0)))
    result = rewrite(g.model())
    assert result.ops["Slice"] == max(np.count_nonzero(sizes), 1)
    assert_same_outputs(result)


def test_concat_of_a_million_empty_parts():
    """Taking them out one by one would not finish."""
    g = Graph()
    empty = g.constant(np.zeros(0, np.float32))
    g.output(g.Concat(g.input("x", [2]), *[empty] * 10**6, g.input("y", [3]), axis=0))
    assert rewrite(g.model()).nodes("Concat")[0].input == ["x", "y"]
