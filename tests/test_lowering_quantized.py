"""Quantized operators that others wrote become DequantizeLinear, or are refused with a reason."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from support.checks import evaluate
from support.cli import refuse, rewrite, save
from support.formats import FP4, FP8, GATHER, NBITS
from support.graph import Graph

STANDARD = ("--ep", "onnx-standard")
ROWS, BLOCK = 5, 16
IDS = {"ids": np.array([4, 0, -2, 1])}
UINT4, INT4, E4M3 = map(
    helper.tensor_dtype_to_np_dtype,
    (TensorProto.UINT4, TensorProto.INT4, TensorProto.FLOAT8E4M3FN),
)


class Weight:
    """Random codes, with the values that they stand for."""

    def __init__(self, bits=4, blocks=3, has_zeros=True):
        rng = np.random.default_rng(0)
        self.bits, self.blocks, self.length = bits, blocks, blocks * BLOCK
        self.codes = rng.integers(0, 2**bits, (ROWS, self.length), np.uint8)
        self.scales = rng.uniform(0.5, 2, (ROWS, blocks)).astype(np.float32)
        self.zeros = rng.integers(0, 2**bits, (ROWS, blocks), np.uint8) if has_zeros else None
        zeros = self.zeros.repeat(BLOCK, 1) if has_zeros else 2 ** (bits - 1)
        self.values = (self.codes.astype(np.float32) - zeros) * self.scales.repeat(BLOCK, 1)

    def packed(self, codes):
        if self.bits == 8:
            return codes
        codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
        return codes[:, ::2] | codes[:, 1::2] << 4

    def parameters(self):
        return self.scales, "" if self.zeros is None else self.packed(self.zeros)


def ms(g, op, *operands, **attrs):
    return g.op(op, *operands, domain="com.microsoft", **{"block_size": BLOCK, **attrs})


def lookup(g, codes, *parameters, **attrs):
    return ms(g, GATHER, codes, g.input("ids", ["n"], np.int64), *parameters, **attrs)


def assert_lowered_gives(g, feed, *expected):
    """With the runtime's optimizer off and on."""
    result = rewrite(g.model(), *STANDARD)
    assert not {NBITS, GATHER} & set(result.ops)
    optimized = ort.InferenceSession(result.path, providers=["CPUExecutionProvider"])
    for outputs in evaluate(result.path, feed), optimized.run(None, feed):
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-6)
    return result


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("blocks", [1, 2, 3])
@pytest.mark.parametrize("bits", [4, 8])
def test_tied_table_with_rows_of_padded_zero_points(bits, blocks, has_zeros):
    g, w = Graph(), Weight(bits, blocks, has_zeros)
    codes = g.constant(w.packed(w.codes).reshape(ROWS, blocks, -1))
    parameters = [p if isinstance(p, str) else g.constant(p) for p in w.parameters()]
    g.output(lookup(g, g.Reshape(codes, [ROWS, -1]), *parameters, bits=bits, quantize_axis=-1))
    x, bias = g.input("x", ["m", w.length - 3]), g.random(ROWS)
    g.output(ms(g, NBITS, x, codes, *parameters, "", bias, K=w.length - 3, N=ROWS, bits=bits))
    feed = IDS | {"x": np.eye(w.length - 3, dtype=np.float32)}
    assert_lowered_gives(g, feed, w.values[IDS["ids"]], w.values.T[:-3] + bias)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [UINT4, INT4])
def test_table_of_four_bit_elements(dtype, has_zeros):
    g, w = Graph(21), Weight()
    shift = 8 if dtype == INT4 else 0
    zeros = [(w.zeros.astype(np.int8) - shift).astype(dtype)] * has_zeros
    g.output(lookup(g, (w.codes.astype(np.int8) - shift).astype(dtype), w.scales, *zeros))
    assert_lowered_gives(g, IDS, *evaluate(save(g.model()), IDS))


def test_one_constant_read_as_two_weights():
    g, w = Graph(), Weight(blocks=2, has_zeros=False)
    codes, x = g.constant(w.packed(w.codes).ravel()), g.input("x", [32, 32])
    g.output(ms(g, NBITS, x, g.Reshape(codes, [ROWS, 2, 8]), w.scales, K=32, N=ROWS))
    as_bytes = g.Reshape(codes, [ROWS, 1, 16]), w.scales[:, :1]
    g.output(ms(g, NBITS, g.cut(x, 0, 16), *as_bytes, K=16, N=ROWS, bits=8))
    feed = {"x": np.eye(32, dtype=np.float32)}
    assert_lowered_gives(g, feed, *evaluate(save(g.model()), feed))


def nbits(g, w, codes=None, zeros="", groups="", **attrs):
    codes = w.packed(w.codes).reshape(ROWS, w.blocks, -1) if codes is None else codes
    x = g.input("x", [2, w.length])
    return ms(g, NBITS, x, codes, w.scales, zeros, groups, **{"K": w.length, "N": ROWS, **attrs})


def floats(g, w, op, *operands):
    return g.cast(ms(g, op, g.input("x", [2, w.length], np.float16), *operands))


ONE = np.float32(1)
REFUSALS = {
    "assigned to blocks by g_idx": lambda g, w: nbits(g, w, groups=np.zeros(w.length, np.int32)),
    "zero points are floats": lambda g, w: nbits(g, w, zeros=w.zeros.astype(np.float32)),
    "prepacked": lambda g, w: nbits(g, w, weight_prepacked=1),
    "neither 4 nor 8 bits": lambda g, w: nbits(g, w, bits=2),
    "are empty": lambda g, w: nbits(g, w, np.zeros((0, 3, 8), np.uint8)),
    "do not have the expected sizes": lambda g, w: nbits(g, w, N=ROWS - 1),
    "the caller may override": lambda g, w: nbits(g, w, g.input("b", [ROWS, 3, 8], np.uint8)),
    "not of integers": lambda g, w: lookup(g, w.codes.astype(E4M3), w.scales, bits=8),
    "quantized along their length": lambda g, w: lookup(
        g, w.codes.astype(UINT4), np.ones((1, w.length), np.float32), quantize_axis=-2
    ),
    "not a matrix": lambda g, w: lookup(g, w.codes[None], w.scales[None], bits=8, quantize_axis=2),
    "scale for quantizing its activations": lambda g, w: floats(
        g, w, FP8, w.codes.astype(E4M3), w.scales, ONE
    ),
    "quantizing its activations": lambda g, w: floats(
        g, w, FP4, w.packed(w.codes), w.zeros, ONE, ONE
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_dequantize_cannot_do_is_refused(reason):
    g = Graph(21)
    g.output(REFUSALS[reason](g, Weight()))
    assert reason in refuse(save(g.model()), "-o", "out.onnx", *STANDARD)


def test_views_are_in_scope_of_every_branch():
    g, w = Graph(), Weight()
    x = g.input("x", [w.length, w.length])
    operands = [g.constant(p) for p in (w.packed(w.codes).reshape(ROWS, 3, 8), *w.parameters())]
    branches = {}
    for side, op in ("then_branch", "Neg"), ("else_branch", "Abs"):
        inner = g.subgraph()
        inner.output(ms(inner, NBITS, inner.op(op, x), *operands, K=w.length, N=ROWS))
        branches[side] = inner.proto
    g.output(g.If(g.input("c", [], bool), **branches), [w.length, ROWS])
    for choice, sign in (True, -1), (False, 1):
        feed = {"x": np.eye(w.length, dtype=np.float32), "c": np.array(choice)}
        result = assert_lowered_gives(g, feed, sign * w.values.T)
    onnx.checker.check_model(result.model, full_check=True)
