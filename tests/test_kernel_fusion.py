"""kernel-fusion, the way back from it, and the way back from split-k."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.checks import VERIFY, assert_same_outputs, assert_settled, evaluate, random_feed
from support.cli import GQA, refuse, rewrite, run, save
from support.decoder import Decoder, tiny, window
from support.formats import GATHER, NBITS
from support.graph import Graph
from support.panels import FORMATS
from support.verification import verification

FUSED, PLAIN, ATTENTION = "FusedQuantizedMatMul", "QuantizedMatMul", "DecodeAttention"
ON_CPU = ("--ep", "cpu", "--features", "split-k", "--accuracy-level", 0)
STATIC = ("--features", "static-cache", "--max-seq-len", 256)
ON_CUDA = ("--quantize", "int4", "--dtype", "f16", "--features", "split-k", *STATIC)
WIDTH = 64


def linear(g: Graph, x: str, outputs: int = WIDTH, inputs: int = WIDTH) -> str:
    return g.MatMul(x, g.constant(g.random(inputs, outputs, scale=inputs**-0.5)))


def vector(g: Graph) -> str:
    return g.constant(g.random(WIDTH, scale=0.3, mean=1))


def norm(g: Graph, x: str, **attributes) -> str:
    return g.RMSNormalization(x, vector(g), epsilon=0.25, **attributes)


def silu(g: Graph, x: str) -> str:
    return g.Mul(x, g.Sigmoid(x))


def mlp(g: Graph, x: str) -> str:
    normed = norm(g, x)
    hidden = g.Mul(silu(g, linear(g, normed, 100)), linear(g, normed, 100))
    return g.Add(x, linear(g, hidden, inputs=100))


def shared_norm(g: Graph, x: str) -> str:
    normed = norm(g, x)
    return g.Sub(linear(g, normed), normed)


def shared_product(g: Graph, x: str) -> str:
    y = linear(g, x)
    return g.Mul(g.Add(x, y), y)


def shared_gate(g: Graph, x: str) -> str:
    gate = linear(g, x)
    return g.Sub(g.Mul(silu(g, gate), linear(g, x)), gate)


def scaled_gate(g: Graph, x: str) -> str:
    gate = linear(g, x)
    return g.Mul(g.Mul(gate, g.Sigmoid(g.Mul(gate, 1.702))), linear(g, x))


# Each with the number of fused and of plain MatMuls that it gives.
SPELLINGS = {
    "two MLPs": (lambda g, x: mlp(g, mlp(g, x)), 4, 0),
    "up with a bias": (
        lambda g, x: g.Mul(g.Add(linear(g, x), vector(g)), silu(g, linear(g, x))),
        1,
        0,
    ),
    "all in one": (lambda g, x: g.Add(linear(g, norm(g, x)), x), 1, 0),
    "parallel branches": (lambda g, x: g.Add(linear(g, x), linear(g, g.Abs(x))), 1, 1),
    "gate with a bias": (
        lambda g, x: g.Mul(silu(g, g.Add(linear(g, x), vector(g))), linear(g, x)),
        0,
        2,
    ),
    "gate of another input": (lambda g, x: g.Mul(silu(g, linear(g, g.Abs(x))), linear(g, x)), 0, 2),
    "another activation": (scaled_gate, 0, 2),
    "shared gate": (shared_gate, 0, 2),
    "shared norm": (shared_norm, 0, 1),
    "shared product": (shared_product, 0, 1),
    "norm over two axes": (lambda g, x: linear(g, norm(g, x, axis=1)), 0, 1),
    "layer norm": (lambda g, x: linear(g, g.LayerNormalization(x, vector(g))), 0, 1),
    "broadcast residual": (lambda g, x: g.Add(linear(g, x), g.ReduceMean(x, [1])), 0, 1),
}


def model_of(body, dtype=np.float32) -> Path:
    g = Graph(opset=23, dtype=dtype)
    g.output(g.Tanh(body(g, g.input("x", ["batch", 5, WIDTH]))), ["batch", 5, WIDTH])
    return save(g.model())


@pytest.mark.parametrize("name", ["int4", "nvfp4"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_fusing_changes_no_result(spelling, name):
    body, fused, plain = SPELLINGS[spelling]
    options = ("--quantize", name, *ON_CPU)
    apart = rewrite(model_of(body), *options, "--skip", "kernel-fusion", output="apart.onnx")
    result = rewrite(apart.path)
    assert (result.ops[FUSED], result.ops[PLAIN], apart.ops[FUSED]) == (fused, plain, 0)
    assert_same_outputs(result)
    assert_settled(result)
    undone = rewrite(result.path, "--skip", "kernel-fusion", output="undone.onnx")
    assert undone.ops[PLAIN] == apart.ops[PLAIN]
    assert_same_outputs(undone)


def test_a_gate_of_another_format_is_left():
    options = ("--quantize", "int4", "--quantize-as", "gate=int8", *ON_CPU, *VERIFY)
    result = rewrite(tiny("--dtype", "float32"), *options)
    assert "another format than the up projection" in result.reason("kernel-fusion")


def test_a_fused_model_takes_further_options():
    first = rewrite(tiny("--dtype", "float32"), "--quantize", "int5", *ON_CPU, output="first.onnx")
    assert "kernel-fusion" not in rewrite(first.path).stdout
    assert rewrite(first.path, "--only", "clean-up").ops == first.ops
    assert "layers 0-1: GroupQueryAttention" in run("inspect", first.path).stdout
    last = rewrite(first.path, "--features", "last-token-logits", *VERIFY)
    assert last.ops[FUSED] == first.ops[FUSED]


@pytest.mark.parametrize("operand", [3, 4, 5])
def test_verify_notices_a_missing_operand(operand):
    result = rewrite(tiny("--dtype", "float32"), "--quantize", "int8", *ON_CPU)
    node = next(n for n in result.nodes(FUSED) if len(n.input) > operand and n.input[operand])
    node.input[operand] = ""
    verification(result.source, result.model, status=1)


ATTENTIONS = {
    "plain": {},
    "heads of 128": {"head": 128},
    "window and softcap": {"rules": (window(5),), "softcap": 3.0},
    "partial, interleaved RoPE": {"rotated": 32, "interleaved": True},
    "no RoPE": {"bases": (None,)},
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_decode_attention_runs_as_the_runtimes_operator(name):
    """On the CPU it invokes that operator for every call."""
    model = Decoder(**({"head": 64} | ATTENTIONS[name])).build()
    result = rewrite(model, *ON_CUDA, "--ort-version", "1.30", *VERIFY)
    assert (result.ops[ATTENTION], result.ops[GQA]) == (2, 0)
    assert "  as written  cpu       the runtime" in result.stdout
    assert_settled(result)
    assert rewrite(result.path, "--ep", "cpu", output="cpu.onnx").ops[GQA] == 2


@pytest.mark.parametrize("form", [{"head": 32}, {"sinks": True}, {"qk_norm": "before-transpose"}])
def test_other_attention_stays_with_the_runtime(form):
    result = rewrite(Decoder(**({"head": 64} | form)).build(), *ON_CUDA, "--ort-version", "1.30")
    assert (result.ops[ATTENTION], result.ops[GQA]) == (0, 2)


def test_a_growing_cache_stays_with_the_runtime():
    assert rewrite(Decoder(head=64).build(), *ON_CUDA[: -len(STATIC)]).ops[GQA] == 2


def without_split_k() -> tuple[str, str]:
    row = {"capability": "split-k", "types": []}
    Path("eps.json").write_text(json.dumps({"version": 1, "eps": [{"name": "cpu", "rows": [row]}]}))
    return "--ep-file", "eps.json"


@pytest.mark.parametrize("name", FORMATS)
def test_split_k_is_lowered_with_the_same_weights(name):
    first = rewrite(model_of(mlp), "--quantize", name, *ON_CPU, output="first.onnx")
    result = rewrite(first.path, "--ep", "onnx-standard", *VERIFY)
    assert not any(node.domain for node in result.model.graph.node)
    assert "3 of 3 matrices were found in both models, with equal values" in result.stdout
    assert ("are stored in" in result.stderr) == (name in ("int3", "int5", "int6"))


@pytest.mark.parametrize("block", [16, 64])
@pytest.mark.parametrize("name", ["int3", "int4", "int5", "int8"])
def test_lowered_integers_run_without_the_library(name, block):
    options = ("--quantize", name, "--block-size", block, *ON_CPU)
    first = rewrite(model_of(mlp), *options, output="first.onnx")
    result = rewrite(first.path, *without_split_k())
    assert result.ops[NBITS] == 3 and "librewrite_ops" not in result.stdout
    feed = random_feed("model.onnx")
    np.testing.assert_allclose(*(evaluate(r.path, feed)[0] for r in (result, first)), atol=1e-5)


@pytest.mark.parametrize(("name", "lookups"), [("int4", 1), ("int5", 1), ("mxfp8", 0)])
def test_a_tied_table_is_lowered(name, lookups):
    first = rewrite(tiny("--dtype", "float32"), "--quantize", name, *ON_CPU, output="first.onnx")
    result = rewrite(first.path, *without_split_k(), *VERIFY)
    assert result.ops[GATHER] == lookups
    assert ("needs a copy in f32" in result.stderr) == (not lookups)


def test_an_unknown_layout_is_not_lowered():
    first = rewrite(model_of(linear), "--quantize", "int4", *ON_CPU)
    next(a for a in first.nodes(PLAIN)[0].attribute if a.name == "layout").i = 2
    assert "with the layout" in refuse(save(first.model, "next.onnx"), "--ep", "webgpu")


def test_a_skip_norm_whose_sum_would_overflow_is_left():
    def body(g, x):
        return linear(
            g, g.SkipSimplifiedLayerNormalization(x, x, vector(g), domain="com.microsoft")
        )

    result = rewrite(model_of(body, np.float16), "--quantize", "int8", *ON_CPU)
    (y,) = evaluate(result.path, {"x": np.full((1, 5, WIDTH), 40000, np.float16)})
    assert np.isfinite(y).all()


def test_options_that_cannot_change_a_result_are_warned_of():
    options = ("--quantize", "int4", "--features", "split-k")
    first = rewrite(tiny("--dtype", "float32"), *options, "--ep", "cpu", output="first.onnx")
    exact = rewrite(first.path, *options, "--ep", "cpu", "--accuracy-level", 0)
    assert "--accuracy-level does not change MatMuls that are already" in exact.stderr
    moved = rewrite(first.path, *options, "--ep", "cuda", "--dtype", "f16")
    assert "cuda cannot run the input's split-k operators" in moved.stderr


def test_fp8_cache_knows_a_cache_that_is_static_already():
    first = rewrite(Decoder(head=64).build(), *ON_CUDA, output="first.onnx")
    result = rewrite(first.path, "--features", "fp8-kv-cache")
    assert result.ops[GQA] == 2
    assert "add static-cache" not in result.stderr
