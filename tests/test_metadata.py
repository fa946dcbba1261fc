"""A node that takes the place of others keeps their metadata, which tools place layers by."""

import onnx
import pytest
from support.cli import GQA, GUARD_NAMES, rewrite
from support.decoder import Decoder
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")


def annotated(model):
    for node in model.graph.node:
        node.metadata_props.append(onnx.StringStringEntryProto(key="device", value="second"))
    return model


def bare_nodes(result):
    """The nodes that move padding or count tokens replace none."""
    nodes = (
        node
        for node in result.model.graph.node
        if not node.name.startswith(("padding/", "lengths/", *GUARD_NAMES))
    )
    return [
        n.name
        for n in nodes
        if [(p.key, p.value) for p in n.metadata_props] != [("device", "second")]
    ]


def test_merged_and_fused_nodes():
    g = Graph()
    x = g.Transpose(g.Transpose(g.input("x", [2, 3, 4]), perm=[1, 0, 2]), perm=[0, 2, 1])
    g.output(g.Mul(x, g.Sigmoid(x)))
    result = rewrite(annotated(g.model()))
    assert result.ops == {"Transpose": 1, "QuickGelu": 1}
    assert bare_nodes(result) == []


@pytest.mark.parametrize(
    ("options", "made"),
    [
        ("", "QuickGelu"),
        ("--dtype f16 --keep-io-types", "Cast"),
        ("--quantize int4", "MatMulNBits"),
        ("--ep cuda --dtype f16 --features transposed-matmul", "FusedMatMul"),
    ],
)
def test_every_node_of_a_decoder(options, made):
    result = rewrite(annotated(Decoder().build()), *options.split())
    assert result.ops[GQA] == 2 and result.ops[made] > 0
    assert bare_nodes(result) == []


def test_lowered_nodes():
    fused = rewrite(Decoder().build(), "--quantize", "int4", output="fused.onnx")
    result = rewrite(annotated(fused.model), "--ep", "qnn")
    assert result.ops[GQA] == 0
    assert bare_nodes(result) == []
