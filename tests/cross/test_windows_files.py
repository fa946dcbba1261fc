"""Names and files as Windows has them."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cli import run, save, snapshot
from support.decoder import tiny
from support.folders import export, write
from support.foreign import EMULATOR, FOREIGN, PYTHON_FOLDER, foreign, needs_runtime, on_drive
from support.graph import Graph
from support.tensors import move_out, place_of, point_at

DEEP = "/".join(["a folder with a long name"] * 12)


def expected_files(source, name):
    """What this machine's build writes."""
    Path("expected").mkdir()
    run(source, "-o", Path("expected", name))
    return snapshot("expected")


def refused(*args):
    before = snapshot()
    message = foreign(*args, status=2).stderr
    assert snapshot() == before
    return message


@pytest.mark.parametrize(
    ("folder", "spell"),
    [
        ("my models", lambda path: path.replace("/", "\\")),
        ("模型 ü 🙂", lambda path: ".\\" + path),
        ("a&b %x% ^", on_drive),
        ("on the drive", lambda path: "Z:" + path),
        ("long form", lambda path: "\\\\?\\" + on_drive(path)),
        (DEEP, lambda path: path.replace("/", "\\")),
    ],
    ids=["backslashes", "unicode", "absolute", "drive-relative", "prefixed", "long"],
)
def test_names(folder, spell):
    source = tiny("--external", path=f"{folder}/in/mödel.onnx")
    write(folder, {"ëp.json": "\ufeff" + run("list", "eps", "--json").stdout.replace("\n", "\r\n")})
    Path(folder, "out").mkdir()
    output = spell(f"{folder}/out/结果.onnx")
    options = ("--ep-file", spell(f"{folder}/ëp.json"), "--report", spell(f"{folder}/repört.json"))
    assert output in foreign(spell(str(source)), "-o", output, *options).stdout
    assert snapshot(Path(folder, "out")) == expected_files(source, "结果.onnx")
    assert Path(folder, "repört.json").read_text().startswith("{")


def test_the_default_output_is_beside_the_input():
    tiny(path="v1.0/model.onnx")
    assert "v1.0\\model.rewritten.onnx\n" in foreign("v1.0\\model.onnx").stdout


@pytest.mark.parametrize("name", ["a?b.onnx", "out:1.onnx", "NUL", "folder\\", "m" * 250 + ".onnx"])
def test_a_name_that_no_model_can_have(name):
    assert name in refused(tiny("--external"), "-o", name)


@pytest.mark.parametrize("location", ["sub\\w.bin", "C:\\w.bin", "\\w.bin", "..\\w.bin"])
def test_data_lies_under_the_model(location):
    g = Graph()
    g.output(g.Add(g.input("x", [500]), g.weight(500)))
    for path in ("w.bin", "in/sub/w.bin"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(g.proto.initializer[0].raw_data)
    point_at(g.proto.initializer[0], location=location)
    source = save(g.model(), "in/model.onnx")
    if not location.startswith("sub"):
        assert "outside the model's folder" in refused(source)
        return
    foreign(source, "--link-weights")
    (weight,) = onnx.load("in/model.rewritten.onnx", load_external_data=False).graph.initializer
    assert place_of(weight)["location"] == "sub/w.bin"


@pytest.mark.parametrize("storage", [(), ("--external",)])
@pytest.mark.parametrize("output", ["model.onnx", "MODEL.ONNX"])
def test_in_place(storage, output):
    source = tiny(*storage, path="here/model.onnx")
    expected = expected_files(source, output)
    foreign(source, "-o", f"HERE\\{output}", "--diff")
    assert {name.lower(): content for name, content in snapshot("here").items()} == {
        name.lower(): content for name, content in expected.items()
    }


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("-o", "MODEL.onnx.DATA"), "holds the input's weights"),
        (("-o", "model.onnx."), "no such file name"),
        (("-o", "Model.onnx", "--link-weights"), "both linked to and replaced"),
        (("-o", "out.onnx", "--report", "OUT.onnx"), "OUT.onnx"),
        (("--report", "a.txt", "--html", "A.TXT"), "is named for both"),
    ],
)
def test_another_spelling_is_the_same_file(args, cause):
    assert cause in refused(tiny("--external"), *args)


def test_data_that_another_model_needs_in_another_case():
    g = Graph()
    g.output(g.Add(g.input("x", [500]), g.weight(500)))
    move_out(g.proto.initializer[0], Path(), "OUT.ONNX.DATA")
    save(g.model(), "other.onnx")
    assert "other.onnx" in refused(tiny("--external"), "-o", "out.onnx")


@pytest.mark.long
@needs_runtime
@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_a_file_that_another_program_has_open(name):
    source = tiny("--external")
    hold = f"file = open('{name}'); print(flush=True); import sys; sys.stdin.read()"
    command = [EMULATOR, PYTHON_FOLDER / "python.exe", "-c", hold]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as other:
        assert other.stdout.readline()
        assert f"{name}: cannot be replaced" in refused(source, "-o", source)


def test_a_folder_is_replaced_and_keeps_the_users_files():
    export(folder="my export", name="onnx/model.onnx")
    run("my export", "-o", "expected")
    foreign(".\\my export\\", "--model", "onnx\\model.onnx", "--quantize", "int8")
    write("my export.rewritten", {"notes/ü.txt": "mine"})
    Path("my export.rewritten/notes/ü.txt").chmod(0o444)
    assert "outside the output folder" in refused("my export", "-o", "new", "--report", "NEW")
    foreign("my export", "-o", "MY EXPORT.rewritten\\")
    assert snapshot("my export.rewritten") == snapshot("expected") | {"notes/ü.txt": b"mine"}
    assert not list(Path().glob(".*"))


def test_runs_that_race_leave_one_whole_model():
    sources = [tiny("--external", "--seed", str(i), path=f"{i}/model.onnx") for i in range(4)]
    Path("out").mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: foreign(source, "-o", "out/model.onnx"), sources))
    for source in sources:
        run(source, "-o", source)
    assert snapshot("out") in [snapshot(source.parent) for source in sources]


def test_output_that_nobody_takes():
    source = tiny()
    with open("/dev/full", "w") as full:
        done = subprocess.run([EMULATOR, FOREIGN, source], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and os.listdir() == [source.name]


@pytest.mark.usefixtures("large_files")
@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.long)])
def test_files_over_4_gib(is_whole):
    """The last tensor lies beyond 4 GiB in the input, and if the table is read, in the output."""
    g, size = Graph(dtype=np.uint8), 2**32 + 8
    table = g.proto.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=[size])
    point_at(table, location="model.onnx.data", offset=0, length=size)
    with open("model.onnx.data", "wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    index, tail = g.input("index", [], np.int64), np.arange(2000).astype(np.uint8)
    if is_whole:
        g.output(g.Gather("table", index))
    g.output(g.Gather(g.constant(tail), index))
    move_out(g.proto.initializer[-1], Path(), "model.onnx.data")
    foreign(save(g.model()), "-o", "model.onnx")

    tensors = onnx.load("model.onnx", load_external_data=False).graph.initializer
    assert len(tensors) == 1 + is_whole
    with open("model.onnx.data", "rb") as file:
        for tensor in tensors:
            ending = b"\0end" if tensor.name == "table" else tail.tobytes()
            file.seek(int(place_of(tensor)["offset"]) + tensor.dims[0] - len(ending))
            assert file.read(len(ending)) == ending
