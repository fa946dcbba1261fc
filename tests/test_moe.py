"""The moe pass, and lowering MoE."""

import numpy as np
import pytest
from support.checks import VERIFY, assert_same_outputs, assert_settled, evaluate
from support.cli import refuse, rewrite, save
from support.experts import Experts, softmax_first, top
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


class Tied(Experts):
    """As in a model that was upcycled from a dense one."""

    def router(self):
        return self.g.constant(self.g.random(self.hidden, 1).repeat(self.count, 1))


class Tiled(Experts):
    def repeat(self, x):
        g = self.g
        return g.Tile(g.unsqueeze(x, 1), g.Reshape(g.OneHot([1], 3, [1, self.k]), [-1]))


GPT_OSS = {"is_transposed": True, "has_biases": True, "alpha": 1.702, "beta": 1.0}
FUSED = {
    "plain": Experts(),
    "one expert each": Experts(k=1),
    "all experts": Experts(k=6),
    "square": Experts(width=32, is_transposed=True),
    "up first": Experts(gate_and_up="up first", has_biases=True),
    "apart": Experts(gate_and_up="apart", has_biases=True),
    "gpt-oss": Experts(
        routing=softmax_last, gate_and_up="interleaved", limits=(1.0, 1.0), **GPT_OSS
    ),
    "biased sigmoid": Experts(routing=biased_sigmoid),
    "shares of zero": Experts(routing=some_shares_zero),
    "idle clip": Experts(routing=clipped_to(5)),
    "ties": Tied(),
    "tiled": Tiled(),
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.fixture(scope="module")
def oldest():
    runtime = Runtime(OLDEST)
    yield runtime
    runtime.stop()


@pytest.mark.parametrize("name", FUSED)
def test_mixture_is_fused_and_lowered(name, oldest):
    result = rewrite(FUSED[name].build(), *VERIFY)
    assert (result.ops["MoE"], result.ops["Gather"]) == (1, 0)
    assert_settled(result)
    expected = evaluate(result.source, TOKENS)
    assert_close(evaluate(result.path, TOKENS), expected)
    assert_close(oldest.evaluate(result.path, TOKENS), expected)
    lowered = rewrite(result.path, "--ep", "onnx-standard", output="lowered.onnx")
    assert lowered.ops["MoE"] == 0
    assert_close(evaluate(lowered.path, TOKENS), expected)


class Geglu(Experts):
    def activate(self, gate, up):
        return self.g.Mul(self.g.Tanh(gate), up)


class OtherCopies(Experts):
    def repeat(self, x):
        column = self.g.unsqueeze(x, 1)
        return self.g.Concat(column, self.g.Neg(column), axis=1)


class Watched(Experts):
    def activate(self, gate, up):
        self.g.output(gate, ["rows", self.width])
        return super().activate(gate, up)


def wrapped_shares(g, logits, k):
    shares, choices = softmax_first(g, logits, k)
    return g.cast(g.cast(g.Mul(shares, 250.0), np.int8)), choices


LEFT = {
    "weights might be negative": Experts(routing=wrapped_shares),
    "not SwiGLU": Geglu(),
    "are not SwiGLU": Experts(limits=(1.0, 2.0)),
    "might be negative": Experts(routing=top),
    "might get one twice": Experts(routing=clipped_to(3)),
    "do not all get the token itself": OtherCopies(),
    "needed elsewhere": Watched(),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_the_operator_cannot_express_is_left(reason):
    result = rewrite(LEFT[reason].build())
    assert result.ops["MoE"] == 0
    assert reason in result.reason("moe")
    assert_same_outputs(result)


@pytest.mark.parametrize("target", [("--ep", "cuda"), ("--ep", "webgpu"), ("--dtype", "f16")])
def test_only_a_kernel_that_was_run_is_used(target):
    assert rewrite(Experts().build(), *target).ops["MoE"] == 0


def with_attribute(name, value):
    result = rewrite(Experts().build(), output="fused.onnx")
    (node,) = result.nodes("MoE")
    next(a for a in node.attribute if a.name == name).i = value
    return save(result.model, "changed.onnx")


def test_shares_that_are_not_normalized_are_lowered():
    assert_same_outputs(
        rewrite(with_attribute("normalize_routing_weights", 0), "--ep", "onnx-standard")
    )


def test_concatenated_halves_are_not_lowered():
    assert "interleaved" in refuse(with_attribute("swiglu_fusion", 2), "--ep", "onnx-standard")


def test_cuda_gets_the_operator_only_from_the_release_that_reads_its_constants():
    fused = rewrite(Experts().build(), output="fused.onnx").path
    assert rewrite(fused, "--ep", "cuda", "--ort-version", "1.26").ops["MoE"] == 0
    assert "1.27" in rewrite(fused, "--ep", "cuda").stdout


def test_lowering_breaks_ties_as_the_kernel_does():
    fused = rewrite(Tied().build(), output="fused.onnx")
    fused.nodes("MoE")[0].input[1] = fused.nodes("MatMul")[0].output[0]
    assert_same_outputs(rewrite(save(fused.model, "tied.onnx"), "--ep", "onnx-standard"), TOKENS)
