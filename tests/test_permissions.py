"""Nobody can read a result who could not read what it came from or replaced."""

import os
import re
import stat
from pathlib import Path

import pytest
from support.cli import run, save
from support.faults import calls_of
from support.graph import Graph
from support.tensors import move_out


def export(graph_mode, data_mode):
    """Its data file has another name than the result's will."""
    g = Graph()
    g.output(g.MatMul(g.input("x", (2, 32)), g.weight(32, 32)))
    model = g.model()
    move_out(model.graph.initializer[0], Path(), "weights")
    Path("weights").chmod(data_mode)
    save(model).chmod(graph_mode)


def modes_after(output, umask=0o022):
    run("model.onnx", "-o", output, umask=umask)
    return [stat.S_IMODE(Path(name).stat().st_mode) for name in (output, f"{output}.data")]


@pytest.mark.parametrize("output", ["model.onnx", "out.onnx"])
@pytest.mark.parametrize(
    ("graph", "data", "expected"),
    [
        (0o600, 0o600, 0o600),
        (0o644, 0o600, 0o600),
        (0o600, 0o644, 0o600),
        (0o640, 0o644, 0o640),
        (0o604, 0o644, 0o600),
        (0o644, 0o444, 0o644),
    ],
    ids=oct,
)
def test_most_private_input_decides(graph, data, expected, output):
    export(graph, data)
    assert modes_after(output) == [expected, expected]


@pytest.mark.parametrize(
    ("mode", "umask", "expected"), [(0o644, 0o002, 0o664), (0o640, 0o077, 0o600)]
)
def test_umask_holds(mode, umask, expected):
    export(mode, mode)
    assert modes_after("out.onnx", umask) == [expected, expected]


@pytest.mark.parametrize(
    ("source", "replaced", "expected"),
    [
        (0o644, 0o600, [0o600, 0o600]),
        (0o600, 0o644, [0o600, 0o600]),
        (0o644, 0o666, [0o666, 0o644]),
    ],
)
def test_replaced_file_counts(source, replaced, expected):
    export(source, source)
    Path("out.onnx").touch()
    Path("out.onnx").chmod(replaced)
    assert modes_after("out.onnx") == expected


def test_result_goes_to_the_group_that_could_read_the_input():
    others = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not others:
        pytest.skip("the user is in one group only")
    export(0o644, 0o640)
    os.chown("weights", -1, min(others))
    assert modes_after("out.onnx") == [0o640, 0o640]
    assert Path("out.onnx.data").stat().st_gid == min(others)
    Path("model.onnx").chmod(0o640)
    assert modes_after("two-groups.onnx") == [0o600, 0o600]


def test_result_is_private_if_it_cannot_go_to_that_group():
    export(0o640, 0o640)
    calls_of(["model.onnx", "-o", "out.onnx"], "fchown:error=EPERM")
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path().glob("out.*")} == {0o600}


@pytest.mark.parametrize("output", ["model.onnx", "out.onnx"])
def test_hidden_files_are_private_from_their_creation(output):
    export(0o600, 0o600)
    calls = calls_of(["model.onnx", "-o", output])
    pattern = r"(?:O_CREAT|^fchmod).*, (0\d+)\)"
    modes = [found[1] for call in calls if (found := re.search(pattern, call.text))]
    assert set(modes) == {"0600"}
