"""What is not rewritten is kept."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import from_array
from support.checks import assert_same_generation, assert_same_outputs, evaluate
from support.cli import GQA, TRANSPOSED, rewrite, save
from support.decoder import tiny
from support.graph import Graph
from support.tensors import move_out


def test_unknown_fields_and_metadata_survive_a_real_rewrite():
    model = onnx.load(tiny("--folded"))
    graph = model.graph
    gather = next(node for node in graph.node if node.op_type == "Gather")
    gather.attribute.append(helper.make_attribute("axis", 0))
    table = next(tensor for tensor in graph.initializer if tensor.name == gather.input[0])
    described = [model, graph, gather, table, graph.input[0], graph.output[0]]
    shape = graph.input[0].type.tensor_type.shape
    others = [gather.attribute[0], model.opset_import[0], graph.input[0].type, shape, shape.dim[0]]
    fields = [b"\xe2\x76\x08field %02d" % i for i in range(len(described + others))]  # Number 1900.
    for message, field in zip(described + others, fields, strict=True):
        message.MergeFromString(field)
    for i, message in enumerate(described):
        message.doc_string = f"note {i}"
        message.metadata_props.add(key="key", value=f"value {i}")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7

    result = rewrite(model, *TRANSPOSED)
    assert result.ops[GQA] == 2
    notes = [f"{kind} {i}".encode() for i in range(len(described)) for kind in ("note", "value")]
    content = result.path.read_bytes()
    assert [mark for mark in fields + notes if content.count(mark) != 1] == []
    for field in ("producer_name", "domain", "model_version"):
        assert getattr(result.model, field) == getattr(model, field)
    assert_same_generation(result)


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 8), (6, 11), (10, 21)])
def test_model_with_nothing_to_rewrite_is_unchanged(ir_version, opset):
    g = Graph(opset)
    weight = g.weight(300, name="w")
    if ir_version == 3:
        g.input(weight, [300])
    g.output(g.Add(g.input("x", ["n", 300]), weight), ["n", 300])
    assert rewrite(g.model(ir_version)).model == g.model(ir_version)


def test_local_function_named_like_a_standard_operator_is_kept():
    body = Graph()
    body.Sub("a", "b", out="c")
    g = Graph()
    g.output(g.MatMul(g.input("x", (4, 4)), g.Transpose(g.weight(4, 4)), domain="local"))
    model = g.model()
    model.functions.append(
        helper.make_function(
            "local", "MatMul", ["a", "b"], ["c"], body.proto.node, model.opset_import[:1]
        )
    )
    result = rewrite(model, *TRANSPOSED)
    assert result.model.functions == model.functions
    assert result.nodes("MatMul")[0].domain == "local"
    assert_same_outputs(result)


def test_unknown_operator_keeps_attributes_of_every_kind():
    g = Graph()
    tensor, kind = from_array(g.random(500), "t"), helper.make_tensor_type_proto(1, ["n"])
    attrs = {"i": -1, "f": 0.5, "s": b"a\0\xff", "t": tensor, "tp": kind}
    attrs |= {f"{name}_list": [value, value] for name, value in attrs.items()}
    g.output(g.Mystery(g.input("x", [1]), "", "x", domain="org.example", **attrs))
    assert rewrite(g.model()).model == g.model()


def test_loop_keeps_its_own_weight_and_the_outer_one():
    g = Graph()
    body = g.subgraph()
    body.input("step", [], np.int64)
    body.output(body.Identity(body.input("go", [], bool)), [], bool)
    matmul = body.MatMul(body.input("state", (2, 32)), g.weight(32, 32))
    body.output(body.MatMul(matmul, body.weight(32, 32)), (2, 32))
    for tensor in (g.proto.initializer[0], body.proto.initializer[0]):
        move_out(tensor, Path("in"), "weights")
    g.output(g.Loop(3, True, g.input("x", (2, 32)), body=body.proto))
    result = rewrite(save(g.model(), "in/model.onnx"))
    assert Path("out.onnx.data").stat().st_size == Path("in/weights").stat().st_size
    assert_same_outputs(result)


@pytest.mark.parametrize("holder", ["constant", "function", "sparse"])
def test_external_tensor_outside_the_initializers_is_carried_along(holder):
    g = Graph()
    tensor = from_array(g.random(512), "w")
    move_out(tensor, Path("in"), "weights")
    functions = []
    if holder == "constant":
        g.Constant(value=tensor, out="w")
    elif holder == "sparse":
        indices = from_array(np.arange(512))
        g.proto.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, [512]))
    else:
        nodes, imports = (
            [helper.make_node("Constant", [], ["c"], value=tensor)],
            g.model().opset_import,
        )
        functions.append(helper.make_function("local", "Weight", [], ["c"], nodes, imports))
        g.Weight(domain="local", out="w")
    g.output(g.Add(g.input("x", [512]), "w"))
    model = g.model()
    model.functions.extend(functions)
    result = rewrite(save(model, "in/model.onnx"))
    weight = np.fromfile("in/weights", np.float32)
    shutil.rmtree("in")
    np.testing.assert_array_equal(evaluate(result.path, {"x": weight})[0], 2 * weight)


def test_nodes_in_any_order_are_accepted():
    model = onnx.load(tiny())
    model.graph.node.reverse()
    result = rewrite(model)
    assert result.ops[GQA] == 2
    assert_same_generation(result)
