"""--quantize finds a weight however the graph prepares it, and names those that it leaves."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from subgraphs import graphs_in
from support.checks import assert_settled
from support.cli import rewrite
from support.formats import NBITS, assert_close, read_blocks
from support.graph import Graph
from support.weights import awkward_weight, matmul

# The cuda target asks for no rounding of activations, and the CPU can run what it gets.
INT8 = ("--quantize", "int8", "--ep", "cuda")
N, K = 144, 256  # too large for clean-up to fold
BF16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def exact_weight():
    """Values that f16 and bf16 hold exactly."""
    return (np.rint(awkward_weight(N, K) * 64).clip(-200, 200) / 64).astype(np.float32)


def fused(g, *operands, **attrs):
    return g.FusedMatMul(*operands, domain="com.microsoft", **attrs)


def in_node(g, array):
    return g.Constant(value=numpy_helper.from_array(array))


SPELLINGS = {
    "transposed": lambda g, w: g.MatMul("x", g.Transpose(w)),
    "packed": lambda g, w: g.MatMul("x", g.Transpose(g.Concat(w[:8], w[8:], axis=0))),
    "packed by columns": lambda g, w: g.MatMul("x", g.Concat(w.T[:, :8], w.T[:, 8:], axis=1)),
    "gemm": lambda g, w: g.Gemm("x", w.T),
    "gemm, transposed and biased": lambda g, w: g.Gemm("x", w, g.random(N), transB=1),
    "fused": lambda g, w: fused(g, "x", w, transB=1),
    "biased": lambda g, w: g.Add(g.MatMul("x", w.T), g.random(N)),
    "cast from f16": lambda g, w: g.MatMul("x", g.cast(w.T.astype(np.float16))),
    "cast from bf16": lambda g, w: g.MatMul("x", g.Transpose(g.cast(w.astype(BF16)))),
    "cast like": lambda g, w: g.MatMul("x", g.CastLike(g.Transpose(w.astype(np.float16)), "x")),
    "flat": lambda g, w: g.MatMul("x", g.Reshape(w.T.ravel(), [K, -1])),
    "by heads": lambda g, w: g.MatMul("x", g.Transpose(g.Reshape(w.reshape(4, -1, K), [N, K]))),
    "cast and flattened": lambda g, w: g.MatMul(
        "x", g.Flatten(g.cast(w.T.reshape(K, 4, -1).astype(np.float16)))
    ),
    "squeezed": lambda g, w: g.Gemm("x", g.Squeeze(w[..., None, None], [2, 3]), transB=1),
    "unsqueezed": lambda g, w: g.MatMul("x", g.unsqueeze(g.Transpose(w), 0)),
    "unit axis, transposed": lambda g, w: g.MatMul("x", g.Transpose(w[:, None], perm=[1, 2, 0])),
    "constant node": lambda g, w: g.MatMul("x", in_node(g, w.T)),
}


@pytest.mark.parametrize("only", [(), ("--only", "quantize")])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_weight(spelling, only):
    g, weight = Graph(), exact_weight()
    expected = read_blocks(rewrite(matmul(weight), *INT8), K).values
    g.input("x", ["rows", K])
    g.output(SPELLINGS[spelling](g, weight))
    result = rewrite(g.model(), *INT8, *only, "--strict", "--require", "quantize")
    np.testing.assert_array_equal(read_blocks(result, K).values, expected)
    assert result.path.stat().st_size < 1.3 * N * K
    assert_close(result, 0.01)
    assert_settled(result)


def test_weight_that_is_cast_down_gets_narrow_scales():
    g = Graph(dtype=np.float16)
    g.output(g.MatMul(g.input("x", [2, K]), g.cast(exact_weight().T)))
    result = rewrite(g.model(), *INT8)
    assert result.initializer(result.nodes(NBITS)[0].input[2]).data_type == TensorProto.FLOAT16
    assert_close(result, 0.01)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("units", [(1,), (1, 1)])
@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (2, 1, 2, 3)])
def test_unit_axes_keep_the_rank_of_the_result(batch, units, opset):
    g = Graph(opset)
    g.output(g.MatMul(g.input("x", [*batch, 32]), g.random(*units, 32, 8)))
    result = rewrite(g.model(), *INT8)
    assert result.ops[NBITS] == 1
    assert_close(result, 0.01)


MATMULS = {
    "alpha": lambda g, w: g.Gemm(g.input("x", [5, 32]), w, g.random(24), alpha=0.3),
    "beta": lambda g, w: g.Gemm(g.input("x", [5, 32]), w, g.random(5, 1), alpha=2.0, beta=3.0),
    "no beta": lambda g, w: g.Gemm(g.input("x", [5, 32]), w, g.random(24) * 9, beta=0.0),
    "computed C": lambda g, w: g.Gemm(g.input("x", [5, 32]), w, g.input("c", [5, 24]), beta=-2.0),
    "transA": lambda g, w: g.Gemm(g.input("x", [32, 5]), w, g.random(24), transA=1),
    "batched transA": lambda g, w: fused(g, g.input("x", [2, 32, 5]), w, transA=1, alpha=0.5),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", MATMULS)
def test_attributes_of_a_matmul_are_spelt_out(name, dtype):
    g = Graph(dtype=dtype)
    g.output(MATMULS[name](g, g.weight(32, 24)))
    result = rewrite(g.model(), *INT8)
    assert result.ops[NBITS] == 1
    assert_close(result, 0.01)
    assert_settled(result)


def test_f16_matmul_is_scaled_before_it_overflows():
    g = Graph(dtype=np.float16)
    g.output(g.Gemm(g.input("x", [1, 32]), np.full((32, 8), 100, np.float16), alpha=1 / 64))
    result = rewrite(g.model(), *INT8)
    assert result.ops[NBITS] == 1
    assert_close(result, 0.01, {"x": np.full((1, 32), 100, np.float16)})


@pytest.mark.parametrize("ep", ["cuda", "onnx-standard"])
def test_weight_read_in_branches_and_loops_is_stored_once(ep):
    g = Graph()
    x, weight = g.input("x", [2, K]), g.constant(g.random(K, K, scale=0.06).astype(np.float16))
    body = g.subgraph()
    body.input("round", [], np.int64)
    body.output(body.Identity(body.input("goes_on", [], bool)), [], bool)
    body.output(body.MatMul(body.input("h", None), body.cast(weight)))
    then, otherwise = g.subgraph(), g.subgraph()
    then.output(then.Loop(2, np.True_, x, body=body.proto))
    otherwise.output(otherwise.Gemm(x, otherwise.cast(otherwise.Transpose(weight)), transB=1))
    g.output(g.If(g.input("c", [], bool), then_branch=then.proto, else_branch=otherwise.proto))
    result = rewrite(g.model(), "--quantize", "int8", "--ep", ep)
    assert sum(len(t.raw_data) for t in result.model.graph.initializer) < 1.2 * K * K
    assert sum(t.dims == [K, K] for s in graphs_in(result.model.graph) for t in s.initializer) < 2
    for choice in True, False:
        assert_close(result, 0.02, {"x": g.random(2, K), "c": np.array(choice)})
    assert_settled(result)


def test_square_weight_read_both_ways_is_quantized_both_ways():
    g = Graph()
    x, weight = g.input("x", [2, 32]), g.weight(32, 32)
    g.output(g.MatMul(g.MatMul(x, weight), g.Transpose(weight)))
    result = rewrite(g.model(), *INT8)
    assert result.ops[NBITS] == 2
    assert_close(result, 0.02)


def test_outer_product_is_no_projection():
    g = Graph()
    g.output(g.Cos(g.MatMul(g.input("positions", [2, 5, 1]), g.random(1, 1, 16))))
    assert_close(rewrite(g.model(), "--quantize", "int4"), 0)


LEFT = {
    "on the left": (lambda g, w: g.MatMul(w, g.Transpose("x")), "MatMul reads it"),
    "looked up": (
        lambda g, w: g.Gather(w, g.cast("x", np.int64)),
        "an embedding table that no quantized MatMul",
    ),
    "masked": (lambda g, w: g.Mul(w, g.ReduceMax("x")), "Mul reads it"),
    "einsum": (lambda g, w: g.Einsum("x", w, equation="bk,nk->bn"), "not a plain one"),
    "stacked": (lambda g, w: g.MatMul("x", g.Reshape(w, [2, K, -1])), "a stack of matrices"),
    "interleaved": (
        lambda g, w: g.MatMul("x", g.Reshape(g.Transpose(g.Reshape(w, [2, -1, K])), [K, N])),
        "reshaped after a Transpose or Concat",
    ),
}


@pytest.mark.parametrize("name", LEFT)
def test_large_matrix_that_stays_is_named(name):
    g, (build, reason) = Graph(), LEFT[name]
    g.input("x", [2, K])
    g.output(build(g, g.weight(N, K, name="w")))
    result = rewrite(g.model(), *INT8)
    assert "'w' stays in float: " in result.reason("quantize")
    assert reason in result.reason("quantize")
    assert "quantize was not applied" in result.stderr
    assert_close(result, 1e-6)


@pytest.mark.parametrize("glob", ["w", "MatMul*"])
def test_exclusion_reaches_behind_a_cast(glob):
    g = Graph()
    weight = g.constant(exact_weight().astype(np.float16), "w")
    g.output(g.MatMul(g.input("x", [2, K]), g.Transpose(g.cast(weight))))
    assert_close(rewrite(g.model(), *INT8, "--quantize-exclude", glob), 0)
