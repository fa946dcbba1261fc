"""bf16x3-router: finding a router, and the three terms of its weight."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto
from support.checks import assert_same_outputs, assert_settled, evaluate
from support.cli import rewrite
from support.graph import Graph
from support.panels import router_terms
from support.tensors import stored_bytes

OURS = "RouterMatMul"
ROUTER = ("--features", "bf16x3-router")
ON_CPU = (*ROUTER, "--ep", "cpu")
WEIGHT = np.random.default_rng(0).standard_normal((17, 100), "f")
BIAS = np.linspace(-1, 1, 17, dtype="f")
MS = "com.microsoft"

SPELLINGS = {
    "folded": lambda g, x: g.MatMul(x, WEIGHT.T),
    "transposed": lambda g, x: g.MatMul(x, g.Transpose(WEIGHT)),
    "with Add": lambda g, x: g.Add(BIAS, g.MatMul(x, WEIGHT.T)),
    "Gemm": lambda g, x: g.Gemm(x, WEIGHT, BIAS, transB=1),
    "FusedMatMul": lambda g, x: g.op("FusedMatMul", x, WEIGHT, domain=MS, transB=1),
    "Einsum": lambda g, x: g.Einsum(x, WEIGHT, equation="ik,jk->ij"),
    "Einsum, weight first": lambda g, x: g.Einsum(WEIGHT.T, x, equation="kn, ...k -> ...n"),
    "weight on the left": lambda g, x: g.Transpose(g.MatMul(WEIGHT, g.Transpose(x))),
    "Gemm, weight on the left": lambda g, x: g.Transpose(
        g.Gemm(WEIGHT, x, BIAS[:, None], transB=1)
    ),
    "Gemm with factors": lambda g, x: g.Gemm(x, WEIGHT.T, BIAS[None], alpha=0.5, beta=2.0),
    "Gemm without C": lambda g, x: g.Gemm(x, WEIGHT.T, beta=0.0),
    "moved after the Cast": lambda g, x: g.MatMul(g.Flatten(g.Gather(x, [[2], [0]])), WEIGHT.T),
}


def routed(project=SPELLINGS["folded"], dtype=np.float16, width=100, choose=None):
    g = Graph()
    x = g.input("x", ["rows", width], dtype)
    scores = project(g, x if dtype == np.float32 else g.cast(x))
    if choose:
        g.output(choose(g, scores))
    else:
        g.TopK(g.Softmax(scores), [2], out=["shares", "experts"])
        g.output("shares")
        g.output("experts", dtype=np.int64)
    return g.model()


def terms_of(result):
    (node,) = result.nodes(OURS)
    tensor = result.initializer(node.input[1])
    assert tensor.data_type == TensorProto.BFLOAT16
    return np.frombuffer(stored_bytes(tensor), bfloat16).reshape(tensor.dims)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_library_runs_every_spelling(spelling):
    result = rewrite(routed(SPELLINGS[spelling]), *ON_CPU)
    assert result.ops[OURS] == 1
    assert not {"MatMul", "Gemm", "Einsum", "FusedMatMul"} & set(result.ops)
    assert ("Cast" in result.ops) == spelling.startswith("moved")
    assert np.array_equal(terms_of(result), router_terms(WEIGHT))
    assert_same_outputs(result)
    assert_settled(result)


@pytest.mark.parametrize("shape", [(1, 1), (384, 2881), (3, 1_100_001)], ids=str)
def test_terms_add_up_to_the_weight_exactly(shape):
    rng = np.random.default_rng(0)
    weight = (rng.standard_normal(shape) * 10 ** rng.uniform(-20, 20, shape)).astype("f")
    weight[0, 0] = np.finfo("f").max
    model = routed(lambda g, x: g.MatMul(x, weight.T), bfloat16, shape[1])
    result = rewrite(model, *ROUTER)
    assert "cuda (chosen for bf16x3-router)" in result.stdout
    total = terms_of(result).astype(float).sum(0)
    assert np.array_equal(total, np.pad(weight, ((0, 0), (0, -shape[1] % 8))))


@pytest.mark.parametrize(("place", "count"), [(0, 0), (1, 1)])
def test_scores_of_a_moe_operator(place, count):
    def choose(g, scores):
        operands = [g.input(name, None, np.float16) for name in ("other", "up", "bias", "down")]
        operands.insert(place, g.cast(scores, np.float16))
        return g.op("MoE", *operands, domain=MS)

    assert rewrite(routed(choose=choose), *ROUTER).ops[OURS] == count


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (routed(dtype=np.float32), "input is computed in f32"),
        (routed(lambda g, x: g.MatMul(g.Mul(x, 0.3), WEIGHT.T)), "input is computed in f32"),
        (routed(lambda g, x: g.Einsum(x, WEIGHT, equation="ik,jl->ij")), "not a plain MatMul"),
        (routed(lambda g, x: g.MatMul(x, g.input("w", [100, 17]))), "not a plain MatMul"),
        (
            routed(lambda g, x: g.cast(g.MatMul("x", WEIGHT.T.astype("e")))),
            "is f16, so there is no",
        ),
    ],
    ids=["f32", "computed in f32", "other sum", "input", "f16 weight"],
)
def test_others_are_left_with_a_reason(model, reason):
    result = rewrite(model, *ON_CPU)
    assert result.ops[OURS] == 0
    assert reason in result.reason("bf16x3-router")
    assert reason in result.stderr


def test_projection_that_chooses_nothing_is_no_router():
    result = rewrite(routed(choose=lambda g, scores: g.Softmax(scores)), *ON_CPU)
    assert result.ops["MatMul"] == 1
    assert "no MoE router" in result.stderr


def test_other_targets_ignore_it():
    result = rewrite(routed(), *ROUTER, "--ep", "webgpu")
    assert result.ops["MatMul"] == 1
    assert "bf16x3-router is ignored" in result.stderr


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dtype_keeps_f32_up_to_the_choice(spelling):
    model = routed(SPELLINGS[spelling], np.float32)
    result = rewrite(model, *ON_CPU, "--dtype", "f16", "--quantize", "int4")
    assert np.array_equal(terms_of(result), router_terms(WEIGHT))
    ops = [node.op_type for node in result.model.graph.node]
    assert ops[-3:] == ["Softmax", "TopK", "Cast"]
    assert "Cast" not in ops[ops.index(OURS) : -1]
    assert_settled(result)


def test_library_tells_apart_experts_that_f16_cannot():
    weight = np.ones((3, 100), "f") * np.array([[1], [1 + 2**-15], [1 + 2**-14]], "f") / 100
    model, feed = (
        routed(lambda g, x: g.MatMul(x, weight.T), np.float32),
        {"x": np.ones((1, 100), "e")},
    )
    assert evaluate(rewrite(model, *ON_CPU, "--dtype", "f16").path, feed)[1].tolist() == [[2, 1]]
    assert evaluate(rewrite(model, "--dtype", "f16").path, feed)[1].tolist() == [[0, 1]]


@pytest.mark.parametrize("move", ["Expand", "Tile"])
def test_library_needs_no_bf16_kernel_for_a_move(move):
    g = Graph()
    x = g.op(move, g.cast(g.cast(g.input("x", [1, 100]), bfloat16)), [3, 1])
    g.output(g.TopK(g.MatMul(x, WEIGHT.T), [2], out=2)[0])
    result = rewrite(g.model(), *ON_CPU)
    assert result.ops[OURS] == 1
    assert_same_outputs(result)


def test_dtype_rounds_what_a_norm_without_gain_leaves_in_f32():
    model = routed(
        lambda g, x: g.MatMul(g.Div(x, g.Sqrt(g.mean(g.Mul(x, x)))), WEIGHT.T), np.float32
    )
    assert rewrite(model, *ON_CPU, "--dtype", "f16").ops[OURS] == 1


def test_skipped_dtype_rounds_no_activations():
    result = rewrite(routed(dtype=np.float32), *ON_CPU, "--dtype", "f16", "--skip", "dtype")
    assert "input is computed in f32" in result.reason("bf16x3-router")


def test_head_that_samples_is_no_router():
    model = routed(lambda g, x: g.MatMul(x, g.random(100, 32000)), np.float32)
    result = rewrite(model, *ON_CPU, "--dtype", "f16", "--quantize", "int4")
    assert (result.ops[OURS], result.ops["MatMulNBits"]) == (0, 1)
