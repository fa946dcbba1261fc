"""How a model is called (its inputs' roles, its states, its padding) is found from what it does."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.cli import rewrite, run, save
from support.decoder import VOCAB, Decoder

LIBRARY = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))

pytestmark = pytest.mark.usefixtures("short_context")


def inspect(model) -> dict:
    path = model if isinstance(model, Path) else save(model, "inspected.onnx")
    return json.loads(run("inspect", path, "--json").stdout)


def with_states(*updates: str) -> onnx.ModelProto:
    """A decoder with recurrent states of one shape. Each is added to the logits, and becomes
    `update(state + 1)`; a later one also takes in those before it."""
    model = Decoder().build()
    graph, shape = model.graph, ["batch", 1, VOCAB]
    graph.initializer.append(numpy_helper.from_array(np.float32(1), "one"))
    last = next(node for node in graph.node if "logits" in node.output)
    last.output[0], carried = "logits.0", "one"
    outputs = []
    for i, update in enumerate(updates):
        result = "logits" if i == len(updates) - 1 else f"logits.{i + 1}"
        graph.node.extend(
            [
                helper.make_node("Add", [f"logits.{i}", f"state.{i}"], [result]),
                helper.make_node("Add", [f"state.{i}", carried], [f"sum.{i}"]),
                helper.make_node(update, [f"sum.{i}"], [f"next.{i}"]),
            ]
        )
        carried = f"next.{i}"
        graph.input.append(helper.make_tensor_value_info(f"state.{i}", TensorProto.FLOAT, shape))
        outputs.append(helper.make_tensor_value_info(carried, TensorProto.FLOAT, shape))
    graph.output.extend(reversed(outputs))
    return model


@pytest.mark.parametrize(
    ("other", "status"), [(("Abs", "Abs"), 0), (("Neg", "Relu"), 1), (("Relu", "Neg"), 1)]
)
def test_verify_feeds_recurrent_states_back(other, status):
    a, b = save(with_states("Relu", "Relu"), "a.onnx"), save(with_states(*other), "b.onnx")
    done = run("verify", a, b, "--json", "--ort-lib", LIBRARY, status=status)
    rows = {row["name"]: row["status"] for row in json.loads(done.stdout)["scenarios"]}
    assert rows["prefill"] == "same"
    assert rows["cached decode"] == ("differs" if status else "same")


@pytest.mark.parametrize(("options", "padding"), [((), "any"), (("--padding", "right"), "right")])
def test_padding_is_read_from_the_result(options, padding):
    assert inspect(rewrite(Decoder().build(), *options).path)["padding"] == padding


def test_a_reversed_cumsum_of_the_mask_does_not_pass_for_left_padding():
    model = onnx.load(rewrite(Decoder().build(), "--padding", "right").path)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.int64(1), "last_axis"))
    graph.node.append(
        helper.make_node("CumSum", ["attention_mask", "last_axis"], ["remaining"], reverse=1)
    )
    graph.output.append(helper.make_tensor_value_info("remaining", TensorProto.INT64, [None, None]))
    assert inspect(model)["padding"] == "right"


def test_inputs_behind_no_ops_are_found_after_clean_up():
    model = Decoder().build()
    nodes = list(model.graph.node)
    names = [value.name for value in model.graph.input]
    for node in nodes:
        node.input[:] = [f"{name}.copy" if name in names else name for name in node.input]
    copies = [helper.make_node("Identity", [name], [f"{name}.copy"]) for name in names]
    graph = model.graph
    hidden = helper.make_graph(copies + nodes, "g", graph.input, graph.output, graph.initializer)
    model.graph.CopyFrom(hidden)
    result = rewrite(model, "--require", "gqa,static-cache", "--features", "static-cache")
    assert inspect(result.path)["cache"]["slots"] == 256
