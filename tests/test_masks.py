"""A mask is replaced only by what it means."""

import numpy as np
import pytest
from compare_decoders import SCENARIOS, Scenario
from onnx import helper
from support.checks import (
    NO_MID_ROW_PADDING,
    assert_attention_is_left,
    assert_same_generation,
    assert_same_outputs,
    long_contexts,
)
from support.cli import GQA, rewrite
from support.decoder import Decoder, causal, causal_and, window
from support.graph import element_type

FORMS = [
    "additive",
    "mask-first",
    "infinite",
    "arithmetic",
    "ten-thousand",
    "select",
    "fill",
    "uint8",
]


@pytest.mark.parametrize("form", FORMS)
def test_any_way_to_apply_the_mask_fuses(form):
    result = rewrite(Decoder(mask_form=form, nan_guard=form == "infinite").build())
    assert result.ops[GQA] == 2
    assert_same_generation(result)


def triangle(d):
    ones = d.g.Expand(1.0, d.g.shape(d.new, d.total))
    return d.g.cast(d.g.Trilu(ones, d.past, upper=0), bool)


def cut_from_table(table):
    def rule(d):
        return d.g.Slice(table, d.g.shape(d.past, 0), d.g.shape(d.total, d.total), [0, 1])

    return rule


CAUSAL = {
    "not-greater": lambda d: d.g.Not(d.g.Greater(d.key_slot, d.query_slot)),
    "less-than-next": lambda d: d.g.Less(d.key_slot, d.g.Add(d.query_slot, 1)),
    "distance": lambda d: d.g.GreaterOrEqual(d.distance, 0),
    "in-floats": lambda d: d.g.Greater(d.g.cast(d.distance), -0.5),
    "trilu": triangle,
    "stored-triangle": cut_from_table(np.tri(128, dtype=bool)),
}


@pytest.mark.parametrize("spelling", CAUSAL)
def test_any_spelling_of_causality_fuses(spelling):
    result = rewrite(Decoder(rules=(CAUSAL[spelling],)).build())
    assert result.attributes(GQA, "local_window_size", -1) == [-1, -1], result.stdout
    assert_same_generation(result)


WINDOWS = {
    "less": (window(4), 4),
    "less-or-equal": (causal_and(lambda d: d.g.LessOrEqual(d.distance, 4)), 5),
    "subtracted": (causal_and(lambda d: d.g.Greater(d.key_slot, d.g.Sub(d.query_slot, 6))), 6),
    "own-token-only": (window(1), 1),
    "stored-band": (cut_from_table(np.tri(128, dtype=bool) & ~np.tri(128, k=-9, dtype=bool)), 9),
}


@pytest.mark.parametrize("spelling", WINDOWS)
def test_each_layer_gets_its_own_window(spelling):
    rule, size = WINDOWS[spelling]
    result = rewrite(Decoder(rules=(rule, causal)).build())
    assert result.attributes(GQA, "local_window_size", -1) == [size, -1], result.stdout
    assert "after a right-padded prompt" in result.stdout
    assert_same_generation(result, NO_MID_ROW_PADDING)


def test_window_of_4096_is_carried_exactly():
    result = rewrite(Decoder(rules=(window(4096),), layers=1, heads=2).build())
    assert result.attributes(GQA, "local_window_size") == [4096]
    assert_same_generation(result, long_contexts([4096]))


@pytest.mark.parametrize("size", [32767, 32768, 131072])
def test_window_longer_than_the_default_context_is_not_lost(size):
    result = rewrite(Decoder(rules=(window(size),)).build(), "--max-seq-len", 2 * size)
    assert result.attributes(GQA, "local_window_size") == [size, size]


def chunks(size):
    return causal_and(lambda d: d.g.Equal(d.g.Div(d.key_slot, size), d.g.Div(d.query_slot, size)))


def blind_at(value, slot):
    return causal_and(lambda d: d.g.Not(d.g.Equal(getattr(d, value), slot)))


def prefix_or(rule, size):
    return lambda d: d.g.Or(rule(d), d.g.Less(d.key_slot, size))


def window_between(low, high):
    """A window that applies only while the total length is in a range."""

    def rule(d):
        outside = d.g.Or(d.g.Less(d.total, low), d.g.Greater(d.total, high))
        return d.g.Or(outside, d.g.Less(d.distance, 8))

    return causal_and(rule)


def sees_ahead_on_token(d):
    special = d.g.unsqueeze(d.g.Equal("input_ids", 7), 1, 3)
    return d.g.Or(causal(d), special)


def table_with_a_hole():
    table = np.tri(128, dtype=bool)
    table[17, 11] = False
    return table


def by_position(d):
    return d.g.LessOrEqual(d.key_slot, d.g.unsqueeze("position_ids", 1, 3))


def window_on_odd_heads(d):
    return d.g.Less(d.distance, np.array([1000, 4, 1000, 4]).reshape(1, 4, 1, 1))


NEAR_MISSES = {
    "sees-the-next": lambda d: d.g.GreaterOrEqual(d.distance, -1),
    "misses-itself": lambda d: d.g.Greater(d.distance, 0),
    "not-causal": lambda d: d.g.GreaterOrEqual(d.key_slot, 0),
    "ignores-the-past": lambda d: d.g.GreaterOrEqual(d.distance, d.past),
    "two-sided-window": lambda d: d.g.Less(d.g.Abs(d.distance), 4),
    "chunks-of-4": chunks(4),
    "chunks-of-8192": chunks(8192),
    "dilated": causal_and(lambda d: d.g.Equal(d.g.Mod(d.distance, 2), 0)),
    "two-way-prefix": prefix_or(causal, 3),
    "window-and-first-tokens": causal_and(prefix_or(window(4096), 4)),
    "blind-at-distance-5000": blind_at("distance", 5000),
    "blind-to-slot-3000": blind_at("key_slot", 3000),
    "window-at-some-lengths": window_between(2000, 3000),
    "window-in-long-prompts": causal_and(
        lambda d: d.g.Or(d.g.Less(d.new, 2000), d.g.Less(d.distance, d.g.Sub(d.total, 3)))
    ),
    "window-of-half-the-length": causal_and(
        lambda d: d.g.LessOrEqual(d.g.Mul(d.distance, 2), d.total)
    ),
    "slots-rounded-to-f16": lambda d: d.g.LessOrEqual(
        *(d.g.cast(d.g.cast(x, np.float16)) for x in (d.key_slot, d.query_slot))
    ),
    "distance-wraps-in-int8": lambda d: d.g.GreaterOrEqual(
        d.g.cast(d.g.cast(d.distance, np.int8), np.int64), 0
    ),
    "window-when-decoding-only": causal_and(
        lambda d: d.g.Or(d.g.Greater(d.new, 1), d.g.Less(d.distance, 4096))
    ),
    "window-from-a-square": causal_and(
        lambda d: d.g.Or(
            d.g.Less(d.g.Mul(d.distance, d.distance), 10**4), d.g.Greater(d.query_slot, 300)
        )
    ),
    "token-ids": sees_ahead_on_token,
    "position-ids": by_position,
    "stored-with-a-hole": cut_from_table(table_with_a_hole()),
    "window-on-odd-heads": causal_and(window_on_odd_heads),
}


SEES_AHEAD, NO_WINDOW = "the attention is not causal", "neither causal nor"
# The other near misses are causal, and fail as windows.
REASONS = {
    "sees-the-next": SEES_AHEAD,
    "not-causal": SEES_AHEAD,
    "two-sided-window": SEES_AHEAD,
    "two-way-prefix": SEES_AHEAD,
    "slots-rounded-to-f16": SEES_AHEAD,
    "position-ids": SEES_AHEAD,
    "window-in-long-prompts": "prompts of 2000 tokens",
    "token-ids": "depends on input 'input_ids'",
}


class HeadwiseMask(Decoder):
    def visible(self):
        return self.g.Expand(super().visible(), [1, self.heads, 1, 1])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left(name):
    result = rewrite(Decoder(rules=(NEAR_MISSES[name],)).build())
    assert_attention_is_left(result, REASONS.get(name, NO_WINDOW))
    assert_same_generation(result)


@pytest.mark.parametrize("name", ["sees-the-next", "not-causal", "chunks-of-4"])
def test_near_miss_on_the_attention_operator_is_left(name):
    result = rewrite(Decoder(opset=23, attention_operator=True, rules=(NEAR_MISSES[name],)).build())
    assert_attention_is_left(result, REASONS.get(name, NO_WINDOW))
    assert_same_generation(result)


def test_mask_repeated_for_each_head_fuses():
    result = rewrite(HeadwiseMask().build())
    assert result.ops[GQA] == 2
    assert_same_generation(result)


class PositionsFromMask(Decoder):
    def positions(self):
        return self.g.Gather(self.g.CumSum("attention_mask", 1), self.slots, axis=1)


@pytest.mark.parametrize("kind", [Decoder, PositionsFromMask])
def test_padding_that_the_mask_ignores_stays_visible(kind):
    result = rewrite(kind(hides_padding=False, has_positions=False).build())
    assert result.ops[GQA] == 2
    assert_same_generation(result)


class PaddingFromTokenIds(Decoder):
    def visible(self):
        g = self.g
        real = g.Concat(
            g.Expand(True, g.shape(self.rows, self.past)), g.Greater("input_ids", 9), axis=1
        )
        return g.And(super().visible(), g.Or(g.unsqueeze(real, 1, 2), g.Equal(self.distance, 0)))


class PaddingOnlyInFirstSlots(Decoder):
    def visible(self):
        g = self.g
        real = g.unsqueeze(g.cast("attention_mask", bool), 1, 2)
        return g.And(causal(self), g.Or(real, g.Greater(self.key_slot, 11)))


class PaddingOfFirstRow(Decoder):
    def visible(self):
        g = self.g
        return g.And(causal(self), g.cast(g.Gather("attention_mask", 0), bool))


class PackedSequences(Decoder):
    """A position of 0 starts another sequence, which does not see the one before."""

    def visible(self):
        g = self.g
        return g.And(
            super().visible(), g.LessOrEqual(self.distance, g.unsqueeze("position_ids", 1, 3))
        )


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (PaddingFromTokenIds, "depends on input 'input_ids'"),
        (PaddingOnlyInFirstSlots, "attend to padding"),
        (PaddingOfFirstRow, NO_WINDOW),
        (PackedSequences, NO_WINDOW),
    ],
)
def test_other_notion_of_padding_is_kept(kind, reason):
    result = rewrite(kind().build())
    assert_attention_is_left(result, reason)
    long_padding = Scenario(("0" * 15 + "111", "1" * 18), (1,))
    assert_same_generation(result, {**SCENARIOS, "long": long_padding})


@pytest.mark.parametrize("dtype", [np.int32, np.float32, bool])
def test_attention_mask_of_another_type(dtype):
    model = Decoder().build()
    model.graph.input[1].type.tensor_type.elem_type = element_type(dtype)
    result = rewrite(model)
    assert result.ops[GQA] == 2
    assert_same_generation(result)


class Alibi(Decoder):
    def mask(self, scores):
        slopes = -(2.0 ** -np.arange(1, 5, dtype=np.float32)).reshape(1, 4, 1, 1)
        return super().mask(self.g.Add(scores, self.g.Mul(self.g.cast(self.distance), slopes)))


class WeakMask(Decoder):
    def mask(self, scores):
        return self.g.Add(scores, self.g.Where(self.visible(), 0.0, -8.0))


class MaskBeforeSoftcap(Decoder):
    def weigh(self, scores):
        return self.softmax(self.cap(self.mask(scores)))


class MaskAfterSoftmax(Decoder):
    def weigh(self, scores):
        return self.g.Mul(self.softmax(scores), self.g.cast(self.visible()))


class MaskScaledAway(Decoder):
    def mask(self, scores):
        return self.g.Mul(self.g.Add(scores, self.g.Where(self.visible(), 0.0, -1e4)), 1e-4)


BIASES = {
    "alibi": (Alibi(bases=(None,)), "a bias besides the mask"),
    "weak": (WeakMask(), "a bias besides the mask"),
    "scaled-away": (MaskScaledAway(), "a bias besides the mask"),
    "before-softcap": (MaskBeforeSoftcap(softcap=3.0), "before the softcap"),
    "after-softmax": (MaskAfterSoftmax(), "changes the attention weights"),
}


@pytest.mark.parametrize("name", BIASES)
def test_bias_that_is_no_mask_is_left(name):
    decoder, reason = BIASES[name]
    result = rewrite(decoder.build())
    assert_attention_is_left(result, reason)
    assert_same_generation(result)


class RawMask(Decoder):
    def mask(self, scores):
        return self.g.Add(scores, self.g.input("bias", ["batch", 1, "sequence", "total"]))


def test_raw_4d_mask_input_is_left():
    decoder = RawMask(layers=1, has_mask=False, has_positions=False)
    result = rewrite(decoder.build())
    assert_attention_is_left(result, "the mask comes from the 4-D input 'bias'")
    noise = decoder.g.random
    feed = {f"past_key_values.0.{part}": noise(2, 2, 4, 16) for part in ("key", "value")}
    feed |= {"input_ids": np.arange(6).reshape(2, 3), "bias": noise(2, 1, 3, 7)}
    assert_same_outputs(result, feed)


def test_padding_of_every_length_in_a_wide_batch():
    rows = ("000000001", "000011111", "111111111", "111000000", "101101101", "001111100")
    result = rewrite(Decoder().build())
    assert result.ops[GQA] == 2
    assert_same_generation(result, {"wide": Scenario(rows, (1, 1, 1))})


def test_one_padded_row_takes_several_tokens_at_once():
    scenarios = {"left": Scenario(("000111",), (4, 1)), "right": Scenario(("111000",), (4, 1))}
    result = rewrite(Decoder().build())
    assert result.ops[GQA] == 2
    assert_same_generation(result, scenarios)


def test_right_padding_only_saves_the_moves_and_says_so():
    model = Decoder().build()
    general, right = rewrite(model, output="any.onnx"), rewrite(model, "--padding", "right")
    assert right.ops.total() < general.ops.total()
    assert "right" in right.stdout.partition("When you call this model")[2]
    assert_same_generation(right, {n: s for n, s in SCENARIOS.items() if "left" not in n})


@pytest.mark.parametrize(
    ("attrs", "size"),
    [
        ({"left_window_size": 3}, 4),
        ({"left_window_size": 0, "is_causal": 1}, 1),
        ({"left_window_size": 50000, "right_window_size": 0}, 50001),
        ({"right_window_size": 2}, None),
    ],
)
def test_window_of_the_attention_operator_carries_over(attrs, size):
    model = Decoder(opset=25, attention_operator=True).build()
    last = [node for node in model.graph.node if node.op_type == "Attention"][-1]
    last.attribute.extend(helper.make_attribute(*item) for item in attrs.items())
    result = rewrite(model)
    assert result.attributes(GQA, "local_window_size") == [None, size], result.stdout
    assert_same_generation(result, NO_MID_ROW_PADDING)
