"""A node with an attribute, an input or an opset that no schema has may mean anything. Wherever it
stands in a pattern, it is kept as it is or the run is refused.

No runtime loads such a node, so the test gives it a meaning: it scales its result. The rewritten
model must then compute what the input does. REWRITE_SEEDS=N tries N times as many graphs.
"""

from collections import Counter
from copy import deepcopy
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper
from subgraphs import graphs_in
from support.attempts import attempt
from support.cli import save
from support.graph import Graph
from test_properties import (
    FAMILIES,
    HALF_TOLERANCE,
    ROUNDS,
    TOLERANCE,
    assert_same_results,
    is_sound,
    results_of,
    samples_of,
)

COUNT = 60 * ROUNDS
STRANGER, UNKNOWN, FACTOR = "stranger", "unknown", 0.75
MOST_INPUTS = 32  # more than any schema names
FUTURE = 1000  # is added to an opset


def with_attribute(model: onnx.ModelProto, node: onnx.NodeProto) -> None:
    node.attribute.append(helper.make_attribute(UNKNOWN, 1))


def with_input(model: onnx.ModelProto, node: onnx.NodeProto) -> None:
    """It follows all that the schema has. An operator that takes any number is left with gaps."""
    is_standard = onnx.defs.has(node.op_type, node.domain)
    most = onnx.defs.get_schema(node.op_type, node.domain).max_input if is_standard else MOST_INPUTS
    node.input.extend([""] * (min(most, MOST_INPUTS) - len(node.input)) + [UNKNOWN])
    model.graph.initializer.append(helper.make_tensor(UNKNOWN, onnx.TensorProto.INT64, [], [4242]))


def with_opset(model: onnx.ModelProto, node: onnx.NodeProto) -> None:
    next(opset for opset in model.opset_import if opset.domain == node.domain).version += FUTURE


def strangers_in(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.name == STRANGER]


def interpreted(model: onnx.ModelProto, known: onnx.NodeProto, dtype: np.dtype) -> onnx.ModelProto:
    """A copy that loads, in which the stranger computes FACTOR times what `known` does."""
    model, g = deepcopy(model), Graph()
    g.numbers = iter(range(10**8, 10**9))
    for opset in model.opset_import:
        opset.version %= FUTURE
    for node in strangers_in(model):
        del node.input[len(known.input) :], node.attribute[len(known.attribute) :]
        if dtype.kind == "f":
            g.Mul(f"{STRANGER}.unscaled", dtype.type(FACTOR), out=node.output[0])
            node.output[0] = f"{STRANGER}.unscaled"
            model.graph.node.insert(list(model.graph.node).index(node) + 1, g.proto.node[0])
            model.graph.initializer.extend(g.proto.initializer)
    return model


def is_needed(model: onnx.ModelProto, node: onnx.NodeProto) -> bool:
    """Whether its elements reach an output. A CastLike takes only the type of its second input."""
    needed = {value.name for graph in graphs_in(model.graph) for value in graph.output}
    nodes = [other for graph in graphs_in(model.graph) for other in graph.node]
    for other in reversed(nodes):
        if needed.intersection(other.output) and other.op_type not in ("Shape", "Size"):
            needed.update(other.input[: 1 if other.op_type == "CastLike" else None])
    return bool(needed.intersection(node.output))


def try_seed(estrange, seed: int) -> str:
    """Says whether the graph was "invalid", or its run "refused", or its stranger "kept"."""
    random = Random(f"{estrange.__name__} {seed}")
    draw = FAMILIES[random.choice([*FAMILIES, *["decoder"] * 6])][0]
    model, options = deepcopy(draw(random))
    kind = random.choice(sorted({node.op_type for node in model.graph.node}))
    node = random.choice([node for node in model.graph.node if node.op_type == kind])
    node.name = STRANGER
    known = deepcopy(node)
    try:
        samples = samples_of(model)
        dtype = samples[node.output[0]].dtype
        expected = results_of(interpreted(model, known, dtype), is_padded=False)
    except Exception:  # The runtime's errors share no narrower base class.
        return "invalid"
    if not is_sound(expected, expected) or not is_needed(model, node):
        return "invalid"
    estrange(model, node)

    try:
        result = attempt(save(model), *options)
        if not result:
            return "refused"
        (kept,) = strangers_in(result.model)
        assert (kept.op_type, kept.domain) == (node.op_type, node.domain)
        assert [a.name for a in kept.attribute] == [a.name for a in node.attribute]
        assert [bool(name) for name in kept.input] == [bool(name) for name in node.input]
        assert all(opset in result.model.opset_import for opset in model.opset_import)
        is_half = any(array.dtype == np.float16 for array in samples.values())
        tolerance = HALF_TOLERANCE if is_half else TOLERANCE
        assert_same_results(result, interpreted(result.model, known, dtype), expected, tolerance)
    except Exception as error:
        error.add_note(f"seed {seed}: {kind}, {options}, in {Path.cwd()}")
        raise
    return "kept"


@pytest.mark.parametrize("estrange", [with_attribute, with_input, with_opset])
def test_node_of_unknown_form_is_kept_or_refused(estrange) -> None:
    outcomes = Counter(try_seed(estrange, seed) for seed in range(COUNT))
    assert outcomes["kept"] >= COUNT / 2, outcomes
