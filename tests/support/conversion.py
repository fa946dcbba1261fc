"""Judges what --dtype made of a model."""

from typing import Any

import numpy as np
import onnx
from compare_decoders import SCENARIOS, judge, open_model
from exports import open_session
from onnx import helper
from onnx.reference import ReferenceEvaluator
from subgraphs import graphs_in

from support.checks import assert_settled
from support.cli import Result, rewrite
from support.graph import Graph

F16 = ("--dtype", "f16")
TOLERANCE = 5e-3  # of an output's largest element: ten roundings to f16

Feed = dict[str, Any]


def normal(*shape: int, scale: float = 1) -> np.ndarray:
    """Numbers that f16 holds exactly, so that feeding them adds no error."""
    numbers = scale * np.random.default_rng(3).standard_normal(shape)
    return numbers.astype(np.float16).astype(np.float32)


def dense(g: Graph, x: str, inputs: int = 32, outputs: int = 32, name: str = "") -> str:
    return g.MatMul(x, g.constant(g.random(inputs, outputs, scale=inputs**-0.5), name))


def type_name(code: int) -> str:
    return helper.tensor_dtype_to_np_dtype(code).name


def interface_types(model: onnx.ModelProto) -> dict[str, str]:
    values = (*model.graph.input, *model.graph.output)
    return {value.name: type_name(value.type.tensor_type.elem_type) for value in values}


def weight_types(model: onnx.ModelProto) -> dict[str, str]:
    """Of the initializers with two axes or more, in all graphs."""
    weights = (t for graph in graphs_in(model.graph) for t in graph.initializer)
    return {t.name: type_name(t.data_type) for t in weights if len(t.dims) >= 2}


def operand_types(model: onnx.ModelProto, op: str) -> set[str]:
    """Of the first input of every node of a kind, in all graphs."""
    typed = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    graphs, codes = list(graphs_in(typed.graph)), {}
    for graph in graphs:
        values = (*graph.input, *graph.value_info, *graph.output)
        codes |= {value.name: value.type.tensor_type.elem_type for value in values}
        codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {type_name(codes[n.input[0]]) for g in graphs for n in g.node if n.op_type == op}


def as_declared(model: onnx.ModelProto, feed: Feed) -> Feed:
    types = interface_types(model)
    return {name: np.asarray(array).astype(types[name]) for name, array in feed.items()}


def assert_close(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == other.shape
        assert np.isfinite(other).all()
        room = TOLERANCE * float(np.abs(other).max()) if other.dtype.kind == "f" else 0
        np.testing.assert_allclose(one.astype(float), other.astype(float), rtol=0, atol=room)


def original_outputs(result: Result, feed: Feed) -> list[np.ndarray]:
    return list(open_session(result.source).run(None, as_declared(onnx.load(result.source), feed)))


def assert_agrees(result: Result, feed: Feed) -> None:
    """On ONNX Runtime, with its optimizer off and on."""
    expected = original_outputs(result, feed)
    for optimize in (False, True):
        session = open_session(result.path, optimize)
        assert_close(session.run(None, as_declared(result.model, feed)), expected)


def assert_agrees_in_half(result: Result) -> None:
    """For a decoder, in every scenario of generation."""
    before, after = open_model(result.source), open_model(result.path)
    for name, scenario in SCENARIOS.items():
        verdict = judge(before, after, scenario, tolerance=2e-2)
        assert verdict.startswith("same"), f"{name}: {verdict}"


def convert(model: onnx.ModelProto, feed: Feed, *options: object, settles: bool = True) -> Result:
    """To f16. The result must agree with the model, and a second run must change nothing. Options
    that name what the first run renames cannot be given again."""
    result = rewrite(model, *F16, *options)
    assert_agrees(result, feed)
    if settles:
        assert_settled(result)
    return result


def convert_strictly(model: onnx.ModelProto, feed: Feed, *options: object) -> Result:
    """The runtime's CPU provider computes most f16 nodes in f32, which hides an overflow. So this
    also runs the unfused result on ONNX's reference, which rounds every value as a GPU does."""
    convert(model, feed, *options)
    result = rewrite(model, *F16, "--only", "dtype", *options)
    with np.errstate(all="ignore"):
        actual = ReferenceEvaluator(result.model).run(None, as_declared(result.model, feed))
    assert_close(list(actual), original_outputs(result, feed))
    return result
