"""Passes treat a weight alike, whichever operator holds it and however that is spelt."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.checks import assert_same_generation, evaluate
from support.cli import GQA, rewrite
from support.decoder import Decoder
from support.formats import FP4, FP8, GATHER, NBITS, read_blocks
from support.graph import Graph

INT4 = ("--quantize", "int4")


def test_each_stack_of_a_moe_that_stays_is_reported():
    g = Graph()
    x = g.input("x", [3, 32])
    stacks = {"fc1": (4, 64, 32), "fc2": (4, 32, 64), "fc3": (4, 64, 32)}
    fc1, fc2, fc3 = (g.weight(*shape, name=name) for name, shape in stacks.items())
    operands = (x, g.input("router_probs", [3, 4]), fc1, g.weight(4, 64), fc2, "", fc3)
    g.output(
        g.MoE(*operands, domain="com.microsoft", activation_type="silu", use_sparse_mixer=1),
        [3, 32],
    )
    rewrite(g.model(), *INT4, "--report", "report.json")
    report = Path("report.json").read_text()
    for name in stacks:
        assert f"'{name}' stays in float: it is a stack of matrices" in report


def test_embedding_lookup_may_count_its_axis_from_the_end():
    g = Graph()
    table = g.weight(40, 64, name="table")
    rows = g.Gather(table, g.input("ids", [1, "n"], np.int64), axis=-2, out=g.output("rows"))
    g.MatMul(rows, g.Transpose(table), out=g.output("y"))
    result = rewrite(g.model(), *INT4)
    assert result.ops == {"Reshape": 1, GATHER: 1, NBITS: 1}
    actual, _ = evaluate(result.path, {"ids": np.arange(40)[None]})
    np.testing.assert_array_equal(actual[0], read_blocks(result, 64).values.astype(np.float32))


def quantized_then_fused(name, layers):
    cuda = ("--ep", "cuda", "--ort-version", "1.30")
    options = (*cuda, "--dtype", "f16", "--quantize", name, "--skip", "gqa")
    quantized = rewrite(Decoder(layers=layers).build(), *options, output="quantized.onnx")
    fused = rewrite(quantized.path, *cuda, output="fused.onnx")
    assert fused.ops[GQA] == layers
    return fused


@pytest.mark.usefixtures("short_context")
@pytest.mark.parametrize(("name", "op"), [("nvfp4", FP4), ("mxfp8", FP8)])
def test_left_padding_is_moved_once_for_all_layers(name, op):
    """A quantized MatMul treats each token by itself, so no layer needs to undo the move."""

    def moves(layers):
        ops = quantized_then_fused(name, layers).ops
        assert ops[op] > layers
        return {kind: n for kind, n in ops.items() if kind.startswith(("Gather", "Scatter"))}

    assert moves(4) == moves(2)


@pytest.mark.usefixtures("short_context")
def test_left_padding_passes_through_fp8_matmuls():
    """The cpu provider runs them once they are lowered."""
    fused = quantized_then_fused("mxfp8", layers=2)
    before = rewrite(fused.source, "--skip", "gqa", output="before.onnx")
    after = rewrite(fused.path, output="after.onnx")
    assert_same_generation(replace(after, source=before.path))
