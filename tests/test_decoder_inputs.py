"""A decoder is recognised however many inputs it has, in any order, however they are declared."""

import random

import numpy as np
import pytest
from support.checks import VERIFY, assert_same_interface, assert_settled
from support.cli import GQA, rewrite
from support.decoder import Decoder

pytestmark = pytest.mark.usefixtures("short_context")

FORMS = {"spelt-out": {}, "operator": {"opset": 23, "attention_operator": True}}


class WeightsAsInputs(Decoder):
    """Each projection has adapters that the caller passes in, so all of them reach attention."""

    def linear(self, x, inputs, outputs, bias=False):
        g, y = self.g, super().linear(x, inputs, outputs, bias)
        for _ in range(8):
            adapter = g.input(f"adapter{next(g.numbers)}", [inputs, outputs])
            y = g.Add(y, g.MatMul(x, g.Mul(adapter, 0.02)))
        return y


@pytest.mark.parametrize("seed", range(3))
def test_many_inputs_in_any_order(seed):
    decoder = WeightsAsInputs()
    decoder.build()
    g = decoder.g
    for i in range(70):
        g.output(g.Neg(g.input(f"state{i}", [2, 4], np.int64)), [2, 4], np.int64)
    inputs = list(g.proto.input)
    random.Random(seed).shuffle(inputs)
    del g.proto.input[:]
    g.proto.input.extend(inputs)
    result = rewrite(g.model(), *VERIFY)
    assert result.attributes(GQA, "do_rotary") == [1, 1], result.stdout
    assert "left padding           same" in result.stdout


def with_symbolic_cache(decoder, heads, size):
    model = decoder.build()
    for cache in model.graph.input[3:]:
        dims = cache.type.tensor_type.shape.dim
        dims[1].dim_param, dims[3].dim_param = heads, size
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("symbols", [("2", "16"), ("heads", "size"), ("4", "8")])
def test_cache_sizes_come_from_the_graph_and_not_from_their_symbols(symbols, form):
    result = rewrite(with_symbolic_cache(Decoder(layers=3, **FORMS[form]), *symbols), *VERIFY)
    assert result.attributes(GQA, "kv_num_heads") == [2, 2, 2], result.stdout
    assert "cached decode          same" in result.stdout
    assert_same_interface(result)
    assert_settled(result)


@pytest.mark.parametrize("features", [(), ("--features", "static-cache")])
@pytest.mark.parametrize("ep", ["onnx-standard", "qnn"])
def test_lowering_keeps_the_symbols_of_a_cache(ep, features):
    model = with_symbolic_cache(Decoder(), "heads", "size")
    fused = rewrite(model, *features, output="fused.onnx")
    result = rewrite(fused.path, "--ep", ep, *VERIFY)
    assert result.ops[GQA] == 0
    assert "cached decode          same" in result.stdout
    assert result.model.graph.input == fused.model.graph.input
