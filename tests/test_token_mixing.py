"""Fused attention changes what padded tokens give, so nothing may mix that into real ones."""

import numpy as np
import pytest
from compare_decoders import Scenario
from support.checks import assert_same_generation, assert_settled, evaluate
from support.cli import GQA, rewrite
from support.decoder import Decoder

pytestmark = pytest.mark.usefixtures("short_context")

WIDTH, EXPERTS, END = 32, 4, 2**62
REASON = "into real tokens without a mask"


def by_channel(g, x):
    return g.Transpose(x, perm=[0, 2, 1])


def convolution(g, x):
    kernel = g.random(WIDTH, 1, 3)
    return by_channel(g, g.Conv(by_channel(g, x), kernel, group=WIDTH, pads=[2, 0]))


def recurrence(g, x):
    weights = [g.random(1, WIDTH, WIDTH, scale=0.2) for _ in range(2)]
    states = g.RNN(g.Transpose(x, perm=[1, 0, 2]), *weights, hidden_size=WIDTH)
    return g.Transpose(g.Squeeze(states, [1]), perm=[1, 0, 2])


def linear_attention(g, x):
    return g.MatMul(g.Trilu(g.MatMul(x, by_channel(g, x)), upper=0), g.Mul(x, 0.01))


def flattened_sum(g, x):
    return g.Reshape(g.CumSum(g.Reshape(x, [-1, WIDTH]), 0), g.Shape(x))


MIXERS = {
    "convolution": convolution,
    "recurrence": recurrence,
    "linear-attention": linear_attention,
    "running-sum": lambda g, x: g.CumSum(x, 1),
    "flattened-sum": flattened_sum,
    "sum-after-unknown-shape": lambda g, x: g.CumSum(g.Softsign(x), 1),
    "mean": lambda g, x: g.mean(x, 1),
    "mean-of-last-axis": lambda g, x: by_channel(g, g.mean(by_channel(g, x))),
    "mean-of-rows": lambda g, x: g.mean(x, 0),
    "softmax": lambda g, x: g.Softmax(x, axis=1),
    "einsum": lambda g, x: g.unsqueeze(g.Einsum(x, x, equation="bsh,bsh->bh"), 1),
    "pooling": lambda g, x: by_channel(g, g.GlobalMaxPool(by_channel(g, x))),
    "shift": lambda g, x: g.Slice(g.Pad(x, [0, 1, 0, 0, 0, 0]), [0], [-1], [1]),
    "first-token": lambda g, x: g.Gather(x, [0], axis=1),
    "last-token": lambda g, x: g.Slice(x, [-1], [END], [1]),
}


class Hybrid(Decoder):
    """Has `mixer` in place of the first layer's feed-forward network."""

    def __init__(self, mixer, masking=None):
        super().__init__()
        self.mixer, self.masking = mixer, masking

    def feed_forward(self, x):
        if self.layer:
            return super().feed_forward(x)
        g = self.g
        real = g.unsqueeze(g.Gather("attention_mask", self.slots, axis=1), 2)
        y = self.mixer(g, self.masking(g, x, real) if self.masking else x)
        return g.Reshape(g.Add(x, y), g.Shape(x))


@pytest.mark.parametrize("name", MIXERS)
def test_layer_before_an_unmasked_mixer_is_left(name):
    result = rewrite(Hybrid(MIXERS[name]).build())
    assert "did not rewrite layer 0," in result.reason("gqa")
    assert REASON in result.reason("gqa")
    assert result.ops[GQA] == 1
    assert_same_generation(result)
    assert_settled(result)


MASKINGS = {
    "product": lambda g, x, real: g.Mul(x, g.cast(real)),
    "select": lambda g, x, real: g.Where(g.cast(real, bool), x, 0.0),
    "fill": lambda g, x, real: g.Where(g.Equal(real, 0), 0.0, x),
}


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("name", ["convolution", "recurrence", "mean"])
def test_layer_before_a_masked_mixer_fuses(name, masking):
    result = rewrite(Hybrid(MIXERS[name], MASKINGS[masking]).build())
    assert result.ops[GQA] == 2, result.stdout
    assert_same_generation(result)


@pytest.mark.parametrize(
    "masking",
    [
        lambda g, x, real: g.Mul(x, g.Add(g.cast(real), 0.5)),
        lambda g, x, real: g.Where(g.cast(real, bool), 0.0, x),
        lambda g, x, real: g.Add(x, g.Mul(x, g.cast(real))),
    ],
    ids=["damped", "inverted", "bypassed"],
)
def test_mask_that_lets_padding_through_does_not_count(masking):
    result = rewrite(Hybrid(convolution, masking).build())
    assert REASON in result.reason("gqa")
    assert_same_generation(result)


@pytest.mark.parametrize(("name", "fused"), [("running-sum", 1), ("rare-norm", 2)])
def test_tokens_are_followed_where_their_number_is_fixed(name, fused):
    model = Hybrid((MIXERS | TOKENWISE)[name]).build()
    for value in (model.graph.input[0], model.graph.input[2]):
        value.type.tensor_type.shape.dim[1].dim_value = 7
    result = rewrite(model)
    assert result.ops[GQA] == fused, result.stdout
    assert_same_generation(result, {"left-padded": Scenario(("0001111", "1111111"), ())})


def test_later_attention_that_sees_padding_is_a_mixer():
    class SeesPaddingLater(Decoder):
        def visible(self):
            self.hides_padding = self.layer == 0
            return super().visible()

    result = rewrite(SeesPaddingLater().build())
    assert REASON in result.reason("gqa")
    assert_same_generation(result)


def choices(g, x):
    tokens = g.Reshape(x, [-1, WIDTH])
    _, chosen = g.TopK(g.MatMul(tokens, g.random(WIDTH, EXPERTS)), [1], out=2)
    return tokens, g.Reshape(chosen, [-1])


def batched_experts(g, x):
    tokens, chosen = choices(g, x)
    weights = g.Gather(g.random(EXPERTS, WIDTH, WIDTH, scale=0.2), chosen)
    return g.Reshape(g.MatMul(weights, g.unsqueeze(tokens, 2)), g.Shape(x))


def looped_experts(g, x):
    tokens, chosen = choices(g, x)
    result = g.Mul(tokens, 0.0)
    for expert in range(EXPERTS):
        rows = g.Transpose(g.NonZero(g.Equal(chosen, expert)))
        own = g.MatMul(g.GatherND(tokens, rows), g.random(WIDTH, WIDTH, scale=0.2))
        result = g.ScatterND(result, rows, own)
    return g.Reshape(result, g.Shape(x))


def sorted_experts(g, x):
    tokens, chosen = choices(g, x)
    _, order = g.TopK(chosen, g.Shape(chosen), largest=0, out=2)
    counts = [g.ReduceSum(g.cast(g.Equal(chosen, e), np.int64)) for e in range(EXPERTS)]
    groups = g.Split(g.Gather(tokens, order), g.Concat(*counts, axis=0), out=EXPERTS)
    results = [g.MatMul(group, g.random(WIDTH, WIDTH, scale=0.2)) for group in groups]
    return g.Reshape(
        g.ScatterND(tokens, g.unsqueeze(order, 1), g.Concat(*results, axis=0)), g.Shape(x)
    )


TOKENWISE = {
    "batched-experts": batched_experts,
    "looped-experts": looped_experts,
    "sorted-experts": sorted_experts,
    "rare-activation": lambda g, x: g.MatMul(g.Mish(x), g.random(WIDTH, WIDTH, scale=0.2)),
    "rare-norm": lambda g, x: g.Div(x, g.ReduceL2(x, [-1])),
    "einsum": lambda g, x: g.Einsum(x, g.random(WIDTH, WIDTH, scale=0.2), equation="bsi,io->bso"),
}


@pytest.mark.parametrize("name", TOKENWISE)
def test_what_treats_each_token_by_itself_is_no_mixer(name):
    result = rewrite(Hybrid(TOKENWISE[name]).build())
    assert result.ops[GQA] == 2, result.stdout
    assert_same_generation(result)


def test_head_on_the_last_token_is_no_mixer():
    decoder = Decoder()
    decoder.build()
    g = decoder.g
    head = g.proto.node.pop()
    g.MatMul(g.Slice(head.input[0], [-1], [END], [1]), head.input[1], out="logits")
    g.proto.output[-1].type.tensor_type.shape.dim[1].dim_value = 1
    result = rewrite(g.model())
    assert result.ops[GQA] == 2, result.stdout
    mask = np.array([[0, 0, 1, 1], [1, 1, 1, 1]])
    feed = {"input_ids": 7 * mask.cumsum(1), "attention_mask": mask, "position_ids": mask.cumsum(1)}
    feed |= {cache.name: np.zeros((2, 2, 0, 16), np.float32) for cache in g.proto.input[3:]}
    actual, expected = (evaluate(path, feed)[-1] for path in (result.path, result.source))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
