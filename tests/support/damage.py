"""Ways to damage a rewritten decoder, each of which leaves a model that still runs."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.cli import GQA
from support.decoder import Decoder, causal, window


class Patient(Decoder):
    """Has a gated MLP, and every attribute of GroupQueryAttention that the CPU takes."""

    def __init__(self) -> None:
        rules = (causal, window(6))
        super().__init__(hidden=64, biased="qkv", softcap=8.0, sinks=True, rules=rules)

    def feed_forward(self, x: str) -> str:
        g, gate = self.g, self.linear(x, self.hidden, 96)
        gated = g.Mul(g.Mul(gate, g.Sigmoid(gate)), self.linear(x, self.hidden, 96))
        return self.linear(gated, 96, self.hidden)


class Surgeon:
    def __init__(self, model: onnx.ModelProto, seed: int) -> None:
        self.graph, self.rng = model.graph, np.random.default_rng(seed)

    def nodes(self, *ops: str) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if node.op_type in ops]

    def any(self, *ops: str) -> onnx.NodeProto:
        nodes = self.nodes(*ops)
        return nodes[self.rng.integers(len(nodes))]

    @property
    def matmuls(self) -> list[onnx.NodeProto]:
        """QKV, output, gate, up and down of each layer, and then the lm_head."""
        return self.nodes("MatMul", "MatMulNBits")

    @property
    def norms(self) -> list[onnx.NodeProto]:
        return self.nodes("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization")

    def producer(self, name: str) -> onnx.NodeProto:
        return next(node for node in self.graph.node if name in node.output)

    def set(self, node: onnx.NodeProto, **attributes: float) -> None:
        kept = [a for a in node.attribute if a.name not in attributes]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(*a) for a in attributes.items())])

    def edit(self, name: str, change: Callable[[np.ndarray], object]) -> None:
        """`change` works on the initializer's elements in place."""
        tensor = next(t for t in self.graph.initializer if t.name == name)
        array = numpy_helper.to_array(tensor).copy()
        change(array)
        tensor.CopyFrom(numpy_helper.from_array(array, name))

    def edit_outputs(self, matmul: onnx.NodeProto, change: Callable[[np.ndarray], object]) -> None:
        """`change` gets each part of a weight with the outputs on its first axis."""
        for name in matmul.input[1:]:
            self.edit(name, change if matmul.op_type == "MatMulNBits" else lambda w: change(w.T))

    def scale(self, matmul: onnx.NodeProto, factor: float, outputs: slice = slice(None)) -> None:
        def change(rows: np.ndarray) -> None:
            rows[outputs] *= factor

        if matmul.op_type == "MatMulNBits":
            self.edit(matmul.input[2], change)
        else:
            self.edit_outputs(matmul, change)

    def wrap(self, node: onnx.NodeProto, op: str, output: int = 0) -> None:
        """Puts a node of one operand behind an output."""
        name = node.output[output]
        node.output[output] = f"{name}_before"
        place = list(self.graph.node).index(node) + 1
        self.graph.node.insert(place, helper.make_node(op, [node.output[output]], [name]))


def swap(items, first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


def swap_weights(a: onnx.NodeProto, b: onnx.NodeProto) -> None:
    for i in range(1, len(a.input)):
        a.input[i], b.input[i] = b.input[i], a.input[i]


def swap_rows(rows: np.ndarray, first: slice, second: slice) -> None:
    rows[first], rows[second] = rows[second].copy(), rows[first].copy()


def fill(value: float, where: object = ...) -> Callable[[np.ndarray], None]:
    return lambda array: array.__setitem__(where, value)


def times(factor: float) -> Callable[[np.ndarray], object]:
    return lambda array: np.multiply(array, factor, out=array)


def roll(array: np.ndarray) -> None:
    array[:] = np.roll(array, 1, 0)


def every_other_row(table: np.ndarray) -> None:
    table[: len(table) // 2] = table[::2].copy()


def flip_interleaving(s: Surgeon) -> None:
    for node in s.nodes(GQA):
        s.set(node, rotary_interleaved=1)


def stretch_rope(s: Surgeon) -> None:
    for name in s.nodes(GQA)[0].input[7:9]:
        s.edit(name, every_other_row)


def swap_caches_between_layers(s: Surgeon) -> None:
    a, b = s.nodes(GQA)
    a.input[3], b.input[3] = b.input[3], a.input[3]


def spoil_one_element(s: Surgeon) -> None:
    def change(array: np.ndarray) -> None:
        at = s.rng.integers(array.size)
        array.flat[at] = array.flat[at] ^ 0x08 if array.dtype == np.uint8 else array.flat[at] + 0.1

    s.edit(s.any("MatMul", "MatMulNBits").input[1], change)


def shift_one_block(s: Surgeon) -> None:
    """By about one step of int4, as a wrong zero point does."""
    node = s.any("MatMul", "MatMulNBits")
    if node.op_type == "MatMulNBits":
        s.edit(node.input[3], lambda zeros: zeros.__setitem__((3, 0), zeros[3, 0] ^ 1))
    else:
        s.edit(node.input[1], lambda w: w.__setitem__((slice(32), 3), w[:32, 3] + 0.05))


def swap_nibbles_or_inputs(s: Surgeon) -> None:
    def change(array: np.ndarray) -> None:
        if array.dtype == np.uint8:
            array[:] = array << 4 | array >> 4
        else:
            swap_rows(array, slice(0, None, 2), slice(1, None, 2))

    s.edit(s.any("MatMul", "MatMulNBits").input[1], change)


def skip_reordering(s: Surgeon, which: int) -> None:
    """The tokens stay where the caller put them, or where the layers left them."""
    gathers = [node for node in s.nodes("Gather") if node.name.startswith("padding/")]
    s.producer(gathers[which].input[1]).input[0] = s.nodes("Range")[0].output[0]


def drop_residual(s: Surgeon) -> None:
    adds = [n for n in s.nodes("Add") if not n.name.startswith(("guard/", "padding/"))]
    sums = s.nodes("SkipSimplifiedLayerNormalization") or adds[-1:]
    sums[-1].input[0] = sums[-1].input[1]


def count_padding_as_tokens(s: Surgeon) -> None:
    count = next(n for n in s.nodes("ReduceSum") if n.name.startswith("lengths/"))
    place = list(s.graph.node).index(count)
    s.graph.initializer.append(numpy_helper.from_array(np.array(1), "all_real"))
    s.graph.node.insert(place, helper.make_node("Max", [count.input[0], "all_real"], ["ones"]))
    s.graph.node[place + 1].input[0] = "ones"


def replace_activation(s: Surgeon) -> None:
    node = s.nodes("QuickGelu", "Sigmoid")[-1]
    node.op_type, node.domain = "Relu", ""
    del node.attribute[:]


def bias_of(s: Surgeon) -> str:
    weights = {t.name for t in s.graph.initializer if list(t.dims) == [128]}
    return next(name for node in s.nodes("Add") for name in node.input if name in weights)


def embedding_of(s: Surgeon) -> str:
    tables = {t.name for t in s.graph.initializer}
    return next(node.input[0] for node in s.nodes("Gather") if node.input[0] in tables)


def scale_of(norm: onnx.NodeProto) -> str:
    return norm.input[2 if norm.op_type.startswith("Skip") else 1]


FIRST_HEAD, SECOND_HEAD, KEYS, VALUES = slice(16), slice(16, 32), slice(64, 96), slice(96, 128)
DAMAGE: dict[str, Callable[[Surgeon], object]] = {
    "RoPE interleaved in every layer": flip_interleaving,
    "RoPE interleaved in one layer": lambda s: s.set(s.any(GQA), rotary_interleaved=1),
    "no RoPE in one layer": lambda s: s.set(s.any(GQA), do_rotary=0),
    "cos and sin swapped": lambda s: swap(s.any(GQA).input, 7, 8),
    "sin negated": lambda s: s.edit(s.any(GQA).input[8], times(-1)),
    "RoPE twice as fast": stretch_rope,
    "one row of a RoPE table": lambda s: s.edit(s.any(GQA).input[7], fill(1, 40)),
    "attention scale off by a tenth": lambda s: s.set(s.any(GQA), scale=0.275),
    "no softcap": lambda s: s.set(s.any(GQA), softcap=0.0),
    "no window": lambda s: s.set(s.nodes(GQA)[1], local_window_size=-1),
    "window off by one": lambda s: s.set(s.nodes(GQA)[1], local_window_size=7),
    "a window too many": lambda s: s.set(s.nodes(GQA)[0], local_window_size=40),
    "no attention sinks": lambda s: s.any(GQA).input.pop(),
    "past keys and values swapped": lambda s: swap(s.any(GQA).input, 3, 4),
    "present keys and values swapped": lambda s: swap(s.any(GQA).output, 1, 2),
    "caches of two layers swapped": swap_caches_between_layers,
    "cache negated on its way out": lambda s: s.wrap(s.any(GQA), "Neg", output=2),
    "padding not moved in": lambda s: skip_reordering(s, 0),
    "padding not moved back": lambda s: skip_reordering(s, 1),
    "padding counted as tokens": count_padding_as_tokens,
    "large epsilon": lambda s: s.set(s.norms[0], epsilon=0.05),
    "norm without its scale": lambda s: s.edit(scale_of(s.norms[-1]), fill(1)),
    "one element of a norm's scale": lambda s: s.edit(scale_of(s.norms[1]), fill(0, 5)),
    "no residual": drop_residual,
    "another activation": replace_activation,
    "logits through a Tanh": lambda s: s.wrap(s.producer("logits"), "Tanh"),
    "no QKV bias": lambda s: s.edit(bias_of(s), fill(0)),
    "QKV bias shifted by one": lambda s: s.edit(bias_of(s), roll),
    "one embedding zeroed": lambda s: s.edit(embedding_of(s), fill(0, s.rng.integers(64))),
    "embeddings shifted by one": lambda s: s.edit(embedding_of(s), roll),
    "an MLP zeroed": lambda s: s.scale(s.matmuls[4], 0),
    "a weight too large by a twentieth": lambda s: s.scale(s.any("MatMul", "MatMulNBits"), 1.05),
    "one output of a weight doubled": lambda s: s.scale(s.matmuls[2], 2, slice(7, 8)),
    "one element of a weight": spoil_one_element,
    "one block of a weight shifted": shift_one_block,
    "neighbouring inputs swapped": swap_nibbles_or_inputs,
    "gate and up swapped": lambda s: swap_weights(*s.matmuls[2:4]),
    "weights of two layers swapped": lambda s: swap_weights(s.matmuls[1], s.matmuls[6]),
    "K and V packed in the wrong order": lambda s: s.edit_outputs(
        s.matmuls[0], lambda rows: swap_rows(rows, KEYS, VALUES)
    ),
    "two query heads swapped": lambda s: s.edit_outputs(
        s.matmuls[5], lambda rows: swap_rows(rows, FIRST_HEAD, SECOND_HEAD)
    ),
    "two rows of the lm_head swapped": lambda s: s.edit_outputs(
        s.matmuls[-1], lambda rows: swap_rows(rows, slice(3, 4), slice(9, 10))
    ),
}


def damaged(model: onnx.ModelProto, kind: str, seed: int) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    DAMAGE[kind](Surgeon(copy, seed))
    assert copy != model
    return copy
