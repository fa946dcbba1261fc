"""No run spoils another graph that has weights in a file which the run would replace."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.checks import assert_same_outputs, evaluate
from support.cli import TRANSPOSED, refuse, rewrite, run, save
from support.faults import calls_of
from support.graph import Graph
from support.tensors import point_at, save_external

MODEL, DATA = "top/export/model.onnx", "top/export/model.onnx.data"
FEED = {"x": np.ones((2, 32), np.float32)}


def matmul():
    g = Graph()
    g.output(g.MatMul(g.input("x", (2, 32)), g.weight(32, 32, name="w")))
    return g.model()


def borrower(path, location, offset=0):
    """A graph whose weight lies in someone else's file."""
    model = matmul()
    point_at(model.graph.initializer[0], location=location, offset=offset, length=4096)
    return save(model, path)


@pytest.fixture(autouse=True)
def _export():
    save_external(matmul(), MODEL)


@pytest.mark.parametrize("name", ["other.onnx", "model.onnx.bak", "other", ".hidden", "a.json"])
@pytest.mark.parametrize("folder", ["top/export", "top", "."])
def test_graph_of_any_name_beside_or_above_the_data(folder, name):
    borrower(Path(folder, name), os.path.relpath(DATA, folder))
    complaint = refuse(MODEL, "-o", MODEL, *TRANSPOSED)
    assert f"{DATA}: holds the weights of" in complaint and name in complaint


def test_graph_above_the_working_directory():
    run(MODEL, "-o", "linked", "--link-weights")
    assert "linked" in refuse("model.onnx", "-o", "model.onnx", cwd="top/export")


def test_output_of_an_earlier_run_that_was_linked_to_since():
    run(MODEL, "-o", "top/out.onnx")
    run("top/out.onnx", "-o", "linked", "--link-weights")
    assert "linked" in refuse(MODEL, "-o", "top/out.onnx", *TRANSPOSED)


def test_hard_link_keeps_the_old_graph_and_a_symbolic_one_follows_the_new():
    os.link(MODEL, "top/export/backup")
    assert "backup" in refuse(MODEL, "-o", MODEL, *TRANSPOSED)
    Path("top/export/backup").unlink()
    Path("top/export/latest").symlink_to("model.onnx")
    (expected,) = evaluate(Path(MODEL), FEED)
    run(MODEL, "-o", MODEL, *TRANSPOSED)
    np.testing.assert_allclose(*evaluate(Path("top/export/latest"), FEED), expected, atol=1e-5)


def test_data_that_is_a_link_in_the_middle_of_a_chain():
    Path(DATA).rename("top/export/blob")
    Path(DATA).symlink_to("blob")
    Path("top/weights").symlink_to("export/model.onnx.data")
    borrower("top/other", "weights")
    assert "top/other" in refuse(MODEL, "-o", MODEL)


@pytest.mark.parametrize(
    ("graph", "location"),
    [("top/other", "export/model.onnx.data"), ("elsewhere/other", "link/model.onnx.data")],
)
def test_output_named_through_a_link_to_its_folder(graph, location):
    Path("elsewhere").mkdir()
    Path("elsewhere/link").symlink_to("../top/export")
    borrower(graph, location)
    assert graph in refuse(MODEL, "-o", "elsewhere/link/model.onnx")


def test_graph_that_we_could_not_rewrite_counts_too():
    """It lacks another data file and an opset, and has the tensor in a function."""
    model = onnx.load(borrower("other", DATA), load_external_data=False)
    constant = onnx.helper.make_node("Constant", [], ["c"], value=model.graph.initializer[0])
    model.functions.add(name="f", domain="local", node=[constant], output=["c"])
    point_at(model.graph.initializer[0], location="missing")
    model.ClearField("opset_import")
    save(model, "other")
    assert "other" in refuse(MODEL, "-o", MODEL)


@pytest.mark.parametrize("option", ["-o", "--report", "--html"])
def test_graph_file_that_is_another_models_data(option):
    model = matmul()
    inline = save(model, "top/inline.onnx")
    borrower("other", inline, inline.read_bytes().index(model.graph.initializer[0].raw_data))
    source = inline if option == "-o" else MODEL
    assert re.search(r"inline.onnx: holds the weights of \S*other;", refuse(source, option, inline))


def test_data_under_its_old_name_stays_for_the_graphs_that_share_it():
    Path(DATA).rename("top/export/weights")
    borrower(MODEL, "weights")
    other = borrower("top/other", "export/weights")
    before = Path("top/export/weights").read_bytes()
    result = rewrite(Path(MODEL), *TRANSPOSED, output=MODEL)
    assert Path("top/export/weights").read_bytes() == before
    result.source = other
    assert_same_outputs(result)


def test_data_of_the_same_name_in_another_folder_is_no_obstacle():
    save_external(matmul(), "top/model.onnx")
    result = rewrite(Path(MODEL), *TRANSPOSED, output=MODEL)
    result.source = Path("top/model.onnx")
    assert_same_outputs(result)


def test_pipes_and_devices_are_not_opened_and_other_files_hardly_read():
    os.mkfifo("top/bystander-pipe.onnx")
    Path("top/bystander-device.onnx").symlink_to("/dev/zero")
    Path("top/bystander-loop.onnx").symlink_to("bystander-loop.onnx")
    shutil.copy(DATA, "top/bystander-weights")
    fillings = [b"a", b" ", b"0", b"1,2\n", b"\x08", b"{", b"\0"]
    for number, filling in enumerate(fillings):
        Path(f"top/bystander-{number}").write_bytes(filling * 2**20)
    calls = [call for call in calls_of([MODEL, "-o", MODEL]) if "bystander" in call.text]
    files = len(fillings) + 1
    # Once when the run is planned, and once more under the lock.
    assert sum(call.name == "openat" for call in calls) == 2 * files
    assert sum(call.name == "pread64" for call in calls) == 2 * files
