"""Bad input gets exit status 2 and one line that says where and why; nothing is written."""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import ModelProto, TensorProto
from support.cli import BINARY, refuse, save
from support.decoder import Decoder, tiny, window
from support.graph import Graph
from support.tensors import point_at
from support.wire import field


def assert_refused(path, *culprits):
    complaint = refuse(path)
    assert complaint.count("\n") == 1
    assert all(word in complaint for word in (Path(path).name, *culprits)), complaint


def sound_model():
    g = Graph()
    matmul = g.MatMul(g.input("x", (2, 16)), g.weight(16, 32, name="the_weight"), out="product")
    g.output(g.Relu(matmul, out="result"))
    return g.model()


@pytest.mark.parametrize(
    "content",
    [b"", b"version https://git-lfs", b"\xff" * 64, b"\x08\x0a", b"\x3a" + b"\xff" * 9 + b"\x01"],
    ids=["empty", "text", "endless-number", "no-graph", "huge-length"],
)
def test_file_that_is_no_model(content):
    Path("model.onnx").write_bytes(content)
    assert_refused("model.onnx")


@pytest.mark.parametrize(
    "make", [lambda path: None, os.mkdir, os.mkfifo], ids=["missing", "folder", "pipe"]
)
def test_path_that_is_no_file(make):
    make("model.onnx")
    assert_refused("model.onnx")


def test_truncated_anywhere():
    content = sound_model().SerializeToString()
    for size in (*range(1, 150, 3), *range(len(content) - 70, len(content))):
        Path("model.onnx").write_bytes(content[:size])
        assert_refused("model.onnx")


@pytest.mark.parametrize("kind", ["graphs", "types"])
def test_nested_too_deeply(kind):
    content = b""
    for _ in range(5000):
        content = (
            field(1, field(5, field(6, content)))
            if kind == "graphs"
            else field(4, field(1, content))
        )
    graph = content if kind == "graphs" else field(11, field(2, content))
    Path("model.onnx").write_bytes(b"\x08\x0a" + field(7, graph))
    assert_refused("model.onnx", "nest")


BAD_TENSORS = {
    "short": {"dims": [16, 32], "raw_data": bytes(2044)},
    "long": {"dims": [16, 32], "raw_data": bytes(2052)},
    "no-data": {"dims": [16, 32]},
    "few-values": {"dims": [16, 32], "float_data": [0] * 511},
    "few-integers": {"dims": [10**5], "data_type": TensorProto.INT64, "int64_data": [300] * 99999},
    "many-integers": {"dims": [10**5], "data_type": TensorProto.INT64, "int64_data": [1] * 100001},
    "wrong-field": {"dims": [2], "int64_data": [1, 2]},
    "negative-size": {"dims": [-16, -32], "raw_data": bytes(2048)},
    "size-overflows": {"dims": [2**32, 2**32], "raw_data": b""},
    "no-type": {"dims": [16, 32], "data_type": 0, "raw_data": bytes(2048)},
}


@pytest.mark.parametrize("name", BAD_TENSORS)
def test_inconsistent_tensor(name):
    model = sound_model()
    fields = {"name": "the_weight", "data_type": TensorProto.FLOAT} | BAD_TENSORS[name]
    model.graph.initializer[0].CopyFrom(TensorProto(**fields))
    assert_refused(save(model), "the_weight")


BAD_GRAPHS = {
    "undefined-input": (lambda graph: graph.node[1].input.__setitem__(0, "ghost"), "ghost"),
    "undefined-output": (lambda graph: graph.output.add(name="ghost"), "ghost"),
    "defined-twice": (
        lambda graph: graph.node.add(op_type="Neg", input=["x"], output=["product"]),
        "product",
    ),
    "cycle": (lambda graph: graph.node[0].input.__setitem__(0, "result"), "MatMul_0"),
    "missing-operand": (lambda graph: graph.node[0].input.pop(), "MatMul"),
    "line-break-in-a-name": (lambda graph: graph.output.add(name="gho\nst"), "gho"),
}


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_inconsistent_graph(name):
    model, (spoil, culprit) = sound_model(), BAD_GRAPHS[name]
    spoil(model.graph)
    assert_refused(save(model), culprit)


BAD_PLACES = {
    "missing": {"location": "absent"},
    "short": {"location": "short"},
    "past-the-end": {"location": "whole", "offset": 1, "length": 2048},
    "wrong-length": {"location": "whole", "length": 1024},
    "negative-offset": {"location": "whole", "offset": -1},
    "offset-wraps": {"location": "whole", "offset": 2**64 - 1024},
    "offset-is-no-number": {"location": "whole", "offset": "0x"},
    "no-location": {"offset": 0},
    "folder": {"location": "."},
    "pipe": {"location": "pipe"},
    "climbs-out": {"location": "../decoy"},
    "sibling-with-the-same-prefix": {"location": "../in2/decoy"},
    "absolute": {"location": "{here}/decoy"},
    "links-out": {"location": "link"},
    "folder-links-out": {"location": "up/decoy"},
}


@pytest.mark.parametrize("name", BAD_PLACES)
def test_bad_external_data(name):
    model = sound_model()
    place = {key: str(value).format(here=Path.cwd()) for key, value in BAD_PLACES[name].items()}
    point_at(model.graph.initializer[0], **place)
    source = save(model, "in/model.onnx")
    Path("in2").mkdir()
    for path in ("decoy", "in2/decoy", "in/whole"):
        Path(path).write_bytes(bytes(2048))
    Path("in/short").write_bytes(bytes(2047))
    Path("in/link").symlink_to("../decoy")
    Path("in/up").symlink_to("../in2")
    os.mkfifo("in/pipe")
    assert_refused(source, "the_weight")


def assert_survives(content, case):
    Path("model.onnx").write_bytes(content)
    command = [BINARY, "model.onnx", "-o", "out.onnx", "--max-seq-len", "64"]
    done = subprocess.run(command, capture_output=True, timeout=300)
    assert done.returncode in (0, 2), (case, done.stderr)
    assert Path("out.onnx").exists() == (done.returncode == 0)
    Path("out.onnx").unlink(missing_ok=True)


def test_damaged_bytes_never_crash():
    content, rng = tiny("--external").read_bytes(), random.Random(0)
    for case in range(100):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.randrange(256)
        assert_survives(damaged, case)


def damage(graph, rng):
    node = rng.choice([node for node in graph.node if node.input])
    extreme = rng.choice([0, 1, -1, -2, 3, 5, 2**31, 2**63 - 1, -(2**63)])
    tensor = rng.choice([t for t in graph.initializer if t.data_type == TensorProto.INT64])
    match rng.randrange(5):
        case 0:
            earlier = [n.output[0] for n in graph.node[: list(graph.node).index(node)]]
            node.input[rng.randrange(len(node.input))] = rng.choice([*earlier, tensor.name, ""])
        case 1:
            node.op_type = rng.choice(graph.node).op_type
        case 2:
            attribute = rng.choice([a for n in graph.node for a in n.attribute])
            attribute.i, attribute.ints[:1] = extreme, [extreme] * bool(attribute.ints)
        case 3:
            tensor.raw_data = np.full(tensor.dims, extreme, np.int64).tobytes()
        case 4:
            rng.choice(rng.choice(graph.input).type.tensor_type.shape.dim).dim_value = extreme


@pytest.mark.parametrize("kind", ["operators", "decomposed"])
def test_damaged_decoders_never_crash(kind):
    decomposed = Decoder(layers=1, rules=(window(4),), qk_norm="whole", qkv="split")
    content = tiny().read_bytes() if kind == "operators" else decomposed.build().SerializeToString()
    for case in range(150):
        model = ModelProto.FromString(content)
        damage(model.graph, random.Random(case))
        assert_survives(model.SerializeToString(), case)
