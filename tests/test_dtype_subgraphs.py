"""--dtype in branches, loops and local functions, and around sequences."""

import numpy as np
import pytest
from onnx import helper
from support.conversion import convert, dense, interface_types, normal, operand_types, weight_types
from support.graph import Graph

X = {"x": normal(2, 32)}


def assert_matmuls_are_half(result):
    assert set(weight_types(result.model).values()) == {"float16"}
    assert operand_types(result.model, "MatMul") == {"float16"}


def branch(g, compute):
    inner = g.subgraph()
    inner.output(compute(inner))
    return inner.proto


def loop_body(g, compute):
    """`compute(body, carried)` gives the value to carry on, and then those to stack."""
    body = g.subgraph()
    body.input("round", [], np.int64)
    body.output(body.Identity(body.input("goes_on", [], bool)), [], bool)
    for name in compute(body, body.input("carried", None)):
        body.output(name)
    return body.proto


@pytest.mark.parametrize("choice", [False, True])
@pytest.mark.parametrize("options", [(), ("--keep-io-types",)])
def test_if_with_an_outer_and_an_inner_weight(choice, options):
    g = Graph()
    x, shared = g.input("x", [2, 32]), g.constant(g.random(32, 32, scale=0.2))
    then = branch(g, lambda b: b.MatMul(dense(b, x), shared))
    otherwise = branch(g, lambda b: b.MatMul(x, shared))
    g.output(g.If(g.input("choice", [], bool), then_branch=then, else_branch=otherwise, out="y"))
    result = convert(g.model(), X | {"choice": choice}, *options)
    assert_matmuls_are_half(result)
    assert interface_types(result.model)["y"] == ("float32" if options else "float16")


@pytest.mark.parametrize("choice", [False, True])
def test_branch_that_overflows_keeps_the_result_of_both_wide(choice):
    g = Graph()
    x = dense(g, g.input("x", [2, 32]))
    then, otherwise = branch(g, lambda b: b.Mul(x, 1e6)), branch(g, lambda b: b.Relu(x))
    g.output(g.If(g.input("choice", [], bool), then_branch=then, else_branch=otherwise, out="y"))
    result = convert(g.model(), X | {"choice": choice})
    assert_matmuls_are_half(result)
    assert interface_types(result.model)["y"] == "float32"


def test_loop_multiplies_in_f16():
    def step(body, carried):
        state = body.Tanh(dense(body, carried))
        return state, body.Neg(state)

    g = Graph()
    for name in g.Loop(3, "", g.input("x", [2, 32]), body=loop_body(g, step), out=2):
        g.output(name)
    assert_matmuls_are_half(convert(g.model(), X))


def test_loop_carries_its_sum_in_f32():
    """In f16, adding 1 to 2048 changes nothing."""
    g = Graph()
    body = loop_body(g, lambda body, carried: [body.Add(carried, 1.0)])
    g.output(g.Loop(100, "", dense(g, g.input("x", [2, 32])), body=body))
    result = convert(g.model(), {"x": normal(2, 32, scale=1000)})
    assert operand_types(result.model, "Add") == {"float32"}


def test_resize_in_a_loop_shares_one_empty_constant():
    g = Graph(11)
    x, empty = g.input("x", [1, 3, 4, 4]), g.constant(np.float32([]))

    def step(body, carried):
        large = body.Resize(carried, empty, empty, [1, 3, 8, 8], mode="linear")
        return [body.Conv(large, body.random(3, 3, 2, 2, scale=0.3), strides=[2, 2])]

    g.output(g.Loop(2, "", x, body=loop_body(g, step)))
    result = convert(g.model(), {"x": normal(1, 3, 4, 4)})
    assert set(weight_types(result.model).values()) == {"float16"}


def test_scan_multiplies_in_f16():
    g = Graph()
    body = g.subgraph()
    state, row = body.input("state", [32]), body.input("row", [32])
    state = body.output(body.Tanh(body.Add(dense(body, state), dense(body, row))))
    body.output(body.Neg(state))
    operands = np.zeros(32, np.float32), g.input("x", [2, 32])
    for name in g.Scan(*operands, body=body.proto, num_scan_inputs=1, out=2):
        g.output(name)
    assert_matmuls_are_half(convert(g.model(), X))


def with_function():
    """Two calls of a local function, named `first` and `second`, with a weight each."""
    g = Graph()
    x = g.input("x", [2, 32])
    for name in ("first", "second"):
        x = g.op("Layer", x, g.constant(g.random(32, 32, scale=0.2), f"{name}.w"), domain="local")
        g.proto.node[-1].name = name
    g.output(x)
    model = g.model()
    body = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Constant", [], ["half"], value_float=0.5),
        helper.make_node("Mul", ["product", "half"], ["y"]),
    ]
    imports = model.opset_import[:1]
    model.functions.append(helper.make_function("local", "Layer", ["x", "w"], ["y"], body, imports))
    return model


def test_local_function():
    assert_matmuls_are_half(convert(with_function(), X))


@pytest.mark.parametrize("glob", ["second", "second.w"])
def test_one_call_of_a_function_is_excluded(glob):
    result = convert(with_function(), X, "--dtype-exclude", glob, settles=False)
    assert weight_types(result.model) == {"first.w": "float16", "second.w": "float32"}


def test_sequence_between_two_matmuls():
    g = Graph()
    rows = g.SplitToSequence(dense(g, g.input("x", [2, 32])))
    rows = g.SequenceInsert(rows, g.SequenceAt(rows, 0))
    g.output(dense(g, g.ConcatFromSequence(rows, axis=0)))
    assert_matmuls_are_half(convert(g.model(), X))
