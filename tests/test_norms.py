"""Norms and activations fuse only into operators that mean the same."""

import numpy as np
import pytest
from support.checks import assert_same_outputs
from support.cli import rewrite
from support.graph import Graph


def function_of_x(body, opset=18, dtype=np.float32, shape=(2, 4, 4)):
    g = Graph(opset, dtype)
    g.output(body(g, g.input("x", shape)))
    return g.model()


def rms(g, x, exponent=2.0, axis=-1, gain=(4,)):
    root = g.Sqrt(g.Add(0.25, g.mean(g.Pow(g.Abs(x) if exponent == 3 else x, exponent), axis)))
    return g.Mul(g.weight(*gain), g.Mul(x, g.Reciprocal(root)))


def layer_norm(g, x):
    return g.Add(rms(g, g.Sub(x, g.mean(x))), g.weight(4))


def erf_gelu(g, x, divisor=2**0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, divisor)), 1.0)), 0.5)


def tanh_gelu(g, x, cubic=0.044715):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), cubic)), (2 / np.pi) ** 0.5)
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


def quick_gelu(g, x):
    return g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))


@pytest.mark.parametrize("opset", [13, 18, 23])
@pytest.mark.parametrize("body", [rms, layer_norm, erf_gelu, tanh_gelu, quick_gelu])
def test_becomes_one_node(body, opset):
    result = rewrite(function_of_x(body, opset), "--ort-version", "1.27")
    assert result.ops.total() == 1, result.stdout
    assert_same_outputs(result)


NEAR_MISSES = {
    "cubed": lambda g, x: rms(g, x, exponent=3.0),
    "middle-axis": lambda g, x: rms(g, x, axis=1),
    **{
        f"gain-{gain}": lambda g, x, gain=gain: rms(g, x, gain=gain)
        for gain in [(1,), (4, 1), (1, 1, 4), (1, 1, 1, 4)]
    },
    "centred-on-another-axis": lambda g, x: g.Add(rms(g, g.Sub(x, g.mean(x, 1))), g.weight(4)),
    "erf-divisor": lambda g, x: erf_gelu(g, x, 1.42),
    "tanh-cubic": lambda g, x: tanh_gelu(g, x, 0.045),
    "gate-of-another": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, g.weight(4)))),
    "factor-adds-an-axis": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, g.weight(1, 1, 1, 1)))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_keeps_its_results(name):
    result = rewrite(function_of_x(NEAR_MISSES[name]))
    fused = [op for op in result.ops if op.endswith(("Normalization", "Gelu"))]
    # What follows the odd centring is an RMS norm.
    assert fused == (["SimplifiedLayerNormalization"] if name == "centred-on-another-axis" else [])
    assert_same_outputs(result)


def test_type_without_a_kernel_is_left():
    result = rewrite(function_of_x(quick_gelu, dtype=np.float64))
    assert result.ops["Sigmoid"] == 1
    assert_same_outputs(result)


def test_norms_share_a_cast_exponent_and_keep_their_own_epsilons():
    def body(g, x):
        two = g.cast(g.constant(2))
        x = g.Mul(g.Div(x, g.Sqrt(g.Add(g.mean(g.Pow(x, two)), 0.5))), g.weight(4))
        return rms(g, x, two)

    result = rewrite(function_of_x(body, opset=23))
    assert result.attributes("RMSNormalization", "epsilon") == [0.5, 0.25]
    assert_same_outputs(result)


@pytest.mark.parametrize("norm", [rms, layer_norm])
@pytest.mark.parametrize(
    "residual", [(4,), (4, 4), (1, 4, 4), (2, 1, 4), (2, 4, 4), ("n", 1, 4, 4)], ids=str
)
@pytest.mark.parametrize("order", [1, -1])
def test_residual_of_any_shape_on_either_side(norm, residual, order):
    model = function_of_x(lambda g, x: norm(g, g.Add(*[x, g.input("r", residual)][::order])))
    # This target takes both skip norms. The CPU can run them too.
    result = rewrite(model, "--ep", "cuda", "--ort-version", "1.32")
    fused = "SimplifiedLayerNormalization" if norm is rms else "LayerNormalization"
    assert set(result.ops) == ({f"Skip{fused}"} if residual == (2, 4, 4) else {"Add", fused})
    assert_same_outputs(result)


def test_residual_that_broadcasts_only_at_run_time():
    g = Graph()
    g.output(rms(g, g.Add(g.input("x", ("a", 3, 4)), g.input("r", ("b", 3, 4)))))
    result = rewrite(g.model())
    assert result.ops == {"Add": 1, "SimplifiedLayerNormalization": 1}
    assert_same_outputs(result, {"x": g.random(1, 3, 4), "r": g.random(2, 3, 4)})


@pytest.mark.parametrize("reader", ["output", "branch"])
def test_residual_sum_survives(reader):
    g = Graph()
    total = g.Add(g.input("x", (2, 4, 4)), g.input("r", (2, 4, 4)), out="sum")
    g.output(rms(g, total))
    if reader == "branch":
        yes, no = g.subgraph(), g.subgraph()
        yes.output(yes.Neg(total))
        no.output(no.Abs(total))
        total = g.If(g.input("flag", [], bool), then_branch=yes.proto, else_branch=no.proto)
    g.output(total)
    result = rewrite(g.model())
    assert result.ops["SkipSimplifiedLayerNormalization"] == 1
    assert_same_outputs(result)


@pytest.mark.parametrize(
    ("target", "is_fused"),
    [(("cpu", "1.24"), True), (("cuda", "1.24"), False), (("cuda", "1.30"), True)],
)
def test_f16_skip_norm_only_where_it_cannot_overflow(target, is_fused):
    g = Graph(dtype=np.float16)
    wide = g.cast(g.Add(g.input("x", (1, 2, 64)), g.input("r", (1, 2, 64))), np.float32)
    root = g.Sqrt(g.Add(g.mean(g.Pow(wide, np.float32(2))), np.float32(1e-5)))
    g.output(g.Mul(g.weight(64), g.cast(g.Div(wide, root))))
    result = rewrite(g.model(), "--ep", target[0], "--ort-version", target[1])
    assert result.ops["SkipSimplifiedLayerNormalization"] == is_fused
    feed = {"x": g.random(1, 2, 64), "r": g.random(1, 2, 64)}
    feed["x"][0, 0, 0] = 8000
    assert_same_outputs(result, feed, tolerance=2e-3)
