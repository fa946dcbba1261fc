"""`rewrite verify` and `--verify`, on the ONNX Runtime that this Python has."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support.cli import TRANSPOSED, refuse, rewrite, run, save, snapshot
from support.corpus import exports, needs_exports
from support.decoder import Decoder, causal, tiny, window
from support.graph import Graph
from support.verification import scenarios_of, verification

LIBRARY = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
SCENARIOS = [
    "prefill",
    "cached decode",
    "chunked prefill",
    "batch",
    "left padding",
    "right padding",
    "right padding, decode",
    "far positions",
]

pytestmark = pytest.mark.usefixtures("short_context")


@pytest.fixture(autouse=True)
def own_python(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def verify(a, b, *options: object, status: int = 0) -> dict:
    """The scenarios by name."""
    return scenarios_of(verification(a, b, *options, status=status))


def with_status(scenarios: dict, status: str) -> list[str]:
    return [name for name, row in scenarios.items() if row["status"] == status]


def perceptron(gain: float = 1, dtype=np.float32) -> onnx.ModelProto:
    g = Graph(dtype=dtype)
    hidden = g.MatMul(g.input("x", ["n", 16]), g.weight(16, 16))
    g.output(g.Mul(g.Mul(hidden, g.Sigmoid(hidden)), float(gain), out="y"), ["n", 16])
    return g.model()


def has_system_library() -> bool:
    """A new process asks, since onnxruntime-genai may have loaded one into this one."""
    names = ("libonnxruntime.so.1", "libonnxruntime.so")
    commands = ([sys.executable, "-c", f"import ctypes; ctypes.CDLL({name!r})"] for name in names)
    return any(subprocess.run(each, capture_output=True).returncode == 0 for each in commands)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_rewrite_agrees_in_every_scenario(dtype):
    result = rewrite(Decoder(dtype=dtype).build())
    assert with_status(verify(result.source, result.path), "same") == SCENARIOS


def test_text_gives_the_error_of_each_scenario():
    result = rewrite(tiny("--external"), "--verify", *TRANSPOSED)
    text = run("verify", result.source, result.path, "--ep", "cuda").stdout
    assert text in result.stdout
    trials, scenarios, weights, quality = (part.splitlines() for part in text.split("\n\n"))
    assert (
        f"ONNX Runtime {onnxruntime.__version__}" in trials[0] and "2.0e-02, for f16" in trials[3]
    )
    assert scenarios[1].split("  ")[-1] == "optimized"
    assert [row.split(" same ")[0].strip() for row in scenarios[2:]] == SCENARIOS
    assert all(0 <= float(row.split()[-1]) < 2e-2 for row in scenarios[2:])
    assert "with equal values" in weights[0]
    assert [row.split()[0] for row in quality[1:]] == ["KL", "top-1", "perplexity"]


def test_one_wrong_element_of_any_weight_fails():
    result = rewrite(Decoder().build())
    tensors = result.model.graph.initializer
    weights = [t for t in tensors if len(t.raw_data) >= 128 and "rotary" not in t.name]
    assert len(weights) == 15
    for tensor in weights:
        right = tensor.raw_data
        array = numpy_helper.to_array(tensor).copy()
        array.flat[array.size // 2 + 3] += 0.25
        tensor.raw_data = array.tobytes()
        assert with_status(verify(result.source, result.model, status=1), "differs"), tensor.name
        tensor.raw_data = right


@pytest.mark.parametrize("size", [4, 4096])
def test_dropped_window_fails(size):
    source = Decoder(layers=1, heads=2, kv_heads=1, rules=(window(size),)).build()
    result = rewrite(source, "--max-seq-len", 8192)
    assert verify(result.source, result.path)["past the window"]["status"] == "same"
    (node,) = result.nodes("GroupQueryAttention")
    next(a for a in node.attribute if a.name == "local_window_size").i = -1
    scenarios = verify(result.source, result.model, status=1)
    assert scenarios["past the window"]["status"] == "differs"
    assert scenarios["prefill"]["status"] == ("differs" if size == 4 else "same")


def test_window_that_is_off_by_one_fails():
    models = [Decoder(rules=(causal, window(size))).build() for size in (100, 101)]
    assert with_status(verify(*models, status=1), "differs") == ["far positions", "past the window"]


@pytest.mark.parametrize("epsilon", [1e-6, 1e-3])
def test_wrong_epsilon_fails(epsilon):
    class Small(Decoder):
        """Embeddings have the size that they have in trained models."""

        def embed(self) -> str:
            return self.g.Mul(super().embed(), 0.02)

    result = rewrite(Small().build())
    (node,) = result.nodes("SimplifiedLayerNormalization")
    next(a for a in node.attribute if a.name == "epsilon").f = epsilon
    assert "prefill" in with_status(verify(result.source, result.model, status=1), "differs")


def test_ignored_padding_fails_only_where_there_is_padding():
    scenarios = verify(Decoder().build(), Decoder(hides_padding=False).build(), status=1)
    assert with_status(scenarios, "differs") == ["left padding", "right padding, decode"]
    assert "logits" in scenarios["left padding"]["worst"]


def test_wrong_cache_fails_only_after_the_first_call():
    class Forgetful(Decoder):
        def remember(self, x: str, part: str) -> str:
            g, name = self.g, f"{self.layer}.{part}"
            whole = g.Concat(f"past_key_values.{name}", x, axis=-2)
            g.Neg(whole, out=f"present.{name}")
            return self.repeat(whole)

    scenarios = verify(Decoder().build(), Forgetful().build(), status=1)
    assert scenarios["cached decode"]["status"] == "differs"


@pytest.mark.parametrize(
    ("decoder", "options", "skipped", "reason"),
    [
        (Decoder(), ("--padding", "right"), "left padding", "padding on the right"),
        (Decoder(rules=(window(4),)), (), "right padding, decode", "padding after the prompt"),
        (Decoder(rules=(window(4096),)), (), "past the window", "at most 256 tokens"),
        (Decoder(batch=1), (), "batch", "fixed at 1"),
        (Decoder(has_mask=False), (), "left padding", "no attention mask"),
    ],
)
def test_skipped_scenarios_are_listed(decoder, options, skipped, reason):
    result = rewrite(decoder.build(), "--verify", *options)
    (line,) = [line for line in result.stdout.splitlines() if line.startswith(f"  {skipped}  ")]
    assert "skipped" in line and reason in line
    scenarios = verify(result.source, result.path)
    assert scenarios[skipped]["status"] == "skipped" and reason in scenarios[skipped]["reason"]
    assert scenarios["cached decode"]["status"] == "same"


def test_a_model_that_is_no_decoder_gets_seeded_inputs():
    result = rewrite(perceptron(), "--verify")
    assert result.ops["QuickGelu"] == 1
    names = ["seeded inputs", "seeded inputs, batch"]
    assert with_status(verify(result.source, result.path), "same") == names
    assert with_status(verify(result.source, perceptron(1.01), status=1), "differs") == names


def test_tolerance_follows_the_type_and_can_be_set():
    pair = perceptron(), perceptron(1.005)
    assert verify(*pair, status=1)["seeded inputs"]["error"] == pytest.approx(0.005, rel=1e-3)
    verify(*pair, "--tolerance", 0.006)
    halves = perceptron(dtype=np.float16), perceptron(1.005, np.float16)
    verify(*halves)
    verify(*halves, "--tolerance", 0.001, status=1)


@pytest.mark.parametrize(
    "options", [("--dtype", "f16"), ("--quantize", "int8"), ("--quantize", "int4")]
)
def test_tolerance_follows_the_options(options):
    result = rewrite(tiny("--dtype", "float32"), "--verify", *options)
    verify(result.source, result.path)
    verify(result.source, result.path, "--tolerance", 1e-4, status=1)
    verify(tiny("--dtype", "float32", "--seed", "1", path="other.onnx"), result.path, status=1)


@pytest.mark.parametrize("gain", [np.nan, np.inf])
def test_results_that_are_not_numbers_fail(gain):
    verify(perceptron(), perceptron(gain), "--tolerance", 1e9, status=1)


def test_missing_output_fails():
    other = perceptron()
    other.graph.output[0].name = other.graph.node[-1].output[0] = "other"
    assert "'y'" in verify(perceptron(), other, status=1)["seeded inputs"]["worst"]


@pytest.mark.parametrize("fault", ["load", "run"])
def test_a_model_that_cannot_run_is_trouble(fault):
    g = Graph()
    x = g.input("x", ["n", 16])
    y = g.Unheard(x, domain="example", out="y") if fault == "load" else g.Reshape(x, [7], out="y")
    g.output(y)
    good, bad = save(perceptron(), "good.onnx"), save(g.model(), "bad.onnx")
    for pair in ((good, bad), (bad, good), (bad, bad)):
        assert "bad.onnx" in refuse("verify", *pair)
    assert "bad.onnx" in refuse(bad, "--verify")


def test_named_library_must_be_the_runtime():
    source = save(perceptron())
    Path("text.so").write_text("not a library")
    for name in ("missing.so", "text.so"):
        assert name in refuse("verify", source, source, "--ort-lib", name)
        assert name in refuse(source, "--verify", "--ort-lib", name)


@pytest.mark.skipif(has_system_library(), reason="the system has ONNX Runtime")
def test_missing_library_says_how_to_get_it(monkeypatch, tmp_path):
    source = save(perceptron())
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "pip install onnxruntime" in refuse("verify", source, source)
    assert "--ort-lib" in refuse(source, "--verify")
    run(source, "--diff")
    run("verify", source, source, "--ort-lib", LIBRARY)
    Path("libonnxruntime.so.1").symlink_to(LIBRARY)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    run("verify", source, source)


@pytest.mark.parametrize("output", ["new.onnx", "old.onnx", "model.onnx"])
def test_failed_verification_writes_no_model(output):
    source = tiny("--external")
    run(source, "-o", "old.onnx", "--skip", "gqa")
    before = snapshot()
    done = run(source, "-o", output, "--verify", "--tolerance", 0, "--report", "-", status=1)
    report = json.loads(done.stdout)
    assert (report["ok"], report["written"], report["verify"]["same"]) == (False, False, False)
    assert "--verify" in done.stderr
    assert snapshot() == before


def test_verification_does_not_change_the_result():
    source = tiny("--external")
    plain = rewrite(source, output="plain/out.onnx")
    checked = rewrite(source, "--verify", output="checked/out.onnx")
    assert snapshot(checked.path.parent) == snapshot(plain.path.parent)


@needs_exports("corpus")
@pytest.mark.parametrize("name", sorted(exports("corpus")))
@pytest.mark.sampled(one_in=5)
def test_corpus_passes(name):
    Path("model.onnx").write_bytes(exports("corpus")[name])
    options = TRANSPOSED if name.endswith("fp16") else ()
    done = run("model.onnx", "--verify", "--ort-lib", LIBRARY, "--report", "-", *options)
    same = {r["name"] for r in json.loads(done.stdout)["verify"]["scenarios"] if "error" in r}
    assert same >= {"prefill", "cached decode", "batch", "right padding"}
