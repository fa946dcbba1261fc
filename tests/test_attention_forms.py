"""GroupQueryAttention for shared KV caches, narrow values, gated sinks, and its own lowering."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.checks import (
    NO_MID_ROW_PADDING,
    UNPADDED,
    VERIFY,
    assert_attention_is_left,
    assert_same_generation,
    assert_settled,
)
from support.cli import GQA, rewrite
from support.decoder import Decoder, causal, window
from support.decoder_forms import GatedSinks, NarrowValues, Shared

NEWEST = ("--ort-version", "1.32", "--max-seq-len", 256)
STATIC = ("--ep", "cpu", "--features", "static-cache")


@pytest.mark.parametrize(
    "decoder", [Shared(), Shared(rules=(causal, window(3))), Shared(bases=(None,), kv_heads=4)]
)
def test_layers_share_a_cache(decoder):
    result = rewrite(decoder.build(), *NEWEST)
    assert [len(node.output) for node in result.nodes(GQA)] == [3, 1, 1]
    assert_same_generation(result, NO_MID_ROW_PADDING)
    assert_settled(result)
    assert rewrite(decoder.build(), *NEWEST, *STATIC, *VERIFY).ops[GQA] == 3


def test_rope_moves_inside_for_all_readers_of_a_cache_or_for_none():
    result = rewrite(Shared(bases=(1e4, 1e4, 500.0)).build(), *NEWEST)
    assert result.attributes(GQA, "do_rotary", 0) == [0, 0, 0]
    assert_same_generation(result)


def test_readers_of_a_cache_fuse_all_or_none():
    @dataclass
    class OneIsOdd(Shared):
        def cap(self, scores):
            return self.g.Softsign(scores) if self.layer == 2 else scores

    result = rewrite(OneIsOdd().build(), *NEWEST)
    assert_attention_is_left(result, "also read by")
    assert_same_generation(result)
    assert_attention_is_left(rewrite(Shared().build()), "--ort-version 1.27")


@pytest.mark.parametrize("decoder", [NarrowValues(), NarrowValues(kv_heads=4, sinks=True)])
def test_narrow_values_are_padded(decoder):
    result = rewrite(decoder.build(), *NEWEST)
    assert result.ops[GQA] == 2
    assert_same_generation(result)
    assert_settled(result)


def test_narrow_values_without_groups_go_to_mha_unless_the_cache_is_static():
    model = NarrowValues(kv_heads=4).build()
    result = rewrite(model, *NEWEST)
    assert result.ops["MultiHeadAttention"] == 2
    assert_same_generation(result)
    static = rewrite(model, *NEWEST, *STATIC, *VERIFY)
    assert (
        static.ops[GQA],
        static.model.graph.input[-1].type.tensor_type.shape.dim[3].dim_value,
    ) == (2, 16)


@pytest.mark.parametrize(
    "decoder",
    [GatedSinks(), GatedSinks(keeps_axis=True, sinks_shape=(4, 1, 1)), GatedSinks(sinks_shape=())],
)
def test_sinks_may_be_a_gate(decoder):
    result = rewrite(decoder.build(), *NEWEST)
    assert (result.ops[GQA], result.ops["ReduceLogSumExp"]) == (2, 0)
    assert_same_generation(result)


def test_another_gate_is_no_sink():
    result = rewrite(GatedSinks(sign="Neg").build(), *NEWEST)
    assert_attention_is_left(result, "also read by ReduceLogSumExp")
    assert_same_generation(result)


@pytest.mark.parametrize(
    "decoder",
    [
        Decoder(),
        Decoder(rules=(causal, window(3)), softcap=4.0, sinks=True, interleaved=True),
        Decoder(has_mask=False, has_positions=False),
    ],
)
def test_a_lowered_gqa_fuses_again(decoder):
    fused = rewrite(decoder.build(), *NEWEST, output="fused.onnx")
    lowered = rewrite(fused.path, "--ep", "onnx-standard", output="lowered.onnx")
    result = rewrite(lowered.path, "--ep", "cpu", *NEWEST)
    assert lowered.ops[GQA] == 0
    assert result.attributes(GQA, "do_rotary") == [1, 1]
    assert result.attributes(GQA, "local_window_size") == fused.attributes(GQA, "local_window_size")
    assert result.ops["Gather"] <= fused.ops["Gather"]
    assert_same_generation(result, NO_MID_ROW_PADDING if decoder.has_mask else UNPADDED)


def test_a_cache_that_is_written_elsewhere_does_not_fuse():
    fused = rewrite(Decoder().build(), *NEWEST, output="fused.onnx")
    model = rewrite(fused.path, "--ep", "onnx-standard", output="lowered.onnx").model
    nodes = {node.output[0]: node for node in model.graph.node}
    repeat = nodes[nodes["present.0.key"].input[1]]
    source = nodes[repeat.input[0]]
    late = type(source)(op_type="Sign", input=[source.output[0]], output=["elsewhere"])
    repeat.input[0] = "elsewhere"
    model.graph.node.insert(list(model.graph.node).index(repeat), late)
    assert "ScatterElements" in rewrite(model, "--ep", "cpu").reason("gqa")


def lowered_static(decoder, release="1.24"):
    """From 1.25 its scatter is a TensorScatter."""
    options = ("--ep", "onnx-standard", "--ort-version", release, "--features", "static-cache")
    return rewrite(decoder.build(), *options, "--max-seq-len", 48, output="lowered.onnx")


@pytest.mark.parametrize("release", ["1.24", "1.32"])
@pytest.mark.parametrize(
    "decoder",
    [Decoder(), Decoder(rules=(causal, window(3)), softcap=4.0, sinks=True, interleaved=True)],
)
def test_a_lowered_static_cache_fuses_again(decoder, release):
    lowered = lowered_static(decoder, release)
    assert lowered.ops["ScatterElements" if release == "1.24" else "TensorScatter"] == 4
    assert_settled(lowered)
    result = rewrite(lowered.path, "--ep", "cpu", *NEWEST, *VERIFY)
    assert result.attributes(GQA, "do_rotary") == [1, 1]
    assert result.attributes(GQA, "local_window_size") == [None, 3 if decoder.sinks else None]
    assert_settled(result)


@pytest.mark.parametrize("release", ["1.24", "1.32"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Greater", "GreaterOrEqual"),  # the next token is seen
        ("LessOrEqual", "Less"),  # the last one is not
        ("And", "Or"),
        ("Max", "Min"),  # every call writes at slot 0
    ],
)
def test_a_static_cache_that_works_otherwise_does_not_fuse(old, new, release):
    model = lowered_static(Decoder(), release).model
    for node in model.graph.node:
        if node.op_type == old:
            node.op_type = new
    assert rewrite(model, "--ep", "cpu", *NEWEST).ops[GQA] == 0


@pytest.mark.parametrize("release", ["1.24", "1.32"])
@pytest.mark.parametrize(("op", "constant"), [("Min", 40), ("Mod", 5000)])
def test_a_static_cache_that_is_written_otherwise_far_in_does_not_fuse(op, constant, release):
    model = lowered_static(Decoder(), release).model
    (starts,) = (n for n in model.graph.node if n.op_type == "Max" and "guard" not in n.name)
    model.graph.initializer.append(numpy_helper.from_array(np.int64(constant), "limit"))
    change = helper.make_node(op, ["counted", "limit"], [starts.output[0]])
    starts.output[0] = "counted"
    model.graph.node.insert(list(model.graph.node).index(starts) + 1, change)
    assert "Scatter" in rewrite(model, "--ep", "cpu", *NEWEST).reason("gqa")
