"""Where the weights go, and what happens to files that are already there."""

import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from compare_decoders import SCENARIOS, TOLERANCE, generate, open_model, relative_error
from support.checks import assert_same_generation, assert_same_outputs, evaluate
from support.cli import TRANSPOSED, refuse, rewrite, run, save, snapshot
from support.decoder import tiny
from support.graph import Graph
from support.tensors import move_out, place_of, point_at, save_external
from support.wire import up_to_the_bytes


def logits(path):
    return generate(open_model(Path(path)), SCENARIOS["batch"])


def two_matmuls():
    g = Graph()
    x = g.MatMul(g.input("x", (2, 301)), g.weight(301, 1003))
    g.output(g.Reshape(g.MatMul(x, g.Transpose(g.weight(307, 1003))), [307, 2]))
    return g.model()


def test_output_stands_alone_and_the_input_is_untouched():
    source = tiny("--external", path="in/model.onnx")
    before = snapshot("in")
    result = rewrite(source, output="out/model.onnx")
    assert snapshot("in") == before
    assert sorted(snapshot("out")) == ["model.onnx", "model.onnx.data"]
    result.source = Path("in").rename("moved") / "model.onnx"
    onnx.load(result.path)
    assert_same_generation(result)


def test_large_tensors_start_on_pages_and_small_ones_stay_inline():
    model = two_matmuls()
    for number, tensor in enumerate(model.graph.initializer):
        move_out(tensor, Path(), f"parts/{number}.bin", gap=3)
    result = rewrite(model)
    places = [place_of(tensor) for tensor in result.model.graph.initializer]
    assert places.count({}) == 1
    for place in filter(None, places):
        assert list(place) == ["location", "offset", "length"]
        assert (place["location"], int(place["offset"]) % 4096) == ("out.onnx.data", 0)
    result.source = save(two_matmuls(), "inline.onnx")
    assert_same_outputs(result)


@pytest.mark.parametrize("location", ["w", "./w", "sub/../w", "a..b"])
def test_location_alone_is_enough(location):
    g = Graph()
    g.output(g.Add(g.input("x", [500]), g.weight(500)))
    Path("sub").mkdir()
    Path(location).write_bytes(g.proto.initializer[0].raw_data + b"more bytes")
    point_at(g.proto.initializer[0], location=location)
    assert_same_outputs(rewrite(g.model()))


@pytest.mark.parametrize("options", [(), ("--link-weights",), TRANSPOSED])
@pytest.mark.usefixtures("large_files")
def test_offsets_above_4_gib(options):
    result = rewrite(save_external(two_matmuls(), gap=2**32 + 4096), *options)
    assert Path("out.onnx.data").stat().st_size < 2**22
    assert_same_outputs(result)


@pytest.mark.usefixtures("large_files")
def test_tensor_above_4_gib_is_linked_whole():
    g, size = Graph(dtype=np.uint8), 2**32 + 8
    table = g.proto.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=[size])
    point_at(table, location="sparse", offset=0, length=size)
    with open("sparse", "wb") as file:
        file.truncate(size)
    g.output(g.Gather("table", g.input("index", [], np.int64)))
    result = rewrite(g.model(), "--link-weights")
    assert place_of(result.initializer("table")) == place_of(table)


@pytest.mark.usefixtures("large_files")
def test_inline_model_near_2_gib_gets_a_data_file():
    g, size = Graph(dtype=np.uint8), 2**31 - 2**20
    g.output(g.Gather("table", g.input("index", [3], np.int64)))
    table = onnx.TensorProto(name="table", data_type=onnx.TensorProto.UINT8, dims=[size])
    with open("model.onnx", "wb") as file:
        file.write(up_to_the_bytes(g.model(), table, size) + b"\x07")
        file.seek(size - 2, os.SEEK_CUR)
        file.write(b"\x09")
    result = rewrite(Path("model.onnx"))
    assert place_of(result.initializer("table"))["length"] == str(size)
    assert evaluate(result.path, {"index": np.array([0, 1, size - 1])})[0].tolist() == [7, 0, 9]


def test_linked_checkpoint_needs_no_copy():
    source = tiny("--external")
    before = snapshot()
    result = rewrite(source, "--link-weights", *TRANSPOSED)
    assert snapshot() == before | {"out.onnx": result.path.read_bytes()}
    assert result.path.stat().st_size < len(before["model.onnx.data"]) // 10
    assert "model.onnx.data" in result.stdout
    assert_same_generation(result)


def test_linking_copies_only_what_changed():
    source = tiny("--external", "--folded", path="sub/model.onnx")
    result = rewrite(source, "--link-weights")
    locations = {place_of(tensor).get("location") for tensor in result.model.graph.initializer}
    assert locations == {None, "sub/model.onnx.data", "out.onnx.data"}
    assert_same_generation(result)


def test_linking_outside_the_output_folder_is_refused():
    source = tiny("--external", path="in/model.onnx")
    Path("out").mkdir()
    assert "--link-weights" in refuse(source, "--link-weights", "-o", "out/model.onnx")


def test_writing_again_replaces_the_data():
    rewrite(tiny("--external", "--layers", "5", "--seed", "1"))
    source = tiny("--external")
    rewrite(source, output="fresh/out.onnx")
    result = rewrite(source)
    assert snapshot("fresh").items() <= snapshot().items()
    assert len(snapshot()) == 6
    assert_same_generation(result)


@pytest.mark.parametrize("storage", [(), ("--external",)], ids=["inline", "external"])
def test_in_place_gives_what_a_copy_would(storage):
    source = tiny("--folded", *storage, path="a/model.onnx")
    rewrite(source, *TRANSPOSED, output="b/model.onnx")
    rewrite(source, *TRANSPOSED, output=source)
    assert snapshot("a") == snapshot("b")


def test_in_place_works_if_every_weight_is_linked():
    source = tiny("--external")
    expected = logits(source)
    result = rewrite(source, "--link-weights", *TRANSPOSED, output=source)
    assert result.ops["FusedMatMul"] > 0
    assert relative_error(logits(source), expected) < TOLERANCE["float16"]


def test_in_place_is_refused_if_only_some_weights_are_linked():
    source = tiny("--external", "--folded")
    complaint = refuse(source, "-o", source, "--link-weights", *TRANSPOSED)
    assert "both linked to and replaced" in complaint


@pytest.mark.parametrize("output", ["model.onnx.data", "model.onnx"])
def test_output_may_not_take_the_inputs_weights(output):
    tiny("--external").rename("renamed.onnx")
    assert "model.onnx.data" in refuse("renamed.onnx", "-o", output)


def test_data_that_another_model_needs_is_not_replaced():
    source = tiny("--external")
    shutil.copy(source, "sibling.onnx")
    assert "sibling.onnx" in refuse(source, "-o", source)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_at_the_output_are_not_written_through(link):
    source = tiny("--external")
    for name in ("out.onnx", "out.onnx.data"):
        Path(f"{name}.bystander").write_text("keep")
        link(f"{name}.bystander", name)
    assert_same_generation(rewrite(source))
    assert [path.read_text() for path in Path().glob("*.bystander")] == ["keep", "keep"]


@pytest.mark.parametrize(
    "output", ["out.onnx", "snapshots/main/out.onnx", "snapshots/main/model.onnx"]
)
def test_hugging_face_cache(output):
    original = tiny("--external", path="original/model.onnx")
    Path("blobs").mkdir()
    Path("snapshots/main").mkdir(parents=True)
    for name, digest in (("model.onnx", "0a1b"), ("model.onnx.data", "2c3d")):
        shutil.copy(f"original/{name}", f"blobs/{digest}")
        Path("snapshots/main", name).symlink_to(f"../../blobs/{digest}")
    blobs = snapshot("blobs")
    result = rewrite(Path("snapshots/main/model.onnx"), output=output)
    assert snapshot("blobs") == blobs
    result.source = original
    assert_same_generation(result)


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


@pytest.mark.parametrize("storage", [(), ("--external",)], ids=["inline", "external"])
@pytest.mark.parametrize("output", ["new.onnx", "old.onnx", "model.onnx"])
def test_failure_in_mid_write_changes_nothing(output, storage):
    source = tiny(*storage)
    tiny(*storage, "--seed", "1", path="old.onnx")
    assert output in refuse(source, "-o", output, preexec_fn=limit_file_size)


def test_runs_that_race_leave_one_whole_model():
    sources = [tiny("--external", "--layers", f"{n}", path=f"{n}/model.onnx") for n in (1, 2, 3, 4)]
    whole = []
    for source in sources:
        rewrite(source, output="alone/out.onnx")
        whole.append(snapshot("alone"))
    Path("shared").mkdir()
    with ThreadPoolExecutor(len(sources)) as pool:
        for _ in range(5):
            list(pool.map(lambda source: run(source, "-o", "shared/out.onnx"), sources))
            assert snapshot("shared") in whole
