"""A terse way to write ONNX graphs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = Sequence[int | str] | None


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """`g.Add(x, 1.0)` adds a node and returns its output's name.

    An operand that is not a name becomes an initializer: Python's integers as int64, its floats
    as the graph's `dtype`. `out=` gives the outputs' names, or their number.
    """

    def __init__(self, opset: int = 18, dtype: Any = np.float32) -> None:
        self.opset, self.dtype = opset, np.dtype(dtype)
        self.proto = onnx.GraphProto(name="graph")
        self.rng = np.random.default_rng(1)
        self.numbers: Iterator[int] = count()
        self.domains: set[str] = set()

    def subgraph(self) -> "Graph":
        inner = Graph(self.opset, self.dtype)
        inner.rng, inner.numbers, inner.domains = self.rng, self.numbers, self.domains
        return inner

    def declare(self, name: str, shape: Shape, dtype: Any) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, element_type(dtype or self.dtype), shape)

    def input(self, name: str, shape: Shape, dtype: Any = None) -> str:
        self.proto.input.append(self.declare(name, shape, dtype))
        return name

    def output(self, name: str, shape: Shape = None, dtype: Any = None) -> str:
        self.proto.output.append(self.declare(name, shape, dtype))
        return name

    def constant(self, value: Any, name: str = "") -> str:
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype.kind == "f":
            array = array.astype(self.dtype)
        name = name or f"constant_{next(self.numbers)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def random(self, *shape: int, scale: float = 1, mean: float = 0) -> np.ndarray:
        return (mean + scale * self.rng.standard_normal(shape)).astype(self.dtype)

    def weight(self, *shape: int, name: str = "") -> str:
        return self.constant(self.random(*shape), name)

    def op(self, kind: str, *operands: Any, out: Any = 1, domain: str = "", **attrs: Any) -> Any:
        name = f"{kind}_{next(self.numbers)}"
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        if isinstance(out, int):
            out = [f"{name}.{i}" for i in range(out)]
        outputs = [out] if isinstance(out, str) else out
        node = helper.make_node(kind, inputs, outputs, name, domain=domain or None, **attrs)
        self.proto.node.append(node)
        self.domains.add(domain)
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *operands, **attrs: self.op(kind, *operands, **attrs)

    def cast(self, x: str, dtype: Any = None) -> str:
        return self.Cast(x, to=element_type(dtype or self.dtype))

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.Unsqueeze(x, axes) if self.opset >= 13 else self.Unsqueeze(x, axes=axes)

    def mean(self, x: str, axis: int = -1) -> str:
        return self.ReduceMean(x, [axis]) if self.opset >= 18 else self.ReduceMean(x, axes=[axis])

    def size(self, x: str, axis: int) -> str:
        return self.Gather(self.Shape(x), axis)

    def shape(self, *sizes: int | str) -> str:
        parts = [self.unsqueeze(s, 0) if isinstance(s, str) else [s] for s in sizes]
        return self.Concat(*parts, axis=0)

    def cut(self, x: str, start: int, end: int, step: int = 1) -> str:
        """A slice of the last axis."""
        return self.Slice(x, [start], [end], [-1], [step])

    def rms_norm(self, x: str, gain: Any, epsilon: float = 1e-5) -> str:
        return self.Mul(
            self.Div(x, self.Sqrt(self.Add(self.mean(self.Pow(x, 2.0)), epsilon))), gain
        )

    def model(self, ir_version: int = 10) -> onnx.ModelProto:
        imports = [helper.make_opsetid("", self.opset)]
        imports += [helper.make_opsetid(domain, 1) for domain in sorted(self.domains - {""})]
        return helper.make_model(self.proto, ir_version=ir_version, opset_imports=imports)
