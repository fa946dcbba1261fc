"""The rarer reasons for which gqa leaves a layer, each shown by one odd decoder."""

import numpy as np
import pytest
from onnx import helper
from support.checks import assert_attention_is_left, assert_same_generation, session_for
from support.cli import rewrite
from support.decoder import Decoder, causal, causal_and, window
from support.graph import element_type

pytestmark = pytest.mark.usefixtures("short_context")
MS = "com.microsoft"


class BiasFromActivations(Decoder):
    def attend(self, q, k, v):
        self.bias = self.g.mean(q)
        return super().attend(q, k, v)

    def cap(self, scores):
        return self.g.Add(scores, self.bias)


class ByEinsum(Decoder):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def attend(self, q, k, v):
        g = self.g

        def multiply(step, a, b):
            if step == self.step:
                return g.Einsum(a, b, equation="bhij,bhjk->bhik")
            return g.MatMul(a, b)

        k = g.Transpose(self.remember(k, "key"), perm=[0, 1, 3, 2])
        weights = self.weigh(multiply("scores", q, k))
        return multiply("values", weights, self.remember(v, "value"))


class ProbabilitiesOnly(Decoder):
    """The probabilities are an output, and the layer goes on without them."""

    def attend(self, q, k, v):
        g = self.g
        k = g.Transpose(self.remember(k, "key"), perm=[0, 1, 3, 2])
        g.output(self.weigh(g.MatMul(q, k)))
        self.remember(v, "value")
        return q


class SoftmaxInF16(Decoder):
    def softmax(self, scores):
        return self.g.cast(super().softmax(self.g.cast(scores, np.float16)))


class ScaledValues(Decoder):
    def remember(self, x, part):
        cached = super().remember(x, part)
        return self.g.Mul(cached, 0.5) if part == "value" else cached


class KeysAsValues(Decoder):
    def remember(self, x, part):
        cached = super().remember(x, part)
        return cached if part == "key" else self.repeat(f"present.{self.layer}.key")


class ValuesFromSlots(Decoder):
    """The values are a function of the slot alone, so that no input looks like the tokens."""

    def remember(self, x, part):
        cached = super().remember(x, part)
        if part == "key":
            return cached
        g = self.g
        by_slot = g.Gather(g.weight(64, self.head), g.Range(0, self.total, 1))
        return g.Expand(by_slot, g.shape(self.rows, self.heads, 1, 1))


class ValuesAreNotCached(ValuesFromSlots):
    def remember(self, x, part):
        y = super().remember(x, part)
        return y if part == "key" else self.g.Add(y, self.g.ReduceMax(x, [1, 2]))


class MaskedNineTimes(Decoder):
    def mask(self, scores):
        for _ in range(9):
            scores = self.g.Where(self.visible(), scores, -1e30)
        return scores


class RepeatedCacheAsOutput(Decoder):
    def attend(self, q, k, v):
        k, v = self.remember(k, "key"), self.remember(v, "value")
        result, keys, values = self.g.Attention(q, k, v, self.visible(), out=3)
        self.g.output(keys)
        self.g.output(values)
        return result


def causal_by_erf(d):
    return d.g.GreaterOrEqual(d.g.Erf(d.g.cast(d.distance)), 0.0)


def looked_up_in(table):
    return causal_and(lambda d: d.g.Gather(table, d.key_slot))


# These run in the usual scenarios, so their results are compared too.
GENERATING = {
    "bias-from-activations": (BiasFromActivations(), "computed from activations"),
    "scores-by-einsum": (ByEinsum("scores"), "only MatMul is supported"),
    "values-by-einsum": (ByEinsum("values"), "changes the attention weights"),
    "probabilities-only": (ProbabilitiesOnly(), "is not followed by a MatMul with V"),
    "softmax-in-f16": (SoftmaxInF16(), "is rounded to f16"),
    "scaled-values": (ScaledValues(), "values are scaled after the KV cache"),
    "keys-as-values": (KeysAsValues(), "keys and values differ"),
    "values-are-not-cached": (ValuesAreNotCached(), "the layer has no KV cache"),
    "no-tokens": (ValuesFromSlots(), "no input holds token ids"),
    "masked-nine-times": (MaskedNineTimes(), "masked more than 8 times"),
    "huge-window": (Decoder(rules=(window(2**21),)), "the constant 2097152"),
    "unknown-mask-operator": (Decoder(rules=(causal_by_erf,)), "cannot be evaluated"),
    "huge-mask-table": (
        Decoder(layers=1, rules=(looked_up_in(np.ones(2**23 + 1, bool)),)),
        "too large to evaluate",
    ),
}


@pytest.mark.parametrize("name", GENERATING)
def test_layer_is_left_and_keeps_its_results(name):
    decoder, reason = GENERATING[name]
    result = rewrite(decoder.build())
    assert_attention_is_left(result, reason)
    assert_same_generation(result)


class ValuesComeInAsF16(Decoder):
    def build(self):
        model = super().build()
        for value in model.graph.input:
            if value.name.endswith(".value"):
                value.type.tensor_type.elem_type = element_type(np.float16)
        return model

    def remember(self, x, part):
        if part == "key":
            return super().remember(x, part)
        past = self.g.cast(f"past_key_values.{self.layer}.value")
        return self.repeat(self.g.Concat(past, x, axis=2, out=f"present.{self.layer}.value"))


class StaticCacheOperator(Decoder):
    def attend(self, q, k, v):
        k, v = self.remember(k, "key"), self.remember(v, "value")
        lengths = self.g.ReduceSum("attention_mask", [1], keepdims=0)
        return self.g.Attention(q, k, v, "", "", "", lengths, is_causal=1)


class MultiHeadAttention(Decoder):
    def mix(self, q, k, v):
        k, v = self.remember(k, "key"), self.remember(v, "value")
        return self.g.MultiHeadAttention(self.join_heads(q), k, v, num_heads=self.heads, domain=MS)


class OneQueryForAllRows(Decoder):
    def attend(self, q, k, v):
        return super().attend(self.g.mean(q, 0), k, v)


class ResultForEachMember(Decoder):
    """The values have an extra axis, over which the probabilities broadcast."""

    def attend(self, q, k, v):
        return self.g.ReduceSum(super().attend(q, k, v), [0], keepdims=0)

    def remember(self, x, part):
        cached = super().remember(x, part)
        return self.g.Expand(cached, [2, 1, 1, 1, 1]) if part == "value" else cached


class ValuesOfUnknownSize(Decoder):
    """Compress hides the shape of the new values."""

    def project_heads(self, x):
        q, k, v = super().project_heads(x)
        return q, k, self.g.Compress(v, np.ones(self.head, bool), axis=3)


def with_sizes(decoder, prefix, **sizes):
    """Declares other sizes for the inputs whose names start with `prefix`: `axis2=8`."""
    model = decoder.build()
    for value in model.graph.input:
        if value.name.startswith(prefix):
            for axis, size in sizes.items():
                dim = value.type.tensor_type.shape.dim[int(axis.removeprefix("axis"))]
                setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)
    return model


def first_call_only(d):
    return d.g.Reshape(causal(d), d.g.shape(1, 1, d.new, d.new))


def one_row_only(d):
    return d.g.And(causal(d), d.g.Reshape(d.g.cast("attention_mask", bool), d.g.shape(d.total)))


def from_a_square(d):
    """The last rows of a mask over all pairs of slots, with a window longer than can be probed."""
    g = d.g
    slots = g.Range(0, d.total, 1)
    distance = g.Sub(g.unsqueeze(slots, 1), slots)
    square = g.And(g.GreaterOrEqual(distance, 0), g.Less(distance, 8192))
    return g.Gather(square, d.slots)


# These do not run in every scenario, or have another interface.
LOADING = {
    "values-come-in-as-f16": (ValuesComeInAsF16().build, "goes in as f16"),
    "repeated-cache-as-output": (RepeatedCacheAsOutput(opset=23).build, "hold repeated heads"),
    "static-cache-operator": (StaticCacheOperator(opset=24).build, "a KV cache of fixed length"),
    "multi-head-attention": (MultiHeadAttention().build, "is not causal"),
    "negative-softcap": (
        Decoder(opset=23, attention_operator=True, softcap=-1.0).build,
        "is not positive",
    ),
    "one-query-for-all-rows": (OneQueryForAllRows().build, "the shape of the queries"),
    "result-for-each-member": (ResultForEachMember().build, "result does not have the shape"),
    "values-of-unknown-size": (
        ValuesOfUnknownSize(opset=23, attention_operator=True).build,
        "new queries, keys and values",
    ),
    "fixed-past": (lambda: with_sizes(Decoder(), "past", axis2=8), "has a fixed length"),
    "unknown-head-size": (
        lambda: with_sizes(ValuesOfUnknownSize(), "past", axis3="size"),
        "are not known",
    ),
    "fixed-mask": (lambda: with_sizes(Decoder(), "attention_mask", axis1=8), "a fixed width"),
    "first-call-only": (
        Decoder(rules=(first_call_only,)).build,
        "a call with a non-empty KV cache",
    ),
    "one-row-only": (Decoder(rules=(one_row_only,)).build, "computed for a batch of 2"),
    "from-a-square": (Decoder(rules=(from_a_square,)).build, "too large to check beyond 8192"),
}


@pytest.mark.parametrize("name", LOADING)
def test_layer_is_left_and_loads(name):
    build, reason = LOADING[name]
    result = rewrite(build())
    assert_attention_is_left(result, reason)
    session_for(result.path)


def test_operator_with_an_unknown_attribute_is_left():
    model = Decoder(opset=23, attention_operator=True, layers=1).build()
    (node,) = (node for node in model.graph.node if node.op_type == "Attention")
    node.attribute.append(helper.make_attribute("novelty", 1))
    assert_attention_is_left(rewrite(model), "is not understood")


def test_target_that_could_fuse_in_another_type_gets_a_warning():
    result = rewrite(Decoder().build(), "--ep", "cuda")
    assert_attention_is_left(result, "not for f32")
    assert "attention is not fused" in result.stderr and "--dtype f16" in result.stderr


def test_layer_is_left_if_its_softmax_is_to_stay_in_f32():
    result = rewrite(Decoder().build(), "--dtype", "f16", "--dtype-exclude", "Softmax")
    assert_attention_is_left(result, "--dtype-exclude keeps Softmax")
