"""RoPE moves into GroupQueryAttention only where the operator computes exactly the same."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.checks import NO_MID_ROW_PADDING, assert_same_generation, long_contexts
from support.cli import GQA, refuse, rewrite, save
from support.decoder import Decoder

NOT_POSITION = "more than the token's position"
UNEVEN = "do not grow linearly"
DIFFERENT = "get different RoPE"


def name_of(parameter):
    return type(parameter).__name__ if isinstance(parameter, Decoder) else ""


def assert_rope_stays_outside(result, reason):
    """`reason` is None where nothing looks like RoPE, so that there is nothing to explain."""
    assert result.attributes(GQA, "do_rotary", 0) == [0, 0], result.stdout
    if reason:
        assert reason in result.reason("gqa")
    else:
        assert result.reason("gqa") == ""


class BandScaled(Decoder):
    """Low frequencies are slowed down, as in Llama 3 and YaRN."""

    def frequencies(self, base):
        plain = super().frequencies(base)
        return np.where(plain < 0.05, plain / 8, plain)


class Stored(Decoder):
    """Factors come from tables of 256 positions."""

    def tables(self, base):
        angles = np.outer(np.arange(256), np.tile(self.frequencies(base), 2))
        return np.cos(angles), np.sin(angles)

    def factors(self, base, part):
        tables = [table.astype(self.dtype) for table in self.tables(base)]
        return [self.g.unsqueeze(self.g.Gather(t, self.positions()), 1) for t in tables]


class Operator(Decoder):
    def rotate(self, x, part):
        angles = np.outer(
            np.arange(256), self.frequencies(self.bases[self.layer % len(self.bases)])
        )
        tables = np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)
        attrs = {"interleaved": self.pairs_neighbours(part), "rotary_embedding_dim": self.rotated}
        return self.g.RotaryEmbedding(x, *tables, self.positions(), **attrs)

    def pairs_neighbours(self, part):
        return int(self.interleaved)


class Backwards(Decoder):
    def rotate_half(self, x, width):
        return self.g.Concat(
            self.g.cut(x, width // 2, width), self.g.Neg(self.g.cut(x, 0, width // 2)), axis=-1
        )


class StartsAtTwo(Stored):
    def positions(self):
        return self.g.Add("position_ids", 2)


@pytest.mark.parametrize(("kind", "do_rotary"), [(Backwards, 1), (StartsAtTwo, 0)])
def test_equivalent_rope_keeps_its_results(kind, do_rotary):
    result = rewrite(kind().build())
    assert result.attributes(GQA, "do_rotary", 0) == [do_rotary] * 2
    assert_same_generation(result)


INSIDE = {
    "half": Decoder(),
    "half-f16": Decoder(dtype=np.float16),
    "interleaved": Decoder(interleaved=True),
    "partial": Decoder(head=32, rotated=16),
    "partial-interleaved": Decoder(head=48, rotated=32, interleaved=True),
    "scaled": BandScaled(amplitude=1.2),
    "base-by-layer": Decoder(bases=(100.0, 1e6)),
    "stored": Stored(),
    "operator": Operator(opset=23, attention_operator=True, bases=(100.0, 1e4)),
    "operator-interleaved": Operator(opset=23, interleaved=True),
    "operator-partial": Operator(opset=24, head=32, rotated=16),
}


@pytest.mark.parametrize("name", INSIDE)
def test_rope_moves_inside(name):
    result = rewrite(INSIDE[name].build())
    assert result.attributes(GQA, "do_rotary") == [1, 1], result.stdout
    assert result.attributes(GQA, "rotary_interleaved", 0) == [INSIDE[name].interleaved] * 2
    assert not {"Cos", "Sin", "RotaryEmbedding"} & set(result.ops)
    assert_same_generation(result)


def test_layer_without_rope_gets_none():
    result = rewrite(Decoder(bases=(1e4, None)).build())
    assert result.attributes(GQA, "do_rotary", 0) == [1, 0]
    assert_same_generation(result)


def test_positions_that_the_graph_derives_from_the_cache():
    result = rewrite(Decoder(has_positions=False).build())
    assert result.attributes(GQA, "do_rotary") == [1, 1]
    assert "after a right-padded prompt" in result.stdout
    assert_same_generation(result, NO_MID_ROW_PADDING)


def test_positions_that_the_graph_derives_from_the_mask():
    class Counted(Decoder):
        def positions(self):
            counts = self.g.Sub(self.g.CumSum("attention_mask", 1), 1)
            return self.g.Gather(counts, self.slots, axis=1)

    result = rewrite(Counted(has_positions=False).build())
    assert result.ops[GQA] == 2
    assert_same_generation(result)


class SlowerWhenLong(Decoder):
    """Other frequencies once the largest position passes a limit, as in LongRoPE."""

    def frequencies(self, base):
        g, plain = self.g, super().frequencies(base)
        return g.Where(g.Greater(g.ReduceMax("position_ids", keepdims=0), 600), plain / 4, plain)


class SlowerInLongPrompts(Decoder):
    def frequencies(self, base):
        plain = super().frequencies(base)
        return self.g.Where(self.g.Greater(self.new, 12), plain / 4, plain)


class SlowerAtSomeLengths(Decoder):
    def frequencies(self, base):
        g, plain = self.g, super().frequencies(base)
        return g.Where(g.And(g.Greater(self.total, 15), g.Less(self.total, 21)), plain / 4, plain)


class ClampedPositions(Decoder):
    def positions(self):
        return self.g.Min("position_ids", 600)


class SinesFlipAtOnePosition(Decoder):
    def factors(self, base, part):
        g = self.g
        cos, sin = super().factors(base, part)
        is_there = g.unsqueeze(g.unsqueeze(g.Equal(self.positions(), 1234), 2), 1)
        return [cos, g.Where(is_there, g.Neg(sin), sin)]


class SquaredPositions(Decoder):
    def positions(self):
        return self.g.Mul("position_ids", "position_ids")


class KeysWithAnotherBase(Decoder):
    def factors(self, base, part):
        return super().factors(base * (10 if part == "k" else 1), part)


class QueriesOnly(Decoder):
    def rotate(self, x, part):
        return super().rotate(x, part) if part == "q" else x


class NoSignChange(Decoder):
    def rotate_half(self, x, width):
        return self.g.Concat(
            self.g.cut(x, width // 2, width), self.g.cut(x, 0, width // 2), axis=-1
        )


class PositionsWrap(Decoder):
    def positions(self):
        return self.g.Mod("position_ids", 300)


class RopeOnTheLastElements(Decoder):
    def rotate(self, x, part):
        def swap(y):
            return self.g.Concat(self.g.cut(y, 16, 32), self.g.cut(y, 0, 16), axis=-1)

        return swap(super().rotate(swap(x), part))


class KeysOnePositionLater(Decoder):
    def factors(self, base, part):
        self.shift = int(part == "k")
        return super().factors(base, part)

    def positions(self):
        return self.g.Add("position_ids", self.shift)


class PairsDiffer(Operator):
    def pairs_neighbours(self, part):
        return int(part == "q")


class FrequenciesByErf(Decoder):
    def frequencies(self, base):
        return self.g.Erf(super().frequencies(base))


class ComputedTable(Operator):
    def rotate(self, x, part):
        g = self.g
        angles = g.Mul(g.unsqueeze(g.cast(g.Range(0, self.total, 1)), 1), self.frequencies(1e4))
        return g.RotaryEmbedding(x, g.Cos(angles), g.Sin(angles), "position_ids")


@pytest.mark.parametrize(
    ("decoder", "reason"),
    [
        (SlowerWhenLong(), NOT_POSITION),
        (SlowerInLongPrompts(), NOT_POSITION),
        (SlowerAtSomeLengths(), NOT_POSITION),
        (ClampedPositions(), UNEVEN),
        (SquaredPositions(), UNEVEN),
        (PositionsWrap(), UNEVEN),
        (SinesFlipAtOnePosition(), UNEVEN),
        (KeysWithAnotherBase(), DIFFERENT),
        (QueriesOnly(), DIFFERENT),
        (KeysOnePositionLater(), DIFFERENT),
        (NoSignChange(), "no rotation of pairs"),
        (RopeOnTheLastElements(head=32, rotated=16), "no rotation of pairs"),
        (FrequenciesByErf(), "the cos or sin is computed with Erf"),
        (ComputedTable(opset=23), "table is not a constant"),
    ],
    ids=name_of,
)
def test_other_rope_stays_outside_and_attention_fuses(decoder, reason):
    result = rewrite(decoder.build())
    assert_rope_stays_outside(result, reason)
    assert_same_generation(result)
    assert_same_generation(result, long_contexts([601]))


class NoiseTables(Stored):
    def tables(self, base):
        return np.tile(np.random.default_rng(0).uniform(-1, 1, (2, 256, 8)), 2)


class HalvesDiffer(Stored):
    def tables(self, base):
        angles = np.outer(np.arange(256), np.linspace(1, 0.1, 16))
        return np.cos(angles), np.sin(angles)


class OneOddRow(Stored):
    def tables(self, base):
        cos, sin = super().tables(base)
        cos[13], sin[13] = cos[100], sin[100]
        return cos, sin


class Decaying(Stored):
    def tables(self, base):
        return [table * 0.97 ** np.arange(256)[:, None] for table in super().tables(base)]


@pytest.mark.parametrize(
    ("decoder", "reason"),
    [
        (NoiseTables(), UNEVEN),
        (HalvesDiffer(), NOT_POSITION),
        (OneOddRow(), UNEVEN),
        (Decaying(), UNEVEN),
        (PairsDiffer(opset=23), DIFFERENT),
    ],
    ids=name_of,
)
def test_table_that_is_no_rope_stays_outside(decoder, reason):
    result = rewrite(decoder.build())
    assert_rope_stays_outside(result, reason)
    assert_same_generation(result)


@pytest.mark.parametrize(("head", "rotated"), [(8, None), (24, None), (32, 8), (80, 20)])
def test_width_that_the_kernel_refuses_stays_outside(head, rotated):
    result = rewrite(Decoder(head=head, rotated=rotated).build())
    assert_rope_stays_outside(result, "not a multiple of 16")
    assert_same_generation(result)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            {"rows": [{"capability": "gqa-rotary", "types": []}]},
            "GroupQueryAttention: cpu does not support that",
        ),
        ({"rows": [], "max_tensor_bytes": 2**19}, "too large for cpu"),
    ],
)
def test_target_keeps_rope_outside(change, reason):
    Path("eps.json").write_text(json.dumps({"version": 1, "eps": [{"name": "cpu", **change}]}))
    result = rewrite(Decoder().build(), "--ep-file", "eps.json")
    assert_rope_stays_outside(result, reason)
    assert_same_generation(result)


def table_lengths(result):
    return {result.initializer(name).dims[0] for n in result.nodes(GQA) for name in n.input[7:9]}


@pytest.mark.parametrize(
    ("file", "content", "length"),
    [
        ("config.json", {"max_position_embeddings": 300}, 300),
        ("config.json", {"text_config": {"max_position_embeddings": 301}}, 301),
        ("config.json", {"n_positions": 302}, 302),
        ("genai_config.json", {"model": {"context_length": 303}}, 303),
        ("config.json", {}, 32768),
    ],
)
def test_table_length_comes_from_the_config(file, content, length):
    source = save(Decoder().build(), "folder/model.onnx")
    Path("folder", file).write_text(json.dumps(content))
    result = rewrite(source)
    assert table_lengths(result) == {length}
    assert str(length) in result.stdout


def test_max_seq_len_overrides_the_config_and_is_usable_to_the_end():
    Path("config.json").write_text('{"max_position_embeddings": 300}')
    result = rewrite(Decoder().build(), "--max-seq-len", 1100)
    assert table_lengths(result) == {1100}
    assert_same_generation(result, long_contexts([1097]))


@pytest.mark.parametrize("text", ["{", '{"max_position_embeddings": -1}', '{"n_positions": "x"}'])
def test_bad_config_is_named(text):
    Path("config.json").write_text(text)
    assert "config.json" in refuse(save(Decoder().build()))


class AnglesByMatMul(Decoder):
    """The angles end in a Transpose, which clean-up merges with the moves of padding."""

    def angles(self, base):
        g = self.g
        positions = g.cast(g.unsqueeze("position_ids", 1))
        transposed = g.MatMul(self.frequencies(base).reshape(1, -1, 1), positions)
        return g.Transpose(transposed, perm=[0, 2, 1])

    def rotate(self, x, part):
        g, angles = self.g, self.angles(10000.0)
        differs = self.layer == 1 and part == "k" and not self.shows_weights
        return g.RotaryEmbedding(x, g.Cos(angles), g.Sin(angles), interleaved=int(differs))

    def softmax(self, scores):
        weights = super().softmax(scores)
        return self.g.output(weights) if self.layer == 1 and self.shows_weights else weights


@pytest.mark.parametrize("shows_weights", [False, True])
def test_table_is_not_changed_by_later_edits_of_its_angles(shows_weights):
    decoder = AnglesByMatMul(opset=23)
    decoder.shows_weights = shows_weights
    result = rewrite(decoder.build())
    assert result.attributes(GQA, "do_rotary", 0) == ([1] if shows_weights else [1, 0])
    assert_same_generation(result)
