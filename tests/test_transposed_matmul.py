"""MatMul on a transposed weight becomes FusedMatMul(transB=1), and only then."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support.checks import assert_same_outputs, evaluate, random_feed
from support.cli import TRANSPOSED, rewrite
from support.graph import Graph

ONLY = (*TRANSPOSED, "--only", "transposed-matmul")


def matmul(operand, x_shape=(2, 4), dtype=np.float32):
    g = Graph(dtype=dtype)
    g.output(g.MatMul(g.input("x", x_shape), operand(g), out="y"))
    return g.model()


FUSED = {
    "permutation": lambda g: g.Transpose(g.weight(4, 4), perm=[1, 0]),
    "default-permutation": lambda g: g.Transpose(g.weight(3, 4)),
    "folded": lambda g: g.weight(4, 4),
    "concatenated": lambda g: g.Transpose(g.Concat(g.weight(30, 4), g.weight(50, 4), axis=0)),
    "constant-node": lambda g: g.Transpose(g.Constant(value=from_array(g.random(30, 4)))),
}


@pytest.mark.parametrize("x_shape", [(4,), (2, 4), ("batch", "sequence", 4)], ids=str)
@pytest.mark.parametrize("name", FUSED)
def test_fuses(name, x_shape):
    result = rewrite(matmul(FUSED[name], x_shape), *TRANSPOSED)
    assert result.ops == {"FusedMatMul": 1}
    assert result.attributes("FusedMatMul", "transB") == [1]
    assert_same_outputs(result)


def with_another_reader(g, value):
    g.output(g.Relu(value))
    return value


NO_SWAP, SHARED = "does not swap exactly", "also read elsewhere"
# Each with its reason, or None if it is no candidate at all.
LEFT = {
    "moves-nothing": (lambda g: g.Transpose(g.weight(4, 4), perm=[0, 1]), NO_SWAP),
    "reverses-three-axes": (lambda g: g.Transpose(g.weight(4, 4, 4)), NO_SWAP),
    "swaps-the-first-axes": (lambda g: g.Transpose(g.weight(4, 4, 4), perm=[1, 0, 2]), NO_SWAP),
    "activation": (lambda g: g.Transpose(g.input("w", (4, 4))), None),
    "shared-transpose": (lambda g: with_another_reader(g, g.Transpose(g.weight(4, 4))), SHARED),
    "transpose-is-an-output": (lambda g: g.output(g.Transpose(g.weight(4, 4))), SHARED),
    "shared-folded-weight": (lambda g: with_another_reader(g, g.weight(4, 4)), SHARED),
    "folded-weight-is-an-output": (lambda g: g.output(g.weight(4, 4)), SHARED),
    "vector": (lambda g: g.weight(4), None),
}


@pytest.mark.parametrize("name", LEFT)
def test_is_left(name):
    operand, reason = LEFT[name]
    model = matmul(operand)
    alone = rewrite(model, *ONLY)
    assert alone.ops["FusedMatMul"] == 0
    if reason:
        assert reason in alone.reason("transposed-matmul")
    else:
        assert alone.reason("transposed-matmul") == ""
    assert_same_outputs(alone)
    assert_same_outputs(rewrite(model, *TRANSPOSED))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_type_without_a_kernel_is_left(dtype):
    result = rewrite(matmul(FUSED["permutation"], dtype=dtype), *TRANSPOSED)
    assert result.ops["FusedMatMul"] == 0
    assert f"not for i{np.iinfo(dtype).bits}" in result.reason("transposed-matmul")
    assert_same_outputs(result)


@pytest.mark.parametrize("options", [(), TRANSPOSED])
def test_overridable_weight_can_still_be_overridden(options):
    model = matmul(lambda g: g.Transpose(g.input(g.weight(4, 4, name="w"), (4, 4))))
    result = rewrite(model, *options)
    assert result.ops == {"Transpose": 1, "MatMul": 1}
    feed = random_feed(result.source) | {"w": np.arange(16, dtype=np.float32).reshape(4, 4)}
    np.testing.assert_allclose(evaluate(result.path, feed)[0], feed["x"] @ feed["w"].T, rtol=1e-5)
    assert_same_outputs(result)


@pytest.mark.parametrize("trans_b", [0, 1])
def test_gemm_keeps_its_factors(trans_b):
    g = Graph()
    attrs = {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": trans_b}
    g.output(g.Gemm(g.input("x", (40, 2)), g.Transpose(g.weight(40, 40)), g.weight(40), **attrs))
    result = rewrite(g.model(), *TRANSPOSED)
    assert result.ops == {"Gemm": 1} and result.attributes("Gemm", "transB") == [1]
    assert_same_outputs(result)


@pytest.mark.parametrize(
    ("head", "options", "copies"),
    [
        ("transpose", (), 1),
        ("transpose", TRANSPOSED, 1),
        ("copy", TRANSPOSED, 1),
        ("near-copy", TRANSPOSED, 2),
    ],
)
@pytest.mark.parametrize("in_branches", [False, True])
def test_tied_table_is_stored_once(head, options, copies, in_branches):
    g = Graph()
    table = g.random(500, 64)
    copy = table.T.copy()
    copy[37, 311] += head == "near-copy"
    g.constant(table, "table")
    g.input("ids", [3], np.int64)

    def logits(g):
        weight = g.Transpose("table") if head == "transpose" else copy
        g.output(g.MatMul(g.Gather("table", "ids"), weight))
        return g.proto

    if in_branches:
        branches = {name: logits(g.subgraph()) for name in ("then_branch", "else_branch")}
        g.output(g.If(g.input("flag", [], bool), **branches))
    else:
        logits(g)
    result = rewrite(g.model(), *options)
    if not (in_branches and head == "near-copy"):
        assert result.path.stat().st_size // table.nbytes == copies
    feed = {"ids": np.array([0, 311, 499])} | ({"flag": np.array(False)} if in_branches else {})
    assert_same_outputs(result, feed)


@pytest.mark.parametrize("kind", ["convolution", "encoder"])
def test_model_that_is_no_decoder_is_left_unless_insisted_on(kind):
    g = Graph()
    x = g.input("x", (1, 4, 8))
    if kind == "convolution":
        x = g.Conv(x, g.weight(4, 4, 1))
    else:
        x = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))), x)
    g.output(g.MatMul(x, g.weight(8, 8)))
    result = rewrite(g.model(), *TRANSPOSED)
    assert result.ops["FusedMatMul"] == 0
    assert "not a decoder" in result.stderr
    insisted = rewrite(g.model(), *ONLY)
    assert insisted.ops["FusedMatMul"] == 1
    assert_same_outputs(insisted)
