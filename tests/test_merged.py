"""The inline pass on merged decoders."""

from dataclasses import dataclass

import numpy as np
import pytest
from support.checks import VERIFY, assert_same_interface, assert_settled, session_for
from support.cli import GQA, rewrite, run
from support.decoder import causal_and, window
from support.encoders import SEQ2SEQ, Branch, converse, merge

SHORT = ("--max-seq-len", 64)


def both(**options):
    return merge(Branch(**options), Branch(is_first=True, **options))


def assert_same_conversation(result, dummy_length=0, **calls):
    assert_same_interface(result)
    sessions = session_for(result.path), session_for(result.source)
    for actual, expected in zip(
        *(converse(session, dummy_length, **calls) for session in sessions), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("dummy_length", [0, 1])
@pytest.mark.parametrize("options", [(), ("--skip", "gqa"), ("--ep", "onnx-standard")])
@pytest.mark.parametrize("kind", [{}, {"has_positions": False}, {"kv_heads": 4}, SEQ2SEQ], ids=str)
def test_a_merged_decoder_loses_its_if(kind, options, dummy_length):
    result = rewrite(both(**kind), *options, *SHORT)
    assert result.ops["If"] == (2 if kind == SEQ2SEQ else 0)
    assert result.ops[GQA] == (0 if options else 2)
    assert_same_conversation(result, dummy_length)
    assert_same_conversation(result, dummy_length, prompt=1)
    assert_settled(result)


def test_weights_are_stored_once():
    merged = rewrite(both(), "--quantize", "int4", *SHORT)
    plain = rewrite(Branch().build(), "--quantize", "int4", *SHORT, output="plain.onnx")
    assert merged.ops["MatMulNBits"] == plain.ops["MatMulNBits"]
    assert merged.path.stat().st_size < 1.1 * plain.path.stat().st_size


@pytest.mark.parametrize("options", [(), ("--skip", "gqa")])
def test_a_first_past_of_any_length_is_ignored(options):
    assert_same_conversation(rewrite(both(), *options, *SHORT), dummy_length=6)


@pytest.mark.parametrize(
    "later_rule", [lambda d: d.g.GreaterOrEqual(d.key_slot, 0), window(3), window(40)]
)
def test_a_mask_that_does_not_serve_a_prompt_keeps_an_if(later_rule):
    """The first is what tracing with one token leaves of a causal mask."""
    result = rewrite(merge(Branch(rules=(later_rule,)), Branch(is_first=True)))
    assert (result.ops["If"], result.ops[GQA], result.ops["MultiHeadAttention"]) == (1, 0, 2)
    assert_same_conversation(result, 1, prompt=45, steps=(1, 2))


def test_a_first_mask_that_differs_only_in_long_prompts_keeps_an_if():
    def near_or_first(d):
        return d.g.Or(d.g.Less(d.distance, 128), d.g.Less(d.key_slot, 4))

    result = rewrite(merge(Branch(), Branch(is_first=True, rules=(causal_and(near_or_first),))))
    assert_same_conversation(result, prompt=200)


@dataclass
class OtherScale(Branch):
    def feed_forward(self, x):
        return self.g.Neg(super().feed_forward(x))


def test_branches_that_differ_stay():
    result = rewrite(merge(Branch(), OtherScale(is_first=True)))
    assert "do not compute" in result.reason("inline")
    assert set(result.ops) == {"If"}
    assert_same_conversation(result, 1)


def test_branches_with_other_weights_keep_both():
    @dataclass
    class OtherHead(Branch):
        def head_weight(self):
            return -super().head_weight()

    assert_same_conversation(rewrite(merge(Branch(), OtherHead(is_first=True)), *SHORT), 1)


@pytest.mark.parametrize(
    "options",
    [
        ("--features", "static-cache,last-token-logits"),
        ("--dtype", "f16"),
        ("--ep", "cuda", "--dtype", "f16", "--ort-version", "1.32"),
        ("--quantize", "int8", "--calibrate"),
    ],
)
def test_options_work_on_a_merged_decoder(options):
    assert rewrite(both(), *options, *SHORT, *VERIFY).ops[GQA] == 2


def test_cross_attention_does_not_count_for_gqa():
    result = rewrite(both(**SEQ2SEQ), "--require", "gqa,mha", *SHORT, *VERIFY)
    assert "fused attention in both layers" in result.stdout
    assert "KV cache           growing" in run("inspect", result.path).stdout


@pytest.mark.parametrize("kind", [{}, SEQ2SEQ], ids=str)
def test_a_lowered_result_fuses_again(kind):
    fused = rewrite(both(**kind), *SHORT, output="fused.onnx")
    lowered = rewrite(fused.path, "--ep", "onnx-standard", output="lowered.onnx")
    assert_settled(lowered)
    result = rewrite(lowered.path, "--ep", "cpu", *SHORT)
    assert (lowered.ops[GQA], result.ops[GQA]) == (0, 2)
    for dummy_length in 0, 1, 6:
        assert_same_conversation(result, dummy_length)
    assert_settled(result)
