"""The mha pass, and lowering what ONNX Runtime's transformers optimizer makes."""

from dataclasses import dataclass

import numpy as np
import pytest
from support.checks import (
    VERIFY,
    assert_same_generation,
    assert_same_outputs,
    assert_settled,
    evaluate,
)
from support.cli import GQA, refuse, rewrite, run, save
from support.decoder import Decoder
from support.decoder_forms import CHUNKS, Alibi, BiasFromActivations, BiasFromTheCache
from support.encoders import HEADS, HIDDEN, SIZE, Encoder
from support.graph import Graph

MHA = "MultiHeadAttention"
STANDARD = ("--ep", "onnx-standard")
CUDA = ("--ep", "cuda", "--dtype", "f16", "--ort-version", "1.32")
MS = {"domain": "com.microsoft"}
ENCODERS = [
    *(Encoder(mask) for mask in (None, "additive", "infinite", "select", "fill", "band")),
    Encoder(cross=True),
    Encoder(cross=True, mask="select", position_bias=True),
    Encoder(flat_heads=True),
    Encoder(flat_heads=True, cross=True, value_size=12),
    Encoder(value_size=4, position_bias=True),
    Encoder(opset=13),
]


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
def test_an_encoder_is_fused_and_lowered(encoder):
    result = rewrite(encoder.build())
    assert (result.ops[MHA], result.ops["Softmax"], result.ops["Transpose"]) == (2, 0, 0)
    assert "gqa" not in result.stdout and "When you call" not in result.stdout
    assert_same_outputs(result, encoder.feed())
    assert_settled(result)
    lowered = rewrite(result.path, *STANDARD, output="lowered.onnx")
    assert {node.domain for node in lowered.model.graph.node} == {""}
    assert_same_outputs(lowered, encoder.feed())


@pytest.mark.parametrize(
    "encoder",
    [
        Encoder("infinite", nan_guard=True),
        Encoder("fill", nan_guard=True, cross=True),
        Encoder("select", nan_guard=True),
        Encoder("additive"),
    ],
    ids=repr,
)
def test_a_row_that_sees_no_key_gives_what_it_did(encoder):
    result = rewrite(encoder.build())
    assert (result.ops[MHA], result.ops["IsNaN"]) == (2, 0)
    assert_same_outputs(result, encoder.feed(("0000", "0110")))


@pytest.mark.parametrize(
    ("mask", "inputs", "causal"), [("nothing", 3, 0), ("causal", 3, 1), ("band", 6, 0)]
)
def test_a_plain_mask_needs_no_bias(mask, inputs, causal):
    result = rewrite(Encoder(mask).build())
    assert [len(node.input) for node in result.nodes(MHA)] == [inputs] * 2
    assert result.attributes(MHA, "unidirectional", 0) == [causal] * 2
    assert_same_outputs(result, Encoder(mask).feed(("1" * 130,)))
    lowered = rewrite(result.path, *STANDARD, output="lowered.onnx")
    assert_same_outputs(lowered, Encoder(mask).feed())


@pytest.mark.parametrize("mask", ["band and sinks", "near blocks", "float band"])
def test_a_mask_that_shows_only_in_long_sequences_stays(mask):
    assert_same_outputs(rewrite(Encoder(mask).build()), Encoder(mask).feed(("1" * 1300,)))


@dataclass
class GivenBias(Encoder):
    shape: tuple = ("rows", "heads", "queries", "keys")

    def masked(self, scores, x, source):
        if not any(value.name == "bias" for value in self.g.proto.input):
            self.g.input("bias", self.shape)
        return self.g.Add(scores, "bias")


@pytest.mark.parametrize("shape", [(3, 1, 1, 5), (1, HEADS, 5, 1), (3, HEADS, 5, 5)])
def test_a_bias_of_unknown_sizes_may_be_broadcast(shape):
    result = rewrite(GivenBias(None).build())
    bias = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert result.ops[MHA] == 2
    assert_same_outputs(result, Encoder(None).feed() | {"bias": bias})


class TwoMasks(Encoder):
    def masked(self, scores, x, source):
        return self.g.Add(super().masked(scores, x, source), -1.0)


def test_hidden_rows_are_announced_where_they_may_differ():
    assert "all keys are hidden" in rewrite(TwoMasks("select").build()).stdout


class RoundsScores(Encoder):
    def masked(self, scores, x, source):
        return self.g.cast(self.g.cast(scores, bool))


def test_scores_that_pass_through_bool_are_left():
    assert rewrite(RoundsScores(None).build()).ops[MHA] == 0


def test_what_is_lowered_does_not_count_as_fused():
    run(rewrite(Encoder().build()).path, *STANDARD, "--require", "mha", status=1)


def test_qkv_is_packed_for_cuda_and_unpacked_for_the_cpu():
    result = rewrite(Encoder().build(), *CUDA, *VERIFY)
    assert [list(node.input[1:3]) for node in result.nodes(MHA)] == [["", ""]] * 2
    assert result.ops["MatMul"] == 4
    assert_settled(result)
    back = rewrite(result.path, "--ep", "cpu", "--dtype", "f32", output="back.onnx")
    feed = Encoder().feed()
    assert back.ops[MHA] == 2
    np.testing.assert_allclose(evaluate(back.path, feed), evaluate(result.source, feed), atol=0.03)


@pytest.mark.parametrize(
    ("decoder", "concats_of_cache"),
    [
        (Alibi(kv_heads=4), 0),
        (Alibi(), 4),
        (Decoder(rules=(CHUNKS,), kv_heads=4, nan_guard=True, mask_form="infinite"), 0),
        (BiasFromActivations(kv_heads=4), 0),
        (BiasFromTheCache(kv_heads=4), 4),
    ],
)
def test_a_decoder_that_is_no_gqa_is_fused(decoder, concats_of_cache):
    result = rewrite(decoder.build())
    assert (result.ops[MHA], result.ops[GQA]) == (2, 0)
    outputs = [node.output[0] for node in result.nodes("Concat")]
    assert sum(name.startswith("present") for name in outputs) == concats_of_cache
    assert_same_generation(result)
    assert_settled(result)


def test_alibi_keeps_its_precision_far_into_a_sequence_in_f16():
    result = rewrite(Alibi(kv_heads=4).build(), *CUDA, "--max-seq-len", 2048, *VERIFY)
    assert result.ops[MHA] == 2


@pytest.mark.parametrize("kv_heads", [2, 4])
def test_a_later_run_makes_gqa_of_it(kv_heads):
    first = rewrite(Decoder(kv_heads=kv_heads).build(), "--skip", "gqa", output="mha.onnx")
    result = rewrite(first.path, "--max-seq-len", 256)
    assert (first.ops[MHA], result.ops[MHA], result.ops[GQA]) == (2, 0, 2)
    assert_same_generation(result)


@pytest.mark.parametrize(
    ("decoder", "reason"), [(Alibi(softcap=5.0), "softcap"), (Alibi(sinks=True), "sinks")]
)
def test_what_the_operator_lacks_is_left(decoder, reason):
    result = rewrite(decoder.build())
    assert result.ops[MHA] == 0 and reason in result.reason("mha")


def padding_mask(g, kind, total):
    masks = {
        "lengths": np.array([total, total - 2]),
        "matrix": np.array([[1] * total, [0, 1] + [1] * (total - 3) + [0]]),
        "by query": np.ones((2, 3, total)) * (np.arange(total) != 1),
    }
    return g.constant(masks[kind].astype(np.int32)) if kind else ""


@pytest.mark.parametrize("mask", [None, "lengths", "matrix", "by query"])
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (4, 0), (4, 1)])
@pytest.mark.parametrize("op", [MHA, "Attention"])
def test_the_optimizers_attention_is_lowered(op, past, causal, mask):
    g = Graph()
    x, padding = g.input("x", [2, 3, HIDDEN]), padding_mask(g, mask, past + 3)
    bias, added = g.weight(3 * HIDDEN), g.weight(1, HEADS, 3, past + 3)
    attrs = {"num_heads": HEADS, "unidirectional": causal, **MS}
    cache = [2, HEADS, past, SIZE]
    if op == MHA:
        qkv = [g.MatMul(x, g.random(HIDDEN, HIDDEN, scale=0.2)) for _ in "qkv"]
        pasts = [g.input(name, cache) for name in ("keys", "values")] if past else []
        outputs = g.op(op, *qkv, bias, padding, added, *pasts, out=3, **attrs)
    else:
        weight, both = g.random(HIDDEN, 3 * HIDDEN, scale=0.2), [2, *cache]
        both = g.input("past", both) if past else ""
        # The kernel takes no attention_bias beside a past.
        outputs = g.op(op, x, weight, bias, padding, both, "" if past else added, out=2, **attrs)
    for name in outputs:
        g.output(name)
    result = rewrite(g.model(), *STANDARD)
    assert {node.domain for node in result.model.graph.node} == {""}
    assert_same_outputs(result)


def test_keys_that_are_split_into_heads_get_no_bias():
    g = Graph()
    keys = [g.input(name, [2, HEADS, 5, SIZE]) for name in "kv"]
    query = g.input("q", [2, 3, HIDDEN])
    g.output(g.op(MHA, query, *keys, g.weight(3 * HIDDEN), num_heads=HEADS, **MS))
    assert_same_outputs(rewrite(g.model(), *STANDARD))


def test_causal_attention_over_other_keys_is_refused():
    g = Graph()
    keys = g.input("k", [2, 5, HIDDEN])
    g.output(
        g.op(MHA, g.input("q", [2, 3, HIDDEN]), keys, keys, num_heads=4, unidirectional=1, **MS)
    )
    assert "a new key for each query" in refuse(save(g.model()), *STANDARD)


@pytest.mark.parametrize("has_extras", [False, True])
def test_the_optimizers_embedding_is_lowered(has_extras):
    g = Graph()
    ids, mask = (g.input(name, ["batch", "new"], np.int32) for name in ("ids", "mask"))
    segments = [mask, g.weight(2, HIDDEN)] if has_extras else ["", ""]
    tables = [g.weight(9, HIDDEN), g.weight(9, HIDDEN), segments[1]]
    operands = [ids, segments[0], *tables, g.weight(HIDDEN), g.weight(HIDDEN), mask]
    y, lengths, total = g.EmbedLayerNormalization(*operands, *[ids] * has_extras, out=3, **MS)
    g.output(y), g.output(lengths, dtype=np.int32), g.output(total)
    feed = {"ids": np.int32([[3, 1, 8], [0, 2, 2]]), "mask": np.int32([[1, 1, 1], [1, 0, 0]])}
    assert_same_outputs(rewrite(g.model(), *STANDARD), feed)


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_t5s_position_bias_is_lowered(is_bidirectional):
    """Only CUDA has the operator, so the reference is T5's formula."""
    g = Graph()
    table, length = g.random(HEADS, 32), g.input("length", [], np.int64)
    attrs = {"max_distance": 128, "is_bidirectional": is_bidirectional, **MS}
    g.output(g.RelativePositionBias(table.reshape(32, HEADS), length, length, **attrs))
    offset = np.arange(150) - np.arange(150)[:, None]
    count = 16 if is_bidirectional else 32
    distance = abs(offset) if is_bidirectional else np.maximum(-offset, 0)
    exact = count // 2
    share = np.log(np.float32(np.maximum(distance, 1) / exact)) / np.log(np.float32(128 / exact))
    bucket = np.minimum(exact + (share * exact).astype(int), count - 1)
    bucket = np.where(distance < exact, distance, bucket) + is_bidirectional * count * (offset > 0)
    (actual,) = evaluate(rewrite(g.model(), *STANDARD).path, {"length": np.array(150)})
    np.testing.assert_array_equal(actual[0], table[:, bucket])
