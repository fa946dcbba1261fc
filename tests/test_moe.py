"""The moe pass, and lowering MoE."""

import json

import numpy as np
import pytest
from support.checks import VERIFY, assert_same_outputs, assert_settled, evaluate
from support.cli import refuse, rewrite, run, save
from support.decoder import tiny
from support.experts import (
    GPT_OSS,
    SPELLINGS,
    Batched,
    Experts,
    Grouped,
    Looped,
    Masked,
    ScaledInput,
    SplitAndAdded,
    Tied,
    softmax_first,
    top,
)
from support.graph import Graph
from support.runtimes import OLDEST, Runtime

TOKENS = {"x": np.random.default_rng(0).standard_normal((40, 32), np.float32)}


def softmax_last(g, logits, k):
    best, choices = top(g, logits, k)
    return g.Softmax(best), choices


def biased_sigmoid(g, logits, k):
    scores = g.Sigmoid(logits)
    _, choices = top(g, g.Add(scores, g.random(6, scale=0.1)), k)
    shares = g.GatherElements(scores, choices, axis=1)
    return g.Mul(g.Div(shares, g.Add(g.ReduceSum(shares, [1]), 1e-20)), 2.5), choices


def some_shares_zero(g, logits, k):
    shares, choices = top(g, logits, k)
    return g.Relu(g.Sub(shares, 1.0)), choices


def clipped_to(last):
    def routing(g, logits, k):
        shares, choices = softmax_first(g, logits, k)
        return shares, g.Clip(choices, 0, last)

    return routing


class Tiled(Experts):
    def repeat(self, x):
        g = self.g
        return g.Tile(g.unsqueeze(x, 1), g.Reshape(g.OneHot([1], 3, [1, self.k]), [-1]))


class OtherCopies(Experts):
    def repeat(self, x):
        column = self.g.unsqueeze(x, 1)
        return self.g.Concat(column, self.g.Neg(column), axis=1)


class OtherTokens(Grouped):
    def token_of(self, order):
        return self.g.Div(order, self.k + 1)


class Reversed(Masked):
    def summed_experts(self):
        return list(reversed(range(self.count)))


def wrapped_shares(g, logits, k):
    shares, choices = softmax_first(g, logits, k)
    return g.cast(g.cast(g.Mul(shares, 250.0), np.int8)), choices


def tiny_shares(g, logits, k):
    shares, choices = softmax_first(g, logits, k)
    return g.Mul(shares, 1e-33), choices


def from_the_end(g, logits, k):
    shares, choices = softmax_first(g, logits, k)
    return shares, g.Sub(choices, 6)


FUSED = {
    "plain": Experts(),
    "one expert each": Experts(k=1),
    "all experts": Experts(k=6),
    "square": Experts(width=32, is_transposed=True),
    "up first": Experts(gate_and_up="up first", has_biases=True),
    "apart": Experts(gate_and_up="apart", has_biases=True),
    "gpt-oss": Experts(
        routing=softmax_last, gate_and_up="interleaved", is_transposed=True, **GPT_OSS
    ),
    "biased sigmoid": Experts(routing=biased_sigmoid),
    "shares of zero": Experts(routing=some_shares_zero),
    "idle clip": Experts(routing=clipped_to(5)),
    "ties": Tied(),
    "tiled": Tiled(),
    "tiny shares": Experts(routing=tiny_shares),
    **{name: Experts(activation=name, has_biases=True) for name in ("relu", "gelu", "silu")},
    **{kind.__name__: kind() for kind in SPELLINGS if kind not in (Experts, ScaledInput)},
    **{
        f"{kind.__name__} gpt-oss": kind(routing=softmax_last, **GPT_OSS)
        for kind in (Grouped, SplitAndAdded, Masked, Looped, Batched)
    },
    "masked, apart": Masked(gate_and_up="apart", routing=biased_sigmoid),
    "masked, in reverse": Reversed(),
    "grouped, many": Grouped(count=70, k=5),
}
# The operator gets a row for each choice of each token.
BY_ROWS = {
    "negative shares": Experts(routing=top),
    "wrapped shares": Experts(routing=wrapped_shares),
    "an expert twice": Experts(routing=clipped_to(3)),
    "negative indices": Experts(routing=from_the_end),
    "other copies": OtherCopies(),
    "other tokens": OtherTokens(),
    "masked, negative shares": Masked(routing=top),
    "scaled input": ScaledInput(),
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.fixture(scope="module")
def oldest():
    runtime = Runtime(OLDEST)
    yield runtime
    runtime.stop()


@pytest.mark.parametrize("name", FUSED | BY_ROWS)
def test_mixture_is_fused_and_lowered(name, oldest):
    experts = (FUSED | BY_ROWS)[name]
    result = rewrite(experts.build(), *VERIFY)
    assert result.attributes("MoE", "k") == [experts.k if name in FUSED else 1]
    assert result.ops["MatMul"] == 1
    assert_settled(result)
    expected = evaluate(result.source, TOKENS)
    assert_close(evaluate(result.path, TOKENS), expected)
    assert_close(oldest.evaluate(result.path, TOKENS), expected)
    lowered = rewrite(result.path, "--ep", "onnx-standard", output="lowered.onnx")
    assert lowered.ops["MoE"] == 0
    assert_close(evaluate(lowered.path, TOKENS), expected)


class TanhGate(Experts):
    def activate(self, gate, up):
        return self.g.Mul(self.g.Tanh(gate), up)


class OneMissing(Masked):
    def summed_experts(self):
        return list(range(1, self.count))


class OneTwice(Masked):
    def summed_experts(self):
        return [*range(self.count - 1), 0]


class OneLayer(Experts):
    def compute(self, rows):
        return self.linear(rows, self.hidden, self.hidden)


class OtherBins(Grouped):
    def bin_of(self, experts):
        return self.g.Div(experts, 2)


class Watched(Experts):
    def activate(self, gate, up):
        self.g.output(gate, ["rows", self.width])
        return super().activate(gate, up)


LEFT = {
    "activation (Mul, Tanh) is not SwiGLU": TanhGate(),
    "Clip, QuickGelu) is not SwiGLU": Experts(limits=(1.0, 2.0)),
    "cpu does not support GeGLU": Experts(activation="geglu"),
    "cpu does not support squared ReLU": Masked(activation="relu2"),
    "needed elsewhere": Watched(),
    "each of its router's 6 experts": OneMissing(),
    "6 experts once": OneTwice(),
    "only one linear layer": OneLayer(),
    "not chosen count too": ScaledInput(has_biases=True),
    "": OtherBins(),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_the_operator_cannot_express_is_left(reason):
    result = rewrite(LEFT[reason].build())
    assert result.ops["MoE"] == 0
    assert reason in result.reason("moe")
    assert_same_outputs(result)


CUDA = ("--ep", "cuda", "--ort-version", "1.32")


@pytest.mark.parametrize(
    ("experts", "target", "reason"),
    [
        (Experts(), ("--ep", "cuda"), "--ort-version 1.28"),
        (Experts(), ("--ep", "webgpu"), "webgpu does not support"),
        (Experts(), ("--dtype", "f16"), "not for f16"),
        (Experts(), (*CUDA[:3], "1.30", "--dtype", "bf16"), "--ort-version 1.32"),
        (Experts(width=8), CUDA, "below 16"),
        (Experts(width=20), CUDA, "multiple of 8"),
        (Experts(activation="geglu"), (*CUDA[:3], "1.30"), "--ort-version 1.32"),
    ],
)
def test_only_a_kernel_that_was_run_is_used(experts, target, reason):
    result = rewrite(experts.build(), *target)
    assert result.ops["MoE"] == 0
    assert reason in result.reason("moe")


@pytest.mark.parametrize("activation", ["geglu", "relu2"])
def test_activations_of_cuda_alone_are_lowered_for_the_cpu(activation):
    fused = rewrite(Experts(activation=activation).build(), *CUDA, *VERIFY, output="fused.onnx")
    assert fused.attributes("MoE", "activation_type") == [activation.encode()]
    lowered = rewrite(fused.path, "--ep", "cpu")
    assert_close(evaluate(lowered.path, TOKENS), evaluate(fused.source, TOKENS))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_every_spelling_fuses_in_half_precision(spelling, dtype):
    assert rewrite(spelling().build(), *CUDA, "--dtype", dtype, *VERIFY).ops["MoE"] == 1


def test_cuda_gets_the_logits_of_a_softmax_router():
    result = rewrite(Experts(routing=softmax_last).build(), *CUDA)
    assert result.ops == {"MatMul": 1, "MoE": 1}
    assert_same_outputs(result, TOKENS)
    for other in Experts(routing=biased_sigmoid), Tied(routing=softmax_last):
        assert rewrite(other.build(), *CUDA).ops["TopK"] == 1


def test_an_f32_router_chooses_for_the_operator():
    options = (*CUDA, "--dtype", "f16", "--features", "bf16x3-router")
    result = rewrite(Experts(routing=softmax_last).build(), *options)
    assert (result.ops["RouterMatMul"], result.ops["TopK"], result.ops["MoE"]) == (1, 1, 1)


def test_padding_is_moved_once_around_all_mixtures():
    dense = rewrite(tiny(), output="dense.onnx")
    mixed = rewrite(tiny("--size", "tiny-moe", "--dtype", "float32"), *VERIFY)
    assert mixed.ops["MoE"] == 2
    assert mixed.ops["Gather"] == dense.ops["Gather"]


def test_inspect_shows_the_experts():
    result = rewrite(tiny("--size", "tiny-moe", "--dtype", "float32"))
    assert "2 x unfused, 8 experts, 2 for each token\n" in run("inspect", result.source).stdout
    assert (
        "2 x MoE, 8 experts, 2 for each token, swiglu of width 64"
        in run("inspect", result.path).stdout
    )
    mixtures = json.loads(run("inspect", result.path, "--json").stdout)["mixtures"]
    assert mixtures == [{"form": "MoE", "experts": 8, "experts_per_token": 2}] * 2


def with_attribute(name, value):
    result = rewrite(Experts().build(), output="fused.onnx")
    (node,) = result.nodes("MoE")
    next(a for a in node.attribute if a.name == name).i = value
    return save(result.model, "changed.onnx")


def test_shares_that_are_not_normalized_are_lowered():
    assert_same_outputs(
        rewrite(with_attribute("normalize_routing_weights", 0), "--ep", "onnx-standard")
    )


def test_a_sparse_mixer_is_not_lowered():
    g = Graph()
    operands = (
        g.input("x", [3, 16]),
        g.input("logits", [3, 4]),
        g.weight(4, 16, 16),
        "",
        g.weight(4, 16, 16),
    )
    g.output(g.MoE(*operands, domain="com.microsoft", k=2, use_sparse_mixer=1), [3, 16])
    assert "sparse mixer" in refuse(save(g.model()), "--ep", "onnx-standard")


@pytest.mark.parametrize("ep", ["cpu", "onnx-standard"])
@pytest.mark.parametrize("fusion", [0, 2])
def test_gate_and_up_that_are_not_interleaved_are_lowered(fusion, ep):
    """The CPU's kernel refuses these, so they are compared with the interleaved form."""
    rng = np.random.default_rng(0)
    gate, up, down = rng.standard_normal((3, 4, 32, 32), np.float32) / 6

    def model(fusion, *weights):
        g = Graph()
        x = g.input("x", ["tokens", 32])
        attributes = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": fusion}
        y = g.MoE(
            x,
            g.cut(x, 0, 4),
            *weights,
            domain="com.microsoft",
            normalize_routing_weights=1,
            **attributes,
        )
        g.output(y, ["tokens", 32])
        return g.model()

    interleaved = model(1, np.stack([gate, up], 2).reshape(4, 64, 32), "", down)
    weights = (np.hstack([gate, up]), "", down) if fusion else (gate, "", down, "", up)
    lowered = rewrite(model(fusion, *weights), "--ep", ep)
    assert_close(evaluate(lowered.path, TOKENS), evaluate(save(interleaved, "other.onnx"), TOKENS))


def test_cuda_gets_the_operator_only_from_the_release_that_reads_its_constants():
    fused = rewrite(Experts().build(), output="fused.onnx").path
    assert rewrite(fused, "--ep", "cuda", "--ort-version", "1.26").ops["MoE"] == 0
    assert "1.27" in rewrite(fused, "--ep", "cuda").stdout


def test_lowering_breaks_ties_as_the_kernel_does():
    fused = rewrite(Tied().build(), output="fused.onnx")
    fused.nodes("MoE")[0].input[1] = fused.nodes("MatMul")[0].output[0]
    assert_same_outputs(rewrite(save(fused.model, "tied.onnx"), "--ep", "onnx-standard"), TOKENS)
