"""--calibrate, its file of statistics, and --max-size."""

import json
import re
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.checks import RUNTIME, evaluate
from support.cli import ROOT, refuse, rewrite, run, save
from support.decoder import Decoder, tiny
from support.formats import NBITS
from support.graph import Graph
from support.verification import verification

pytestmark = pytest.mark.usefixtures("short_context")

CALIBRATE = ("--calibrate", "--ort-lib", RUNTIME, "--threads", 1)
INT4 = ("--quantize", "int4", *CALIBRATE)
REPORT = ("--report", "report.json")
EXACT = ("--accuracy-level", 0)
WIDTH = 64


def report() -> dict:
    return json.loads(Path("report.json").read_text())


def uneven_rows(count: int, seed: int) -> np.ndarray:
    """Correlated, and with a few large channels, as activations are."""
    fixed = np.random.default_rng(0)
    mix = fixed.standard_normal((WIDTH, WIDTH)) * np.geomspace(1, 0.02, WIDTH)[:, None]
    rows = np.random.default_rng(seed).standard_normal((count, WIDTH)) @ mix
    return (rows * np.where(np.arange(WIDTH) % 16, 1, 8)).astype(np.float32)


def given(rows: np.ndarray) -> tuple[str, str]:
    np.save("x.npy", rows.astype(np.float32))
    return "--inputs", "x.npy"


def model_of(body) -> Path:
    g = Graph(opset=23)
    g.output(g.Identity(body(g, g.input("x", ["n", WIDTH])), out="y"), ["n", WIDTH])
    return save(g.model())


def linear(g: Graph, x: str) -> str:
    return g.MatMul(x, g.constant(g.random(WIDTH, WIDTH, scale=WIDTH**-0.5)))


def error_of(result) -> float:
    """On rows that calibration has not seen."""
    feed = {"x": uneven_rows(256, 2)}
    (actual,), (expected,) = evaluate(result.path, feed), evaluate(result.source, feed)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def scaled_inputs(result) -> int:
    (entry,) = result.model.metadata_props
    return sum(bool(inputs) for inputs, _ in json.loads(entry.value).values())


@pytest.mark.parametrize(
    "options",
    [
        "int4 --accuracy-level 0",
        "int4 --accuracy-level 0 --symmetric --block-size 16",
        "int8 --ep onnx-standard",
        "mxfp8 --ep cpu",
        "int3 --ep cpu --features split-k",
        "nvfp4 --ep cpu --features split-k",
        "mxfp4 --ep cpu --features split-k",
    ],
)
def test_error_feedback_beats_plain_rounding_on_unseen_inputs(options):
    source, options = model_of(linear), ("--quantize", *options.split())
    plain = error_of(rewrite(source, *options))
    result = rewrite(source, *options, *CALIBRATE, *given(uneven_rows(512, 1)), "--verify")
    assert error_of(result) < 0.75 * plain


def gain(g: Graph) -> str:
    return g.constant(g.random(WIDTH, scale=0.3, mean=1))


def shared_input(g: Graph, x: str) -> str:
    normed = g.RMSNormalization(x, gain(g))
    return g.Add(linear(g, normed), linear(g, normed))


def residual_after_norm(g: Graph, x: str) -> str:
    normed = g.LayerNormalization(x, gain(g), gain(g))
    return g.Add(linear(g, normed), normed)


def squared_relu(g: Graph, x: str) -> str:
    hidden = g.Relu(linear(g, x))
    return linear(g, g.Mul(hidden, hidden))


def shared_weight(g: Graph, x: str) -> str:
    weight = g.weight(WIDTH, WIDTH)
    return g.Add(*(g.MatMul(g.RMSNormalization(x, gain(g)), weight) for _ in range(2)))


def shared_gain(g: Graph, x: str) -> str:
    both = gain(g)
    return g.Mul(linear(g, g.RMSNormalization(x, both)), both)


# Each with the number of weights whose inputs can be scaled.
SPELLINGS = {
    "layer norm": (lambda g, x: linear(g, g.LayerNormalization(x, gain(g), gain(g))), 1),
    "gain": (lambda g, x: linear(g, g.Mul(gain(g), x)), 1),
    "shared input": (shared_input, 2),
    "gated": (lambda g, x: linear(g, g.Mul(g.Sigmoid(linear(g, x)), linear(g, x))), 1),
    "relu and bias": (lambda g, x: linear(g, g.Relu(g.Add(linear(g, x), gain(g)))), 1),
    "gemm": (lambda g, x: linear(g, g.Gemm(x, g.weight(WIDTH, WIDTH), gain(g), beta=0.5)), 1),
    "shared gain": (shared_gain, 1),
    "residual after the norm": (residual_after_norm, 0),
    "squared relu": (squared_relu, 0),
    "tanh": (lambda g, x: linear(g, g.Tanh(linear(g, x))), 0),
    "shared weight": (shared_weight, 0),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_channels_are_scaled_only_where_that_changes_nothing(name):
    body, count = SPELLINGS[name]
    options = ("--quantize", "int8", "--ep", "onnx-standard", *CALIBRATE, "--strict")
    result = rewrite(model_of(body), *options, *given(uneven_rows(512, 1)), "--verify")
    assert scaled_inputs(result) == count
    assert error_of(result) < 0.02


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--dtype f16 --features static-cache,last-token-logits",
        "--dtype bf16 --ep cuda --symmetric",
        "--features split-k --ep cpu --quantize-as down=int6",
    ],
)
def test_a_decoder_calibrates_on_its_own_text(options):
    rewrite(tiny("--dtype", "float32"), *INT4, *options.split(), *REPORT, "--verify")
    outcome, verified = report()["calibration"], report()["verify"]
    assert outcome["used"] and outcome["tokens"] == 32 * 256 and outcome["measure"] == "kl"
    assert outcome["calibrated"] < outcome["plain"]
    assert verified["weights"]["found"] == verified["weights"]["matrices"]


def test_given_tokens_replace_sampled_ones():
    Path("ids.json").write_text(str([i * 7 % 64 for i in range(201)]))
    rewrite(Decoder().build(), *INT4, "--tokens", "ids.json", *REPORT)
    assert report()["calibration"]["tokens"] == 200


def test_damage_to_a_calibrated_model_fails_verification():
    result = rewrite(tiny("--dtype", "float32"), *INT4)
    verification(result.source, result.path)
    assert (
        "(MLP down projection, layers 0-1)"
        in run("diff", result.source, result.path, status=1).stdout
    )
    tensors = result.model.graph.initializer
    for ending, count in (("down_proj.weight_codes", 16), ("_scaled", 8)):
        model = onnx.load(result.path)
        index = next(i for i, t in enumerate(tensors) if t.name.endswith(ending))
        model.graph.initializer[index].raw_data = bytes(count) + tensors[index].raw_data[count:]
        verification(result.source, model, status=1)


@pytest.mark.parametrize("size", [(), ("--max-size", "135KB")])
def test_saved_statistics_give_the_same_bytes(size):
    source = tiny()
    first = rewrite(source, *INT4, *size, "--save-statistics", "m.stats").path.read_bytes()
    for threads in (1, 3):
        again = rewrite(source, *INT4, *size, "--statistics", "m.stats", "--threads", threads)
        assert again.path.read_bytes() == first


def test_the_file_has_the_documented_layout_and_the_right_moments():
    rows = uneven_rows(300, 1)
    rewrite(model_of(linear), *INT4, *given(rows), "--save-statistics", "m.stats")
    content = Path("m.stats").read_bytes()
    magic, version, offset, size, _ = struct.unpack_from("<8s4Q", content)
    assert (magic, version, offset + size) == (b"RWSTATS\n", 1, len(content))
    (weight,) = json.loads(content[offset:])["weights"]
    expected = (rows.T @ rows / len(rows))[np.tril_indices(WIDTH)]
    moments = np.frombuffer(content, np.float32, len(expected), weight["offset"])
    assert np.linalg.norm(moments - expected) < 1e-3 * np.linalg.norm(expected)
    assert weight["size"] == WIDTH and weight["sensitivity"] > 0


def test_statistics_of_another_model_or_damaged_ones_are_refused():
    source, other = tiny(), tiny("--seed", "1", path="other.onnx")
    run(source, *INT4, "--dry-run", "--save-statistics", "m.stats")
    assert "of another model" in refuse(other, *INT4, "--statistics", "m.stats")
    run(tiny("--external", path="external.onnx"), *INT4, "--statistics", "m.stats", "--dry-run")
    good = Path("m.stats").read_bytes()
    for content, message in [
        (b"", "is not a file that"),
        (good[:-1], "damaged"),
        (good[:100] + b"xyz" + good[103:], "damaged"),
        (good[:-20] + bytes([good[-20] ^ 1]) + good[-19:], "damaged"),
        (good[:8] + b"\2" + good[9:], "has version 2"),
    ]:
        Path("m.stats").write_bytes(content)
        assert message in refuse(source, *INT4, "--statistics", "m.stats")


@pytest.mark.parametrize("kind", ["dead channels", "all zero", "one row", "huge"])
def test_degenerate_activations_give_a_sound_result(kind):
    rows = uneven_rows(128, 1)
    rows = {
        "dead channels": rows * (np.arange(WIDTH) % 3 == 0),
        "all zero": 0 * rows,
        "one row": rows[:1],
        "huge": rows * np.where(np.arange(WIDTH) == 5, 1e9, 1),
    }[kind]
    source = model_of(SPELLINGS["gain"][0])
    result = rewrite(source, *INT4, *EXACT, *given(rows))
    verification(source, result.path)
    assert np.isfinite(error_of(result))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_activations_that_are_not_finite_are_an_error(value):
    rows = uneven_rows(16, 1)
    rows[3, 3] = value
    assert "are NaN, infinite or too large" in refuse(model_of(linear), *INT4, *given(rows))


def test_plain_rounding_is_kept_where_it_is_better():
    source = model_of(SPELLINGS["gain"][0])
    plain = rewrite(source, "--quantize", "int4").path.read_bytes()
    run(source, *INT4, *given(uneven_rows(512, 1)), "--save-statistics", "m.stats", "--dry-run")
    unlike = np.random.default_rng(3).standard_normal((256, WIDTH)) * (np.arange(WIDTH) % 16 > 0)
    result = rewrite(source, *INT4, *given(unlike), "--statistics", "m.stats", *REPORT)
    assert "worse result than plain rounding" in result.stderr
    assert not report()["calibration"]["used"] and result.path.read_bytes() == plain


def test_a_size_is_met_and_used():
    source = tiny("--dtype", "float32")
    run(source, *INT4, "--dry-run", "--save-statistics", "m.stats")
    options = (*INT4, "--statistics", "m.stats", *REPORT)
    least = int(re.search(r"least is (\d+)", refuse(source, *options, "--max-size", "1KB"))[1])
    divergences = []
    for limit in (least, least + 12000, least + 30000):
        size = rewrite(source, *options, "--max-size", limit, "--verify").path.stat().st_size
        assert limit - 4096 < size <= limit
        divergences.append(report()["calibration"]["calibrated"])
    assert divergences == sorted(divergences, reverse=True)
    assert "cannot be met" in refuse(source, *options, "--max-size", least - 1)


def test_bits_go_to_the_weight_that_matters():
    source = model_of(
        lambda g, x: g.Add(g.Mul(linear(g, x), 0.01), g.Sin(g.Mul(linear(g, x), 0.1)))
    )
    options = (*INT4, *given(uneven_rows(256, 1)), "--block-size", 32)
    size = rewrite(source, *options).path.stat().st_size
    assert rewrite(source, *options, "--max-size", size + 3000).attributes(NBITS, "bits") == [4, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--calibrate"], "needs --quantize"),
        (["--quantize", "int4", "--max-size", "1MB"], "needs --calibrate"),
        ([*INT4, "--max-size", "1 parsec"], "needs a size such as"),
        ([*INT4, "--statistics", "a", "--save-statistics", "b"], "exclude each other"),
        ([*INT4, "--save-statistics", "model.onnx"], "is a file of the model"),
        (INT4, "real values for input 'x'"),
    ],
)
def test_what_cannot_work_is_an_error(options, message):
    assert message in refuse(model_of(linear), *options)


def test_a_model_with_external_data_is_calibrated_in_place(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))
    original, source = tiny(path="original.onnx"), tiny("--external")
    run(source, "-o", source, *INT4, "--verify", "--diff")
    assert not list(Path("tmp").glob("*rewrite*"))
    verification(original, source)


def test_files_of_the_first_release_with_calibration_still_serve():
    """They were written at bdc0dee, and are never to be written again."""
    released = ROOT / "tests/support/released"
    source, calibrated = released / "model.onnx", released / "calibrated.onnx"
    verification(source, calibrated)
    statistics = ("--statistics", released / "model.stats")
    run(source, "-o", "again.onnx", *INT4, *given(uneven_rows(512, 1)), *statistics, *REPORT)
    outcome = report()["calibration"]
    assert outcome["calibrated"] < 0.5 * outcome["plain"]


def test_a_dead_channel_keeps_its_gain():
    rows = uneven_rows(512, 1) * (np.arange(WIDTH) != 3)
    result = rewrite(model_of(SPELLINGS["gain"][0]), *INT4, *given(rows))
    before, after = (
        next(numpy_helper.to_array(t) for t in model.graph.initializer if t.dims == [WIDTH])
        for model in (onnx.load(result.source), result.model)
    )
    assert before[3] == after[3] and (before != after).any()


def test_a_size_is_used_on_weights_in_branches_too():
    g = Graph()
    x, branches = g.input("x", ["n", WIDTH]), {}
    for side in "then_branch", "else_branch":
        inner = g.subgraph()
        inner.output(inner.MatMul(x, g.weight(WIDTH, WIDTH)), ["n", WIDTH])
        branches[side] = inner.proto
    g.output(g.If(g.input("c", [], bool), **branches), ["n", WIDTH])
    result = rewrite(
        g.model(),
        *INT4,
        "--inputs",
        "x=" + given(uneven_rows(8, 1))[1],
        "--max-size",
        "1MB",
        *REPORT,
    )
    assert "guesses the sensitivity" in result.stderr
    assert {weight["format"] for weight in report()["quantized"]} == {"int8"}


def test_an_encoder_takes_tokens_for_calibration_and_is_verified():
    g = Graph()
    rows = g.Gather(g.weight(50, WIDTH), g.input("input_ids", ["batch", "n"], np.int64))
    g.output(g.Tanh(linear(g, rows)), ["batch", "n", WIDTH])
    Path("ids.json").write_text(str([i * 7 % 50 for i in range(201)]))
    assert " same " in rewrite(g.model(), *INT4, "--tokens", "ids.json", "--verify").stdout
