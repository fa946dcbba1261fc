"""last-token-logits: the head runs on each row's last real token."""

import numpy as np
import onnx
import pytest
from compare_decoders import (
    PAST,
    PRESENT,
    SCENARIOS,
    Scenario,
    empty_cache,
    open_model,
    relative_error,
)
from support.checks import (
    UNPADDED,
    VERIFY,
    assert_same_interface,
    assert_same_outputs,
    assert_settled,
)
from support.cli import rewrite
from support.decoder import VOCAB, Decoder, causal, tiny
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")

LAST = ("--features", "last-token-logits")


def calls(path, scenario):
    """Each call's logits, with the mask of its new tokens."""
    model, rng = open_model(path), np.random.default_rng(0)
    prompt = np.array([[int(c) for c in row] for row in scenario.prompt_mask])
    cache, mask = empty_cache(model, len(prompt), {}), prompt[:, :0]
    cache = {name: value.astype(np.float32) for name, value in cache.items()}
    for step in (prompt, *(np.ones((len(prompt), n), int) for n in scenario.later_steps)):
        mask = np.hstack([mask, step])
        known = {
            "input_ids": rng.integers(3, VOCAB, step.shape),
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -step.shape[1] :],
            **cache,
        }
        outputs = ["logits", *(name.replace(PAST, PRESENT) for name in cache)]
        logits, *presents = model.run(outputs, {i.name: known[i.name] for i in model.get_inputs()})
        cache = dict(zip(cache, presents, strict=True))
        yield logits, step


def assert_last_logits(result, whole=None, scenarios=SCENARIOS):
    for name, scenario in scenarios.items():
        before, after = calls(whole or result.source, scenario), calls(result.path, scenario)
        for (full, step), (last, _) in zip(before, after, strict=True):
            expected = np.array([row[real == 1][-1] for row, real in zip(full, step, strict=True)])
            assert last.shape == (len(step), 1, full.shape[-1])
            assert relative_error(last[:, 0], expected) < 1e-4, name


@pytest.mark.parametrize("opset", [12, 13, 18, 23])
@pytest.mark.parametrize("ep", ["cpu", "qnn", "onnx-standard"])
def test_each_row_gets_its_last_real_token(ep, opset):
    result = rewrite(Decoder(opset=opset).build(), *LAST, "--ep", ep)
    (logits,) = (value for value in result.model.graph.output if value.name == "logits")
    dims = logits.type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 1, VOCAB]
    if ep == "onnx-standard":
        onnx.checker.check_model(result.model, full_check=True)
    assert_last_logits(result)
    assert_settled(result)


def test_head_multiplies_one_row():
    result = rewrite(Decoder().build(), *LAST)
    (head,) = (node for node in result.model.graph.node if "logits" in node.output)
    assert head.op_type == "MatMul"


def test_with_right_padding_only():
    scenarios = {name: s for name, s in SCENARIOS.items() if "left" not in name}
    assert_last_logits(rewrite(Decoder().build(), *LAST, "--padding", "right"), None, scenarios)


def test_chunk_after_a_right_padded_prompt():
    result = rewrite(Decoder().build(), *LAST, "--padding", "right")
    assert_last_logits(result, None, {"chunk": Scenario(("1000",), (3, 1))})


@pytest.mark.parametrize("padding", ["any", "right"])
def test_model_that_is_already_lowered(padding):
    fused = rewrite(Decoder().build(), "--padding", padding, output="fused.onnx")
    lowered = rewrite(fused.path, "--ep", "qnn", output="lowered.onnx")
    scenarios = {name: s for name, s in SCENARIOS.items() if padding == "any" or "left" not in name}
    assert_last_logits(rewrite(lowered.path, *LAST, "--ep", "qnn"), fused.source, scenarios)


class OwnStaticCache(Decoder):
    """Scatters new keys to their positions, under a mask as wide as the cache."""

    def declare_inputs(self, x):
        super().declare_inputs(x)
        g, self.total = self.g, 16
        for value in (*g.proto.input[3:], *g.proto.output):
            value.type.tensor_type.shape.dim[2].dim_value = self.total
        g.proto.input[1].type.tensor_type.shape.dim[1].dim_value = self.total
        self.query_slot = g.unsqueeze("position_ids", 1, 3)
        self.key_slot = np.arange(self.total)

    def remember(self, x, part):
        g, name = self.g, f"{self.layer}.{part}"
        slots = g.Expand(self.query_slot, g.Shape(x))
        present = f"{PRESENT}.{name}"
        return self.repeat(g.ScatterElements(f"{PAST}.{name}", slots, x, axis=2, out=present))


class OnesMarkPadding(Decoder):
    def visible(self):
        return self.g.And(causal(self), self.g.unsqueeze(self.g.Equal("attention_mask", 0), 1, 2))


class MaskForEachToken(Decoder):
    def visible(self):
        return self.g.input(f"visible.{self.layer}", ["batch", 1, "sequence", "total"], bool)


class PaddingByTokenId(Decoder):
    def visible(self):
        g = self.g
        earlier = g.Expand(True, g.shape(self.rows, self.past))
        real = g.Concat(earlier, g.Greater("input_ids", 0), axis=1)
        return g.And(causal(self), g.unsqueeze(real, 1, 2))


@pytest.mark.parametrize(
    "decoder",
    [
        OwnStaticCache(),
        OnesMarkPadding(),
        MaskForEachToken(has_mask=False),
        PaddingByTokenId(has_mask=False),
    ],
    ids=lambda d: type(d).__name__,
)
def test_other_ways_to_mark_padding_are_declined(decoder):
    result = rewrite(decoder.build(), *LAST)
    assert "which tokens are padding" in result.stderr
    assert_same_interface(result)


def test_without_a_mask():
    assert_last_logits(rewrite(Decoder(has_mask=False).build(), *LAST), None, UNPADDED)


@pytest.mark.parametrize("ep", ["cpu", "qnn"])
def test_model_that_is_already_fused(ep):
    fused = rewrite(Decoder().build(), output="fused.onnx")
    assert_last_logits(rewrite(fused.path, *LAST, "--ep", ep), fused.source)


def test_biased_and_capped_head():
    decoder = Decoder()
    decoder.build()
    g = decoder.g
    g.proto.node[-1].output[0] = "raw"
    g.Mul(g.Tanh(g.Div(g.Add("raw", g.random(VOCAB)), 30.0)), 30.0, out="logits")
    assert_last_logits(rewrite(g.model(), *LAST))


def test_tied_and_quantized_head():
    options = ("--quantize", "int4", "--ep", "qnn")
    whole = rewrite(tiny("--dtype", "float32"), *options, output="whole.onnx")
    assert_last_logits(rewrite(whole.source, *LAST, *options), whole.path)


def test_graph_without_a_head_warns():
    g = Graph()
    g.MatMul(g.input("x", ["a", "b", 8]), g.random(8, 8), out=g.output("y", ["a", "b", 8]))
    result = rewrite(g.model(), *LAST)
    assert "last-token-logits" in result.stderr
    assert_same_outputs(result)


@pytest.mark.parametrize(
    "options", ["", "--features static-cache", "--features static-cache --ep qnn", "--dtype f16"]
)
def test_verify_compares_the_last_token(options):
    result = rewrite(tiny("--dtype", "float32"), *LAST, *options.split(), *VERIFY)
    assert result.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
