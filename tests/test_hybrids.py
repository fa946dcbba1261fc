"""The passes for hybrid models' recurrent layers, and lowering their operators."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from support.checks import (
    VERIFY,
    assert_same_interface,
    assert_same_outputs,
    assert_settled,
    session_for,
)
from support.cli import rewrite, run, save
from support.decoder import Decoder
from support.recurrent import DeltaStep, ShortConvolution, linear_attention

NEWEST = ("--ort-version", "1.32")
STANDARD = ("--ep", "onnx-standard")
FUSED = {
    "padded": ShortConvolution(),
    "not padded": ShortConvolution(pads=0),
    "plain": ShortConvolution(taps=3, state=3, pads=2, has_silu=False, has_bias=False),
    "the operator's own state": ShortConvolution(state=3, pads=0),
    "a long state": ShortConvolution(taps=2, state=5, pads=1),
    "delta net": DeltaStep(),
    "square state": DeltaStep(values=16),
    "one head": DeltaStep(heads=1),
    "decay by key": DeltaStep(decays_by_key=True),
}


@pytest.mark.parametrize("name", FUSED)
def test_layer_is_fused_and_lowered(name):
    result = rewrite(FUSED[name].build(), *NEWEST, *VERIFY)
    is_convolution = isinstance(FUSED[name], ShortConvolution)
    if is_convolution:
        assert result.ops == {"CausalConvWithState": 1}
    else:
        assert (
            result.ops["LinearAttention"],
            result.ops["GatedRMSNorm"],
            result.ops["ReduceSum"],
        ) == (1, 1, 0)
    assert_same_interface(result)
    assert_same_outputs(result)
    assert_settled(result)
    lowered = rewrite(result.path, *STANDARD, output="lowered.onnx")
    assert {node.domain for node in lowered.model.graph.node} == {""}
    assert lowered.ops["Scan"] == 0
    assert_same_outputs(lowered)


@pytest.mark.parametrize(
    "layer",
    [ShortConvolution(shift=1), ShortConvolution(state=2), DeltaStep(reads_before_decay=True)],
)
def test_another_computation_is_left(layer):
    result = rewrite(layer.build(), *NEWEST)
    assert result.ops["CausalConvWithState"] + result.ops["LinearAttention"] == 0
    assert_same_outputs(result)


@pytest.mark.parametrize(
    ("layer", "name"), [(ShortConvolution(), "causal-conv"), (DeltaStep(), "linear-attention")]
)
def test_a_newer_release_is_suggested(layer, name):
    assert "--ort-version 1.26" in rewrite(layer.build()).reason(name)


def test_a_delta_net_fuses_in_f16():
    result = rewrite(DeltaStep().build(), "--ep", "cuda", "--dtype", "f16", *NEWEST, *VERIFY)
    assert result.ops["LinearAttention"] == 1


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize("heads", [(2, 2, 2), (4, 2, 2), (2, 2, 4), (1, 1, 2)])
@pytest.mark.parametrize("new", [1, "new"])
def test_linear_attention_is_lowered(rule, heads, new):
    result = rewrite(linear_attention(rule, *heads, new, has_state=heads[0] != 4), *STANDARD)
    assert (result.ops["LinearAttention"], result.ops["Scan"]) == (0, int(new != 1))
    assert_same_outputs(result)
    assert_settled(result)


class Hybrid(Decoder):
    """A short convolution follows each attention."""

    masks_padding = True

    def feed_forward(self, x):
        g, state = self.g, [self.batch, self.hidden, 3]
        if self.masks_padding:
            new = g.Slice("attention_mask", g.shape(g.Neg(self.new)), [2**62], [1])
            x = g.Mul(x, g.cast(g.unsqueeze(new, 2)))
        past = g.input(f"past_key_values.{self.layer}.conv_state", state)
        joined = g.Concat(past, g.Transpose(x, perm=[0, 2, 1]), axis=2)
        g.output(g.Slice(joined, [-3], [2**62], [2], out=f"present.{self.layer}.conv_state"), state)
        y = g.Conv(joined, g.weight(self.hidden, 1, 3), group=self.hidden)
        return g.Transpose(g.Slice(y, g.shape(g.Neg(self.new)), [2**62], [2]), perm=[0, 2, 1])


class Unmasked(Hybrid):
    masks_padding = False


STATIC = ("--ep", "cpu", "--features", "static-cache", "--max-seq-len", 128)


@pytest.mark.parametrize("options", [(), STATIC])
def test_a_hybrid_takes_padding(options):
    result = rewrite(Hybrid().build(), *NEWEST, *options, *VERIFY)
    assert (result.ops["GroupQueryAttention"], result.ops["CausalConvWithState"]) == (2, 2)
    assert re.search("right padding +same", result.stdout)


def test_a_static_cache_makes_a_hybrid_without_masks_refuse_padding():
    assert rewrite(Unmasked().build(), *NEWEST).ops["GroupQueryAttention"] == 0
    result = rewrite(Unmasked().build(), *NEWEST, *STATIC, *VERIFY)
    assert result.ops["GroupQueryAttention"] == 2
    assert re.search(
        r"right padding +skipped: the second model refuses it \(no-padding\)", result.stdout
    )


def test_inspect_shows_the_states():
    path = save(Hybrid().build())
    assert re.search(
        r"recurrent states +2 x f32\[32,3\]\n +768 B per sequence", run("inspect", path).stdout
    )
    assert json.loads(run("inspect", path, "--json").stdout)["states"][1] == {
        "input": "past_key_values.1.conv_state",
        "output": "present.1.conv_state",
        "bytes_per_sequence": 384,
    }


@dataclass
class Stepwise(Unmasked):
    def embed(self):
        ids = self.g.input("input_ids", [self.batch, 1], np.int64)
        return self.g.Gather(self.g.weight(64, self.hidden), ids)


def test_a_hybrid_of_one_token_a_call_refuses_a_first_token_of_padding():
    result = rewrite(Stepwise(has_positions=False).build(), *NEWEST)
    assert result.ops["GroupQueryAttention"] == 2
    session = session_for(result.path)
    feed = {
        v.name: np.zeros([2, *(n if isinstance(n, int) else 0 for n in v.shape[1:])], np.float32)
        for v in session.get_inputs()
    }
    feed |= {"input_ids": np.array([[1], [2]]), "attention_mask": np.array([[0], [1]])}
    with pytest.raises(Exception, match="no-padding"):
        session.run(None, feed)
