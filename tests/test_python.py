"""The Python API, laid out as in the wheel."""

import importlib
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from support.cli import BINARY, LIBRARY, ROOT, run, save
from support.decoder import VOCAB, Decoder
from support.folders import export
from tokenizers import Tokenizer, Truncation, models, pre_tokenizers

# The process that gathers the results cannot import our class of warning.
pytestmark = pytest.mark.usefixtures("recwarn")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    package = tmp_path_factory.mktemp("site") / "onnx_rewrite"
    shutil.copytree(ROOT / "packaging/onnx_rewrite", package)
    for file in BINARY, LIBRARY:
        (package / file.name).symlink_to(file)
    sys.path.append(str(package.parent))
    return importlib.import_module("onnx_rewrite")


def test_results_are_the_commands_json(api):
    model = save(Decoder().build())
    result = api.rewrite(
        model, output="out.onnx", skip=["silu", "guard"], max_seq_len=64, dtype=None
    )
    options = ("--skip", "silu,guard", "--max-seq-len", 64, "--report", "-")
    assert result == json.loads(run(model, "-o", "out.onnx", *options).stdout)
    assert api.inspect(model) == json.loads(run("inspect", model, "--json").stdout)
    assert not api.diff(model, "out.onnx")["same"] and api.verify(model, model)["same"]
    assert api.rewrite(export(), output=Path("deploy"))["genai"]["configured"]


@pytest.mark.parametrize("name", ["diff", "-q", "a b,é.onnx"])
def test_any_name_is_a_path(api, name):
    save(Decoder().build(), name)
    assert api.rewrite(name, output="--out")["files"][0]["path"] == "--out"
    assert api.inspect(name)["layers"]


def test_failures_are_exceptions(api):
    model = save(Decoder(head=4).build())
    with pytest.raises(api.RewriteError, match="^missing.onnx: No such file"):
        api.rewrite("missing.onnx")
    with pytest.raises(api.CheckFailed, match="^--require gqa") as failure:
        api.rewrite(model, require="gqa")
    assert not pickle.loads(pickle.dumps(failure.value)).result["written"]
    with pytest.raises(api.CheckFailed, match="does not agree"):
        api.verify(model, save(Decoder(head=4, scale=3.0).build(), "other.onnx"))
    with pytest.raises(api.RewriteError, match="empty"):
        api.rewrite(model, require=[])
    for wrong in {"quantise": "int4"}, {"ort_version": 1.30}:
        with pytest.raises(TypeError):
            api.rewrite(model, **wrong)
    with pytest.warns(api.RewriteWarning, match="--link-weights is ignored"):
        api.rewrite(model, link_weights=True)


@pytest.mark.parametrize("command", ["rewrite", "inspect", "diff", "verify"])
def test_every_option_has_its_keyword(api, command):
    options = json.loads(run("list", "options", "--json").stdout)["options"]
    names = {each["name"].replace("-", "_") for each in options if command in each["commands"]}
    keywords = getattr(api._options, f"{command.title()}Options").__annotations__
    assert keywords.keys() == names - {"json", "quiet", "report", "explain"}


def test_calibration_and_verify_take_text(api):
    words = {f"w{number}": number for number in range(VOCAB)}
    tokenizer = Tokenizer(models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.truncation = Truncation(max_length=4)
    tokenizer.save(str(export() / "tokenizer.json"))
    ids = [7 * number % VOCAB for number in range(60)]
    text = " ".join(f"w{number}" for number in ids)
    Path("ids.json").write_text(json.dumps(ids))
    options = {"output": "deploy", "quantize": "int4", "calibrate": True}
    assert api.rewrite("export", text=text, **options) == api.rewrite(
        "export", tokens="ids.json", **options
    )
    pair = "export/model.onnx", "deploy/model.onnx"
    given, expected = api.verify(*pair, text=[text]), api.verify(*pair, tokens="ids.json")
    assert given["quality"] | {"text": "ids.json"} == expected["quality"]
    with pytest.raises(api.RewriteError, match="no tokenizer.json"):
        api.rewrite(save(Decoder().build(), "a/b/model.onnx"), text=text, verify=True)


def test_session_options_have_our_library(api):
    api.rewrite(save(Decoder().build()), ep="cpu", quantize="int5", features=["split-k"])
    with pytest.raises(Exception, match="rewrite"):
        onnxruntime.InferenceSession("model.rewritten.onnx")
    onnxruntime.InferenceSession("model.rewritten.onnx", api.session_options())


def test_it_needs_no_other_package(api):
    program = f"import onnx_rewrite; onnx_rewrite.rewrite({str(save(Decoder().build()))!r})"
    site = {"PYTHONPATH": str(api.FOLDER.parent)}
    subprocess.run([sys.executable, "-S", "-c", program], env=site, check=True)
