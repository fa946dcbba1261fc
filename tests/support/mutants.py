"""Random graphs, and small random changes to any graph. A change need not keep the meaning."""

from copy import deepcopy
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array, to_array
from subgraphs import graphs_in

from support.graph import Graph, element_type

SIBLINGS = [
    ("Add", "Sub", "Mul", "Div"),
    ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    ("And", "Or"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
    ("Sigmoid", "Tanh", "Erf", "Neg"),
    ("Sin", "Cos"),
    ("Softmax", "LogSoftmax"),
    ("RMSNormalization", "LayerNormalization"),
]
# What an attribute may become, if the operator has it.
ATTRIBUTES: dict[str, list[Any]] = {
    "axis": [-2, -1, 0, 1, 2, 3],
    "start": [-1, 0, 1],
    "end": [-1, 1, 2],
    **dict.fromkeys(["alpha", "beta", "scale"], [0.5, 1.0, 2.0]),
    "epsilon": [0.001, 0.25],
    **dict.fromkeys(["keepdims", "noop_with_empty_axes", "allowzero"], [0, 1]),
    **dict.fromkeys(["transA", "transB", "is_causal", "interleaved"], [0, 1]),
}


def retyped(model: onnx.ModelProto, old: Any, dtype: Any) -> onnx.ModelProto:
    """A copy with `dtype` wherever the model has `old`."""
    model, old, code = deepcopy(model), element_type(old), element_type(dtype)
    for graph in graphs_in(model.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
            if tensor.data_type == old:
                tensor.CopyFrom(from_array(to_array(tensor).astype(dtype), tensor.name))
        for attribute in attributes:
            if attribute.name == "to" and attribute.i == old:
                attribute.i = code
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = code
    return model


def with_value_info(
    model: onnx.ModelProto, samples: dict[str, np.ndarray], random: Random
) -> onnx.ModelProto:
    """A copy that describes none, some or all of its values: as ONNX infers them, or by rank."""
    model, share = deepcopy(model), random.choice([0, 0.3, 1])
    del model.graph.value_info[:]
    inferred = {v.name: v for v in onnx.shape_inference.infer_shapes(model).graph.value_info}
    inferred |= {value.name: value for value in (*model.graph.input, *model.graph.output)}
    for name, sample in samples.items():
        if random.random() < share:
            by_rank = Graph().declare(name, [None] * sample.ndim, sample.dtype)
            model.graph.value_info.append(inferred.get(name, by_rank))
    return model


class Mutant:
    """A copy of a model. `samples` has an example of each value of its main graph."""

    def __init__(self, model: onnx.ModelProto, samples: dict[str, np.ndarray], random: Random):
        self.model = deepcopy(model)
        self.graph, self.samples, self.random = self.model.graph, samples, random
        # New nodes are written here, and then moved to their place.
        self.g = Graph(self.model.opset_import[0].version)
        self.g.numbers = iter(range(10**6, 10**7))

    def mutate(self) -> str:
        """Makes one change and names it."""
        # A change may give a result another shape.
        for graph in graphs_in(self.graph):
            for value in graph.output:
                value.type.tensor_type.ClearField("shape")
        changes = self.random.sample(CHANGES, len(CHANGES))
        return next((change.__name__ for change in changes if change(self)), "nothing")

    def pick(self, choices: Any) -> Any:
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def insert(self, place: int) -> bool:
        for offset, node in enumerate(self.g.proto.node):
            self.graph.node.insert(place + offset, node)
        for field in ("initializer", "input", "output"):
            getattr(self.graph, field).extend(getattr(self.g.proto, field))
        self.g.proto.Clear()
        return True

    def pick_operand(self) -> tuple[int, onnx.NodeProto, int] | None:
        return self.pick(
            (place, node, i)
            for place, node in enumerate(self.graph.node)
            for i, name in enumerate(node.input)
            if name in self.samples
        )

    def pick_weight(self) -> TensorProto | None:
        inputs = {value.name for value in self.graph.input}
        return self.pick(t for t in self.graph.initializer if t.name not in inputs)

    def pick_inner_value(self) -> str | None:
        """Every kind is as likely, so a lone Softmax is not lost among a hundred constants."""
        kinds = {name: node.op_type for node in self.graph.node for name in node.output}
        kinds |= {t.name: f"weight of rank {len(t.dims)}" for t in self.graph.initializer}
        outputs = {value.name for value in self.graph.output}
        names = [name for name in kinds if name in self.samples and name not in outputs]
        kind = self.pick(sorted({kinds[name] for name in names}))
        return self.pick(name for name in names if kinds[name] == kind)

    def flag(self) -> str:
        is_new = all(value.name != "flag" for value in self.graph.input)
        return self.g.input("flag", [], bool) if is_new else "flag"

    def swap_operands(self) -> bool:
        if node := self.pick(node for node in self.graph.node if len(node.input) > 1):
            i = self.random.randrange(min(len(node.input), 3) - 1)
            node.input[i], node.input[i + 1] = node.input[i + 1], node.input[i]
        return bool(node)

    def commute(self) -> bool:
        nodes = [node for node in self.graph.node if node.op_type in ("Add", "Mul", "And")]
        for node in nodes:
            node.input[:] = self.random.sample(list(node.input), 2)
        return bool(nodes)

    def take_another_operand(self) -> bool:
        if not (operand := self.pick_operand()):
            return False
        place, node, i = operand
        old = self.samples[node.input[i]]
        names = [value.name for value in (*self.graph.input, *self.graph.initializer)]
        names += [name for earlier in self.graph.node[:place] for name in earlier.output]
        other = self.pick(
            name
            for name in names
            if name in self.samples and name != node.input[i]
            if (self.samples[name].dtype, self.samples[name].shape) == (old.dtype, old.shape)
        )
        # Divided by an epsilon, scores outgrow their mask, which fused attention assumes away.
        if not other or (node.op_type == "Div" and np.allclose(self.samples[other], 0, atol=0.01)):
            return False
        node.input[i] = other
        return True

    def change_operator(self) -> bool:
        pair = self.pick((n, kin) for n in self.graph.node for kin in SIBLINGS if n.op_type in kin)
        if pair:
            pair[0].op_type = self.pick(kind for kind in pair[1] if kind != pair[0].op_type)
        return bool(pair)

    def change_attribute(self) -> bool:
        def names(node: onnx.NodeProto) -> list[str]:
            known = {attribute.name for attribute in node.attribute}
            if onnx.defs.has(node.op_type, self.g.opset, node.domain):
                known |= set(onnx.defs.get_schema(node.op_type, self.g.opset).attributes)
            return sorted(known & {*ATTRIBUTES, "perm"})

        if not (pair := self.pick((n, name) for n in self.graph.node for name in names(n))):
            return False
        node, name = pair
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        if len(kept) == len(node.attribute) or self.random.random() < 0.8:
            rank = self.samples.get(node.input[0], np.eye(1)).ndim or 1
            choices = ATTRIBUTES.get(name, [self.random.sample(range(rank), rank)])
            kept.append(helper.make_attribute(name, self.pick(choices)))
        del node.attribute[:]
        node.attribute.extend(kept)
        return True

    def change_constant(self) -> bool:
        if not (tensor := self.pick_weight()) or not (array := to_array(tensor).copy()).size:
            return False
        at = self.random.randrange(array.size)
        old = array.flat[at].item()
        near = [old * 1.25, old / 2] if array.dtype.kind == "f" else [old - 1, old + 1]
        fitting = [n for n in (*near, -old, 0, 1) if abs(n) < 2**63 or array.dtype.kind == "f"]
        array.flat[at] = np.array(self.pick(fitting)).astype(array.dtype)
        tensor.CopyFrom(from_array(array, tensor.name))
        return True

    def reshape_constant(self) -> bool:
        if not (tensor := self.pick_weight()) or not (array := to_array(tensor)).size:
            return False
        padded = [array.reshape((1,) * n + array.shape) for n in (1, 1, 2, 4)]
        forms = [*padded, array[..., None], array.ravel()[:1], np.array(array.flat[0])]
        tensor.CopyFrom(from_array(self.pick(forms), tensor.name))
        return True

    def constant_as_node(self) -> bool:
        if tensor := self.pick_weight():
            self.g.Constant(value=tensor, out=tensor.name)
            self.graph.initializer.remove(tensor)
        return bool(tensor) and self.insert(0)

    def constant_as_input(self) -> bool:
        if tensor := self.pick_weight():
            self.g.input(tensor.name, list(tensor.dims), to_array(tensor).dtype)
        return bool(tensor) and self.insert(0)

    def hide_size(self) -> bool:
        """The name of the new symbol tells the size that is fed. A cache gets its true size: the
        runtime's Concat overlooks a wrong one while the cache is empty."""
        weights = {tensor.name for tensor in self.graph.initializer}
        inputs = [value for value in self.graph.input if value.name not in weights]
        pairs = [(v.name, d) for v in inputs for d in v.type.tensor_type.shape.dim if d.dim_value]
        if not pairs:
            return False
        name, dim = self.pick(pairs)
        sizes = [dim.dim_value] * 2 + [1] * (not name.startswith("past"))
        dim.dim_param = f"size_{self.pick(sizes)}"
        return True

    def add_output(self) -> bool:
        if name := self.pick_inner_value():
            self.g.output(name, dtype=self.samples[name].dtype)
        return bool(name) and self.insert(0)

    def add_reader(self) -> bool:
        if not (name := self.pick_inner_value()):
            return False
        if self.random.random() < 0.3:
            self.g.output(self.g.Shape(name), dtype=np.int64)
        else:
            self.g.output(self.g.cast(name, np.float64), dtype=np.float64)
        return self.insert(len(self.graph.node))

    def read_in_branch(self) -> bool:
        if not (name := self.pick_inner_value()):
            return False
        dtype, branches = self.samples[name].dtype, {}
        for key in ("then_branch", "else_branch"):
            branch = self.g.subgraph()
            branch.output(branch.Identity(name), dtype=dtype)
            branches[key] = branch.proto
        self.g.output(self.g.If(self.flag(), **branches), dtype=dtype)
        return self.insert(len(self.graph.node))

    def move_into_branches(self) -> bool:
        """A run of nodes goes into both branches of an If, and reads the rest from outside."""
        start = self.random.randrange(len(self.graph.node))
        end = self.random.randint(start + 1, len(self.graph.node))
        moved = self.graph.node[start:end]
        made = [name for node in moved for name in node.output if name]
        read = {
            name for g in graphs_in(self.graph) if g is not self.graph for name in reads(g.node)
        }
        read |= reads(self.graph.node[end:]) | {value.name for value in self.graph.output}
        results = [name for name in made if name in read]
        if not results or set(results) - set(self.samples) or any(n.op_type == "If" for n in moved):
            return False
        branches = {}
        for key in ("then_branch", "else_branch"):
            branch = self.g.subgraph()
            inner = {name: f"{name}_{next(self.g.numbers)}" for name in made}
            branch.proto.node.extend(moved)
            for node in branch.proto.node:
                for field in (node.input, node.output):
                    field[:] = [inner.get(name, name) for name in field]
            for name in results:
                branch.output(inner[name], dtype=self.samples[name].dtype)
            branches[key] = branch.proto
        self.g.If(self.flag(), out=results, **branches)
        del self.graph.node[start:end]
        return self.insert(start)

    def insert_detour(self) -> bool:
        """Mostly nodes that change nothing, or nearly nothing."""
        if not (operand := self.pick_operand()):
            return False
        place, node, i = operand
        g, x = self.g, node.input[i]
        dtype, rank = self.samples[x].dtype, self.samples[x].ndim
        perm = self.random.sample(range(rank), rank)
        detours = [
            lambda: g.Identity(x),
            lambda: g.Reshape(x, g.Shape(x)),
            lambda: g.Expand(x, [1] * self.random.randint(1, rank + 1)),
            lambda: g.cast(g.cast(x, self.pick([dtype, np.float32, np.float64])), dtype),
        ]
        if dtype.kind != "b":
            factor = np.array(self.pick([1, 1, 2, -1])).astype(dtype)
            detours += [lambda: g.Mul(x, factor), lambda: g.Add(x, np.zeros((), dtype))]
        if rank:
            axis, back = self.random.randrange(rank), np.argsort(perm).tolist()
            detours += [
                lambda: g.Transpose(g.Transpose(x, perm=perm), perm=back),
                lambda: g.Slice(x, [0], [2**63 - 1], [axis]),
                lambda: g.Slice(x, [-1], [-(2**63)], [axis], [-1]),
            ]
        node.input[i] = self.pick(detours)()
        return self.insert(place)


def reads(nodes: Any) -> set[str]:
    return {name for node in nodes for name in node.input}


CHANGES = [
    # Most other changes break a pattern, so this one, which never does, is drawn more often.
    *[Mutant.commute] * 3,
    Mutant.swap_operands,
    Mutant.take_another_operand,
    Mutant.change_operator,
    Mutant.change_attribute,
    Mutant.change_constant,
    Mutant.reshape_constant,
    Mutant.constant_as_node,
    Mutant.constant_as_input,
    Mutant.hide_size,
    Mutant.add_output,
    Mutant.add_reader,
    Mutant.read_in_branch,
    Mutant.move_into_branches,
    Mutant.insert_detour,
]


# These leave every old output as it was.
EXPOSURES = [Mutant.add_output, Mutant.add_output, Mutant.add_reader, Mutant.read_in_branch]


def random_moves(random: Random) -> onnx.ModelProto:
    """Nodes that move, cut and measure an input and a weight, each valid at nearly any size."""
    g = Graph(random.choice([13, 15, 18, 23]))

    def grow(x: str, rank: int) -> tuple[str, int]:
        axis = random.randrange(-rank, rank)
        step, perm = random.choice([1, 1, 1, 2, -1, -2]), random.sample(range(rank), rank)
        bounds = [[random.choice([-(2**63), -3, -1, 0, 0, 1, 2, 5, 2**63 - 1])] for _ in "ab"]
        kept = random.randrange(rank)

        def size() -> str:
            operator = random.choice(["Add", "Sub", "Mul", "Div", "Min", "Max", "Mod"])
            return g.op(operator, g.size(x, axis), random.choice([1, 2, 3, -2]))

        moves = [
            lambda: (g.Transpose(x, perm=perm), rank),
            lambda: (g.Reshape(x, g.shape(*(g.size(x, i) for i in perm))), rank),
            lambda: (g.Reshape(x, [0] * kept + [-1]), kept + 1),
            lambda: (g.Flatten(x, axis=axis), 2),
            lambda: (g.unsqueeze(x, axis), rank + 1),
            lambda: (g.Squeeze(g.Slice(x, [0], [1], [axis]), [axis]), rank - 1),
            lambda: (g.Slice(x, *bounds, [axis], [step]), rank),
            lambda: (g.Slice(x, [0], g.shape(size()), [axis]), rank),
            lambda: (g.Concat(*[x] * random.randint(1, 2), axis=axis), rank),
            lambda: (g.Concat(g.Slice(x, *bounds, [axis]), x, axis=axis), rank),
            lambda: (g.Expand(x, [random.randint(1, 2)] + [1] * rank), rank + 1),
            lambda: (g.Tile(x, [random.choice([1, 1, 2]) for _ in perm]), rank),
            lambda: (g.Gather(x, [-1, 0], axis=axis), rank),
            lambda: (g.ReduceSum(x, [axis % rank]), rank),
            lambda: (g.Add(x, g.Slice(x, [0], [1], [axis])), rank),
            lambda: (g.Mul(x, np.ones([1] * kept, np.float32)), rank),
            lambda: (g.Add(x, g.cast(size())), rank),
            lambda: (g.cast(g.Range(random.randint(0, 2), size(), step)), 1),
            lambda: (g.cast(g.Shape(x)), 1),
            lambda: (g.cast(g.cast(x, random.choice([np.int32, np.float64, bool]))), rank),
        ]
        x, rank = random.choice(moves)()
        return (x, rank) if rank else (g.unsqueeze(x, 0), 1)

    sizes = ["batch", "seq", "total", 1, 4]
    values = [(g.input("x", random.choices(sizes, k=3)), 3), (g.weight(2, 1, 3), 3)]
    for x, rank in values:
        for _ in range(random.randint(2, 5)):
            x, rank = grow(x, rank)
        g.output(g.Neg(x))
        g.output(g.Neg(g.Shape(x)), dtype=np.int64)
    return g.model()
