"""Another platform writes what this one does, whose results the other tests run and check."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cli import BINARY, ROOT, save, snapshot
from support.corpus import exports, needs_exports
from support.decoder import Decoder, tiny
from support.folders import export, write
from support.foreign import foreign
from support.graph import Graph
from support.tensors import noise

EXPORTS = exports("corpus") | exports("zoo")
MODES = {
    "plain": "",
    "cuda": "--ep cuda --dtype f16 --ort-version 1.32 --features transposed-matmul",
    "int4": "--quantize int4 --ort-version 1.32 --features split-k",
    "lowered": "--ep onnx-standard --dtype bf16",
}
FORMATS = ["int3", "int4", "int5", "int6", "int8", "mxfp4", "nvfp4", "mxfp8"]
long = pytest.mark.long


def assert_same(*args):
    """In status, messages and files. Each platform gets a copy of the test's folder."""
    here = Path.cwd()
    there = here.with_name(here.name + "-foreign")
    shutil.copytree(here, there)
    expected = subprocess.run([BINARY, *args], capture_output=True, text=True)
    actual = foreign(*args, cwd=there, status=expected.returncode)
    assert actual.stderr == expected.stderr
    assert actual.stdout.replace("_ops.dll", "_ops.so") == expected.stdout
    ours, theirs = snapshot(here), snapshot(there)
    assert [name for name in ours | theirs if ours.get(name) != theirs.get(name)] == []
    shutil.rmtree(there)
    return expected.returncode


@needs_exports("corpus")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", sorted(EXPORTS))
@pytest.mark.sampled(one_in=90)
def test_exports(name, mode):
    Path("model.onnx").write_bytes(EXPORTS[name])
    status = assert_same("model.onnx", "--report", "report.json", "--explain", *MODES[mode].split())
    assert status == 0 or mode != "plain"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "options", [(), pytest.param(("--symmetric", "--block-size", "16"), marks=long)]
)
@pytest.mark.sampled(one_in=3)
def test_formats(name, options):
    options = options if name.startswith("int") else ()
    tiny("--external")
    assert (
        assert_same(
            "model.onnx", "--ep", "cuda", "--quantize", name, "--features", "split-k", *options
        )
        == 0
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_transposes_of_any_bits(dtype):
    g = Graph(dtype=dtype)
    g.output(g.MatMul(g.input("x", (2, 301)), g.Transpose(g.constant(noise((203, 301), dtype)))))
    assert assert_same(save(g.model())) == 0


@pytest.mark.parametrize(
    ("source", "dtype"), [("float32", "f16"), ("float32", "bf16"), ("float16", "f32")]
)
def test_conversions(source, dtype):
    assert assert_same(tiny("--dtype", source), "--ep", "cuda", "--dtype", dtype) == 0


def test_folded_functions():
    g = Graph()
    numbers = np.array([1e-30, 0.3, 1, 7, 88, 131071, 3e9, 1e19, 1e30], np.float32)
    for op in ("Sqrt", "Log", "Exp", "Sin", "Cos", "Tanh"):
        argument = g.constant(-numbers if op == "Exp" else numbers)
        g.output(g.Add(g.input(op, [9]), getattr(g, op)(argument)))
    g.output(g.Add(g.input("x", [9]), g.Pow(g.constant(numbers), g.constant(np.float32(0.37)))))
    assert assert_same(save(g.model())) == 0
    assert {node.op_type for node in onnx.load("model.rewritten.onnx").graph.node} == {"Add"}


@long
def test_rope_tables_of_a_long_context():
    save(Decoder(head=128).build())
    write(".", {"config.json": {"max_position_embeddings": 131072}})
    assert assert_same("model.onnx") == 0
    assert Path("model.rewritten.onnx").stat().st_size > 131072 * 128 * 4


@pytest.mark.parametrize(
    "command",
    [
        "inspect model.onnx --graph",
        "list passes",
        "model.onnx --diff --html page.html --markdown page.md",
        "model.onnx --quantize int4 --quantize-exclude *.[qk]_proj* --threads 3",
        "diff model.onnx missing.onnx",
    ],
)
def test_reports(command):
    shutil.copy(ROOT / "examples/tiny.onnx", "model.onnx")
    assert assert_same(*command.split()) == 2 * ("missing" in command)


def test_folder():
    assert assert_same(export(name="onnx/model.onnx"), "-o", "deploy", "--report", "-") == 0
