"""`verify` drives all of a model, with inputs that it works out or is given."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.checks import RUNTIME, VERIFY
from support.cli import refuse, rewrite, run, save, snapshot
from support.corpus import exports, needs_exports
from support.decoder import Decoder
from support.graph import Graph
from support.runtimes import FOLDER, OLDEST, Target, installed
from support.verification import scenarios_of, statuses, verification

pytestmark = pytest.mark.usefixtures("short_context")


def differing(document) -> list[str]:
    return [row["name"] for row in document["scenarios"] if row["status"] == "differs"]


def export(name: str) -> onnx.ModelProto:
    return onnx.load_from_string(exports("zoo")[name])


def negate(graph: onnx.GraphProto, name: str) -> None:
    """From here on, the value has the other sign."""
    place, node = next((i, n) for i, n in enumerate(graph.node) if name in n.output)
    node.output[list(node.output).index(name)] = "unnegated"
    graph.node.insert(place + 1, helper.make_node("Neg", ["unnegated"], [name]))


def patches(side: int = 7, gain: float = 1) -> onnx.ModelProto:
    """The head of a ViT, with every size symbolic as Optimum writes it."""
    g = Graph()
    image = g.input("pixel_values", ["batch", "channels", "height", "width"])
    tokens = g.Reshape(g.Conv(image, g.weight(8, 3, 4, 4), strides=[4, 4]), [0, 8, -1])
    placed = g.Add(g.Transpose(tokens, perm=[0, 2, 1]), g.weight(1, side * side, 8))
    g.output(g.Mul(placed, float(gain), out="y"))
    return g.model()


def thresholded(limit: float) -> onnx.ModelProto:
    """Seeded inputs stay below the limit."""
    g = Graph()
    g.output(g.Add(g.Min(g.input("x", ["n", 3]), limit), g.input("b", ["n", 1]), out="y"), ["n", 3])
    return g.model()


@pytest.mark.parametrize("side", [3, 8, 56])
def test_the_sizes_of_an_image_are_worked_out(side):
    report = verification(patches(side), patches(side, gain=1.1), status=1)
    assert len(differing(report)) == 2
    assert f"[1,{side * side},8]" in report["scenarios"][0]["worst"]


@pytest.mark.parametrize(
    "shapes", [["pixel_values=3,3,4,196"], ["pixel_values:3x3x4x196"], ["batch=3", "height=4"]]
)
def test_input_shape(shapes):
    options = [word for shape in shapes for word in ("--input-shape", shape)]
    report = verification(patches(), patches(gain=1.1), *options, status=1)
    assert "[3,49,8]" in report["scenarios"][0]["worst"]


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ("x=2,4", "fixed at 3"),
        ("x=2", "has 2 axes"),
        ("z=2,3", "its inputs are x, b"),
        ("x=2,many", "pixel_values=1,3,224,224"),
        ("x", "pixel_values=1,3,224,224"),
    ],
)
def test_a_bad_input_shape_is_refused(shape, complaint):
    assert complaint in refuse(save(thresholded(5.0)), *VERIFY, "--input-shape", shape)


def test_given_inputs_in_every_form():
    x, b = np.array([[1, 2, 9], [4, 5, 6]], np.float32), np.zeros((2, 1), np.float32)
    for folder in ("arrays", "case/test_data_set_0", "case/test_data_set_1"):
        Path(folder).mkdir(parents=True)
    np.save("arrays/x.npy", x)
    np.save("columns.npy", np.asfortranarray(x.astype(np.float64)))
    for index, factor in enumerate((0, 1)):
        for name, array in [("input_0", factor * x), ("input_1", b), ("output_0", b)]:
            tensor = numpy_helper.from_array(array)
            Path(f"case/test_data_set_{index}/{name}.pb").write_bytes(tensor.SerializeToString())
    pair = thresholded(5.0), thresholded(7.0)
    verification(*pair)
    errors = set()
    for path, name in [
        ("arrays/x.npy", "given inputs"),
        ("x=columns.npy", "given inputs"),
        ("arrays", "arrays"),
        ("case", "case/test_data_set_1"),
    ]:
        report = verification(*pair, "--inputs", path, status=1)
        assert differing(report) == [name]
        errors.add(scenarios_of(report)[name]["error"] if path != "case" else None)
    assert len(errors - {None}) == 1


def test_a_decoder_is_given_its_tokens_and_mask_alone():
    np.save("input_ids.npy", np.array([[3, 4, 5], [6, 7, 8]], np.int32))
    np.save("attention_mask.npy", np.array([[0, 1, 1], [1, 1, 1]]))
    given = ("--inputs", "input_ids.npy", "--inputs", "attention_mask.npy")
    result = rewrite(Decoder().build(), "--dtype", "f16")
    assert statuses(verification(result.source, result.path, *given)) == ["same"] * 9
    unmasked = Decoder(hides_padding=False).build()
    assert "given inputs" in differing(verification(result.source, unmasked, *given, status=1))


def test_bad_inputs_are_refused():
    source = save(thresholded(5.0))
    np.save("x.npy", np.zeros((2, 4), np.float32))
    np.save("other.npy", np.zeros((2, 3), np.float32))
    np.save("text.npy", np.array(["a"]))
    np.savez("all.npz", x=np.zeros(3))
    Path("short.npy").write_bytes(Path("other.npy").read_bytes()[:-4])
    Path("empty").mkdir()
    for path, complaint in [
        ("x.npy", "fixed at 3"),
        ("other.npy", "--inputs INPUT=other.npy"),
        ("q=other.npy", "no input 'q'"),
        ("x=text.npy", "little-endian numbers"),
        ("all.npz", "numpy.save"),
        ("x=short.npy", "as many elements"),
        ("x=config.json", "neither"),
        ("empty", "no .npy"),
        ("missing.npy", "No such file"),
    ]:
        assert complaint in refuse(source, *VERIFY, "--inputs", path)


def test_outputs_that_are_not_compared_are_listed():
    def model(has_extra):
        g = Graph()
        g.output(g.Neg(g.input("x", [2]), out="y"), [2])
        g.output(g.Cast("x", to=onnx.TensorProto.STRING, out="text"), [2], object)
        if has_extra:
            g.output(g.Abs("x", out="extra"), [2])
        return g.model()

    listed = verification(model(False), model(True))["uncompared"]
    assert [row["name"] for row in listed] == ["text", "extra"]
    text = run("verify", "0.onnx", "1.onnx", "--ort-lib", RUNTIME).stdout
    assert re.search("extra +only the second", text)


@needs_exports("zoo")
@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("mamba2-torchscript", "recurrent_state"),
        ("jamba-dynamo_step", "conv_state"),
        ("axk2-dynamohf", "compressed_stateindexer"),
        ("llama-official", "values"),
        ("t5-optimum_merged", "encoder.value"),
    ],
)
def test_every_state_is_fed_back(name, state):
    spoilt = export(name)
    negate(spoilt.graph, next(o.name for o in spoilt.graph.output if o.name.endswith(state)))
    report = verification(export(name), spoilt, status=1)
    # States themselves are compared only in "cached decode". The indexer rarely changes a result.
    assert ("cached decode" if "indexer" in state else "batch") in differing(report)
    assert report["uncompared"] == []


@needs_exports("zoo")
@pytest.mark.parametrize("name", ["gpt2-optimum_merged", "whisper-optimum_merged"])
@pytest.mark.parametrize("branch", ["then_branch", "else_branch"])
def test_both_branches_of_a_merged_decoder_run(name, branch):
    spoilt = export(name)
    (choice,) = [node for node in spoilt.graph.node if node.op_type == "If"]
    body = next(a.g for a in choice.attribute if a.name == branch)
    negate(body, body.output[0].name)
    found = differing(verification(export(name), spoilt, status=1))
    assert "cached decode" in found and ("prefill" in found) == (branch == "else_branch")


@needs_exports("zoo")
@pytest.mark.parametrize(
    ("name", "mask", "found"),
    [
        ("bert-optimum_encoder", "attention_mask", ["left padding", "right padding"]),
        ("t5-optimum_merged", "encoder_attention_mask", ["padded source"]),
    ],
)
def test_encoders_are_padded(name, mask, found):
    def rename(graph):
        for node in graph.node:
            node.input[:] = ["ones" if each == mask else each for each in node.input]
            for attribute in node.attribute:
                rename(attribute.g)

    spoilt = export(name)
    rename(spoilt.graph)
    spoilt.graph.initializer.append(numpy_helper.from_array(np.array(1), "just_one"))
    spoilt.graph.node.insert(0, helper.make_node("Max", [mask, "just_one"], ["ones"]))
    assert differing(verification(export(name), spoilt, status=1)) == found


@needs_exports("zoo")
@pytest.mark.parametrize("name", ["bert-torchscript", "bert-optimum_encoder"])
def test_token_types_do_not_limit_the_context(name):
    source = save(export(name))
    assert json.loads(run("inspect", "--json", source).stdout)["context"] != 2
    assert set(statuses(verification(source, source))) == {"same"}


def test_padding_is_tried_whatever_the_model_is_taken_to_accept():
    result = rewrite(Decoder().build(), "--padding", "right", "--skip", "guard", *VERIFY)
    assert "lies outside an assumption (right-padding)" in result.stdout
    assert differing(verification(result.source, result.path, status=1)) == ["left padding"]
    verification(result.source, result.path, "--assume", "right-padding")
    assert "valid ones" in refuse("verify", result.source, result.path, "--assume", "anything")


def test_a_guard_that_gives_nan_counts_as_a_refusal():
    result = rewrite(Decoder().build(), "--ep", "cuda", "--features", "static-cache")
    assert (
        "refuses"
        in scenarios_of(verification(result.source, result.path))["left padding"]["reason"]
    )


def test_a_guard_that_refuses_a_valid_call_fails():
    result = rewrite(Decoder().build())
    add = next(n for n in result.nodes("Sub") if "position_ids" in n.input)
    add.op_type = "Add"
    report = verification(result.source, result.model, status=1)
    assert "guard refuses" in report["scenarios"][0]["worst"]


@pytest.mark.parametrize(
    "options",
    [
        "--ep cuda --dtype bf16",
        "--ep cuda --dtype f16 --ort-version 1.30 --features static-cache,fp8-kv-cache",
    ],
)
def test_a_result_that_the_cpu_cannot_run_is_verified_in_f32(options):
    done = run(save(Decoder().build()), *options.split(), *VERIFY, "--report", "-")
    trials = json.loads(done.stdout)["verify"]["trials"]
    assert [trial["name"] for trial in trials if not trial["not_run"]] == ["graph"]
    assert "could not be run as it is written" in done.stderr
    verification(Path("model.rewritten.onnx"), Path("model.rewritten.onnx"))


def test_a_newer_runtime_than_the_target_is_warned_of_but_passes_strict():
    source = save(Decoder(layers=1).build())
    assert "newer than the target, 1.24" in run(source, *VERIFY, "--strict").stderr
    assert run(source, *VERIFY, "--ort-version", "1.99").stderr == ""


def judged_by(target: Target, *options: str) -> dict:
    library = max(installed(target.package).glob("onnxruntime/capi/libonnxruntime.*"))
    checks = ("--verify", "--ort-lib", library, "--report", "-", "--dry-run")
    environment = os.environ | target.environment()
    done = run(save(Decoder().build()), "--ep", target.ep, *options, *checks, env=environment)
    return json.loads(done.stdout)["verify"]


def test_the_oldest_runtime_judges_too():
    report = judged_by(OLDEST, "--quantize", "int4", "--dtype", "f16")
    assert report["runtime"].startswith("1.24") and report["warnings"] == []


def test_the_target_provider_runs_where_the_library_has_it():
    package = max(FOLDER.glob("onnxruntime-webgpu==*")).name
    report = judged_by(Target("webgpu", package), "--padding", "right", "--ort-version", "1.24")
    assert (report["trials"][-1]["provider"], report["trials"][-1]["not_run"]) == ("webgpu", None)
    assert report["quality"]["trial"] == "webgpu"


def test_a_dry_run_is_verified_and_leaves_nothing(monkeypatch, tmp_path):
    source = save(Decoder().build())
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", os.fspath(tmp_path / "scratch"))
    before = snapshot()
    dry = (source, "--dry-run", "--quantize", "int4", *VERIFY, "--report", "-")
    report = json.loads(run(*dry).stdout)
    assert report["verify"]["same"] and not report["written"]
    run(*dry, "--tolerance", 0, status=1)
    Path("scratch/.ses").unlink(missing_ok=True)  # ONNX Runtime's own
    assert snapshot() == before
    monkeypatch.setenv("TMPDIR", "missing")
    assert "TMPDIR" in refuse(*dry)
