"""Past a limit of docs/command-line.md the refusal comes before the memory is spent."""

import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.cli import BINARY, refuse, rewrite, run, save
from support.decoder import tiny
from support.graph import Graph
from support.wire import field

MIB = 2**20
# The sanitizers reserve terabytes of address space.
IS_SANITIZED = b"__asan_init" in BINARY.read_bytes()
NODE = field(1, b"")


def cap_memory():
    if not IS_SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (64 * MIB, 64 * MIB))


def complaint_about(content):
    Path("model.onnx").write_bytes(b"\x08\x0a" + content)
    return run("model.onnx", status=2, preexec_fn=cap_memory).stderr


def in_branch(graph):
    return field(1, field(5, field(6, graph)))


@pytest.mark.parametrize("place", ["graph", "subgraphs", "function"])
def test_too_many_nodes(place):
    half, function = NODE * 1_000_000, b"\xca\x01"
    content = {
        "graph": field(7, half + half + NODE),
        "subgraphs": field(7, in_branch(half) * 2),
        "function": field(7, half) + function + field(0, field(7, b"") * 1_000_001)[1:],
    }
    assert "limit of 2000000 nodes" in complaint_about(content[place])


@pytest.mark.usefixtures("large_files")
def test_too_many_fields():
    inputs = field(1, b"") * 30_000_000
    assert "limit of 30000000 protobuf fields" in complaint_about(field(7, field(1, inputs)))


@pytest.mark.usefixtures("large_files")
def test_file_too_large():
    with open("model.onnx", "wb") as file:
        file.truncate(2**31)
    assert "2 GiB" in run("model.onnx", status=2, preexec_fn=cap_memory).stderr


def test_nested_too_deeply():
    graph = b""
    for _ in range(2000):
        graph = in_branch(graph)
    assert "more than 100 messages" in complaint_about(field(7, graph))


def test_thirty_subgraphs_deep_is_allowed():
    g = Graph()
    condition, x = g.input("condition", [], bool), g.input("x", [1])
    inner = g.subgraph()
    inner.output(inner.Neg(x))
    for _ in range(30):
        outer, other = g.subgraph(), g.subgraph()
        other.output(other.Abs(x))
        outer.output(outer.If(condition, then_branch=inner.proto, else_branch=other.proto))
        inner = outer
    g.proto.node.extend(inner.proto.node)
    g.proto.output.extend(inner.proto.output)
    assert rewrite(g.model()).ops["If"] == 1


@pytest.mark.parametrize("op", ["ConstantOfShape", "Expand", "Range", "Tile", "Add"])
def test_huge_constant_is_not_folded(op):
    g, side = Graph(), 2**14
    operands = {
        "ConstantOfShape": [[side, side]],
        "Expand": [1.0, [side, side]],
        "Range": [0.0, float(side**2), 1.0],
        "Tile": [[[1.0]], [side, side]],
        "Add": [np.ones((side, 1), np.float32), np.ones((1, side), np.float32)],
    }
    g.output(g.Mul(g.input("x", [1]), g.op(op, *operands[op])))
    run(save(g.model()), "-o", "out.onnx", preexec_fn=cap_memory)
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == [op, "Mul"]


@pytest.mark.parametrize(
    ("opening", "count", "cause"),
    [("[", 1001, "limit of 1000 levels"), ("[0,", 6 * MIB, "limit of 16 MiB")],
    ids=["deep", "large"],
)
def test_json_past_a_limit(opening, count, cause):
    Path("eps.json").write_text(opening * count + "0" + "]" * count)
    assert cause in refuse(tiny(), "--ep-file", "eps.json", preexec_fn=cap_memory)


def test_endless_json():
    assert "16 MiB" in refuse(tiny(), "--ep-file", "/dev/zero", preexec_fn=cap_memory)


@pytest.mark.skipif(IS_SANITIZED, reason="needs the cap")
def test_lack_of_memory_below_the_limits_is_called_that():
    assert "out of memory" in complaint_about(field(7, NODE * 2_000_000))
    Path("eps.json").write_text("[" + "0," * 4 * MIB + "0]")
    assert "out of memory" in refuse(tiny(), "--ep-file", "eps.json", preexec_fn=cap_memory)


def test_many_functions():
    count, g = 20_000, Graph(18)
    x = g.input("x", [2, 64])
    for i in range(count):
        x = g.op(f"F{i}", x, domain="local")
    g.output(g.MatMul(x, g.weight(64, 8)))
    model, body = g.model(), [onnx.helper.make_node("Neg", ["a"], ["b"])]
    for i in range(count):
        imports = model.opset_import[:1]
        model.functions.append(
            onnx.helper.make_function("local", f"F{i}", ["a"], ["b"], body, imports)
        )
    assert len(rewrite(model).model.functions) == count
    assert not rewrite(model, "--dtype", "f16").model.functions
