"""Files that protobuf reads, though its writers seldom or never make them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, TypeProto, helper, numpy_helper
from support.checks import assert_same_outputs
from support.cli import refuse, rewrite, save
from support.graph import Graph
from support.tensors import point_at, save_external
from support.wire import field

# Field 1900 as a group that holds a varint, bytes that look like its end, and another group.
GROUP_START, GROUP_END = b"\xe3\x76", b"\xe4\x76"
GROUP = GROUP_START + b"\x08\x01" + field(2, GROUP_END) + b"\x1b\x08\x02\x1c" + GROUP_END
RESERVED_FIELD = b"\xc2\xa3\x09\x02\x08\x01"  # Number 19000, which the reader has a use for.


def sample():
    g = Graph()
    x = g.Softmax(g.Add(g.input("x", ["n", 300]), g.weight(300, name="w")), axis=1)
    g.output(g.Mul(x, g.weight(1, name="small")), ["n", 300])
    return g.model()


def written(content):
    Path("model.onnx").write_bytes(content)
    return Path("model.onnx")


def with_more_graph(model, more):
    return written(model.SerializeToString() + field(7, more))


def test_graph_in_parts_is_joined():
    model = sample()
    rest = onnx.GraphProto(node=model.graph.node[1:], initializer=model.graph.initializer[1:])
    rest.name = "the later name"
    del model.graph.node[1:], model.graph.initializer[1:]
    model.graph.MergeFromString(GROUP)
    result = rewrite(with_more_graph(model, rest.SerializeToString()))
    assert result.model == onnx.load(result.source)
    assert len(result.model.graph.node) == 3
    assert_same_outputs(result)


@pytest.mark.parametrize("count", [4, 4000])
@pytest.mark.parametrize("form", ["raw", "typed"])
def test_tensor_in_parts_is_joined(form, count):
    array = np.arange(2 * count, dtype=np.float32).reshape(2, count)
    first, second = TensorProto(dims=[2]), TensorProto(dims=[count], data_type=TensorProto.FLOAT)
    if form == "raw":
        first.raw_data, second.raw_data = b"replaced" * count, array.tobytes()
    else:
        first.float_data.extend(array[0])
        second.float_data.extend(array[1])
    attribute = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR, t=first)
    node = onnx.NodeProto(op_type="Holder", domain="org.example", output=["held"])
    in_parts = attribute.SerializeToString() + field(5, second.SerializeToString())
    model = sample()
    model.graph.output.add(name="held")
    result = rewrite(
        with_more_graph(model, field(1, node.SerializeToString() + field(5, in_parts)))
    )
    assert np.array_equal(numpy_helper.to_array(*result.attributes("Holder", "value")), array)


ROWS = helper.make_tensor_type_proto(TensorProto.INT64, ["n"])
COLUMNS = helper.make_tensor_type_proto(TensorProto.FLOAT, [3])
SEQUENCE = helper.make_sequence_type_proto(ROWS)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([ROWS, COLUMNS], helper.make_tensor_type_proto(TensorProto.FLOAT, ["n", 3])),
        ([ROWS, SEQUENCE], SEQUENCE),
        ([ROWS, SEQUENCE, TypeProto(), COLUMNS], COLUMNS),
    ],
    ids=["same kind", "other kind", "first kind again"],
)
def test_type_in_parts_is_joined_unless_its_kind_changes(parts, expected):
    declaration = field(1, b"more") + b"".join(field(2, p.SerializeToString()) for p in parts)
    result = rewrite(with_more_graph(sample(), field(11, declaration)))
    assert result.model.graph.input[-1].type == expected
    assert onnx.load(result.source).graph.input[-1].type == expected


def described_parts(model):
    graph = model.graph
    return [model, graph, graph.node[1], *graph.initializer, graph.input[0], graph.output[0]]


@pytest.mark.parametrize("store", [save, save_external])
@pytest.mark.parametrize("unknown", [GROUP, RESERVED_FIELD], ids=["group", "reserved number"])
def test_unknown_field_is_kept_in_every_message(unknown, store):
    model = sample()
    messages = [*described_parts(model), model.graph.node[1].attribute[0], model.opset_import[0]]
    for message in [*messages, model.graph.input[0].type.tensor_type.shape.dim[0]]:
        message.MergeFromString(unknown)
    result = rewrite(store(model))
    assert onnx.load(result.path) == onnx.load(result.source)
    assert result.path.read_bytes().count(unknown) == len(messages) + 1
    assert_same_outputs(result)


@pytest.mark.parametrize(
    "tail",
    [GROUP_START, GROUP_END, GROUP_START + b"\x1c", GROUP_START * 10**6 + GROUP_END * 10**6],
    ids=["no end", "no start", "another's end", "nested too deeply"],
)
def test_broken_group_is_refused(tail):
    assert "not an ONNX model" in refuse(written(sample().SerializeToString() + tail))


@pytest.mark.parametrize("store", [save, save_external])
def test_nul_in_free_text_is_kept(store):
    model = sample()
    for number, message in enumerate(described_parts(model)):
        message.doc_string = f"before\0after {number}"
        message.metadata_props.add(key="plain", value="\0value")
        message.metadata_props.add(key="key\0", value="plain")
    model.producer_name, model.producer_version = "maker\0\0", "1\x002"
    model.graph.input[0].type.denotation = "\0"
    result = rewrite(store(model))
    assert onnx.load(result.path) == onnx.load(result.source)
    first = result.path.read_bytes()
    assert rewrite(result.path).path.read_bytes() == first


@pytest.mark.parametrize("texts", [[b"a\0", b"b"], [b"a", b"b\0"]])
def test_last_doc_string_counts(texts):
    source = written(sample().SerializeToString() + b"".join(field(6, text) for text in texts))
    assert rewrite(source).model.doc_string == texts[-1].decode()


def test_nul_in_a_location_is_refused():
    model = sample()
    Path("weights").write_bytes(model.graph.initializer[0].raw_data)
    point_at(model.graph.initializer[0], location="weights\0.other")
    assert "NUL" in refuse(save(model))
