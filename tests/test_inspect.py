"""`rewrite inspect`: what a model is, without reading its weights."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cli import BINARY, GQA, TRANSPOSED, refuse, rewrite, run, save, snapshot
from support.decoder import VOCAB, Decoder, causal, tiny, window
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")


def inspect(path: Path) -> dict:
    return json.loads(run("inspect", path, "--json").stdout)


def providers(path: Path) -> set[str]:
    return {row["name"] for row in inspect(path)["eps"] if row["runs"]}


def test_text_states_the_facts():
    source = tiny("--layers", "12")
    before = snapshot()
    text = run("inspect", source).stdout
    for fact in (
        "ai.onnx 23",
        "input_ids int64[batch,sequence]",
        "past_key_values.{0-11}.key float16[batch,2,past,16]",
        "logits float16[batch,sequence,128]",
        "layers 0-11: Attention, 4 heads of size 16, 2 KV heads",
        "growing, f16, 1.50 KiB per token",
        "'model.embed_tokens.weight' is both an embedding table and a MatMul's weight",
    ):
        assert fact in text
    assert len(text.splitlines()) <= 30
    assert snapshot() == before


def test_interface_is_listed_in_order():
    model = Decoder().build()
    document = inspect(save(model))
    assert (document["ir_version"], document["opsets"]) == (10, {"ai.onnx": 18})
    assert document["nodes"] == len(model.graph.node)
    assert [row["name"] for row in document["inputs"]] == [v.name for v in model.graph.input]
    logits = {"name": "logits", "type": "f32", "shape": ["batch", "sequence", VOCAB]}
    assert document["outputs"][-1] == logits
    roles = {"tokens": "input_ids", "mask": "attention_mask", "positions": "position_ids"}
    assert document["roles"] == roles


@pytest.mark.parametrize("size", [4, 4096])
def test_layers_read_the_same_before_and_after_fusion(size):
    model = Decoder(layers=4, heads=6, kv_heads=3, head=32, rules=(window(size), causal)).build()
    result = rewrite(model)
    for path, form in ((result.source, "unfused"), (result.path, GQA)):
        document = inspect(path)
        shape = {"attention": form, "heads": 6, "kv_heads": 3, "head_size": 32}
        assert document["layers"] == [shape | {"window": size}, shape | {"window": 0}] * 2
        cache = {"type": "f32", "slots": None, "bytes_per_token": 4 * 2 * 3 * 32 * 4}
        assert document["cache"] == cache
        assert f"window {size}" in run("inspect", path).stdout


@pytest.mark.parametrize("padding", ["any", "right"])
def test_what_a_fused_model_accepts(padding):
    document = inspect(rewrite(Decoder().build(), "--padding", padding).path)
    assert (document["padding"], document["context"]) == (padding, 256)


@pytest.mark.parametrize("fused", [False, True], ids=["export", "result"])
@pytest.mark.parametrize("layout", ["folded", "checkpoint"])
def test_bytes_by_role(layout, fused):
    result = rewrite(Decoder(weights=layout).build())
    path = result.path if fused else result.source
    weights = inspect(path)["weights"]
    expected = {
        "embedding": VOCAB * 32 * 4,
        "attention": 2 * 32 * (64 + 32 + 32 + 64) * 4,
        "feed-forward": 2 * 2 * 32 * 48 * 4,
        "head": VOCAB * 32 * 4,
        "rotary": 2 * 256 * 8 * 4 if fused else 4 * (8 + 2) * 4,
        "norms and biases": 5 * 32 * 4,
    }
    assert {role: weights["by_role"][role] for role in expected} == expected
    total = sum(onnx.numpy_helper.to_array(t).nbytes for t in onnx.load(path).graph.initializer)
    assert weights["bytes"] == total
    assert sum(weights["by_role"].values()) == sum(weights["by_type"].values()) == total
    assert weights["tied"] == []


def test_experts_count_as_feed_forward():
    class Experts(Decoder):
        def feed_forward(self, x: str) -> str:
            g = self.g
            choice = g.ArgMax(self.linear(x, self.hidden, 8), axis=-1)
            expert = g.GatherND(g.weight(8, self.hidden, self.hidden), choice)
            return g.Squeeze(g.MatMul(g.unsqueeze(x, 2), expert), [2])

    roles = inspect(save(Experts().build()))["weights"]["by_role"]
    assert roles["feed-forward"] == 2 * (32 * 8 + 8 * 32 * 32) * 4


def test_providers_follow_the_operators():
    source = tiny()
    assert providers(rewrite(source, *TRANSPOSED).path) == {"cpu", "cuda"}
    assert "onnx-standard" in providers(source) and "qnn" not in providers(source)
    refusals = [row for row in inspect(source)["eps"] if not row["runs"]]
    assert all(row["reason"] and row["min_ort_version"] is None for row in refusals)


def test_a_model_that_is_no_decoder():
    g = Graph()
    g.output(g.Conv(g.input("image", ["n", 3, 8, 8]), g.weight(4, 3, 3, 3)))
    document = inspect(save(g.model()))
    assert (document["layers"], document["cache"]) == ([], None)
    assert document["outputs"][0]["shape"] is None
    assert document["weights"]["by_type"] == {"f32": 4 * 27 * 4}


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_weights_are_not_read():
    source = tiny("--external", "--layers", "8")
    calls = "trace=read,pread64,preadv,mmap"
    command = ["strace", "-fy", "-e", calls, "-o", "trace", BINARY, "inspect", source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "8" in done.stdout and "embedding" in done.stdout, done.stderr
    lines = Path("trace").read_text().splitlines()
    assert any("model.onnx>" in line for line in lines)
    assert [line for line in lines if "model.onnx.data>" in line] == []


def test_graph_text_is_read_back_by_onnx():
    g = Graph()
    y = g.LeakyRelu(g.Mul(g.input("x", ["n", 2]), np.float32([0.1, -3e-9])), alpha=0.3)
    g.output(g.Transpose(y, perm=[1, 0], out="a.b/c"), [2, "n"])
    parsed = onnx.parser.parse_model(run("inspect", save(g.model()), "--graph").stdout)
    assert run("diff", "model.onnx", save(parsed, "parsed.onnx")).stdout == ""


def test_graph_has_a_line_for_each_node_and_no_weights():
    source = tiny()
    text = run("inspect", source, "--graph").stdout
    operators = re.findall(r" = (\w+) [<(]", text)
    assert operators == [node.op_type for node in onnx.load(source).graph.node]
    assert 'float16[128,64] "model.embed_tokens.weight" = {...}' in text
    assert json.loads(run("inspect", source, "--graph", "--json").stdout)["graph"] == text


def test_unreadable_model_is_trouble():
    assert "missing.onnx" in refuse("inspect", "missing.onnx")
