"""ONNX's backend tests, from the installed package, and variants of them that give more to fold."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.loader import DATA_DIR

PROBE = ".probe"


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feed: dict[str, Any]
    expected: list[Any]
    rtol: float = 1e-3
    atol: float = 1e-7


def plain_value(value: Any) -> Any:
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    return None if value is None else np.asarray(value)


def stored_value(path: Path, kind: onnx.TypeProto) -> Any:
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in stored]


def stored_cases() -> Iterator[Case]:
    for path in sorted(Path(DATA_DIR).glob("*/*/model.onnx")):
        model, folder = onnx.load(path), path.parent / "test_data_set_0"
        inputs, outputs = enumerate(fed_inputs(model)), enumerate(model.graph.output)
        feed = {v.name: stored_value(folder / f"input_{i}.pb", v.type) for i, v in inputs}
        expected = [stored_value(folder / f"output_{i}.pb", v.type) for i, v in outputs]
        yield Case(path.parent.name, model, feed, expected)


def operator_cases() -> Iterator[Case]:
    """The package computes these when they are imported, from numpy's global generator."""
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    for case in collected:
        assert case.model and case.data_sets
        inputs, expected = plain_value(case.data_sets[0])
        names = [value.name for value in fed_inputs(case.model)]
        feed = dict(zip(names, inputs, strict=False))
        yield Case(case.name, case.model, feed, expected, case.rtol, case.atol)


def with_probes(case: Case) -> Case:
    """No graph output is folded, so each gets an Identity. Its Shape becomes an output too, which
    puts shape inference to the test."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)  # Earlier, every initializer had to be an input.
    graph, expected = model.graph, list(case.expected)
    for value, array in list(zip(graph.output, case.expected, strict=False)):
        if value.type.HasField("tensor_type"):
            inner, value.name = value.name, value.name + PROBE
            shape, sizes = f"{inner}.shape", f"{inner}.sizes"
            graph.node.add(op_type="Identity", input=[inner], output=[value.name])
            graph.node.add(op_type="Shape", input=[inner], output=[shape])
            graph.node.add(op_type="Identity", input=[shape], output=[sizes])
            graph.output.append(
                helper.make_tensor_value_info(sizes, TensorProto.INT64, [array.ndim])
            )
            expected.append(np.array(array.shape, np.int64))
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.add(domain="", version=21)
    return replace(case, model=model, feed=dict(case.feed), expected=expected)


def make_constant(case: Case, value: onnx.ValueInfoProto) -> None:
    graph = case.model.graph
    graph.initializer.append(numpy_helper.from_array(case.feed.pop(value.name), value.name))
    graph.input.remove(value)


def with_constant_inputs(case: Case) -> Case:
    case = with_probes(case)
    for value in list(case.model.graph.input):
        if value.name not in case.feed:
            case.model.graph.input.remove(value)
        elif value.type.HasField("tensor_type"):
            make_constant(case, value)
    # The runtime keeps f16 intermediates in f32, and folding rounds each one.
    is_half = any(getattr(array, "dtype", None) == np.float16 for array in case.expected)
    return replace(case, atol=max(case.atol, 1e-3)) if is_half else case


def with_symbolic_sizes(case: Case) -> Case:
    """Axes, sizes and indices become constants, and the other inputs' sizes symbols."""
    case = with_probes(case)
    for value in fed_inputs(case.model):
        if value.type.tensor_type.elem_type == TensorProto.INT64:
            make_constant(case, value)
        else:
            for axis, size in enumerate(value.type.tensor_type.shape.dim):
                size.dim_param = f"{value.name}_{axis}"
    for value in case.model.graph.output:
        if value.name.endswith(PROBE):
            for size in value.type.tensor_type.shape.dim:
                size.Clear()
    del case.model.graph.value_info[:]
    return case
