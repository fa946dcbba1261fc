"""Odd models that must not crash or stall the tool, of the kinds that the targets in fuzz/ make.

Some faults show only in a build with the sanitizers.
"""

import numpy as np
import pytest
from onnx import numpy_helper
from support.cli import refuse, rewrite, save
from support.decoder import Decoder
from support.graph import Graph

MS = "com.microsoft"


def embedded(g):
    return g.Gather(g.weight(8, 16), g.input("ids", ["batch", "sequence"], np.int64))


def with_cache(g, layer=0):
    """The cache's inputs, and the names of an attention's outputs."""
    past = [g.input(f"past_{part}.{layer}", ["batch", 1, "past", 8]) for part in ("key", "value")]
    return past, [g.output(f"{name}.{layer}") for name in ("y", "present_key", "present_value")]


def attend(g, qkv, **attrs):
    past, out = with_cache(g)
    last = g.cast(g.ReduceSum(g.input("mask", ["batch", "slots"], np.int64), [1]), np.int32)
    operands = *qkv, *past, last, g.input("total", [], np.int32)
    g.GroupQueryAttention(*operands, domain=MS, out=out, num_heads=1, kv_num_heads=1, **attrs)
    return out[0]


def test_gather_from_a_value_of_unknown_rank():
    g = Graph()
    g.output(g.Gather(g.input("x", None), [0]))
    assert rewrite(g.model()).ops == {"Gather": 1}


@pytest.mark.parametrize("dtype", [bool, np.int32, np.uint64])
def test_attention_on_integers_is_not_lowered(dtype):
    g = Graph(23, dtype)
    x = g.input("x", ["batch", 1, "sequence", 8])
    g.output(g.Attention(x, x, x, is_causal=1))
    assert "not a float type" in refuse(save(g.model()), "--ep", "qnn")


def test_binary_operator_with_a_third_operand():
    class ScaledTwice(Decoder):
        def rotate(self, x, part):
            return self.g.Mul(2.0, 3.0, x)

    assert "Mul takes 2 inputs, and has 3" in refuse(save(ScaledTwice(layers=1).build()))


def test_axis_longer_than_any_tensor():
    g = Graph(23)
    angles = g.input("angles", ["batch", "sequence", 2**62])
    g.output(g.RotaryEmbedding(g.input("x", ["batch", "sequence", 8]), angles, angles))
    assert "its shapes are not known" in refuse(save(g.model()), "--ep", "qnn")


def test_fixed_prompt_too_long_to_probe():
    g = Graph(23)
    x = g.input("x", [1, 1, 2**16, 8])
    past, out = with_cache(g)
    g.Attention(x, x, x, "", *past, is_causal=1, out=out)
    assert "the mask is too large to check" in rewrite(g.model()).reason("gqa")


def test_lowered_window_of_the_largest_integer():
    g = Graph()
    attend(g, [g.input("x", ["batch", "sequence", 8])] * 3, local_window_size=2**63 - 1)
    result = rewrite(g.model(), "--ep", "qnn")
    (within,) = result.nodes("Less")
    assert numpy_helper.to_array(result.initializer(within.input[1])) == 2**31 - 1


def test_countless_paths_behind_a_projection():
    g = Graph()
    y = g.MatMul(g.input("x", ["rows", 32]), g.weight(32, 8))
    for _ in range(7):
        y = g.Sum(*[y] * 40)
    g.output(y)
    assert rewrite(g.model(), "--quantize", "int4").ops["MatMulNBits"] == 1


def quantized(g, x, outputs):
    """A MatMul that states its width, whatever its weight holds."""
    codes = g.rng.integers(0, 256, (8, 1, 8), np.uint8)
    return g.MatMulNBits(x, codes, g.random(8, 1), domain=MS, K=16, N=outputs, block_size=16)


def test_projections_that_claim_the_largest_width():
    g = Graph()
    x = embedded(g)
    attend(g, [quantized(g, x, 2**63 - 1) for _ in range(3)])
    assert "do not come straight from a MatMul" in rewrite(g.model()).reason("pack-qkv")


def test_projection_with_a_reader_that_has_no_first_output():
    g = Graph()
    y = g.MatMul(embedded(g), g.weight(16, 24))
    g.output(g.op("Watch", y, domain="custom", out=["", "seen"])[1])
    attend(g, [g.cut(y, start, start + 8) for start in (8, 0, 16)])
    assert rewrite(g.model()).ops["Slice"] == 3


def test_projection_cut_into_more_columns_than_fit_in_memory():
    g = Graph()
    y = g.MatMul(embedded(g), g.weight(16, 24))
    attend(g, g.Split(y, [2**39] * 3, axis=2, out=3))
    assert rewrite(g.model()).ops["Split"] == 1


def test_static_cache_of_a_layer_without_lengths():
    g = Graph()
    y = attend(g, [embedded(g)] * 3)
    past, out = with_cache(g, layer=1)
    g.GroupQueryAttention(y, y, y, *past, domain=MS, out=out, num_heads=1, kv_num_heads=1)
    assert "lacks input 5" in refuse(save(g.model()), "--features", "static-cache")


@pytest.mark.parametrize("bound", ["start", "end"])
def test_shape_of_unknown_rank_from_the_least_axis(bound):
    g = Graph()
    g.output(g.Shape(g.input("x", None), **{bound: -(2**63)}), dtype=np.int64)
    assert rewrite(g.model()).ops == {"Shape": 1}
