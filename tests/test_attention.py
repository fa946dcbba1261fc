"""Decomposed attention becomes GroupQueryAttention, or is left correct with a reason."""

from itertools import count

import numpy as np
import onnx
import pytest
from compare_decoders import SCENARIOS, Scenario, empty_cache, open_model
from onnx import helper
from support.checks import (
    UNPADDED,
    assert_attention_is_left,
    assert_same_generation,
    assert_settled,
    disagreements,
)
from support.cli import GQA, TRANSPOSED, refuse, rewrite
from support.decoder import VOCAB, Decoder, causal, window
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")

VARIANTS = {
    **{f"opset-{n}": Decoder(opset=n) for n in (13, 14, 17, 18, 20, 23, 24)},
    **{
        f"scale-on-{on}": Decoder(scale=0.4, scale_on=on)
        for on in ("scores", "query", "both", "divisor", "cached-key")
    },
    "unscaled": Decoder(scale_on="nothing"),
    "f16": Decoder(dtype=np.float16),
    "equal-head-counts": Decoder(kv_heads=4),
    "one-kv-head": Decoder(kv_heads=1),
    "one-head": Decoder(heads=1, kv_heads=1),
    "nan-guard": Decoder(nan_guard=True),
    "softcap": Decoder(softcap=2.0),
    "sinks": Decoder(sinks=True),
    "operator": Decoder(opset=23, attention_operator=True),
    "operator-scale": Decoder(opset=24, attention_operator=True, scale=0.4),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_fuses(name):
    result = rewrite(VARIANTS[name].build())
    assert (result.ops[GQA], result.ops["Softmax"]) == (2, 0), result.stdout
    assert_same_generation(result)
    assert_settled(result)


def test_softcap_of_the_attention_operator_carries_over():
    # The decomposed twin is the reference: runtimes differ on whether the cap precedes the mask.
    twin = rewrite(Decoder(softcap=2.0).build(), "--skip", "gqa", output="twin.onnx")
    result = rewrite(Decoder(opset=23, attention_operator=True, softcap=2.0).build())
    assert result.attributes(GQA, "softcap") == [2.0, 2.0]
    result.source = twin.path
    assert disagreements(result) == {}


def test_added_nodes_are_valid_at_opset_12():
    result = rewrite(Decoder(opset=12).build())
    assert result.ops[GQA] == 2, result.stdout
    assert_same_generation(result)


class SoftmaxInF32(Decoder):
    def softmax(self, scores):
        return self.g.cast(super().softmax(self.g.cast(scores, np.float32)))


def test_f32_island_in_an_f16_model():
    result = rewrite(SoftmaxInF32(dtype=np.float16).build(), *TRANSPOSED)
    assert result.ops[GQA] == 2
    assert_same_generation(result)


def test_static_batch_of_one():
    result = rewrite(Decoder(batch=1).build())
    assert result.ops[GQA] == 2
    padded = Scenario(("000111",), (1, 3))
    assert_same_generation(result, {"padded": padded, "chunked": SCENARIOS["chunked"]})


@pytest.mark.parametrize("has_positions", [True, False])
def test_no_attention_mask_input(has_positions):
    result = rewrite(Decoder(has_mask=False, has_positions=has_positions).build())
    assert result.ops[GQA] == 2
    assert_same_generation(result, UNPADDED)


class TiledHeads(Decoder):
    """Query head h reads KV head h % kv_heads, which is not how GQA groups them."""

    def repeat(self, x):
        return super().repeat(x, axis=1)


class SoftmaxOverHeads(Decoder):
    def softmax(self, scores):
        return self.g.Softmax(scores, axis=1)


class ScaleByHead(Decoder):
    def cap(self, scores):
        return self.g.Mul(scores, self.g.random(1, self.heads, 1, 1))


class UnevenSoftcap(Decoder):
    def cap(self, scores):
        return self.g.Mul(self.g.Tanh(self.g.Div(scores, 2.0)), 5.0)


class ScaledWeights(Decoder):
    def softmax(self, scores):
        return self.g.Mul(super().softmax(scores), 0.5)


class SwappedCaches(Decoder):
    """Each layer attends to its own past, but writes the other layer's present."""

    def remember(self, x, part):
        out = f"present.{1 - self.layer}.{part}"
        return self.repeat(
            self.g.Concat(f"past_key_values.{self.layer}.{part}", x, axis=2, out=out)
        )


class NewestFirst(Decoder):
    def remember(self, x, part):
        name = f"{self.layer}.{part}"
        return self.repeat(
            self.g.Concat(x, f"past_key_values.{name}", axis=2, out=f"present.{name}")
        )


class CacheChangedBeforeUse(Decoder):
    """The cache holds values that change again before they are used."""

    def repeat(self, x):
        return super().repeat(self.g.Tanh(x))


class CacheReadElsewhere(Decoder):
    """The layer's output also depends on the cache's last slot, which compaction would move."""

    def feed_forward(self, x):
        last = self.g.Gather(f"present.{self.layer}.value", [-1], axis=2)
        return self.g.Add(super().feed_forward(x), self.g.Reshape(last, [0, 1, self.hidden]))


class MixesNeighbours(Decoder):
    """Between the attentions, each token gets the sum of those before it."""

    def feed_forward(self, x):
        real = self.g.unsqueeze(self.g.Gather(self.g.cast("attention_mask"), self.slots, axis=1), 2)
        return self.g.CumSum(self.g.Mul(super().feed_forward(x), real), 1)


class SharesTheFirstCache(Decoder):
    """The second layer attends to the first layer's keys and values."""

    def remember(self, x, part):
        super().remember(x, part)
        return self.repeat(f"present.0.{part}")


class ScaleGrowsWithLength(Decoder):
    def cap(self, scores):
        return self.g.Mul(scores, self.g.Log(self.g.cast(self.total)))


class QueriesScaledBySlot(Decoder):
    def attend(self, q, k, v):
        return super().attend(self.g.Mul(q, self.g.Sqrt(self.g.cast(self.query_slot))), k, v)


class GatedByQueries(Decoder):
    def attend(self, q, k, v):
        return self.g.Mul(super().attend(q, k, v), self.g.Sigmoid(q))


class ClippedProjections(Decoder):
    def project(self, x):
        return [self.g.Clip(y, -1.0, 1.0) for y in super().project(x)]


class ValuesFromAnotherInput(Decoder):
    def project(self, x):
        return [*super().project(x)[:2], super().project(self.g.Tanh(x))[2]]


class KeysAreValues(Decoder):
    def project(self, x):
        q, k, _ = super().project(x)
        return q, k, k


class HeadsSplitTheOtherWay(Decoder):
    def project_heads(self, x):
        shape = self.g.shape(self.rows, self.new, self.head, -1)
        return [
            self.g.Transpose(self.g.Reshape(y, shape), perm=[0, 3, 1, 2]) for y in self.project(x)
        ]


class HeadsMergedTheOtherWay(Decoder):
    def attend(self, q, k, v):
        return self.g.Transpose(super().attend(q, k, v), perm=[0, 3, 2, 1])


class TokensAndHeadsScrambled(Decoder):
    def project_heads(self, x):
        return [
            self.g.Reshape(y, self.g.shape(self.rows, -1, self.new, self.head))
            for y in self.project(x)
        ]


class SinksByQuery(Decoder):
    def softmax(self, scores):
        g = self.g
        sinks = g.Expand(g.cast(self.query_slot), g.shape(self.rows, self.heads, self.new, 1))
        return g.cut(g.Softmax(g.Concat(scores, sinks, axis=-1), axis=-1), 0, -1)


class CausalFromTheTopLeft(Decoder):
    """Without past inputs, the operator's own causal mask does not count the cache."""

    def attend(self, q, k, v):
        k, v = self.remember(k, "key"), self.remember(v, "value")
        return self.g.Attention(q, k, v, self.visible(), is_causal=1)


class AddsFirstToken(Decoder):
    def feed_forward(self, x):
        first = self.g.Gather(
            self.g.Gather(self.g.weight(VOCAB, self.hidden), "input_ids"), [0], axis=1
        )
        return self.g.Add(super().feed_forward(x), first)


class AddsPositionsInEachLayer(Decoder):
    def feed_forward(self, x):
        return self.g.Add(
            super().feed_forward(x), self.g.Gather(self.g.weight(32, self.hidden), "position_ids")
        )


class AddsSlotsInEachLayer(Decoder):
    def feed_forward(self, x):
        return self.g.Add(
            super().feed_forward(x), self.g.Gather(self.g.weight(32, self.hidden), self.slots)
        )


@pytest.mark.parametrize(
    "kind",
    [
        UnevenSoftcap,
        SwappedCaches,
        MixesNeighbours,
        AddsPositionsInEachLayer,
        AddsSlotsInEachLayer,
        AddsFirstToken,
        QueriesScaledBySlot,
        GatedByQueries,
        ClippedProjections,
        ValuesFromAnotherInput,
        KeysAreValues,
        HeadsSplitTheOtherWay,
        HeadsMergedTheOtherWay,
    ],
)
def test_unusual_decoder_fuses(kind):
    result = rewrite(kind().build())
    assert result.ops[GQA] == 2, result.stdout
    assert_same_generation(result)


NO_SCALE = "changes the attention scores"
LEFT = {
    "tiled-heads": (TiledHeads(), "does not pair query heads with the cached keys"),
    "softmax-over-heads": (SoftmaxOverHeads(), "not over the keys"),
    "scale-by-head": (ScaleByHead(), NO_SCALE),
    "scaled-weights": (ScaledWeights(), "changes the attention weights"),
    "newest-first": (NewestFirst(), "puts the new tokens before the KV cache"),
    "cache-changed-before-use": (CacheChangedBeforeUse(), "come from Tanh"),
    "cache-read-elsewhere": (CacheReadElsewhere(has_mask=False), "also read by Gather"),
    "shares-the-first-cache": (SharesTheFirstCache(), "also read by MatMul"),
    "scale-grows-with-length": (ScaleGrowsWithLength(), NO_SCALE),
    "sinks-by-query": (SinksByQuery(), "an extra column"),
    "causal-from-the-top-left": (CausalFromTheTopLeft(opset=23), "neither causal nor"),
    "zero-scale": (Decoder(scale=0.0), NO_SCALE),
    "negative-scale": (Decoder(scale=-0.25), NO_SCALE),
    "negative-softcap": (Decoder(softcap=-2.0), NO_SCALE),
    "head-size-12": (Decoder(head=12), "not a multiple of 8"),
}


@pytest.mark.parametrize("name", LEFT)
def test_unusual_decoder_is_left(name):
    decoder, reason = LEFT[name]
    result = rewrite(decoder.build())
    assert_attention_is_left(result, reason)
    assert_same_generation(result)


@pytest.mark.parametrize("stray_layer", [0, 1, 2])
def test_one_layer_that_cannot_fuse(stray_layer):
    class Stray(Decoder):
        def cap(self, scores):
            return self.g.Softsign(scores) if self.layer == stray_layer else scores

    result = rewrite(Stray(layers=3).build())
    assert result.ops[GQA] == 2
    assert "2 of 3 layers" in result.stdout
    assert "Softsign" in result.reason("gqa")
    assert_same_generation(result)
    assert_settled(result)
    assert "gqa" in refuse(result.source, "--require", "gqa", status=1)


def test_reshape_that_mixes_tokens_and_heads_is_no_head_split():
    result = rewrite(TokensAndHeadsScrambled(layers=1).build())
    assert result.ops[GQA] == 1
    assert_same_generation(result)


def test_layers_do_not_pay_for_padding():
    def moves(layers):
        ops = rewrite(Decoder(layers=layers).build()).ops
        assert ops[GQA] == layers
        return {op: n for op, n in ops.items() if op.startswith(("Gather", "Scatter"))}

    assert moves(6) == moves(2)


def test_skipping_gqa_keeps_every_input_working():
    result = rewrite(Decoder(rules=(window(4), causal)).build(), "--skip", "gqa")
    assert "When you call this model" not in result.stdout
    assert_same_generation(
        result, {**SCENARIOS, "batched-chunks": Scenario(("101", "011"), (3, 2))}
    )


class Multimodal(Decoder):
    """Takes embeddings and positions on three axes, and returns each layer's hidden state."""

    def embed(self):
        self.g.input("position_ids", [3, "batch", "sequence"], np.int64)
        return self.g.input("inputs_embeds", ["batch", "sequence", self.hidden])

    def angles(self, base):
        g = self.g
        angles = g.Mul(g.unsqueeze(g.cast("position_ids"), 3), self.frequencies(base))
        sections = enumerate([(0, 2), (2, 5), (5, 8)])
        return g.Concat(*(g.cut(g.Gather(angles, axis), *cut) for axis, cut in sections), axis=-1)

    def block(self, x):
        hidden = self.g.Identity(super().block(x), out=f"hidden.{self.layer}")
        return self.g.output(hidden, ["batch", "sequence", self.hidden])


def test_embeddings_with_three_position_axes_and_hidden_states():
    def real_rows(path):
        session, rng = open_model(path), np.random.default_rng(0)
        names = [output.name for output in session.get_outputs()]
        cache, mask, rows = empty_cache(session, 2, {}), np.zeros((2, 0), np.int64), []
        for step in np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]]), np.ones((2, 1), np.int64):
            mask = np.hstack([mask, step])
            feed = {name: past.astype(np.float32) for name, past in cache.items()} | {
                "inputs_embeds": rng.standard_normal((*step.shape, 32), np.float32),
                "position_ids": rng.integers(0, 20, (3, *step.shape)),
                "attention_mask": mask,
            }
            out = dict(zip(names, session.run(None, feed), strict=True))
            cache = {name: out[name.replace("past_key_values", "present")] for name in cache}
            rows += [out[name][step == 1].ravel() for name in ("logits", "hidden.0", "hidden.1")]
        return np.concatenate(rows)

    result = rewrite(Multimodal(has_positions=False).build())
    assert result.attributes(GQA, "do_rotary", 0) == [0, 0], result.stdout
    np.testing.assert_allclose(real_rows(result.path), real_rows(result.source), atol=1e-4)


def test_attention_weights_as_an_output_are_kept():
    class Exposed(Decoder):
        def softmax(self, scores):
            return self.g.output(super().softmax(scores))

    result = rewrite(Exposed().build())
    assert_attention_is_left(result, "also a graph output")
    assert_same_generation(result)


def renamed(graph, suffix):
    """The graph's nodes, with a suffix on their own names and on those that they define."""
    defined = {name for node in graph.node for name in node.output}
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    for node in nodes:
        node.name += suffix
        node.input[:] = [name + suffix if name in defined else name for name in node.input]
        node.output[:] = [name + suffix for name in node.output]
    return nodes


def merged(model):
    """An If with the decoder in both branches: one for the prompt and one for the rest."""
    graph, g = model.graph, Graph()

    def branch(suffix):
        outputs = [helper.make_value_info(o.name + suffix, o.type) for o in graph.output]
        return helper.make_graph(renamed(graph, suffix), suffix, [], outputs)

    g.numbers = count(10**6)
    has_past = g.Greater(g.size("past_key_values.0.key", 2), 0)
    names = [output.name for output in graph.output]
    g.If(has_past, then_branch=branch(".cached"), else_branch=branch(".prompt"), out=names)
    graph.ClearField("node")
    graph.MergeFrom(g.proto)
    return model


def in_function(model):
    graph = model.graph
    inputs = [value.name for value in (*graph.input, *graph.initializer)]
    outputs = [output.name for output in graph.output]
    model.functions.append(
        helper.make_function("local", "Body", inputs, outputs, graph.node, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    graph.ClearField("node")
    graph.node.append(helper.make_node("Body", inputs, outputs, "body", domain="local"))
    return model


def test_a_branch_on_the_length_of_the_cache_is_left():
    result = rewrite(merged(Decoder().build()))
    assert GQA.encode() not in result.path.read_bytes()
    assert "inside a branch" in result.reason("gqa")
    assert_same_generation(result)


def test_a_local_function_is_inlined():
    result = rewrite(in_function(Decoder().build()))
    assert (result.ops[GQA], len(result.model.functions)) == (2, 0)
    assert_same_generation(result)
    kept = rewrite(result.source, "--skip", "inline")
    assert "local function 'Body'" in kept.reason("gqa")
    assert_same_generation(kept)


class ZeroesEmptyRows(Decoder):
    """Zeroes the result of each token that sees fewer than `fewest` keys."""

    fewest = 1.0

    def attend(self, q, k, v):
        g = self.g
        empty = g.Less(g.ReduceSum(g.cast(self.visible()), [-1]), self.fewest)
        return g.Where(empty, 0.0, super().attend(q, k, v))


@pytest.mark.parametrize(("fewest", "is_kept"), [(1.0, False), (3.0, True)])
def test_guard_on_the_result_goes_only_if_it_spares_real_tokens(fewest, is_kept):
    decoder = ZeroesEmptyRows()
    decoder.fewest = fewest
    result = rewrite(decoder.build())
    assert result.ops[GQA] == 2
    assert ("Less" in result.ops) == is_kept
    assert_same_generation(result)


def test_padding_is_moved_after_a_norm_has_narrowed_its_result():
    result = rewrite(Decoder().build(), "--dtype", "f16", "--skip", "rms-norm")
    assert result.ops[GQA] == 2
    assert_settled(result)
