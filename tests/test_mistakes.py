"""Common mistakes get a message that names the cause, and odd paths are no mistake."""

import ctypes
import gzip
import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.checks import assert_same_generation
from support.cli import refuse, rewrite, run, save, snapshot
from support.decoder import tiny
from support.graph import Graph
from support.tensors import move_out, point_at

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 9999\n"
HEADER = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
SAFETENSORS = len(HEADER).to_bytes(8, "little") + HEADER + bytes(4)
LOOKALIKES = {
    "git lfs pull": POINTER,
    "safetensors": SAFETENSORS,
    "GGUF": b"GGUF\x03\0\0\0" + bytes(16),
    "PyTorch": b"PK\x03\x04" + bytes(26),
    "gzip": gzip.compress(b"model", mtime=0),
    "web page": b"<!doctype html>\n<html></html>",
}


@pytest.mark.parametrize("cause", LOOKALIKES)
def test_file_of_another_kind(cause):
    Path("model.onnx").write_bytes(LOOKALIKES[cause])
    assert cause in refuse("model.onnx")


@pytest.mark.usefixtures("large_files")
def test_kind_matters_more_than_size():
    Path("model").write_bytes(SAFETENSORS)
    os.truncate("model", 2**32)
    assert "safetensors" in run("model", status=2).stderr


def small_model():
    g = Graph()
    g.output(g.Add(g.input("x", [4]), g.weight(4)))
    return g.model()


def test_ort_file():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "saved.ort", 3
    onnxruntime.InferenceSession(save(small_model()), options)
    assert ".ort format" in refuse(Path("saved.ort").rename("saved"))


@pytest.mark.parametrize("command", ["inspect", "diff good.onnx", "verify good.onnx"])
def test_every_command_names_the_cause(command):
    save(small_model(), "good.onnx")
    Path("model.onnx").write_bytes(POINTER)
    assert "Git LFS" in refuse(*command.split(), "model.onnx")


def test_pointer_in_place_of_the_data():
    source = tiny("--external")
    Path("model.onnx.data").write_bytes(POINTER)
    assert "model.onnx.data is a Git LFS pointer" in refuse(source)


def test_pointer_is_not_taken_for_a_small_weight():
    model = small_model()
    point_at(model.graph.initializer[0], location="bias", length=16)
    Path("bias").write_bytes(POINTER)
    assert "bias is a Git LFS pointer" in refuse(save(model))


def test_folder_without_a_model():
    Path("empty").mkdir()
    assert "is a folder, and has no .onnx file" in refuse("empty")


@pytest.mark.parametrize("name", ["model.onnx.data", "model.onnx_data_1", "weights.bin"])
def test_data_file_in_place_of_the_model(name):
    model = small_model()
    move_out(model.graph.initializer[0], Path(), name)
    save(model)
    assert "is the data file of model.onnx" in refuse(name)


def test_data_file_without_its_model():
    Path("model.onnx_data").write_bytes(np.ones(64, np.float32).tobytes())
    assert "data file" in refuse("model.onnx_data")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("absent/out.onnx", "folder 'absent' does not exist"),
        ("model.onnx/out.onnx", "folder 'model.onnx' is a file"),
        ("absent/", "not a folder"),
    ],
)
def test_output_folder_is_not_there(output, cause):
    assert cause in refuse(save(small_model()), "-o", output)


def test_name_that_leaves_no_room_for_the_data_suffix():
    output = save(small_model(), "m" * 250 + ".onnx")
    assert "too long" in refuse(tiny("--external"), "-o", output)


def obey_permissions():
    """Takes from root its right to write anywhere. Other users have none to lose."""
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def test_read_only_folder():
    source = tiny("--external", path="cache/model.onnx")
    os.chmod("cache", 0o555)
    assert "folder 'cache' is read-only" in refuse(source, preexec_fn=obey_permissions)
    run(source, "--dry-run", preexec_fn=obey_permissions)
    run(source, "-o", "out.onnx", preexec_fn=obey_permissions)


@pytest.mark.parametrize("name", ["two words", "модель 模型 نموذج 🙂", "100%s [a]*'\"$x"])
def test_unusual_path(name):
    source = tiny("--external", path=f"{name}/{name}.onnx")
    result = rewrite(source, "--report", f"{name}.json", output=f"out {name}/{name}.onnx")
    assert str(result.path) in result.stdout
    report = json.dumps(json.loads(Path(f"{name}.json").read_bytes()))
    assert json.dumps(f"{result.path}.data") in report
    assert_same_generation(result)
    run(source, "-o", source)
    assert snapshot(source.parent) == snapshot(result.path.parent)


def test_folder_whose_name_is_not_utf8():
    folder = tiny("--external", path="plain/model.onnx").parent.rename(os.fsdecode(b"caf\xe9"))
    done = run(folder / "model.onnx", "--report", "-", encoding="utf-8")
    assert "caf\\\\xe9" in json.dumps(json.loads(done.stdout)).lower()
    onnx.load(folder.rename("plain") / "model.rewritten.onnx")
